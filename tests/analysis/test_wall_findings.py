"""Findings from wall time, stalls and memory by line."""

import json

import pytest

from slurm_profile.model.public import public_job
from slurm_profile.model.recording import Detail
from slurm_profile.model.wall import LoaderUse, MemoryLine, StallStack, WallSampling, WallUse
from support import GIB, MIB, gpu_tables, judged, load, profjob, record, shown

TORCH = "/lib/python3.11/site-packages/torch"


def use(seconds, kind, cause=None, state="compute", scope="job", rank=None, at="step", call=None):
    return WallUse(scope, float(seconds), kind, cause, state, rank, at, "/src/train.py", 7, call)


def wall(*uses, **sampling):
    return [list(uses), [WallSampling(5000, **sampling)]]


def finding(name, job="last"):
    return next((each for each in judged(job) if each.id == name), None)


def ids():
    return [each.id for each in judged()]


def in_process(state, cause="indexed", wait_s=480, **sampling):
    loading = use(wait_s, "data_loader", cause, state, at="__getitem__", call="sleep")
    return wall(loading, use(600 - wait_s, "compute"), loop_s=600.0, **sampling)


def with_workers(workers, state, fetch_s, loader=None):
    fetching = use(fetch_s, "data_loader", "indexed", state, "loaders", at="__getitem__")
    waiting = use(480, "data_loader", "workers", "subprocess", call="DataLoader")
    tables = wall(waiting, use(120, "compute"), fetching, loop_s=600.0, worker_s=600.0 * workers)
    return [*tables, [loader or LoaderUse(480.0, workers, 0, 1, 900, 900, 480.0, 900)]]


def test_workers_that_wait_need_memory_but_no_core_each():
    record(busy=0.2, tables=in_process("sleep"))
    found = finding("data_loader_bound")
    assert "waited 8 min of 10 min" in found.evidence
    assert "in `sleep`, at `__getitem__` (train.py, line 7)" in found.evidence
    assert (found.needs.workers, found.options["cpus-per-task"]) == (5, "2")
    assert found.options["mem"] == "3800M"
    assert ids() == ["data_loader_bound"]


def test_workers_that_compute_get_a_core_each_and_nothing_is_cut():
    tables = [*with_workers(2, "compute", 1180), *gpu_tables(busy=[0.12])]
    record(busy=2.2, cpus=4, mem_limit=8 * GIB, request={"gpus": 1}, tables=tables)
    found = finding("data_loader_bound")
    assert (found.needs.workers, found.options) == (12, {"cpus-per-task": "13"})
    assert ids() == ["data_loader_bound"]


def test_workers_that_were_mostly_missed_count_as_those_that_were_seen():
    tables = with_workers(2, "sleep", 118)
    tables[1] = [tables[1][0]._replace(worker_s=120.0)]
    record(busy=0.2, tables=tables)
    assert finding("data_loader_bound").needs.workers == 10


@pytest.mark.parametrize(
    ("epochs", "batches", "more", "workers", "words"),
    [
        (1, 900, {}, 5, "num_workers=5, persistent_workers=True)"),
        (4, 900, {}, 5, "num_workers=5)"),
        (40, 90, {}, 5, "num_workers=5, persistent_workers=True)"),
        (40, 3, {}, 3, "num_workers=3, persistent_workers=True)"),
        (40, 1, {}, None, "only for the first batch"),
        (40, 90, {"first_wait_s": 400.0}, None, "Only its first epoch was slow"),
        (1, 90, {"first_work_s": 20.0, "later_work_s": 100.0}, None, "Only its first epoch"),
        (1, 90, {"first_work_s": 110.0, "later_work_s": 10.0}, 5, "num_workers=5"),
        (1, 2, {"first_work_s": 60.0, "later_work_s": 60.0}, 2, "num_workers=2"),
        (1, 900, {"file_limit": 1024}, 5, "keep its `clone()`"),
        (4, 900, {"slow_every": 16, "slow_wait_s": 450.0}, None, "One batch in every 16"),
        (4, 900, {"slow_every": 16, "slow_wait_s": 100.0}, 5, "`get_worker_info().seed`"),
        (40, 90_000, {}, None, "only 0.13 ms"),
        (1, 900, {"keeps_file_open": 1}, 5, "first have each open the file itself"),
    ],
)
def test_workers_are_advised_only_as_the_loaders_use_allows(epochs, batches, more, workers, words):
    loader = LoaderUse(480.0, 0, 0, epochs, epochs * batches, batches, 480 / epochs, batches)
    record(busy=0.2, tables=[*in_process("sleep"), [loader._replace(**more)]])
    found = finding("data_loader_bound")
    assert found.needs.workers == workers
    assert words in found.fix


