"""A whole site: Slurm with slurmdbd, profjob's hooks, a mail server and ordinary users."""

import contextlib
import json
import os
import shlex
import signal
import sqlite3
import subprocess
import time

import pytest

import stand_in
from campus import burn, ended, files_of, sacct_cpu_s, uneven_lammps
from mailbox_server import parts_of, text_of
from site_install import processes_naming
from slurm_profile.slurm.accounting.cells import COLUMNS
from slurm_profile.store.reader import read_recording
from support import MIB, require, wait_for


@pytest.fixture
def ada(campus):
    return campus.user("nobody")


@pytest.fixture
def bob(campus):
    return campus.user("daemon")


def test_check_finds_every_link_whole_and_its_probe_arrives(campus):
    links = campus.json("check", "--user", "nobody", "--mail", "probe@example.org")
    assert [link["name"] for link in links if link["status"] != "ok"] == ["settings"]
    assert "were recorded on s1" in links[-1]["detail"]
    assert campus.server.wait_for("(profjob-probe)")[0].recipients == ["probe@example.org"]


def test_an_unchanged_two_node_job_sends_one_mail_with_charts(campus, ada):
    options = "-J water -p large -N2 --ntasks-per-node=1 -c4 --mail-type=END"
    job = ada.submit(options, f"{burn(0.5)}; srun {burn(2.5)}; head -c 50M /dev/zero >out")
    shown = ended(ada, job)
    assert (shown["source"], shown["state"], shown["notes"]) == ("recording", "COMPLETED", [])
    assert (shown["recorded_nodes"], shown["cpus"]) == (["l1", "l2"], 8)
    assert shown["cpu_s"] == pytest.approx(sacct_cpu_s(ada, job), rel=0.05)
    assert shown["mem_peak_bytes"] == pytest.approx(208 * MIB, rel=0.1)
    assert shown["written_bytes"] == pytest.approx(50 * MIB, rel=0.05)
    assert [step["step"] for step in shown["steps"]] == ["batch", "0"]
    campus.server.wait_for(f"Job {job} ")
    campus.wait_until_idle()
    (mail,) = campus.server.about(f"Job {job} ")
    assert mail["Subject"].startswith(f"Job {job} (water) COMPLETED: ")
    assert mail.recipients == ["nobody@example.org"]
    assert parts_of(mail).count("image/png") >= 4
    assert "#SBATCH --mem-per-cpu=" in text_of(mail)
    own = [
        line.split()[1]
        for line in campus.own_log.read_text().splitlines()
        if line.split()[0] == job
    ]
    assert sorted(own) == ["epilog_slurmd"] * 2 + ["mail"] + ["prolog_slurmd"] * 2


def test_jobs_that_share_a_node_are_told_apart_and_a_wrapped_one_counts_once(campus, ada, bob):
    impostor = 'exec -a "slurmstepd: [$(($SLURM_JOB_ID + 1)).7]" ./slurmstepd'
    script = f"cp /bin/sh slurmstepd; ({impostor} -c {shlex.quote(burn(2, 50) + '; true')})"
    theirs = bob.submit("-p gpu", script)
    wrapped = ada.submit("-p gpu", f"sleep 1; srun profjob --name inner --work 8 -- {burn(1, 200)}")
    orphaned = ada.submit("-p gpu", f"setsid -f {burn(1)}; sleep 8")
    other, job = ended(bob, theirs), ended(ada, wrapped)
    assert (other["user"], other["cpu_s"]) == ("daemon", pytest.approx(2, rel=0.05))
    assert job["cpu_s"] == pytest.approx(sacct_cpu_s(ada, wrapped), rel=0.05)
    assert job["mem_peak_bytes"] == pytest.approx(210 * MIB, rel=0.1)
    assert (job["name"], job["work"], len(ada.recordings())) == ("inner", 8, 1)
    assert ended(ada, orphaned)["cpu_s"] == pytest.approx(1, rel=0.1)
    assert [each["job"] for each in ada.json("list")].count(wrapped) == 1


