"""The agent's parts, on fixture trees. tests/cluster/ and tests/vm/ run the whole of it."""

import contextlib
import os
import shutil
import sqlite3
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from slurm_profile.collectors.processes import tally
from slurm_profile.collectors.processes.process import read_command, read_environment, read_stat
from slurm_profile.model.recording import MEMORY_DOUBT
from slurm_profile.query.jobs.merge.job import merge
from slurm_profile.record.agent import publisher
from slurm_profile.record.agent.node import SharedNode
from slurm_profile.record.agent.processes import StepProcesses
from slurm_profile.record.agent.publisher import SitePublisher
from slurm_profile.record.agent.recorder import JobRecorder
from slurm_profile.record.agent.registry import Registration
from slurm_profile.record.agent.step_scan import StepScan
from slurm_profile.record.timeline import Timeline
from slurm_profile.record.usage import JobUsage
from slurm_profile.report.views.job.ending import ending
from slurm_profile.slurm.environment import Request, SlurmJob
from slurm_profile.store.reader import read_header, read_recording, read_samples
from slurm_profile.store.user_folders import ROOT_MODE
from slurm_profile.system.privilege import Identity
from support import EPOCH, GIB, MIB, load, record, require, shown, wait_for, write_tree

SCOPE = "/system.slice/slurmstepd.scope"


class Host:
    def __init__(self, root):
        self.proc, self.sys = root / "proc", root / "sys"
        self.proc.mkdir()
        self.scan = StepScan(str(self.proc))

    def process(self, pid, parent, name="app", title="app", uid=1000, cpu_s=0, reaped_s=0, **more):
        early = ["S", parent, pid, 0, 0, 0, more.pop("flags", 0)]
        early += [more.pop("faults", 0), more.pop("reaped_faults", 0), 0, 0]
        fields = [*early, 100 * cpu_s, 0, 100 * reaped_s, 0, 0, 0, 1, 0, pid, 1, 0, 0]
        fields.append(more.pop("code_address", 4096))
        files = {
            "stat": f"{pid} ({name}) " + " ".join(map(str, [*fields, *[0] * 9])),
            "status": f"Name:\t{name}\nUid:\t{uid}\t0\nVmHWM:\t1024 kB\nRssAnon:\t1024 kB\n",
            "cmdline": f"{title}\0",
        }
        write_tree(self.proc / str(pid), files | more)

    def stepd(self, pid, title, uid=None, **more):
        uid = os.getuid() if uid is None else uid
        self.process(pid, 1, "slurmstepd", f"slurmstepd: [{title}]", uid, **more)

    def in_exec(self, pid, parent, name, uid=1000):
        self.process(pid, parent, name, uid=uid, code_address=0, cmdline="", environ="")

    def end(self, pid):
        shutil.rmtree(self.proc / str(pid))

    def usage(self, counted=None):
        counted = {} if counted is None else counted
        processes = StepProcesses("42", counted, Timeline(0), str(self.proc), str(self.sys))
        return JobUsage(processes, counted)

    def read(self, usage):
        self.scan.scan()
        for stepd in self.scan.stepds.values():
            if stepd.job_id == "42":
                usage.processes.add(stepd)
        return usage.read(1.0)


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


def test_steps_are_found_by_their_titles_but_not_one_that_a_user_has_faked(host):
    for pid, title in enumerate(("42.batch", "42.extern stepmgr", "42.0+1", "43.interactive"), 10):
        host.stepd(pid, title)
    host.stepd(20, "42.9", uid=os.getuid() + 1)
    found = sorted((stepd.job_id, stepd.step) for stepd in host.scan.scan())
    assert found == [("42", "0"), ("42", "batch"), ("42", "extern"), ("43", "interactive")]


def test_a_step_is_found_though_it_was_first_seen_as_a_copy_of_slurmd(host):
    host.process(10, 1, "slurmd", uid=os.getuid(), flags=0x40)
    assert host.scan.scan() == set()
    host.stepd(10, "42.batch")
    host.process(11, 10, cpu_s=2)
    assert host.read(host.usage())["cpu_user_s"] == 2