@pytest.mark.parametrize(("seen", "workers"), [(2, None), (3, 4), (19, 10)])
def test_the_batches_that_workers_had_ready_count_too(seen, workers):
    loader = LoaderUse(480.0, 2, 1, 40, 40 * seen, seen, 12.0, seen)
    record(busy=0.2, tables=with_workers(1, "sleep", 590, loader))
    assert finding("data_loader_bound").needs.workers == workers


def test_workers_with_one_batch_each_still_get_the_cores_that_they_lack():
    loader = LoaderUse(480.0, 8, 1, 40, 320, 8, 12.0, 8)
    record(busy=2, cpus=2, tables=with_workers(8, "compute", 4000, loader))
    found = finding("data_loader_bound")
    assert "Keep its 8 workers, which had too few cores" in found.fix
    assert found.options["cpus-per-task"] == "9"


@pytest.mark.parametrize(
    ("persistent", "seen", "words"),
    [(0, 1, "`persistent_workers=True`"), (1, 1, "first batch"), (1, 90, "Have them return fewer")],
)
def test_idle_workers_are_told_to_persist_unless_they_do(persistent, seen, words):
    loader = LoaderUse(480.0, 4, persistent, 40, 40 * seen, seen, 12.0, seen)
    record(tables=with_workers(4, "compute", 100, loader))
    assert words in finding("data_loader_bound").fix


@pytest.mark.parametrize(
    ("backward", "limit", "is_told"),
    [
        (use(10, "compute", "backward"), "4", True),
        (use(10, "compute", "backward"), "1", False),
        (use(10, "compute", "gpu_backward", "lock"), "4", False),
    ],
)
def test_a_model_on_the_cpu_must_leave_the_workers_their_cores(backward, limit, is_told):
    loading = use(590, "data_loader", "indexed", at="__getitem__")
    tables = wall(loading, backward, loop_s=600.0)
    record(cpus=2, tables=tables, details=[Detail("environment", "OMP_NUM_THREADS", limit)])
    assert ("`export OMP_NUM_THREADS=1`" in finding("data_loader_bound").fix) == is_told


def test_a_first_step_that_warms_up_does_not_make_the_loop_seem_slow():
    record(busy=0.2, tables=in_process("sleep", first_step_s=60.0))
    assert finding("data_loader_bound").needs.workers == 10


def test_workers_are_limited_by_the_nodes_memory():
    record(busy=0.2, request={"max_node_mem_bytes": 2 * GIB}, tables=in_process("sleep"))
    assert finding("data_loader_bound").needs.workers == 2


@pytest.mark.parametrize(
    ("tables", "words", "has_workers"),
    [
        (in_process("sleep", trainer="transformers"), "`dataloader_num_workers=5`", True),
        (in_process("sleep", "stream"), "`get_worker_info`", True),
        (in_process("compute", "in_memory"), "Slice whole batches", False),
        (in_process("lock", "tf_data"), "AUTOTUNE", False),
        (with_workers(4, "compute", 100), "`persistent_workers=True`", False),
    ],
)
def test_the_fix_suits_the_loader(tables, words, has_workers):
    record(tables=tables)
    found = finding("data_loader_bound")
    assert (words in found.fix, bool(found.needs.workers)) == (True, has_workers)


def test_a_loader_is_no_problem_if_the_gpu_works_on_or_cores_only_share_the_work():
    record("1", request={"gpus": 1}, tables=[*in_process("sleep"), *gpu_tables(busy=[0.95])])
    record("2", tables=in_process("compute", wait_s=240), name="other")
    assert finding("data_loader_bound", "1") is finding("data_loader_bound", "2") is None


def test_a_slow_loader_that_runs_out_of_time_did_not_sit_idle():
    record(busy=0.005, state="TIMEOUT", time_limit_s=600.0, tables=in_process("sleep", wait_s=597))
    assert set(ids()) == {"timeout", "data_loader_bound"}


