"""Compiled programs whose time goes to known places."""

import json
import os
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from slurm_profile.collectors.processes.process import read_command, read_stat
from support import PROFJOB, PROGRAMS, profjob, python, require, shown, wait_for

pytestmark = pytest.mark.own_core
FIRST, LAST = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))
KINDS = "program python math mpi thread_wait gpu_driver io memory kernel other"


def profiled(*command, options=(), **more):
    env = os.environ | {"LAST_CPU": str(LAST)}
    assert profjob("-q", *options, "--", *command, env=env, **more).stderr == ""
    return shown()


def shares(job, key="function"):
    found = {}
    for each in job["hotspots"]:
        found[each[key]] = found.get(each[key], 0) + each["share"]
    return found


def has_three_to_one(job):
    found = shares(job)
    return (found["large"], found["small"]) == pytest.approx((0.75, 0.25), abs=0.06)


def test_functions_get_their_share_and_their_line(built):
    job = profiled(built(), "plain", "2")
    assert has_three_to_one(job)
    assert list(job["time_shares"]) == KINDS.split()
    assert sum(job["time_shares"].values()) == pytest.approx(1)
    assert job["time_shares"]["program"] > 0.9
    first = job["hotspots"][0]
    assert (first["library"], first["file"]) == ("app", str(PROGRAMS / "profiled.c"))
    assert "The hot line" in Path(first["file"]).read_text().splitlines()[first["line"] - 1]
    assert job["python_hotspots"] is job["load_balance"] is None
    assert "large" in profjob("show", "last").stdout


@pytest.mark.parametrize("flags", ["-O2 -static", "-O2 -no-pie -gdwarf-4", "-O0"])
def test_however_it_was_built(built, flags):
    assert has_three_to_one(profiled(built(flags), "plain", "1.5"))


def test_short_children_count(built):
    assert has_three_to_one(profiled(built(), "forks", "2"))


def test_a_thread_that_moves_to_another_cpu_counts(built):
    job = profiled(built(), "thread", "3", preexec_fn=lambda: os.sched_setaffinity(0, [FIRST]))
    assert shares(job)["small"] == pytest.approx(0.22, abs=0.07)


def test_another_program_in_the_same_process_is_told_apart(built):
    job = profiled(built("-O2 -no-pie"), "exec", "2", built("-O0 -no-pie", name="next"), "0.5")
    assert has_three_to_one(job)
    assert shares(job, "library")["next"] == pytest.approx(0.25, abs=0.06)


def test_a_library_that_is_loaded_later_is_named(built):
    job = profiled(built(), "dlopen", "2", built("-O2 -shared -fPIC", name="plugin.so"))
    (hotspot,) = [each for each in job["hotspots"] if each["library"] == "plugin.so"]
    assert (hotspot["function"], hotspot["share"]) == ("large", pytest.approx(0.25, abs=0.06))


# Sampling begins once the recorder has loaded. That takes longer on busy cores, and this run has
# only a second.
@pytest.mark.alone
def test_stripped_code_is_named_by_its_file(built):
    first = profiled(built("-O2 -s"), "plain", "1")["hotspots"][0]
    assert (first["function"], first["line"], first["share"] > 0.9) == ("app", None, True)


@pytest.mark.alone
@pytest.mark.parametrize("flags", ["-O2 -fno-builtin", "-O2 -fno-builtin -static"])
def test_copying_memory_is_a_kind_of_its_own(built, flags):
    assert profiled(built(flags), "copies", "1")["time_shares"]["memory"] > 0.8


def test_kernel_time_comes_from_the_counters():
    job = profiled("timeout", "1.5", "dd", "if=/dev/zero", "of=/dev/null", "bs=4k", status=124)
    assert job["time_shares"]["kernel"] == pytest.approx(
        job["cpu_system_s"] / job["cpu_s"], abs=0.1
    )


def test_a_program_that_is_deleted_as_it_runs_is_named(built):
    shutil.copy(built(), "app")
    assert shares(profiled("sh", "-c", "(sleep 0.1; rm app) & ./app small 2"))["small"] > 0.9


def test_a_new_file_of_the_same_name_does_not_lend_its_names(built):
    shutil.copy(built(), "app")
    job = profiled("sh", "-c", f"sleep 0.2; ./app small 0.25; cat {built('-O0')} >app; sleep 1")
    assert "large" not in shares(job)


def test_files_of_another_mount_namespace_are_found(built):
    require(subprocess.run(["unshare", "-m", "true"]).returncode == 0, "no right to make one")
    os.mkdir("inside")
    script = f"mount -t tmpfs none inside; cp {built()} inside; inside/app small 2"
    assert shares(profiled("unshare", "-m", "sh", "-c", script))["small"] > 0.9


def test_with_few_descriptors_each_busy_thread_gets_one_event(built):
    def few():
        resource.setrlimit(resource.RLIMIT_NOFILE, (152, 152))

    assert shares(profiled(built(), "small", "2", preexec_fn=few))["small"] > 0.8


def test_a_storm_of_forks_is_let_go_and_long_work_after_it_is_still_sampled(built):
    script = f"for n in $(seq 2500); do /bin/true; done; {built()} small 3"
    job = profiled("sh", "-c", script)
    assert shares(job)["small"] * job["cpu_s"] == pytest.approx(3, abs=0.7)


def test_a_long_interval_does_not_thin_the_profile(built):
    assert has_three_to_one(profiled(built(), "plain", "2", options=["--interval", "60"]))


