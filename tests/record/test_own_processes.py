"""profjob's own processes are never a job's command or program."""

import contextlib
import sys
import time

import pytest

from site_install import LoneAgent
from slurm_profile.collectors.processes import labels
from slurm_profile.model.command_run import CommandRun
from slurm_profile.query.jobs.merge.job import merge
from support import PROFJOB, load, record, wait_for

# It works just enough for its stacks to be sampled.
LIGHT = "import time\nwhile time.process_time() < 0.3: time.sleep(0.0001); sum(range(9999))\n"


@pytest.mark.parametrize(
    ("name", "words", "is_wrappers_child", "is_helper"),
    [
        ("python", "python -P -m slurm_profile.collectors.stacks.sampler", True, True),
        ("py-spy", "py-spy record -o out.svg -- python fit.py", True, False),
        ("cat", "cat", True, True),
        ("cat", "cat", False, False),
        ("python", "python -E -P -m slurm_profile.record.guard.temporary x", False, True),
        ("python", "python slurm_profile.py", True, False),
    ],
)
def test_helpers_are_told_from_a_users_programs(name, words, is_wrappers_child, is_helper):
    assert labels.is_helper(name, words.split(), is_wrappers_child) == is_helper


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("python", "python -E -P -m slurm_profile.trials.runner 1.json"),
        ("python", "python -E -P -m slurm_profile.trials.share mps 2 profjob -- app"),
        ("bash", "/venv/bin/python /venv/bin/_profjob -- app"),  # Its name was read before an exec.
        ("python", "python -P -m slurm_profile -- app"),
        ("profjob", ""),
    ],
)
def test_a_runner_and_a_wrapper_at_any_moment_only_start_commands(name, words):
    assert labels.only_starts_commands(name, words.split())


@pytest.mark.parametrize(
    ("command", "program"),
    [
        ("python slurm_profile.trials.runner", "app"),
        ("profjob", "app"),
        ("profjob kernel", "profjob"),
    ],
)
def test_a_stored_row_of_ours_is_not_the_program(command, program):
    record(tables=[[CommandRun(command, "app", 0.0, 600.0, 600.0, 600.0)]])
    assert load().program == program


@pytest.mark.parametrize("starter", ["", f"{sys.executable} -m slurm_profile.trials.share time 1"])
def test_the_agent_names_a_wrapped_program_and_not_what_runs_around_it(home, starter):
    (home / "light.py").write_text(
        f"{LIGHT}open('{home}/ready', 'w')\nimport sys; sys.stdin.read()"
    )
    with contextlib.closing(LoneAgent(home)) as agent:
        agent.begin("7", f"{starter} {PROFJOB} -q -- {sys.executable} {home}/light.py")
        wait_for((home / "ready").exists)
        agent.start()
        wait_for(lambda: any(r.header.tasks for r in agent.recordings()))
        agent.end("7")
        recording = agent.completed("7")
    job = merge([recording], None, time.time())
    assert job.program == "light.py"
    assert [use.processes for use in job.commands if use.name.startswith("python")] == [1]
    assert "light.py" in job.command
    assert "profjob" not in job.command.replace(str(home), "")
