"""Show where every process of a running job is now. Equal stacks are folded, the odd one first."""

import argparse
import json
import os
import re
import sys
from collections import defaultdict
from typing import NamedTuple

from slurm_profile.cli.support import output
from slurm_profile.errors import ProfjobError
from slurm_profile.model.job import Job
from slurm_profile.model.job_profile import Frame
from slurm_profile.model.stacks import StackGroup, folded
from slurm_profile.report.render.json.stacks import stacks_summary
from slurm_profile.report.render.stacks_text import stacks_lines
from slurm_profile.slurm import states
from slurm_profile.slurm.calls import client
from slurm_profile.slurm.task import STACKS_STEP
from slurm_profile.system.privilege import own_name
from slurm_profile.system.program_names import STACKS_MODULE
from slurm_profile.system.programs import Done, run_bounded
from slurm_profile.text.words import counted, printable

EXAMPLES = ("profjob stacks 4211", "profjob stacks last --all", "profjob stacks 4211 --json")

_PROGRAM = [sys.executable, "-P", "-m", STACKS_MODULE]
_TIMEOUT_S = 30
# Called from within another job, srun would take that job's layout from these.
_OF_OTHER_JOBS = re.compile(r"SRUN_|SLURM_(?!CONF|JWT|CLUSTERS$)|SLURMD_")
_ANSWER = re.compile(r"(?m)^ *(\d*):? ?\|(.*)\|$")


class _Running(NamedTuple):
    label: str
    nodes: int
    command: list[str]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB", help="a job id such as 4211 or 123_4, or `last`")
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--all", action="store_true", help="print every stack, with every frame")
    instead.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    job = _running(args.job)
    environment = {k: v for k, v in os.environ.items() if not _OF_OTHER_JOBS.match(k)}
    done = run_bounded(job.command, _TIMEOUT_S, environment)
    answers = _answers(done)
    if not answers:
        why = client.last_error(done.errors) if done else f"no answer came in {_TIMEOUT_S} s"
        raise ProfjobError(
            f"could not look into job {job.label}: {printable(why or 'it has ended')}"
        )
    if len(answers) < job.nodes:
        output.warn(f"{counted(job.nodes - len(answers), 'node')} of {job.nodes:,} did not answer")
    for problem in sorted({problem for _, problems in answers for problem in problems}):
        output.warn(f"some of Python's stacks are unknown: {problem}")
    groups = folded(group for some, _ in answers for group in some)
    if args.json:
        output.print_json(stacks_summary(groups))
    else:
        print("\n".join(stacks_lines(job.label, groups, args.all)))


def _running(label: str) -> _Running:
    if not re.fullmatch(r"\d+([_+]\d+)?", label):
        job = output.open_store()[1].one(label)
        if not job.on_slurm:
            return _on_this_host(job)
        label = job.label
    known = client.ask_controller([label])
    if known is None:
        raise ProfjobError(f"could not ask Slurm about job {label}: `squeue` is missing, or failed")
    known = [each for each in known if each.job == label] or known
    running = [each for each in known if each.state == states.RUNNING]
    if not running:
        raise _not_running(label, known[0].state if known else None)
    if len(running) > 1:
        raise ProfjobError(
            f"job {label} has {len(running):,} tasks or parts that are running\n"
            f"Name one, as in: profjob stacks {running[0].job}"
        )
    (found,) = running
    if found.user not in (None, own_name()):
        raise ProfjobError(f"job {label} is {printable(found.user or '')}'s, who alone can ask")
    nodes = found.request.nodes or 1
    srun = ["srun", f"--jobid={found.job_id}", f"--job-name={STACKS_STEP}", "--overlap"]
    srun += [f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1", "--cpus-per-task=1"]
    srun += ["--gres=none", "--mpi=none", "--chdir=/", "--input=none", "--label", "--quiet"]
    srun += ["--immediate=15", "--wait=10", "--kill-on-bad-exit=0"]
    return _Running(found.job, nodes, [*srun, *_PROGRAM])


def _on_this_host(job: Job) -> _Running:
    if not job.running:
        raise _not_running(job.label, job.state)
    headers = [recording.header for recording in job.recordings]
    if headers[0].node.partition(".")[0] != os.uname().nodename.partition(".")[0]:
        raise ProfjobError(f"job {job.label} runs on {printable(headers[0].node)}: ask there")
    return _Running(job.label, 1, [*_PROGRAM, *(str(header.pid) for header in headers)])


def _not_running(label: str, state: str | None) -> ProfjobError:
    if state in ("PENDING", "SUSPENDED", "CONFIGURING"):
        return ProfjobError(f"job {label} is {state.lower()}, so it has no stacks to show")
    return ProfjobError(
        f"job {label} is not running\n"
        f"If it stalled or ran out of time, `profjob show {label}` says where it was."
    )


def _answers(done: Done | None) -> list[tuple[list[StackGroup], list[str]]]:
    """The stacks and the problems of each node whose answer is whole."""
    texts = defaultdict[str, str](str)
    for task, text in _ANSWER.findall(done.output if done else ""):
        texts[task] += text
    answers = []
    for task in sorted(texts, key=lambda task: int(task or 0)):
        try:
            answer = json.loads(texts[task])
        except ValueError:
            continue
        answers.append(([_group(StackGroup(*row)) for row in answer["groups"]], answer["problems"]))
    return answers


def _group(listed: StackGroup) -> StackGroup:
    return listed._replace(frames=tuple(Frame(*frame) for frame in listed.frames))