def test_a_step_is_found_though_it_was_first_seen_in_exec(host):
    host.in_exec(10, 1, "slurmd", uid=os.getuid())
    assert host.scan.scan() == set()
    host.stepd(10, "42.batch")
    host.process(11, 10, cpu_s=2)
    assert host.read(host.usage())["cpu_user_s"] == 2


def test_an_orphan_counts_though_it_was_first_seen_in_exec(host):
    host.stepd(10, "42.batch")
    host.process(11, 10)
    host.in_exec(12, 1, "app")
    host.read(usage := host.usage())
    host.process(12, 1, cpu_s=3, environ="SLURM_TASK_PID=11\0")
    assert host.read(usage)["cpu_user_s"] == 3


def test_a_step_has_its_command_and_variables_though_its_task_was_first_seen_in_exec(host):
    host.stepd(10, "42.0")
    host.in_exec(11, 10, "app")
    host.read(usage := host.usage())
    host.process(11, 10, environ="SLURM_JOB_NAME=water\0")
    host.read(usage)
    assert usage.processes.step_uses["0"].command == "app"
    assert usage.processes.environment == {"SLURM_JOB_NAME": "water"}


def while_it_execs(question):
    """The answers about a real process that replaces its program 300 times, and then waits."""
    command = [*["env"] * 300, "sleep", "60"]
    answers = set()
    modules = {f"MODULE_{number}": "x" * 200 for number in range(300)}
    with subprocess.Popen(command, env={"PATH": os.defpath, **modules}) as task:
        while read_stat(task.pid).name != "sleep":
            answers.add(question(task.pid))
        task.kill()
    return answers


def test_the_kernel_shows_when_a_process_is_in_exec():
    assert while_it_execs(lambda pid: read_stat(pid).is_in_exec) == {True, False}
    assert not read_stat(os.getpid()).is_in_exec


def test_a_large_environment_is_never_cut_short_by_an_exec():
    assert while_it_execs(lambda pid: len(read_environment(pid))) == {0, 301}


def test_the_jobs_command_is_no_helper_of_its_wrapper_but_may_be_a_users_py_spy(host, monkeypatch):
    monkeypatch.setattr(tally, "read_command", lambda pid: read_command(pid, str(host.proc)))
    host.stepd(10, "42.0")
    host.process(11, 10, "profjob", "python\0/bin/_profjob\0--\0app", cpu_s=3)
    host.process(12, 11, "app", "app", cpu_s=1)
    host.process(13, 11, "python", "python\0-m\0slurm_profile.collectors.stacks.sampler", cpu_s=4)
    host.process(14, 11, "python", "python\0-P\0-m\0slurm_profile.record.helper.program", cpu_s=2)
    host.read(usage := host.usage())
    assert usage.processes.command == ["app"]
    assert {use.name: use.cpu_s for use in usage.tally.busiest_names()} == {"profjob": 9, "app": 1}
    host.process(15, 11, "py-spy", "py-spy\0top", cpu_s=2)
    host.read(usage)
    assert usage.processes.command == ["py-spy", "top"]


PAGES_OF_800_MIB = 800 * MIB // os.sysconf("SC_PAGE_SIZE")


def test_workers_that_came_and_went_between_two_samples_put_the_peak_in_doubt(host):
    host.stepd(10, "42.batch")
    host.process(11, 10, cpu_s=1)
    host.read(usage := host.usage())
    assert usage.doubts() == {}
    host.process(11, 10, cpu_s=1, reaped_faults=PAGES_OF_800_MIB)
    host.read(usage)
    assert list(usage.doubts()) == [MEMORY_DOUBT]


@pytest.mark.parametrize(("last_faults", "doubts"), [(100, []), (PAGES_OF_800_MIB, [MEMORY_DOUBT])])
def test_only_what_a_task_took_after_its_last_sample_puts_the_peak_in_doubt(
    host, last_faults, doubts
):
    host.stepd(10, "42.batch")
    host.process(11, 10, cpu_s=1, faults=PAGES_OF_800_MIB)
    host.read(usage := host.usage())
    host.read(usage)
    host.end(11)
    host.stepd(10, "42.batch", reaped_faults=PAGES_OF_800_MIB + last_faults)
    host.read(usage)
    assert list(usage.doubts()) == doubts


