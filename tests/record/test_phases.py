import subprocess

import pytest

from slurm_profile.model.usage import GpuUse, Usage
from slurm_profile.record.phases import MOST_NAMES, OTHER_PHASES, Phases
from support import MIB, PROFJOB, profjob, python, shown


def phases():
    return {phase["name"]: phase for phase in shown()["phases"]}


def test_a_shell_scripts_phases_have_their_own_time_and_use():
    mark = f"sleep 0.3; {PROFJOB} mark"
    spin = f"{python('')[0]} -c 'import time\nwhile time.process_time() < 1: pass'"
    script = (
        f"{mark} in; sleep 0.3; head -c 50M /dev/zero > file; {mark} compute; {spin}; {mark} end"
    )
    profjob("--work", "10", "--", "sh", "-c", script)
    found, job = phases(), shown()
    assert list(found) == [None, "in", "compute", "end"]
    assert sum(phase["elapsed_s"] for phase in found.values()) == pytest.approx(job["elapsed_s"])
    assert found["in"]["written_bytes"] == pytest.approx(50 * MIB, rel=0.1)
    assert found["compute"]["cpu_s"] > 0.9
    assert job["compute_rate"] == 10 / found["compute"]["elapsed_s"]


def test_python_blocks_nest_survive_errors_and_reach_every_wrapper_around_them():
    code = """
import time, slurm_profile, sys
@slurm_profile.phase("inner")
def fail(): time.sleep(0.2); raise ValueError
with slurm_profile.phase("outer"):
    for _ in range(2):
        try: fail()
        except ValueError: time.sleep(0.1)
assert "numpy" not in sys.modules
"""
    strict = ["env", "PYTHONWARNINGS=error", *python(code)]
    assert profjob("-q", "--", "sh", "-c", '"$@"; true', "sh", PROFJOB, "--", *strict).stderr == ""
    found = phases()
    assert (found["inner"]["times"], found["outer"]["times"]) == (2, 1)
    assert found["inner"]["elapsed_s"] >= 0.4
    assert found["outer"]["elapsed_s"] >= 0.2


def test_marks_do_nothing_outside_a_recording(store):
    done = profjob("mark", "compute")
    code = "import slurm_profile as p\nwith p.phase('a'): p.mark('b'); print('ran')"
    ran = subprocess.run(python(code), capture_output=True, text=True, check=True)
    assert (done.stdout + done.stderr, ran.stdout + ran.stderr) == ("", "ran\n")
    assert not store.exists()


def test_a_tight_loop_of_marks_is_counted_in_full_and_floods_nothing():
    code = (
        "import slurm_profile as p\nfor _ in range(5000):\n with p.phase('step'): sum(range(999))"
    )
    profjob("--", *python(code))
    job = shown()
    assert (phases()["step"]["times"], phases()["step"]["cpu_s"]) == (5000, None)
    assert job["samples"] < 30 + 10 * job["elapsed_s"]


def test_a_recorder_that_hangs_does_not_hold_up_a_program_that_marks():
    code = """
import os, signal, slurm_profile
os.kill(os.getppid(), signal.SIGSTOP)
for _ in range(50_000): slurm_profile.mark("a long name, to fill the buffers sooner")
os.kill(os.getppid(), signal.SIGCONT)
print("ran")
"""
    assert profjob("--", *python(code)).stdout == "ran\n"


def test_a_block_ends_with_its_process():
    code = "import os, slurm_profile\nwith slurm_profile.phase('dies'): os._exit(0)"
    profjob("--", "sh", "-c", '"$@"; sleep 2', "sh", *python(code))
    assert phases()["dies"]["elapsed_s"] < phases()[None]["elapsed_s"]


def test_samples_are_shared_out_and_a_phase_shorter_than_they_are_has_unknown_use():
    timeline = Phases(with_gpus=True)
    for t_s, name in ((0, "a"), (10, "blink"), (11, "b")):
        timeline.mark(t_s, name)
    for t_s, cpu_s, busy in ((10, 10, 0.0), (20, 40, 0.5)):
        timeline.add_sample(t_s, 10, Usage(cpu_s, 0, mem_bytes=t_s))
        timeline.add_gpu_samples([GpuUse(0, t_s, 10, own_utilization=busy, own_mem_bytes=t_s)])
    found = [
        (p.name, p.elapsed_s, p.cpu_s, p.mem_bytes, p.gpu_utilization) for p in timeline.until(20)
    ]
    assert found[1:] == [
        ("a", 10, 10, 10, 0),
        ("blink", 1, None, None, None),
        ("b", 9, 36, 20, 0.5),
    ]


def test_names_without_end_are_folded_together():
    timeline = Phases(with_gpus=False)
    for index in range(1000):
        timeline.enter(index, "sender", f"epoch {index}")
        timeline.leave(index + 0.5, "sender", f"epoch {index}")
    *named, rest = timeline.until(1000)
    assert (len(named), rest.name, rest.elapsed_s) == (1 + MOST_NAMES, OTHER_PHASES, 450)
