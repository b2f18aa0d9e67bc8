"""The site's commands while the store's file system is not mounted."""

import stat

import pytest

from support import profjob

SAID = "looks unmounted"


@pytest.fixture
def installed(site, monkeypatch):
    site.run("install")
    monkeypatch.setenv("PROFJOB_CONFIG", str(site.settings))
    return site


def unmount(site):
    return site.store.rename(site.prefix / "server")


@pytest.mark.parametrize("has_mount_point", [True, False])
def test_each_command_says_so_and_writes_nothing(installed, has_mount_point):
    site = installed
    server = unmount(site)
    if has_mount_point:
        site.store.mkdir(0o755)
    before = site.store.exists() and site.store.stat().st_ctime_ns
    lines = ["archive --verify", "prune", "notify", "metrics", "statement --month=last"]
    for line in [*lines, "install", f"install --store={site.store}"]:
        assert SAID in site.run(*line.split(), status=2).stderr
    (link,) = (link for link in site.json("check", status=2) if link["name"] == "store")
    assert link["status"] == "broken"
    assert SAID in link["detail"]
    assert link["fix"].startswith("Mount its file system")
    assert (site.store.exists() and site.store.stat().st_ctime_ns) == before
    server.rename(site.store)
    assert site.json("install")["changes"] == []


def test_answers_that_do_without_the_store_say_so(installed, home):
    unmount(installed)
    installed.store.mkdir()
    installed.store.chmod(0o775 if installed.store.stat().st_gid == 0 else 0o755)
    (installed.store / "NOT_MOUNTED").touch()
    (home / "sacct.txt").write_text(
        "JobID|User|Account|State|Start|Elapsed|AllocCPUS\n"
        "1|ada|chem|COMPLETED|2024-03-05T10:00:00|00:20:00|8\n"
    )
    assert SAID in profjob("import", "--site", "sacct.txt", status=2).stderr
    profjob("import", "sacct.txt")
    assert SAID in installed.json("statement", "--month=2024-03")["notes"][0]
    assert SAID in profjob("cluster", "--json").stderr
    assert SAID in profjob("show", "9", status=2).stderr


def test_a_store_that_is_gone_for_good_is_made_anew_after_an_uninstall(installed):
    unmount(installed)
    installed.store.mkdir(0o755)
    (installed.store / "lost+found").mkdir(0o700)
    assert "site uninstall" in installed.run("install", status=2).stderr
    installed.run("uninstall")
    installed.run("install")
    assert stat.S_IMODE(installed.store.stat().st_mode) == 0o3777


def test_an_installed_site_may_move_to_a_new_empty_folder(installed, home):
    (home / "new").mkdir(0o755)
    installed.run("install", "--store", home / "new")
    (home / "new/.archive").rmdir()  # Root can't make it where the file server does not trust root.
    installed.run("archive")