def test_equal_ids_of_two_clusters_on_one_host_stay_apart(host):
    def job(cluster, uid):
        variables = {"SLURM_CLUSTER_NAME": cluster}
        return Registration(cluster, "42", Identity(uid, 0, "user"), EPOCH, variables)

    running = [job("east", 1000), job("west", 1000), job("south", 1001)]
    for pid, cluster in ((10, "east"), (20, "west"), (30, "south")):
        host.stepd(pid, "42.batch")
        host.process(pid + 1, pid, uid=1000, environ=f"SLURM_CLUSTER_NAME={cluster}\0")
    host.scan.scan()
    found = [host.scan.job_of(host.scan.stepds[pid], running) for pid in (10, 20, 30)]
    assert found == [running[0], running[1], None]


def test_an_orphan_counts_only_for_a_job_of_its_own_user(host):
    host.stepd(10, "42.batch")
    host.process(11, 10)
    host.process(12, 1, cpu_s=3, environ="SLURM_TASK_PID=11\0")
    host.process(13, 1, cpu_s=50, uid=1001, environ="SLURM_TASK_PID=11\0")
    assert host.read(host.usage())["cpu_user_s"] == 3


def test_a_stranger_that_gets_an_ended_tasks_id_is_not_the_jobs(host):
    usage = host.usage()
    host.stepd(10, "42.0")
    host.process(11, 10, cpu_s=2)
    host.read(usage)
    stat = host.proc / "11/stat"
    stat.write_text(stat.read_text().replace(" 200 ", " 9900 ").replace(" 0 11 1 ", " 0 77 1 "))
    assert [host.read(usage)["cpu_user_s"] for _ in range(2)] == [2, 2]


def test_a_task_counts_once_and_to_its_end_and_a_step_after_it_has_gone(host):
    usage = host.usage()
    host.stepd(10, "42.0", cpu_s=7)
    host.process(11, 10, cpu_s=2)
    assert host.read(usage)["cpu_user_s"] == 2
    host.end(11)
    host.stepd(10, "42.0", reaped_s=5)
    assert host.read(usage)["cpu_user_s"] == 5
    host.end(10)
    host.stepd(20, "42.1")
    host.process(21, 20, cpu_s=1)
    assert (host.read(usage)["cpu_user_s"], usage.processes.ended_unseen) == (6, 0)
    host.end(20)
    host.end(21)
    assert (host.read(usage)["cpu_user_s"], usage.processes.ended_unseen) == (6, 1)


def test_steps_that_follow_each_other_do_not_add_up_their_tasks(host):
    host.stepd(10, "42.0")
    host.process(11, 10)
    host.read(usage := host.usage())
    host.end(11)
    host.stepd(20, "42.1")
    host.process(21, 20, title="python\0-m\0slurm_profile.closing.mail_program", cpu_s=9)
    host.read(usage)
    assert (usage.processes.most_tasks, usage.processes.command) == (1, ["app"])


def test_a_later_recording_leaves_out_what_an_earlier_one_has(host):
    host.stepd(10, "42.batch")
    host.process(11, 10, cpu_s=2)
    host.read(first := host.usage())
    host.process(11, 10, cpu_s=9)
    assert host.read(host.usage(first.processes.counted))["cpu_user_s"] == 7


@pytest.mark.parametrize("job", ["job_42", "sEKNKTV3WPV500"])
def test_version_2_gives_the_whole_job_without_its_daemons_even_when_it_is_made_anew(host, job):
    def cgroup(cpu_s):
        files = {"cpu.stat": f"user_usec {cpu_s * 10**6}\nsystem_usec 0\n"}
        files |= {"memory.stat": f"anon {GIB}\nfile {8 * GIB}\npgmajfault 7\n"}
        files |= {"memory.events": "oom_kill 1\n"}
        return write_tree(host.sys / f"fs/cgroup{SCOPE}/{job}", files)

    usage, folder = host.usage(), cgroup(100)
    host.stepd(10, "42.0", cpu_s=1)
    host.process(11, 10, cpu_s=2, cgroup=f"0::{SCOPE}/{job}/step_0/user/task_0\n")
    reading = host.read(usage)
    assert (reading["cpu_user_s"], reading["mem_bytes"], reading["oom_kills"]) == (99, GIB, 1)
    assert reading["major_faults"] == 7
    os.rename(folder, f"{folder}.gone")
    cgroup(20)
    assert host.read(usage)["cpu_user_s"] == 119
    assert usage.sources["cpu"] == "cgroup v2"