def test_a_node_that_runs_nothing_is_seen_to_be_idle(ada):
    job = ended(ada, ada.submit("-p large -N2", f"{burn(2)}; sleep 3"))
    assert job["findings"][0]["message"].startswith("1 of your 2 nodes sat idle.")


def test_arrays_requeues_and_cancellations_get_their_mails(campus, ada):
    again = ada.submit("-J again -p gpu --mail-type=BEGIN,REQUEUE,END", "touch ran; sleep 5")
    tasks = "sleep 1; exit $((SLURM_ARRAY_TASK_ID == 2 ? 3 : 0))"
    whole = ada.submit("-J whole -p large -a 1-3 --mail-type=END --mail-user=a@x.org,bob", tasks)
    each = ada.submit("-J each -a 1-2 --mail-type=END,FAIL,ARRAY_TASKS", tasks)
    held = ada.submit("-J held --hold -a 1-9 --mail-type=END", "true")
    wait_for(lambda: (ada.home / "ran").exists() and files_of(campus, again))
    ada.run(f"scancel {held}; scontrol requeue {again}")
    wait_for(lambda: "PD" in ada.run(f"squeue -ho%t -j {again}").stdout)
    # Slurm skips the prolog of a job that is back within a second or so.
    campus.admin.run(f"sleep 3; scontrol update job {again} starttime=now")

    def subjects(name, count):
        return sorted(mail["Subject"] for mail in campus.server.wait_for(f"({name})", count))

    assert [s.split()[3].rstrip(":") for s in subjects("again", 4)] == [
        "COMPLETED",
        "REQUEUED",
        "began",
        "began",
    ]
    assert subjects("whole", 1) == [f"Array {whole} (whole) ended, 2 COMPLETED and 1 FAILED"]
    (summary,) = campus.server.about("(whole)")
    assert summary.recipients == ["a@x.org", "bob@example.org"]
    assert "The spread over its tasks" in text_of(summary)
    first, second = subjects("each", 2)
    assert first.startswith(f"Job {each}_1 (each) COMPLETED")
    assert second.startswith(f"Job {each}_2 (each) FAILED")
    assert subjects("held", 1) == [f"Array {held} (held) CANCELLED before any task started"]
    attempts = [(job["attempt"], job["state"]) for job in ada.json("list --name again")]
    assert attempts == [(1, "COMPLETED"), (0, "REQUEUED")]


def test_a_job_name_adds_no_header(campus, ada):
    name = "evil\r\nBcc: eve@example.org\n$(touch /tmp/x) =?utf-8?q?=0ACc:_e@x.org?="
    ada.submit(f"-J {shlex.quote(name)} --mail-type=END", "sleep 1")
    (mail,) = campus.server.wait_for("(evil")
    assert (mail["Bcc"], mail["Cc"], mail.recipients) == (None, None, ["nobody@example.org"])


def test_under_a_service_manager_the_agent_records_each_jobs_own_gpus(campus, ada, bob, driver):
    campus.wait_until_idle()
    campus.stop()
    node = stand_in.Node(ada.home / "gpus", driver)
    for card in (3, 2):
        node.set(card, busy=0)
    (node.folder / "1/readings").touch()  # The agent's own files are for root alone.
    env = node.env | {"SLURM_CONF": ada.env["SLURM_CONF"]}
    with subprocess.Popen([campus.hooks / "agent", "--stay"], env=env) as agent:
        try:
            wait_for(lambda: campus.pid("agent"))
            holder = bob.submit("-p gpu --gres=gpu:2", "touch held; sleep 100")
            wait_for((bob.home / "held").exists)
            # As under ConstrainDevices, it runs on the card with the device file that it was given.
            program = node.program("$((3 - CUDA_VISIBLE_DEVICES))", readings=10)
            job = ended(ada, ada.submit("-p gpu --gres=gpu:1", program))
            bob.run(f"scancel {holder}")
            idle = ended(bob, holder)
            campus.wait_until_idle()
        finally:
            agent.terminate()
    assert (job["gpus"], [gpu["uuid"] for gpu in job["gpu_devices"]]) == (1, [stand_in.uuid(1)])
    assert job["gpu_mem_peak_bytes"] == 500 * MIB
    assert 0.1 < job["gpu_utilization"] < 0.21
    assert (idle["state"], idle["gpus"], idle["gpu_utilization"]) == ("CANCELLED", 2, 0)


