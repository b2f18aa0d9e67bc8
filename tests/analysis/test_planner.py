"""The planner's seven rules, over generated jobs and histories."""

import itertools
import math
import random
from typing import NamedTuple

import pytest

from slurm_profile.analysis.findings import CRITICAL, judgement_of
from slurm_profile.analysis.predict.evidence import gather
from slurm_profile.analysis.predict.shapes import shapes_on
from slurm_profile.model.recording import HEAP_BYTES, OWN_SETTING, THREADS, Detail
from slurm_profile.query.jobs.activity import read_activity
from slurm_profile.query.jobs.finder import Finder
from slurm_profile.report.peers import with_peers
from slurm_profile.settings.loading import load_settings
from slurm_profile.text.durations import parse_slurm_time
from slurm_profile.text.units import parse_slurm_memory
from support import GIB, MIB, gpu_tables, record

CASES = 30
NODE_CPUS = 64
NODE_BYTES = 256 * GIB
MOST_S = 7 * 86400.0
IDS = itertools.count(1)


class Ask(NamedTuple):
    cpus: int
    mem_bytes: int
    time_s: float

    def is_within(self, other):
        return all(own <= theirs for own, theirs in zip(self, other, strict=True))


class Work(NamedTuple):
    """What a workload truly needs, and what its command sets for itself."""

    name: str
    cores: int
    mem_bytes: int
    time_s: float
    heap_bytes: int | None = None
    threads: int | None = None
    gpu_share: float | None = None
    loaders: int = 0


def generated(seed):
    """Workloads, each with a request that is enough for it."""
    chance = random.Random(seed)
    for _ in range(CASES):
        work = Work(
            f"work{next(IDS)}",
            chance.choice([1, 1, 2, 3, 8]),
            round(2 ** chance.uniform(6, 14)) * MIB,
            float(round(2 ** chance.uniform(7, 15))),
        )
        ask = Ask(
            work.cores * chance.choice([1, 1, 2, 4]),
            math.ceil(work.mem_bytes * chance.choice([1.02, 1.3, 2.5, 12]) / MIB) * MIB,
            math.ceil(work.time_s * chance.choice([1.02, 1.6, 5, 15]) / 60) * 60.0,
        )
        yield chance, work, ask


def run(work, ask, job=None, **differently):
    """Record a run that starts after all earlier ones, and return its id."""
    number = next(IDS)
    settings = {HEAP_BYTES: work.heap_bytes, THREADS: work.threads}
    values = {
        "name": work.name,
        "start": number * MOST_S / 4,
        "elapsed_s": work.time_s,
        "busy": min(work.cores, ask.cpus),
        "mem": work.mem_bytes,
        "cpus": ask.cpus,
        "mem_limit": ask.mem_bytes,
        "time_limit_s": ask.time_s,
        "program": "java" if work.heap_bytes else "python",
        "processes": 1 + work.loaders,
        "threads": work.threads,
        "details": [Detail(OWN_SETTING, key, str(n)) for key, n in settings.items() if n],
        "request": {"max_node_mem_bytes": NODE_BYTES, "max_time_s": MOST_S},
    } | differently
    if work.gpu_share:
        values["tables"] = gpu_tables(values["elapsed_s"], [work.gpu_share])
        values["request"]["gpus"] = 1
    job = job or str(number)
    record(job, **values)
    return job


def with_history(chance, work, ask):
    """Record some earlier runs that differed a little."""
    for _ in range(chance.choice([0, 0, 1, 3])):
        factor = chance.uniform(0.85, 1)
        run(work._replace(mem_bytes=work.mem_bytes * factor, time_s=work.time_s * factor), ask)