def test_threads_under_the_gil_get_one_cpu_or_processes():
    tables = wall(use(600, "lock"), gil_wait_s=4100.0, gil_bound_s=590.0, gil_processes=1)
    record(cpus=8, waiting=lambda gone: 1, threads=9, tables=tables)
    (found,) = judged()
    assert (found.id, found.options) == ("gil_bound", {"cpus-per-task": "1"})
    assert "about 8 threads" in found.evidence
    assert "ProcessPoolExecutor" in found.fix


@pytest.mark.parametrize(
    ("cause", "state", "words"),
    [
        ("import", "compute", "import only what it uses"),
        ("import", "files", "the node's own disk"),
        ("compile", "compute", "TORCHINDUCTOR_CACHE_DIR"),
    ],
)
def test_a_slow_start_has_the_fix_for_its_cause(cause, state, words):
    record(tables=wall(use(280, "start_up", cause, state), use(320, "compute")))
    assert words in finding("slow_start").fix


@pytest.mark.parametrize(("kind", "found"), [("start_up", []), ("compute", ["serial_phase"])])
def test_imports_are_no_serial_part_to_run_as_a_job_of_its_own(kind, found):
    tables = wall(use(4.5, kind, "import"), use(2.5, "compute"))
    record(elapsed_s=7.0, cpus=2, busy=lambda gone: 1 if gone < 0.65 else 2, tables=tables)
    assert ids() == found


@pytest.mark.parametrize(
    ("state", "overdue_s", "found"),
    [
        ("TIMEOUT", 450.0, ["idle_session"]),
        ("CANCELLED", 450.0, ["stalled"]),
        ("TIMEOUT", 60.0, ["timeout", "data_loader_bound"]),
        ("COMPLETED", 450.0, ["data_loader_bound"]),
    ],
)
def test_a_busy_loader_that_gives_no_more_batches_gets_no_workers_or_time(state, overdue_s, found):
    loader = LoaderUse(480.0, 2, 0, 1, 900, 900, 480.0, 900, overdue_s=overdue_s)
    tables = with_workers(2, "compute", 700, loader)
    record(state=state, cpus=2, busy=1.8, time_limit_s=600, tables=tables)
    assert ids() == found
    if "data_loader_bound" not in found:
        assert "at `__getitem__` (train.py, line 7)" in finding(found[0]).evidence
        assert shown()["suggested_sbatch"] == "--cpus-per-task=2 --mem=600M --time=00:10:00"


def test_checkpoints_count_by_the_rank_that_saves_and_one_save_is_no_habit():
    ranks = [use(200, "files", "checkpoint", scope="rank", rank=0), use(400, "compute", rank=0)]
    uses = [use(25, "files", "checkpoint"), use(575, "compute"), ranks[0]]
    record("1", tables=wall(*uses, saves=40))
    record("2", tables=wall(*uses, saves=1), name="other")
    assert "33% of its time" in finding("slow_checkpoints", "1").summary
    assert "once for every 10 times" in finding("slow_checkpoints", "1").fix
    assert "a last save at the end, that takes about 5%" in finding("slow_checkpoints", "1").fix
    assert finding("slow_checkpoints", "2") is None


@pytest.mark.parametrize(
    ("sampling", "flow", "lost"),
    [
        ({"saves": 2, "saved_s": 360.0}, {"written_bytes": MIB}, "4 min"),
        ({"saves": 2, "saved_s": 590.0}, {"written_bytes": MIB}, None),
        ({}, {}, "10 min"),
        ({}, {"written_bytes": MIB}, None),
    ],
)
def test_work_is_lost_only_after_a_checkpoint_that_was_seen_or_without_any(sampling, flow, lost):
    training = wall(use(600, "compute", "backward"), **sampling)
    record(state="REQUEUED", exit_code=None, flow=flow, tables=training)
    record(attempt=1, start=700.0, elapsed_s=700.0, tables=training)
    found = finding("redone_work")
    assert (found and found.summary.partition(" of work")[0]) == lost


def test_an_attempt_that_was_shorter_than_the_stopped_one_has_resumed():
    training = wall(use(600, "compute", "backward"))
    record(state="REQUEUED", exit_code=None, tables=training)
    record(attempt=1, start=700.0, elapsed_s=300.0, tables=training)
    assert finding("redone_work") is None


def test_where_slurm_adds_up_resident_sizes_each_worker_counts_in_full():
    record(busy=0.2, request={"kills_by_rss": 1}, tables=with_workers(2, "sleep", 1180))
    found = finding("data_loader_bound")
    assert found.needs.mem_factor >= found.needs.workers + 1


