import os
import re
import shutil
import signal
import stat
import subprocess
import sys
import time
import tomllib

import pytest

from mailbox_server import free_port
from site_install import processes_naming
from support import record, require, wait_for


def files_of(folder):
    return {path: (path.stat().st_mtime_ns, path.stat().st_mode) for path in folder.rglob("*")}


def hook_up(site, slurm_conf):
    slurm_conf.write_text("\n".join(site.json("install")["conf_lines"]) + "\n")


def test_a_dry_run_changes_nothing_and_a_second_install_changes_nothing(site):
    dry = site.run("install", "--dry-run").stdout
    assert f"would write {site.hooks}/prolog" in dry
    assert f"\nProlog={site.hooks}/prolog\n" in dry
    assert not site.prefix.exists()
    site.run("install")
    before = files_of(site.prefix)
    assert site.json("install")["changes"] == []
    assert files_of(site.prefix) == before
    assert stat.S_IMODE(site.store.stat().st_mode) == 0o3777


def test_the_sites_settings_are_kept_with_their_comments(site):
    site.settings.parent.mkdir(parents=True)
    own = '# Our prices\ncurrency = "EUR"\n\n[partitions.gpu]\nnode_hour = 0.65 # list price\n'
    site.settings.write_text(own)
    site.run("install", "--partitions", "gpu,big", "--mail-host", "smtp")
    site.run("install", "--record", "opt-in")
    assert site.settings.read_text().startswith(own)
    found = tomllib.loads(site.settings.read_text())
    assert (found["site"]["partitions"], found["site"]["record"]) == (["gpu", "big"], "opt-in")
    assert found["mail"] == {"host": "smtp"}


def test_the_sites_own_hooks_go_on_working_as_slurm_ran_them(site, slurm_conf, script, home):
    for name in ("10 first", "20-second"):
        script(f"prolog.d/{name}", f'echo "{name} $SLURM_JOB_ID" >>{home}/log; [ -z "$SICK" ]')
    script("epilog", f"echo epilog >>{home}/log; exit 5")
    script("notify", f'echo "mail $2 $3" >>{home}/log')
    (home / "more.conf").write_text(f"EPILOG=epilog MailProg={home}/notify # ours\n")
    slurm_conf.write_text(
        f"#Prolog=/no\nProlog={home}/prolog.d/*\nInclude more.conf\nPrologFlags=Serial"
    )
    assert site.json("install")["conf_lines"][-1] == "PrologFlags=Serial,Alloc"
    hook_up(site, slurm_conf)
    assert site.json("install")["changes"] == []
    assert (site.hook("prolog"), site.hook("prolog", SICK="1"), site.hook("epilog")) == (0, 1, 5)
    assert site.hook("mail", "-s", "A subject", "") == 0
    assert (home / "log").read_text().splitlines() == [
        "20-second 7",
        "10 first 7",
        "20-second 7",
        "epilog",
        "mail A subject ",
    ]


def test_a_plain_mailer_is_replaced_so_that_nobody_gets_two_mails(site, slurm_conf):
    slurm_conf.write_text("MailProg=/usr/bin/smail\n")
    site.run("install")
    assert "smail" not in (site.hooks / "mail").read_text()


def test_hooks_call_no_slurm_command(site):
    site.run("install")
    for name in ("prolog", "epilog", "mail", "agent"):
        assert not re.search(r"\bs(control|queue|acct|info|run)\b", (site.hooks / name).read_text())


def test_uninstall_leaves_no_hook_missing_that_slurm_names_and_keeps_the_recordings(
    site, slurm_conf, script, home
):
    slurm_conf.write_text(own := f"Prolog={script('own', f'touch {home}/ran')}\n")
    hook_up(site, slurm_conf)
    built = (site.hooks / "profjob.so").exists()
    (site.store / "ada").mkdir()
    site.hook("prolog")
    agent = wait_for(lambda: site.pid("agent"))
    (home / "ran").unlink()
    (home / "plugstack.conf").write_text(f"optional {site.hooks}/profjob.so\n")
    assert site.json("uninstall")["conf_lines"] == [own.strip(), "#Epilog=", "#MailProg="]
    wait_for(lambda: agent not in processes_naming(site.settings))
    assert site.hook("prolog", job="8") == site.hook("epilog") == 0
    assert (home / "ran").exists()
    assert not list(site.spool.glob("nodes/*/jobs/8.*"))
    assert (site.hooks / "profjob.so").exists() == built
    (home / "plugstack.conf").unlink()
    slurm_conf.write_text(own)
    site.run("uninstall")
    assert list(site.hooks.iterdir()) == []
    assert (site.store / "ada").exists()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--store", "."], "is in use"),
        (["--spool", "."], "is in use"),
        (["--admin-group", "no-such-group"], "there is no group"),
        (["--store", "/a b"], "character"),
        (["--mail-port", "0"], "needs a port"),
    ],
)
def test_a_bad_choice_is_refused_before_anything_is_written(site, words, cause):
    assert cause in site.run("install", *words, status=2).stderr
    assert not site.prefix.exists()