def test_a_killed_agent_picks_a_running_job_up_again(campus, ada):
    job = ada.submit("", f"{burn(1)}; touch first; srun {burn(3)}")
    wait_for(lambda: (ada.home / "first").exists() and files_of(campus, job))
    os.kill(campus.pid("agent"), signal.SIGKILL)
    shown = ended(ada, job)
    assert (shown["source"], shown["state"], len(files_of(campus, job))) == (
        "recording",
        "COMPLETED",
        2,
    )
    assert shown["cpu_s"] == pytest.approx(sacct_cpu_s(ada, job), rel=0.05)


def test_an_agent_that_is_told_to_stop_comes_back_and_counts_nothing_twice(campus, ada):
    job = ada.submit("", burn(5, 200))
    wait_for(lambda: files_of(campus, job) and ada.json(f"show {job}")["mem_peak_bytes"])
    wait_for(lambda: ada.json(f"show {job}")["mem_peak_bytes"] > 200 * MIB)
    os.kill(campus.pid("agent"), signal.SIGTERM)
    shown = ended(ada, job)
    assert (shown["state"], shown["cut_short"]) == ("COMPLETED", False)
    recordings = [read_recording(str(path)) for path in files_of(campus, job)]
    assert len(recordings) == 2
    assert 200 * MIB < shown["mem_peak_bytes"] < 240 * MIB
    assert shown["cpu_s"] == pytest.approx(sacct_cpu_s(ada, job), rel=0.05)
    assert [each["command"] for each in shown["commands"]].count("python3") == 1
    by_command = sum(each["cpu_s"] for each in shown["commands"])
    by_name = sum(use.cpu_s for recording in recordings for use in recording.commands)
    assert [by_command, by_name] == pytest.approx([shown["cpu_s"]] * 2, rel=0.1)


def test_check_fails_for_old_code_until_an_install_and_for_a_missing_library(
    campus, ada, installed
):
    def broken(status):
        links = campus.json("check", status=status)
        return [link["detail"] for link in links if link["status"] == "broken"]

    def is_sending():
        """A mail's name begins with its due time, which is 10 minutes off while it is sent."""
        names = (kept.name for kept in campus.spool.glob("mail/outbox/[0-9]*.mail"))
        return any(int(name.partition(".")[0]) > time.time() + 500 for name in names)

    campus.server.replies["later@example.org"] = "451 Try later"  # So the mailer never idles.
    users = "a@example.org,later@example.org"
    job = ada.submit(f"-J upgraded --mail-type=BEGIN,END --mail-user={users}", "sleep 300")
    campus.server.wait_for("(upgraded)")
    old = {name: campus.pid(name) for name in ("agent", "mailer")}
    assert broken(0) == []
    (path,) = installed.glob("venv/lib/*/site-packages/slurm_profile/record/agent/loop.py")
    path.write_text(path.read_text())
    assert broken(2) == [
        f"the {name}, process {pid}, runs other code than is installed" for name, pid in old.items()
    ]
    campus.run("install")
    wait_for(lambda: all(campus.pid(name) not in (None, pid) for name, pid in old.items()))
    settings = campus.settings.read_text()
    campus.settings.write_text(settings.replace("[site]", "[site]\nkeep_days = 30"))
    (library,) = installed.glob("venv/lib/*/site-packages/duckdb")
    library.rename(hidden := library.with_name("hidden"))
    try:
        (lacking,) = broken(2)
    finally:
        hidden.rename(library)
    campus.settings.write_text(settings)
    ada.run(f"scancel {job}")
    # The other address is refused until now, or its retried BEGIN mail could come second.
    began, cancelled = campus.server.wait_for("(upgraded)", 2)
    wait_for(lambda: not is_sending())
    del campus.server.replies["later@example.org"]
    for kept in campus.spool.glob("mail/outbox/*"):
        kept.unlink(missing_ok=True)
    assert "`keep_days` needs duckdb" in lacking
    assert began.recipients == cancelled.recipients == ["a@example.org"]
    assert "CANCELLED" in cancelled["Subject"]
    assert "image/png" in parts_of(cancelled)


