"""Folders of the store that the admin group can't read."""

import json
import os
import pwd
import shutil
import subprocess

import pytest

from support import PROFJOB, record, require

# The store's group is root's. Without these capabilities, root is just a member of the admin group.
RIGHTS = "-dac_override,-dac_read_search"
AS_ADMIN = ["setpriv", f"--bounding-set={RIGHTS}", f"--inh-caps={RIGHTS}"]
USER = pwd.getpwnam("nobody")


@pytest.fixture
def site(open_site):
    require(os.geteuid() == 0 and shutil.which("setpriv"), "this needs root and setpriv")
    open_site.add_settings('admin_group = "root"\n')
    return open_site


def as_user(script, **options):
    ids = {"user": USER.pw_uid, "group": USER.pw_gid, "extra_groups": [], "umask": 0o027}
    subprocess.run(script, shell=True, check=True, cwd="/", **ids, **options)


def publish(site, job):
    """As the agent does: the user makes the folders and writes the file."""
    made = record(job)
    path = site.store.joinpath("nobody", *made.parts[-4:])
    as_user(f"mkdir -p {path.parent} && cat >{path}", input=made.read_bytes())
    os.utime(path, (0, 0))
    return path


def archive(*words, status=0):
    command = [*AS_ADMIN, PROFJOB, "site", "archive", *words]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == status, done.stderr
    return done


def store_faults(site):
    links = site.json("check", status=2)
    return [link for link in links if link["name"] == "store" and link["status"] != "ok"]


def test_a_closed_folder_that_is_not_for_recordings_is_ignored(site):
    publish(site, "1")
    as_user(f"mkdir -m 700 {site.store}/mystuff")
    (site.store / "lost+found").mkdir(0)
    done = archive("--verify")
    assert done.stderr == ""
    assert "compared with the list of all recordings" in done.stdout
    assert store_faults(site) == []


@pytest.mark.parametrize("change", ["chmod -R go-rwx .", "chmod -R go-rwx .; chmod -R g+rX ."])
def test_a_users_closed_recordings_are_named_with_a_command_that_opens_them(site, change):
    publish(site, "1")
    archive()
    as_user(f"cd {site.store}/nobody; {change}")
    unarchived = publish(site, "2")
    secret = site.prefix / "secret"
    secret.mkdir(0o700)
    as_user(f"ln -s {secret} {site.store}/nobody/link")
    (warning,) = archive("--quiet").stderr.splitlines()
    done = archive("--verify")
    assert done.stderr.splitlines() == [warning]
    assert "not compared with 1 closed folder" in done.stdout
    (fault,) = store_faults(site)
    assert warning.endswith(f"{fault['detail']}. {fault['fix']}")
    site.run("prune", "--keep-days=1")
    assert unarchived.exists()

    as_user(f"chmod 0 {site.store}/nobody/recordings/*")
    subprocess.run(warning.partition("As root, run: ")[2], shell=True, check=True)
    publish(site, "3")
    done = archive("--verify", "--json")
    assert done.stderr == ""
    assert json.loads(done.stdout)["new"] == 2
    assert json.loads(done.stdout)["verified"]["recordings"] is True
    assert secret.stat().st_mode & 0o7777 == 0o700


def test_closed_recordings_hide_no_damaged_one(site):
    for job in range(12):
        publish(site, str(job)).chmod(0o600)
    damaged = site.record("20")
    damaged.write_bytes(b"damaged")
    archive()
    said = archive("--verify", "--quiet", status=2).stderr
    assert f"1 unreadable file\n{damaged} is damaged" in said
    assert said.count("As root, run: ") == 1