def test_a_slow_loop_that_completes_is_no_stall_and_one_wait_is():
    for job, reason in (("1", "idle"), ("2", "frozen")):
        tables = [*wall(use(600, "sleep", state="sleep")), stuck(0, "sleep", "sleep", reason, 0.0)]
        record(job, name=reason, busy=0.0001, tables=tables)
    assert (finding("stalled", "1"), bool(finding("stalled", "2"))) == (None, True)


def test_the_rank_that_the_others_wait_for_is_named_with_its_function():
    uses = [use(360, "compute"), use(240, "other_ranks", call="backward")]
    uses += [
        use(120, "compute", scope="rank", rank=0),
        use(480, "other_ranks", scope="rank", rank=0),
    ]
    uses += [
        use(s, "compute", scope="rank", rank=1, at=at) for s, at in [(120, "step"), (480, "f")]
    ]
    uses[-1] = uses[-1]._replace(line=3)
    record(busy=1.2, cpus=2, tasks=2, tables=wall(*uses, leaders=2))
    found = finding("imbalance")
    assert found.summary == "rank 1 held up the other rank"
    assert "`f` (train.py, line 3)" in found.evidence


@pytest.mark.parametrize(("busy", "waited_s"), [((0.98, 0.3), 200), ((0.99, 0.99), 3)])
def test_under_nccl_a_rank_is_late_only_if_a_card_stood_idle_meanwhile(busy, waited_s):
    uses = [use(400, "gpu", call="item"), use(200, "compute")]
    uses += [use(600, "gpu", scope="rank", rank=0), use(200, "gpu", scope="rank", rank=1)]
    uses.append(use(400, "compute", scope="rank", rank=1, at="prepare"))
    tables = [*wall(*uses, leaders=2, uses_collectives=1), *gpu_tables(busy=busy)]
    record(busy=2, cpus=2, tasks=2, request={"gpus": 2}, tables=tables)
    assert shown()["wall_shares"]["other_ranks"] == pytest.approx(waited_s / 600)
    summaries = [each.summary for each in judged()]
    assert summaries == (["rank 1 held up the other rank"] if waited_s > 100 else [])


def stuck(rank, kind, call, reason="frozen", from_s=100.0):
    frames = [[call, f"{TORCH}/x.py", 1], ["step", "/src/train.py", 20 + rank]]
    where = ("python train.py", 1, "running", kind, call, json.dumps(frames))
    return [StallStack(reason, from_s, 600.0, str(100 + rank), str(rank), *where)]


def two_nodes(first, second, **gpu):
    job = {"nodes": 2, "state": "TIMEOUT", "time_limit_s": 600.0, "request": {"gpus": 2}}
    for node, stall in (("n1", first), ("n2", second)):
        gpus = gpu_tables(busy=[1.0], uuid=node, **gpu)
        spans = [gpus[1][0]._replace(t_s=t_s, dt_s=60.0) for t_s in range(60, 601, 60)]
        tables = filter(None, [*wall(use(600, "other_ranks")), stall, *gpus])
        record(node=node, tables=list(tables), gpu_samples=spans, **job)


def test_a_hang_that_keeps_cpus_and_gpus_busy_is_found_by_its_stacks_and_gets_no_more_time():
    two_nodes(stuck(0, "other_ranks", "barrier"), stuck(1, "gpu", "backward"), mem_activity=0.0)
    found, job = finding("idle_session"), shown()
    assert "Rank 0 was in `barrier`, at `step` (train.py, line 20); rank 1 was in" in found.evidence
    assert "same collective calls" in found.fix
    assert "--time=00:10:00" in job["suggested_sbatch"]
    assert [(g["ranks"], g["nodes"]) for g in job["stall_stacks"]] == [([0], ["n1"]), ([1], ["n2"])]
    assert "Where it stood still" in profjob("report", "last", "-o", "-").stdout


@pytest.mark.parametrize(
    ("second", "gpu"),
    [
        (stuck(1, "gpu", "synchronize"), {"mem_activity": 0.6}),
        (stuck(1, "gpu", "synchronize"), {}),
        ([], {"mem_activity": 0.0}),
    ],
)
def test_a_long_kernel_or_a_rank_that_works_is_no_hang(second, gpu):
    two_nodes(stuck(0, "other_ranks", "barrier"), second, **gpu)
    assert ("timeout" in ids(), "idle_session" in ids()) == (True, False)