def test_no_argument_reaches_the_sites_store_or_a_mail(campus, ada):
    (ada.home / "fit.py").write_text("import time\nwhile time.process_time() < 0.6: pass")
    script = (
        "cp /usr/bin/yes tool; timeout 1 ./tool marlinspike >/dev/null\n"
        "srun python3 fit.py -z marlinspike\n"
        "srun profjob -q --set z=marlinspike -- python3 fit.py -z marlinspike"
    )
    job = ada.submit("-J private --mail-type=END --mail-user=private@example.org", script)
    ada.wait_for_end(job)
    ada.run(f"profjob report {job} --mail own@example.org")
    for address in ("private@example.org", "own@example.org"):
        (mail,) = wait_for(
            lambda to=address: [m for m in campus.server.mails if to in m.recipients]
        )
        parts = b"".join(part.get_payload(decode=True) or b"" for part in mail.walk())
        assert b"fit.py" in parts
        assert b"marlinspike" not in parts
    stored = b"".join(path.read_bytes() for path in files_of(campus, job))
    assert b"python3 fit.py" in stored
    assert b"marlinspike" not in stored
    assert ada.json(f"show {job}")["command"] == "python3 fit.py -z marlinspike"


def test_a_job_that_slurm_suspends_has_slurms_elapsed_time(campus, ada):
    job = ada.submit("", f"srun profjob -q -- {burn(4)}")
    ada.wait_for_recordings(1)
    campus.admin.run(f"scontrol suspend {job}; sleep 8; scontrol resume {job}")
    shown = ended(ada, job)
    (wrapped,) = (read_recording(str(path)) for path in ada.recordings())
    sacct_cpu_s(ada, job)
    slurms_s = int(ada.run(f"sacct -nPX -j {job} -o ElapsedRaw").stdout)
    assert min(shown["suspended_s"], wrapped.status.suspended_s) > 4
    assert shown["elapsed_s"] == pytest.approx(slurms_s, abs=4)
    assert shown["cpu_s"] == pytest.approx(sacct_cpu_s(ada, job), rel=0.05)


@contextlib.contextmanager
def python_broken(campus):
    python = campus.prefix.parent / "venv/pyvenv.cfg"  # Without it, Python does not find profjob.
    python.rename(python.with_suffix(".away"))
    yield
    wait_for(lambda: not processes_naming(campus.hooks))
    python.with_suffix(".away").rename(python)


@contextlib.contextmanager
def spool_full(campus):
    mount = ["mount", "-t", "tmpfs", "-o", "size=8k,mode=700", "none", campus.spool / "nodes"]
    require(subprocess.run(mount, capture_output=True).returncode == 0, "no right to mount")
    try:
        (campus.spool / "nodes/filler").write_bytes(bytes(8192))
        yield
    finally:
        campus.stop()
        subprocess.run(["umount", "--lazy", campus.spool / "nodes"], check=True)


@contextlib.contextmanager
def store_missing(campus):
    campus.store.rename(away := campus.store.with_name("away"))
    yield
    assert not campus.store.exists()
    away.rename(campus.store)