def test_version_1_finds_a_kill_in_any_step(host):
    job = "/slurm/uid_1000/job_42"
    files = {
        f"cpuacct{job}/cpuacct.usage": "90000000000\n",
        f"memory{job}/memory.stat": f"total_rss {GIB}\n",
        f"memory{job}/memory.oom_control": "oom_kill 0\n",
        f"memory{job}/step_3/memory.oom_control": "oom_kill 0\n",
        f"memory{job}/step_3/task_1/memory.oom_control": "oom_kill 1\n",
    }
    write_tree(host.sys / "fs/cgroup", files)
    host.stepd(10, "42.batch")
    host.process(11, 10, cgroup=f"5:cpu,cpuacct:{job}/step_batch\n4:memory:{job}/step_batch\n")
    reading = host.read(host.usage())
    assert (reading["cpu_user_s"], reading["mem_bytes"], reading["oom_kills"]) == (90, GIB, 1)


def test_a_cgroup_that_others_share_is_not_the_jobs(host):
    write_tree(host.sys / "fs/cgroup/slurmd.service", {"cpu.stat": "user_usec 9\nsystem_usec 9\n"})
    host.stepd(10, "42.0")
    host.process(11, 10, cpu_s=2, cgroup="0::/slurmd.service\n")
    assert host.read(usage := host.usage())["mem_bytes"] == MIB
    assert usage.sources["cpu"] == "process tree"


def publish_once(post):
    post.update({})
    (child,) = post._copies  # An earlier test may have left another child.
    post.update(dict([os.waitpid(child, 0)]))


@pytest.fixture
def on_disk():
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        yield Path(folder)


@pytest.fixture
def in_memory():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder)


@pytest.mark.parametrize(
    ("spool", "disk_share", "kept"),
    [("in_memory", 0.25, "23"), ("on_disk", 0.25, "123"), ("on_disk", 0, "23")],
)
def test_finished_recordings_outlast_a_missing_store_and_a_restart_within_a_limit(
    home, monkeypatch, request, spool, disk_share, kept
):
    outgoing = request.getfixturevalue(spool) / "outgoing"
    paths = [record(str(job)) for job in (1, 2, 3)]
    monkeypatch.setattr(publisher, "MOST_MEMORY_BYTES", 2 * paths[0].stat().st_size)
    monkeypatch.setattr(publisher, "MOST_DISK_SHARE", disk_share)
    post = SitePublisher(str(home / "site"), str(outgoing))
    me = Identity(os.getuid(), 0, "user")
    for path in paths:
        post.keep(me, read_header(str(path)), path.read_bytes())
        time.sleep(0.01)
    publish_once(post)
    assert not (home / "site").exists()
    (home / "site").mkdir()
    (home / "site").chmod(ROOT_MODE)
    publish_once(post := SitePublisher(str(home / "site"), str(outgoing)))
    published = sorted(path.parent.name for path in home.glob("site/user/*/*/*/*"))
    assert published == [f"test.{job}" for job in kept]
    assert wait_for(lambda: not post.is_busy and not list(outgoing.iterdir()))


def test_a_spool_in_memory_shares_its_limit_with_the_profiles_that_wait(
    home, monkeypatch, in_memory
):
    paths = [record(str(job)) for job in (1, 2, 3)]
    size_bytes = paths[0].stat().st_size
    monkeypatch.setattr(publisher, "MOST_MEMORY_BYTES", 2 * size_bytes)
    post, me = SitePublisher(str(home / "site"), str(in_memory)), Identity(os.getuid(), 0, "user")
    for path in paths:
        post.offer_profile(me, read_header(str(path)), bytes(size_bytes))
        post.keep(me, read_header(str(path)), path.read_bytes())
        time.sleep(0.01)
    assert [file.name.split(".")[2] for file in in_memory.iterdir()] == ["3"]


def test_roots_recordings_wait_while_the_store_is_an_empty_mount_point(home):
    require(os.geteuid() == 0, "this needs root")
    (home / "site").mkdir(mode=0o755)
    post, path = SitePublisher(str(home / "site"), str(home / "outgoing")), record()
    post.keep(Identity(0, 0, "root"), read_header(str(path)), path.read_bytes())
    publish_once(post)
    assert list((home / "site").iterdir()) == []
    assert len(list((home / "outgoing").iterdir())) == 1