def judged(label):
    """The job's findings, and its next request."""
    finder = Finder(load_settings(), pytest.fail)
    job = with_peers(finder.one(label), finder)
    findings, wishes = judgement_of(job, finder.settings, read_activity)
    options = wishes.kept | wishes.changes
    for finding in findings:
        assert finding.options.items() <= options.items()
        assert "\0" not in finding.fix
    ask = Ask(
        int(options["cpus-per-task"]),
        parse_slurm_memory(options["mem"]),
        parse_slurm_time(options["time"]),
    )
    assert ask.is_within(Ask(NODE_CPUS, NODE_BYTES, MOST_S))
    return findings, ask


def requeued(work, ask):
    job = run(work, ask, state="REQUEUED", elapsed_s=0.8 * work.time_s)
    return run(work, ask, job, attempt=1, elapsed_s=0.2 * work.time_s)


def resumed(work, ask):
    run(work, ask, state="FAILED", exit_code=1, elapsed_s=0.8 * work.time_s)
    return run(work, ask, elapsed_s=0.2 * work.time_s)


def with_a_killed_step(work, ask):
    job = run(work, ask, state="FAILED", exit_code=137, start=0.0)
    return run(work, ask, job, step="1", start=work.time_s, elapsed_s=6.0)


def timed_out(work, ask):
    return run(work, ask, state="TIMEOUT", elapsed_s=ask.time_s)


def failed(work, ask):
    return run(work, ask, state="FAILED", exit_code=1)


def with_a_cancelled_task(work, ask):
    array = next(IDS)
    run(work, ask, f"{array}_2", job_id=str(next(IDS)), state="CANCELLED", elapsed_s=9.0)
    return run(work, ask, f"{array}_1", job_id=str(next(IDS)))


def test_1_nothing_is_cut_on_the_evidence_of_a_part_of_the_work():
    parts = [requeued, resumed, with_a_killed_step, with_a_cancelled_task, timed_out, failed]
    for (chance, work, ask), part in zip(generated(1), itertools.cycle(parts)):
        with_history(chance, work, ask)
        _, planned = judged(part(work, ask))
        assert ask.is_within(planned), (part.__name__, work, ask)
        assert planned.time_s >= work.time_s


def test_2_a_job_that_hung_gets_no_more_time_and_keeps_only_what_it_used():
    for chance, work, ask in generated(2):
        worked = chance.choice([0, 0.2, 0.5])
        state = chance.choice(["TIMEOUT", "TIMEOUT", "CANCELLED"])
        findings, planned = judged(
            run(
                work,
                ask,
                state=state,
                elapsed_s=ask.time_s,
                busy=lambda gone, cores=work.cores, until=worked: cores if gone < until else 0,
            )
        )
        cause = "idle_session" if state == "TIMEOUT" else "stalled"
        assert [finding.id for finding in findings if finding.needs.was_idle] == [cause]
        assert planned.time_s == ask.time_s
        assert planned.cpus == (work.cores if worked else 1)
        assert work.mem_bytes < planned.mem_bytes <= 2 * work.mem_bytes + 1600 * MIB


def test_3_more_workers_come_with_cores_and_memory():
    for chance, work, ask in generated(3):
        loaders = chance.choice([0, 0, 2, 4])
        work = work._replace(cores=max(loaders, 1), loaders=loaders)
        work = work._replace(gpu_share=chance.uniform(0.05, 0.45))
        findings, planned = judged(run(work, ask))
        (starved,) = [finding for finding in findings if finding.id == "gpu_starved"]
        workers = starved.needs.workers
        assert workers >= max(loaders, 2)
        assert planned.cpus >= max(workers + 1, ask.cpus)
        grown_bytes = work.mem_bytes * (workers + 1) / (loaders + 1)
        assert planned.mem_bytes >= max(min(grown_bytes, NODE_BYTES), ask.mem_bytes)
        assert not any(finding.needs.threads for finding in findings)