@pytest.mark.parametrize("fault", [python_broken, spool_full, store_missing])
def test_a_fault_drains_no_node_and_fails_no_job(campus, ada, fault):
    campus.wait_until_idle()
    campus.stop()
    with fault(campus):
        done = ada.run("srun -p large -N2 sh -c 'sleep 1; echo $SLURM_JOB_ID'")
        job = done.stdout.split()[0]
        ada.wait_for_end(job)
    assert (done.stdout, done.stderr) == (f"{job}\n" * 2, "")
    assert ada.run("sinfo -hN -o%t").stdout.split() == ["idle"] * 4
    if fault is store_missing:
        wait_for(lambda: len(files_of(campus, job)) == 2)
    sacct_cpu_s(ada, job)
    shown = ada.json(f"show {job}")
    assert shown["state"] == "COMPLETED"
    assert shown["source"] == ("recording" if fault is store_missing else "accounting")
    ada.run("srun true")  # Its prolog starts an agent, which clears the spool.


def test_one_user_cannot_read_or_forge_anothers_recordings(campus, ada, bob):
    theirs = ended(bob, bob.submit("", burn(0.3)))["job"]
    job = ended(ada, ada.submit("-J secret", burn(0.3)))["job"]
    campus.wait_until_idle()
    sacct_cpu_s(ada, job)
    (file,), (own,) = files_of(campus, job), files_of(campus, theirs)
    for attempt in (
        f"cat {file}",
        f"touch {file.parent}/x",
        f"mv {campus.store}/nobody {campus.store}/x",
    ):
        bob.run(attempt, status=1)
    assert "may not read" in bob.run("profjob list --user nobody", status=2).stderr
    assert bob.json(f"show {job}")["source"] == "accounting"  # Slurm's own rules apply to that.
    assert "you may not read its recording" in " ".join(
        bob.run(f"profjob show {job}").stdout.split()
    )
    assert [use["key"] for use in bob.json("cluster")["users"]] == ["daemon"]
    folder = own.parent.with_name(f"testbed.{job}")
    bob.run(f"mkdir {folder}; cp {own} {folder}/a.sqlite; ln -s {file} {own.parent}/link.sqlite")
    with contextlib.closing(sqlite3.connect(folder / "a.sqlite")) as forged, forged:
        forged.execute(
            "UPDATE header SET job = ?1, job_id = ?1, user = 'nobody', name = 'fake'", [job]
        )
    admin = campus.user("slurm")
    assert admin.json(f"show {job}")["name"] == ada.json(f"show {job}")["name"] == "secret"
    workloads = [use["key"] for use in admin.json("cluster")["workloads"]]
    assert "secret (nobody)" in workloads
    assert not {"fake (nobody)", "secret (daemon)"} & set(workloads)
    assert "link.sqlite can't be used" in admin.run(f"profjob show {theirs}").stderr


def test_neither_a_planted_folder_nor_a_link_misleads_root(campus, bob):
    victim, sys_user, bin_user = campus.admin.home, campus.user("sys"), campus.user("bin")
    before = sorted(victim.rglob("*"))
    bob.run(f"mkdir -m777 {campus.store}/sys")
    bin_user.run(f"mkdir {campus.store}/bin; ln -s {victim} {campus.store}/bin/recordings")
    linked, job = bin_user.submit("", "sleep 1"), sys_user.submit("", "sleep 1")
    assert ended(sys_user, job)["source"] == "recording"
    assert list((campus.store / "sys").iterdir()) == []
    bin_user.wait_for_end(linked)
    wait_for(lambda: "can't publish for bin" in (campus.node / "agent.log").read_text())
    assert sorted(victim.rglob("*")) == before
    bin_user.run(f"rm {campus.store}/bin/recordings")


