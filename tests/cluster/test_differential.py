"""Each script runs twice on real Slurm, bare and wrapped, and nothing may tell the runs apart."""

import json
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from campus import AS_USER, User, start_cluster
from differential_cases import CASES
from support import require, wait_for

WRAPPERS = {"bare": "", "with": "profjob -q --name outer --"}
# On a busy machine, a wrapped script may take this much longer. A hang takes a minute.
SLACK_S = 10
LIBRARIES = {"expat": 1, "z": 1, "sqlite3": 0, "tinfo": 6}
JOB = """#!/bin/bash
export PROFJOB_HOME=$PWD.store
began=$EPOCHREALTIME
bash >out 2>err <<'END'
{before}
{command} </dev/null
exit
END
echo $? >status
echo $began $EPOCHREALTIME >$PWD.times
"""


def folder_of(user, form, name):
    return user.home / form / re.sub(r"\W+", "-", name)


def prepare(user):
    """Libraries that have the names of real ones and none of their functions, and a site's wait."""
    for name, version in LIBRARIES.items():
        folder = user.home / "libraries" / name
        folder.mkdir(parents=True)
        command = ["gcc", "-shared", "-xc", "/dev/null", "-o", folder / f"lib{name}.so.{version}"]
        subprocess.run(command, check=True)
    conf = Path(user.env["SLURM_CONF"]).read_text()
    (user.home / "waiting.conf").write_text(f"{conf}WaitTime=2\n")
    for name, case in CASES.items():
        for form, wrapper in WRAPPERS.items():
            folder = folder_of(user, form, name)
            folder.mkdir(parents=True)
            script = case.script.replace("@profjob", wrapper)
            command = case.command if "@profjob" in case.script else f"{wrapper} {case.command}"
            (folder / "script").write_text(f"#!/bin/bash\n{script}\n")
            (folder / "script").chmod(0o755)
            Path(f"{folder}.job").write_text(JOB.format(before=case.before, command=command))
            if AS_USER:
                os.chown(folder.parent, user.uid, -1)
                os.chown(folder, user.uid, -1)


def start(user, form, name):
    folder = folder_of(user, form, name)
    if CASES[name].on_login_node:
        user.run(f"cd {folder}; bash {folder}.job")
        return
    options = "-J job -p shared -N2 -n4 --ntasks-per-node=2 --mem=200 -t 1"
    user.run(f"cd {folder}; sbatch {options} -o {folder}.log {folder}.job")
    wait_for(Path(f"{folder}.times").exists, 100)


def accounted_names(user):
    """The names of each folder's jobs and steps, in order. None while Slurm is not through."""
    jobs = user.run("squeue -h -t all -o '%i|'").stdout.split()
    rows = user.run("sacct -nP -S now-1hour -o JobID,State,WorkDir,JobName").stdout
    if "RUNNING" in rows or "PENDING" in rows or any(f"\n{job}" not in f"\n{rows}" for job in jobs):
        return None
    names, folders = {}, {}
    for job, state, folder, name in (row.split("|") for row in rows.splitlines()):
        folder = folders.setdefault(job.partition(".")[0], folder)
        names.setdefault(folder, []).append((job.partition(".")[2], name, state.split()[0]))
    return names


@pytest.fixture(scope="module")
def runs(installed):
    for program in ("gcc", "perf", "mpiexec.mpich"):
        require(shutil.which(program), f"{program} is not installed")
    shared = "PartitionName=shared Nodes=l1,l2 OverSubscribe=FORCE:8"
    for cluster in start_cluster("--accounting", "--conf", shared):
        # The memory that `perf` may lock is counted for each user, and other tests run as `nobody`.
        user = User(installed, cluster, "games")
        prepare(user)
        started = []
        for workers, alone in ((1, True), (6, False)):
            names = [name for name, case in CASES.items() if case.runs_alone == alone]
            with ThreadPoolExecutor(workers) as pool:
                started += [pool.submit(start, user, f, name) for name in names for f in WRAPPERS]
        errors = [each.exception() for each in started if each.exception()]
        yield user, wait_for(lambda user=user: accounted_names(user), 90), errors


def comparable(text, form):
    """Its lines, in an order that does not depend on the tasks', without ids and times."""
    text = text.replace(f"/{form}/", "/FORM/")
    text = re.sub(r"(StepId=|STEP |job |Job |JOB )\d+", r"\1N", text)
    text = re.sub(r"\d{4}-\d\d-\d\dT[\d:.]+|\b[ls][12]\b|(?<=: )[ \d]{5,}(?= )", "", text)
    text = re.sub(r"srun: job N (queued and waiting for|has been allocated) resources\n", "", text)
    # srun kills a step in two ways at once. slurmstepd may report each, also without profjob.
    text = re.sub(r"(?m)^(slurmstepd.* CANCELLED AT .*\n)((?:.*\n)*?)\1", r"\1\2", text)
    return sorted(text.splitlines())


def outcome(user, names, form, name):
    folder = folder_of(user, form, name)
    found = {"names": sorted(names.get(str(folder), []))}
    for path in sorted(folder.rglob("*")):
        if path.is_file() and path.name != "script":
            text = comparable(path.read_text(errors="replace"), form)
            found[str(path.relative_to(folder))] = (oct(path.stat().st_mode), text)
    return found


def seconds(user, form, name):
    began, ended = Path(f"{folder_of(user, form, name)}.times").read_text().split()
    return float(ended) - float(began)


def test_at_least_sixty_scripts_ran_to_their_end(runs):
    _, _, errors = runs
    assert errors == []
    assert len(CASES) >= 60


@pytest.mark.parametrize("name", CASES)
def test_a_script_does_the_same_bare_and_wrapped(runs, name):
    user, names, _ = runs
    case = CASES[name]
    bare, wrapped = (outcome(user, names, form, name) for form in WRAPPERS)
    if case.warns:
        (warning,) = [line for line in wrapped["err"][1] if line.startswith("profjob: warning:")]
        wrapped["err"][1].remove(warning)
    assert bare["names"] or case.on_login_node
    assert wrapped == bare
    assert seconds(user, "with", name) < seconds(user, "bare", name) + SLACK_S
    if case.steps is not None:
        files = Path(f"{folder_of(user, 'with', name)}.store").glob("recordings/*/*/*.sqlite")
        steps = {path.name.split(".")[1] for path in files}
        assert len([step for step in steps if step.isdecimal()]) == case.steps


def test_a_task_learns_from_sacct_that_it_may_record_the_others_to_their_end(runs):
    name = "uneven tasks, and srun on another host"
    user, _, _ = runs
    store = f"{folder_of(user, 'with', name)}.store"
    job = json.loads(user.run(f"PROFJOB_HOME={store} profjob show last --json").stdout)
    assert job["elapsed_s"] > 3.9
    assert job["cpu_s"] is not None, job["notes"]
