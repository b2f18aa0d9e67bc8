"""Run one case: its script, then the advised script, and both again while times are in doubt."""

import subprocess

from follow import next_script
from home import BrokenCase, Home
from runs import run_script
from score import Outcome

MOST_PAIRS = 4
# profjob judges no job under 5 s, so a quicker case would pass as healthy for nothing.
SHORTEST_S = 5.5
# One pair of runs is enough to show a time this much shorter. A smaller gain needs two.
SURE_RATIO = 2 / 3


def try_case(case, folder, slurm_conf):
    outcome = Outcome(case)
    try:
        _run(outcome, Home(case, folder, slurm_conf))
    except (BrokenCase, subprocess.TimeoutExpired) as error:
        outcome.broken = str(error)
    return outcome


def _run(outcome, home):
    case = outcome.case
    home.run("bash", "-ec", case.prepare)
    outcome.first = first = run_script(home, case.script)
    outcome.first_times_s.append(first.elapsed_s)
    if first.state != case.ends:
        raise BrokenCase(f"it ended as {first.state}, not {case.ends}: {' '.join(first.log[-2:])}")
    if first.is_done and not first.findings and first.elapsed_s < SHORTEST_S:
        raise BrokenCase(f"it took {first.elapsed_s:.1f} s, which is too short to be judged")
    advised = next_script(case, first)
    if advised == case.script:
        return
    outcome.second = run_script(home, advised)
    outcome.second_times_s.append(outcome.second.elapsed_s)
    while _is_in_doubt(outcome):
        outcome.first_times_s.append(_time_s(home, case.script))
        outcome.second_times_s.append(_time_s(home, advised))


def _is_in_doubt(outcome):
    pairs = len(outcome.second_times_s)
    if outcome.is_slower_unannounced:
        return pairs < MOST_PAIRS
    return pairs == 1 and outcome.gains == ["faster"] and outcome.time_ratio > SURE_RATIO


def _time_s(home, script):
    run = run_script(home, script)
    if not run.is_done:
        raise BrokenCase(f"job {run.job} ended as {run.state}, though its script had completed")
    return run.elapsed_s