@pytest.mark.parametrize("choice", ["--record=opt-in", "--partitions=gpu"])
def test_only_chosen_jobs_are_recorded(campus, ada, choice):
    campus.run("install", "--record=all", "--partitions=", choice)
    try:
        plain = ada.submit("--mail-type=END", burn(0.3))
        elsewhere = ada.submit("-p gpu", "sleep 1")
        batch = ada.submit("-p large --profjob", "sleep 1")
        # The step works before the agent can see it, and it clears its environment.
        later = shlex.quote(f"head -c 20M /dev/zero >out; {burn(1)}; sleep 1")
        step = ada.submit("-p large", f"{burn(1)}; srun --profjob env -i /bin/sh -c {later}")
        direct = ada.run("srun -p large -N2 --profjob sh -c 'sleep 1; echo $SLURM_JOB_ID'").stdout
        campus.wait_until_idle()
    finally:
        campus.run("install", "--record=all", "--partitions=")
    counts = [
        len(files_of(campus, job)) for job in (plain, elsewhere, batch, step, direct.split()[0])
    ]
    assert counts == [0, int("gpu" in choice), 1, 1, 2]
    chosen = ada.json(f"show {step}")
    assert 0.95 < chosen["cpu_s"] < 1.2
    assert chosen["written_bytes"] == pytest.approx(20 * MIB, rel=0.05)
    true_s, shown = sacct_cpu_s(ada, plain), ada.json(f"show {plain}")
    assert (shown["source"], shown["cpu_s"]) == ("accounting", true_s)
    assert "accounting data" in ada.run(f"profjob report {plain} -o -").stdout
    assert "accounting data" in text_of(campus.server.wait_for(f"Job {plain} ")[0])


def test_a_site_can_have_the_agent_profile_every_job(campus, ada):
    usual = campus.settings.read_text()
    campus.settings.write_text(usual.replace("[site]", "[site]\nprofile = true"))
    try:
        assert "the agent does" in campus.run("check").stdout
        mpi, _ = uneven_lammps(ada, "-N1 -n2", "srun --mpi=pmix")
        job = ada.submit("-p large -N2", f"srun python {ada.programs}/timed.py 3 alone")
        assert ended(ada, job)["python_hotspots"][0]["function"] == "squares"
        lone_tasks = [read_recording(str(path)).lone_tasks for path in files_of(campus, job)]
        assert [len(tasks) for tasks in lone_tasks] == [1, 1]
    finally:
        campus.settings.write_text(usual)
    assert mpi["load_balance"] == pytest.approx(0.5, abs=0.05)
    folded = ada.run(f"profjob export {mpi['job']} --format folded").stdout
    assert "LAMMPS_NS::PairLJCut::compute" in folded
    assert {path.stat().st_uid for path in campus.store.rglob("*.profile")} >= {ada.uid}


def test_every_format_of_sacct_gives_the_same_jobs(campus, ada):
    options = "-J 'a|b' --comment='{\"x\": \"p|q\"}' -p gpu --gres=gpu:2"
    sacct_cpu_s(ada, ada.submit(options, burn(0.3)))
    campus.wait_until_idle()
    wide = ",".join(f"{name}%200" for name in COLUMNS.split(","))
    found = []
    for form in ("-P -o ALL", f"-p -o {COLUMNS}", f"-o {wide}", "--json"):
        user = campus.user("root")
        del user.env["PROFJOB_CONFIG"]
        done = user.run(f"sacct -aD {form} | profjob import - >&2; profjob list --all --json")
        assert "warning" not in done.stderr
        keys = ("job", "attempt", "name", "state", "nodes", "cpus", "gpus", "elapsed_s")
        jobs = json.loads(done.stdout)
        found.append({tuple(map(j.get, keys)): j["cpu_s"] for j in jobs})
    assert any(key[2:7] == ("a|b", "COMPLETED", 1, 1, 2) for key in found[0])
    for other in found[1:]:
        assert other.keys() ^ found[0].keys() == set()
        assert other == pytest.approx(found[0], abs=0.01)