def test_without_a_compiler_all_but_the_plugin_is_installed(site, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    assert "no C compiler" in site.run("install").stdout
    assert sorted(os.listdir(site.hooks)) == ["agent", "epilog", "mail", "prolog"]


def test_check_names_each_broken_link_with_its_fix(site, slurm_conf):
    bare = site.run("check", status=2)
    assert "not installed" in bare.stderr
    assert "carbon        measured? no: the settings have no `grams_per_kwh`" in bare.stdout
    site.run(
        "install", "--record", "opt-in", "--mail-host", "127.0.0.1", "--mail-port", str(free_port())
    )
    site.store.chmod(0o755)
    (site.hooks / "epilog").unlink()
    agent = site.hooks / "agent"
    agent.write_text(agent.read_text().replace(sys.executable, "/no/python"))
    broken = [link for link in site.json("check", status=2) if link["status"] == "broken"]
    said = "\n".join(f"{link['name']}: {link['detail']} -> {link['fix']}" for link in broken)
    for expected in (
        f"has mode 755 -> chmod 3777 {site.store}",
        f"epilog is missing -> Run `profjob site install --prefix {site.prefix}`",
        "/no/python can't run profjob",
        f"Slurm's Prolog is not set -> Put Prolog={site.hooks}/prolog in slurm.conf",
        "SPANK plugin: ",
        "Connection refused -> Correct [mail]",
    ):
        assert expected in said


def test_the_unit_is_valid(site):
    require(shutil.which("systemd-analyze"), "systemd-analyze is not installed")
    site.run("install")
    unit = site.prefix / "etc/systemd/system/profjob-agent.service"
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert (done.returncode, "profjob" in done.stderr) == (0, False), done.stderr


def test_a_python_that_hangs_is_started_once(site, script, home):
    site.run("install")
    agent, stuck = site.hooks / "agent", script("python", f"echo $$ >>{home}/pids; exec sleep 60")
    agent.write_text(agent.read_text().replace(sys.executable, str(stuck)).replace(" 2 3 4 5", ""))
    assert [site.hook("prolog", job=str(job)) for job in range(10)] == [0] * 10
    wait_for(lambda: (home / "pids").exists() and len(processes_naming(site.hooks)) == 1)
    (pid,) = (home / "pids").read_text().split()
    os.kill(int(pid), signal.SIGKILL)


def test_a_hook_ends_although_the_spool_hangs(site, home):
    site.run("install")
    os.mkfifo(home / "dead")  # To open it is to wait for ever, as on a dead disk.
    for name in ("prolog", "epilog"):
        hook = site.hooks / name
        hook.write_text(hook.read_text().replace("/proc/sys/kernel/hostname", str(home / "dead")))
        assert site.hook(name) == 0
    wait_for(lambda: not processes_naming(site.hooks))


@pytest.mark.parametrize("planted", ["nodes", f"nodes/{os.uname().nodename}/jobs"])
def test_a_hook_writes_through_no_link(site, home, planted):
    site.run("install")
    (home / "victim").mkdir()
    (site.spool / planted).parent.mkdir(parents=True, exist_ok=True)
    (site.spool / planted).symlink_to(home / "victim")
    assert site.hook("prolog") == site.hook("epilog") == 0
    assert list((home / "victim").iterdir()) == []


def test_prune_removes_old_jobs_and_follows_no_link(site, home, monkeypatch):
    assert "--keep-days" in (site.run("install") and site.run("prune").stdout)
    kept = record("3")
    monkeypatch.setenv("PROFJOB_HOME", str(site.store / "ada"))
    old, new = record("1"), record("2")
    (old.parent.parent / "test.3").symlink_to(kept.parent)
    for path in (old, kept, kept.parent):
        os.utime(path, (0, time.time() - 40 * 86400))
    site.run("install", "--keep-days", "30")
    assert (site.json("prune")["jobs"], old.exists()) == (0, True)  # There is no archive yet.
    site.run("archive")
    assert site.json("prune", "--dry-run")["jobs"] == 1
    assert old.exists()
    assert site.run("prune").stdout.startswith("Removed 1 job (")
    assert (old.parent.exists(), new.exists(), kept.exists()) == (False, True, True)