def test_it_can_be_turned_off_and_on_again(built, home):
    def is_profiled(*options):
        return profiled(built(), "small", "0.5", options=options)["time_shares"] is not None

    assert not is_profiled("--no-profile")
    assert "has no profile" in profjob("export", "last", "--format=folded", status=2).stderr
    with (home / "settings.toml").open("a") as settings:
        settings.write("profile = false\n")
    assert (is_profiled(), is_profiled("--profile")) == (False, True)


@pytest.mark.parametrize("answer", ["refuse", "kill"])
def test_where_sampling_is_forbidden_all_else_works_and_the_report_says_why(built, answer):
    filtered = [built(source="filtered.c"), answer, PROFJOB, "-q"]
    code = "def f():\n while time.process_time() < 1: sum(range(9999))\nimport time; f(); exit(3)"
    for options in ([], ["--profile"]):
        done = subprocess.run([*filtered, *options, "--", *python(code)], capture_output=True)
        assert (done.returncode, done.stderr.count(b"\n")) == (3, len(options))
    assert b"Ask your admin" in done.stderr
    job = shown()
    assert (job["time_shares"], job["hotspots"]) == (None, None)
    assert job["cpu_s"] == pytest.approx(1, abs=0.15)
    assert job["python_hotspots"][0]["function"] == "f"
    assert "Ask your admin to allow the system call `perf_event_open`" in job["notes"][0]


def helpers_of(wrapper):
    pids = [int(name) for name in os.listdir("/proc") if name.isdecimal()]
    ours = (pid for pid in pids if (stat := read_stat(pid)) and stat.parent == wrapper)
    return [
        pid for pid in ours if any(w.endswith(("naming", "sampler")) for w in read_command(pid))
    ]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_helpers_that_are_killed_or_hang_cost_only_the_profile(number):
    code = "import time\nwhile time.process_time() < 2: sum(range(9999))\nprint('done'); exit(3)"
    pipes, hit = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}, set()
    with subprocess.Popen([PROFJOB, "-q", "--", *python(code)], **pipes) as wrapper:
        while wrapper.poll() is None:
            for pid in set(helpers_of(wrapper.pid)) - hit:
                hit.add(pid)
                subprocess.run(["kill", f"-{number}", str(pid)], capture_output=True)
        assert (wrapper.returncode, *wrapper.communicate()) == (3, b"done\n", b"")
    assert len(hit) >= 2
    wait_for(lambda: all(not (s := read_stat(pid)) or s.state == b"Z" for pid in hit))
    job = shown()
    assert job["cpu_s"] == pytest.approx(2, abs=0.2)
    assert job["time_shares"]["python"] > 0.8


def test_the_profile_lies_apart_and_needs_no_binary_later(built, store):
    shutil.copy(built(), "app")
    profiled("./app", "plain", "1.5")
    os.remove("app")
    rows = [
        line.rsplit(" ", 1)
        for line in profjob("export", "last", "--format=folded").stdout.splitlines()
    ]
    (large,) = [int(ms) for stack, ms in rows if stack.startswith("app;large (")]
    assert large / sum(int(ms) for _, ms in rows) == pytest.approx(0.75, abs=0.06)
    document = json.loads(profjob("export", "last", "--format=speedscope").stdout)
    (view,), frames = document["profiles"], document["shared"]["frames"]
    hottest = max(zip(view["weights"], view["samples"], strict=True))[1]
    assert [frames[place]["name"] for place in hottest] == ["app", "large"]
    (file,) = store.rglob("*.profile")
    file.write_bytes(file.read_bytes()[:1500])
    assert "large" in profjob("report", "last", "-o", "-").stdout
    assert "app;large" in profjob("export", "last", "--format=folded").stdout


@pytest.mark.alone  # It checks findings.
def test_compare_and_regression_name_what_grew(built, home):
    with (home / "settings.toml").open("a") as settings:
        settings.write("[thresholds]\nshortest_s = 0.5\n")
    jobs = []
    for more_s in (0.1, 0.1, 0.1, 3):
        Path("more").write_text(str(more_s))
        jobs.append(profiled("sh", "-c", f"{built()} plain 1; {built()} small $(cat more)"))
    (finding,) = jobs[-1]["findings"]
    assert "more in the program's own code. What grew most: `small`" in finding["message"]
    words = ["compare", jobs[0]["job"], jobs[-1]["job"], "--by=job"]
    slower = json.loads(profjob(*words, "--json").stdout)["groups"][1]["slower_by"]
    assert [place.split()[0] for place in slower["functions"]] == ["`small`"]
    assert "What grew most" in " ".join(profjob(*words).stdout.split())


def test_a_child_that_inherits_an_event_unseen_counts_once(built):
    """Its parent has an event for one CPU, and forks on another, where nothing tells of that."""
    code = f"""import os, subprocess, time
time.sleep(0.5)
os.sched_setaffinity(0, [{LAST}])
subprocess.run(["taskset", "-c", "{FIRST}", "{built()}", "small", "1"])
subprocess.run(["{built("-O0", name="next")}", "small", "1"])"""
    job = profiled(*python(code), preexec_fn=lambda: os.sched_setaffinity(0, [FIRST]))
    found = shares(job, "library")
    assert found["app"] == pytest.approx(found["next"], abs=0.12)


def test_whoever_waits_for_the_wrapper_gets_the_cpu_time_of_its_last_helper(built):
    """As Slurm's accounting does."""
    before_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    profjob("-q", "--", built(), "small", "1")
    waited_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before_s
    job = shown()
    assert waited_s >= job["cpu_s"] + job["recorder_cpu_s"] - 0.01