def test_4_a_request_is_never_below_what_the_command_sets_for_itself():
    for chance, work, ask in generated(4):
        heap_bytes = round(work.mem_bytes * chance.choice([1, 1.5, 4, 10]))
        work = work._replace(heap_bytes=heap_bytes, threads=chance.randint(1, ask.cpus))
        with_history(chance, work, ask)
        hung = {"state": "TIMEOUT", "busy": 0, "elapsed_s": ask.time_s}
        findings, planned = judged(run(work, ask, **chance.choice([{}, {}, hung])))
        assert planned.mem_bytes > heap_bytes
        assert planned.cpus >= work.threads
        assert "memory_growth" not in [finding.id for finding in findings]


def test_5_no_more_cores_are_offered_than_the_program_can_use():
    for chance, work, ask in generated(5):
        with_history(chance, work, ask)
        _, planned = judged(run(work, ask))
        assert planned.cpus <= ask.cpus
        finder = Finder(load_settings(), pytest.fail)
        (family,) = gather(finder.runs(work.name), finder.settings.thresholds).families
        most = max(shape.cpus for shape in shapes_on(family, "small", NODE_CPUS))
        used_all = work.cores == ask.cpus > 1
        assert most == (2 * ask.cpus if used_all else ask.cpus)


def test_6_a_stake_is_a_part_of_what_was_held_and_the_largest_is_the_headline():
    for chance, work, ask in generated(6):
        work = work._replace(gpu_share=chance.choice([None, None, 0.001, 0.2, 0.9]))
        findings, _ = judged(run(work, ask))
        hours = work.time_s / 3600
        for finding in findings:
            assert finding.gpu_hours <= hours + 1e-9
            assert finding.gb_hours <= hours * ask.mem_bytes / GIB + 1e-9
            assert finding.id == "unused_memory" or finding.core_hours <= hours * ask.cpus + 1e-9
        weights = [finding.weight for finding in findings if finding.severity != CRITICAL]
        assert weights == sorted(weights, reverse=True)


def test_7_following_the_plan_and_asking_again_changes_nothing_more():
    for chance, work, ask in generated(7):
        if chance.random() < 0.3:
            work = work._replace(heap_bytes=2 * work.mem_bytes)
        with_history(chance, work, ask)
        _, planned = judged(run(work, ask))
        assert Ask(work.cores, work.mem_bytes, work.time_s).is_within(planned)
        assert judged(run(work, planned))[1] == planned, (work, ask)


def test_7_what_was_raised_after_running_out_is_not_taken_back():
    for chance, work, ask in generated(8):
        share = chance.uniform(0.6, 0.95)
        short = ask._replace(mem_bytes=math.ceil(share * work.mem_bytes / MIB) * MIB)
        killed = {"state": "OUT_OF_MEMORY", "exit_code": 137, "mem": short.mem_bytes / 3}
        _, planned = judged(run(work, short, **killed))
        assert judged(run(work, planned))[1].mem_bytes == planned.mem_bytes


def test_7_a_job_that_stays_idle_or_has_got_its_workers_is_left_as_it_is():
    for chance, work, ask in generated(9):
        hung = {"state": "TIMEOUT", "busy": 0, "elapsed_s": ask.time_s}
        _, planned = judged(run(work, ask, **hung))
        assert judged(run(work, planned, **hung))[1] == planned

        work = work._replace(name=f"{work.name}g", cores=1, gpu_share=chance.uniform(0.1, 0.45))
        findings, planned = judged(run(work, ask._replace(cpus=1)))
        workers = max(finding.needs.workers or 0 for finding in findings)
        # A worker shares much of its memory with the main process.
        mem_bytes = round(work.mem_bytes * (1 + 0.45 * workers))
        fed = work._replace(cores=workers + 1, loaders=workers, gpu_share=0.9, mem_bytes=mem_bytes)
        again = judged(run(fed, planned))[1]
        assert again.cpus == planned.cpus
        if planned.mem_bytes > ask.mem_bytes:
            assert again.mem_bytes == planned.mem_bytes