@pytest.mark.parametrize(
    ("kind", "call", "first", "words"),
    [
        ("lock", "forward", "_bootstrap", 'get_context("spawn")'),
        ("lock", "forward", "spawn_main", "See the end of its output"),
        ("subprocess", "_finalize_join", "_bootstrap", "the queue"),
    ],
)
def test_a_pool_that_hangs_is_told_by_its_workers_and_keeps_its_cpus(kind, call, first, words):
    (worker,) = stuck(1, kind, call, from_s=0.0)
    frames = [*json.loads(worker.frames), [first, "/lib/python3.11/multiprocessing/process.py", 1]]
    worker = worker._replace(ranks="", leads=0, frames=json.dumps(frames))
    (launcher,) = stuck(2, "subprocess", "run", from_s=0.0)
    stalls = [*stuck(0, "subprocess", "map", from_s=0.0), worker, launcher._replace(leads=0)]
    tables = [*wall(use(600, "subprocess")), stalls]
    record(busy=0.001, cpus=4, state="CANCELLED", tables=tables)
    found = finding("stalled")
    assert words in found.fix
    assert "(train.py, line 21)" in found.evidence
    assert "(train.py, line 22)" not in found.evidence
    assert "--cpus-per-task=1" not in shown()["suggested_sbatch"]


@pytest.mark.parametrize(
    ("leaders", "words"),
    [
        ([("data_loader", "DataLoader")], "stuck in `recv`, at `step` (train.py, line 27)"),
        ([("other_ranks", "barrier"), ("other_ranks", "all_reduce")], "same collective calls"),
    ],
)
def test_a_hang_after_slow_progress_begins_where_the_progress_ended(leaders, words):
    stalls = []
    for reason, from_s in (("idle", 5.0), ("frozen", 320.0)):
        for rank, (kind, call) in enumerate(leaders):
            stalls += stuck(rank, kind, call, reason, from_s)
        (worker,) = stuck(7, "data_loader", "recv", reason, from_s)
        stalls.append(worker._replace(ranks="", leads=0))
    tables = [*wall(use(600, leaders[0][0]), loop_s=600.0), stalls]
    record(busy=0.001, cpus=4, state="CANCELLED", tables=tables)
    found = finding("stalled")
    assert found.span_s == pytest.approx((320, 600))
    assert words in found.fix
    assert ("(train.py, line 27)" in found.evidence) == (len(leaders) == 1)
    assert "data_loader_bound" not in ids()
    assert "Where it stood still, for 4 min 40 s" in profjob("report", "last", "-o", "-").stdout


def test_a_job_that_ran_out_of_time_says_where_it_was():
    at_limit = stuck(0, "compute", "matmul", "time_limit", 600.0)
    tables = [*wall(use(600, "compute"), saves=3, saved_s=480.0), at_limit]
    record(state="TIMEOUT", time_limit_s=600.0, tables=tables)
    assert "rank 0 was in `matmul`" in finding("timeout").evidence
    assert "last checkpoint 2 min before" in finding("timeout").evidence
    assert shown()["stall_stacks"][0]["frames"][1]["line"] == 20


def test_lines_are_given_only_if_they_explain_enough_of_the_peak():
    line = MemoryLine("<b>load</b>", "/src/a.py", 3, 400 * MIB, 200 * MIB)
    record("1", state="OUT_OF_MEMORY", tables=[[line]])
    record("2", tables=[[line._replace(mem_bytes=60 * MIB)]])
    assert "400 MiB at `<b>load</b>` (a.py, line 3)" in finding("out_of_memory", "1").evidence
    assert "<b>load</b>" not in profjob("report", "1", "-o", "-").stdout
    assert shown("2")["memory_hotspots"] is None


def test_a_mail_names_a_stalled_program_without_its_argument():
    (row,) = stuck(0, "network", "recv")
    record(tables=[[row._replace(program="fetch hunter")]])
    assert public_job(load()).stalls[0].groups[0].program == "fetch"


def test_a_release_of_python_that_is_not_known_is_said():
    record(details=[Detail("profile", "release", "this is Python 3.99")])
    assert shown()["notes"] == ["Python's stacks could not be read: this is Python 3.99."]


def test_wall_shares_are_unknown_if_much_of_the_job_was_not_sampled():
    record(tables=wall(use(200, "compute")))
    assert (shown()["wall_shares"], shown()["python_waits"]) == (None, None)