def test_a_recording_that_the_agent_cannot_read_stays_on_the_spool(home):
    (home / "outgoing").mkdir()
    newer = record().rename(home / "outgoing/0.0.1.00000000.sqlite")
    with contextlib.closing(sqlite3.connect(newer)) as database:
        database.execute("PRAGMA user_version = 99")
    assert not SitePublisher(str(home / "site"), str(home / "outgoing")).is_busy
    assert newer.exists()


AGENT = {"scope": "job", "step": "all"}


def test_where_the_agent_has_a_gap_the_wrapper_speaks_for_the_job():
    record(busy=1, elapsed_s=600.0, name="inner")
    whole = record(busy=1, elapsed_s=700.0, **AGENT)
    assert (load("1").name, load("1").cpu_s) == ("inner", pytest.approx(700))
    whole.unlink()
    record(busy=1, elapsed_s=100.0, state="CUT_SHORT", **AGENT)
    assert (load("1").cpu_s, load("1").cut_short) == (pytest.approx(600), False)


@pytest.mark.parametrize(
    ("change", "cpu_s", "note"),
    [
        ("header SET tasks = 0", None, "No step of this job was seen"),
        ("status SET unwatched_s = 90.0, steps_lost = 1", None, "Steps ended unseen"),
        ("status SET unwatched_s = 90.0", 600, "The agent was away for 1 min 30 s"),
    ],
)
def test_what_the_agent_did_not_see_is_unknown_and_never_called_idle(change, cpu_s, note):
    with contextlib.closing(sqlite3.connect(record(cpus=8, **AGENT))) as database, database:
        database.execute(f"UPDATE {change}")
    job = shown("1")
    assert (job["cpu_s"], job["findings"]) == (cpu_s and pytest.approx(cpu_s), [])
    assert job["notes"][0].startswith(note)


def test_the_peaks_before_and_after_a_restart_are_not_added():
    record(mem=200 * MIB, elapsed_s=100.0, state="ENDED", **AGENT)
    record(mem=250 * MIB, start=100.0, pid=2, **AGENT)
    (node,) = load("1").node_uses
    assert (node.usage.mem_bytes, node.tasks, node.cores_needed) == (250 * MIB, 1, 1)


@pytest.mark.parametrize("state", ["RUNNING", "CUT_SHORT"])
def test_a_job_that_outlived_its_agent_has_slurms_length_and_no_totals(state):
    recording = read_recording(str(record(elapsed_s=70.0, state=state, **AGENT)))
    slurm = SlurmJob("1", "1", "COMPLETED", 0, 0, EPOCH + 213, Request())
    job = merge([recording], slurm, EPOCH + 220)
    assert (ending(job), job.cpu_s, job.mem_peak_bytes) == ("completed in 3 min 33 s", None, None)


def test_a_job_that_slurm_has_forgotten_ends_as_its_first_node_was_told():
    record(nodes=2, node="n2", state="ENDED", exit_code=None, **AGENT)
    assert load("1").state == "ENDED"
    record(nodes=2, state="FAILED", exit_code=3, **AGENT)
    assert (load("1").state, load("1").exit_code) == ("FAILED", 3)


def test_totals_cover_the_samples_that_were_taken_while_a_copy_waited_its_turn(tmp_path):
    (store := tmp_path / "store").mkdir()
    store.chmod(ROOT_MODE)
    node, user = SharedNode(str(tmp_path / "spool"), str(store)), Identity(os.getuid(), 0, "ada")
    job = Registration("42", "42", user, time.time() - 1.5, {"SLURM_JOB_ID": "42"})
    recorder = JobRecorder(job, node, [])
    recorder.sample()
    time.sleep(0.05)
    recorder.sample()
    wait_for(lambda: node.publisher.update(node.children.reap()) or not node.publisher.is_busy)
    recorder.close()
    (recording,) = (read_recording(str(path)) for path in store.rglob("*.sqlite"))
    (first_s,), (second_s,) = read_samples(recording, ["dt_s"])
    assert first_s + second_s == pytest.approx(recording.status.elapsed_s)
