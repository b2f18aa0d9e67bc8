import json
import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_profile.analysis.predict.choice import choose
from slurm_profile.analysis.predict.curve import predict
from slurm_profile.analysis.predict.evidence import gather
from slurm_profile.analysis.predict.options import cluster_of, predict_all
from slurm_profile.model.recording import Work
from slurm_profile.query.jobs.finder import Finder
from slurm_profile.settings.loading import load_settings
from slurm_profile.slurm.config.partitions import NodeKind, Partition
from support import GIB, gpu_tables, profjob, record


def amdahl(size, speed=1.0):
    return (40 + 3200 / size) / speed


def table(rows, header="name,partition,nodes,elapsed_s"):
    lines = [header, *(",".join(map(str, row)) for row in rows)]
    profjob("import", "-", "--decimal=point", input="\n".join(lines))


def series(partition, sizes=(1, 2, 4, 8), speed=1.0, name="app"):
    return [(name, partition, size, amdahl(size, speed)) for size in sizes]


def advice(*words, name="app"):
    return json.loads(profjob("advise", name, *words, "--json").stdout)


def width(option):
    return option["elapsed_range_s"][1] / option["elapsed_range_s"][0]


def calibrate(store, **speeds):
    keys = [f"{part}_{kind}_per_s" for part in ("core", "node") for kind in ("flop", "mem_bytes")]
    found = {
        name: {"time": 1e9, "cpus": 64} | {k: speed * (64 if "node" in k else 1) for k in keys}
        for name, speed in speeds.items()
    }
    store.mkdir(exist_ok=True)
    (store / "calibration.json").write_text(json.dumps({"format": 1, "partitions": found}))


def within(partitions, name="work", nodes=None):
    settings = load_settings()
    runs = Finder(settings, pytest.fail).named(name)[::-1]
    evidence = gather(runs, settings.thresholds)
    cluster = cluster_of(runs, [], {each.name: each for each in partitions}, {}, settings)
    return choose(evidence, predict_all(evidence, cluster, None, nodes), "time", None)


def test_imported_runs_alone_give_ranked_options_with_ranges():
    table(series("old") + series("new", speed=2))
    options = advice()["options"]
    assert [(o["partition"], o["nodes"]) for o in options[:3]] == [
        ("new", 16),
        ("new", 8),
        ("old", 16),
    ]
    assert options[0]["elapsed_s"] == pytest.approx(amdahl(16, 2), rel=0.03)
    assert options[0]["sbatch"] == "--partition=new --nodes=16 --time=00:10:00"
    assert (options[0]["cpus"], options[0]["queue_wait_s"]) == (None, None)
    assert all(o["elapsed_range_s"][0] < o["elapsed_s"] < o["elapsed_range_s"][1] for o in options)
    assert width(options[0]) > width(options[1])
    assert "run app with 16 nodes on new" in profjob("advise", "app").stdout


def test_a_size_lists_every_partition_and_a_partition_only_itself():
    table(series("old") + series("new", speed=2))
    assert [(o["partition"], o["nodes"]) for o in advice("--nodes=6")["options"]] == [
        ("new", 6),
        ("old", 6),
    ]
    (option,) = advice("--nodes=64", "--partition=old")["options"]
    assert option["elapsed_range_s"][0] < amdahl(64) < option["elapsed_range_s"][1]


def test_cost_and_a_deadline_change_the_ranking(home):
    table(series("old") + series("new", speed=2))
    with (home / "settings.toml").open("a") as settings:
        settings.write("[partitions.old]\nnode_hour = 1\n[partitions.new]\nnode_hour = 5\n")
    best = advice("--rank=cost")["options"][0]
    assert (best["partition"], best["nodes"], best["cost"]) == ("old", 1, pytest.approx(0.9))
    first, *_, last = advice("--deadline=20min")["options"]
    assert (first["partition"], first["nodes"], first["meets_deadline"]) == ("old", 4, True)
    assert last["meets_deadline"] is False
    assert (
        "No option is sure to finish within 1 min"
        in profjob("advise", "app", "--deadline=1").stdout
    )


def test_energy_ranks_where_it_was_measured():
    for job, (partition, elapsed_s, watts) in enumerate(
        [("big", 100.0, 700), ("lean", 150.0, 200)]
    ):
        tables = gpu_tables(elapsed_s, energy_j=watts * elapsed_s)
        record(
            str(job), partition=partition, elapsed_s=elapsed_s, tables=tables, request={"gpus": 1}
        )
    assert advice(name="work")["options"][0]["partition"] == "big"
    best = advice("--rank=energy", name="work")["options"][0]
    assert (best["partition"], best["energy_j"], best["gpus"]) == ("lean", 30_000, 1)
    assert "--gres=gpu:1" in best["sbatch"]


def test_other_workloads_and_calibration_reach_an_untried_partition_with_a_wider_range(store):
    table(series("old") + series("old", name="b") + series("new", speed=2, name="b"))
    calibrate(store, old=1e9, newest=4e9)
    found = {o["partition"]: o for o in advice("--nodes=4")["options"]}
    assert [found[name]["basis"] for name in found] == [
        ["calibration"],
        ["other_workloads"],
        ["measured"],
    ]
    assert [found[name]["elapsed_s"] for name in found] == pytest.approx([210, 420, 840])
    assert min(width(found["new"]), width(found["newest"])) > 1.3 * width(found["old"])


@pytest.mark.parametrize("held", [0, 1])
def test_no_gpu_speed_up_is_predicted_for_a_program_that_has_not_used_one(store, held):
    record("1", request={"gpus": held}, tables=gpu_tables(busy=[0.0]) * held)
    record("2", name="b", elapsed_s=600.0)
    record(
        "3", name="b", partition="gpu", elapsed_s=20.0, request={"gpus": 1}, tables=gpu_tables(20.0)
    )
    calibrate(store, small=1e9, gpu=1e9)
    options = advice("--nodes=1", name="work")["options"]
    assert {o["partition"] for o in options} == {"small", "gpu"}
    assert {(o["gpus"], o["cpus"], round(o["elapsed_s"])) for o in options if o["cpus"] == 1} == {
        (0, 1, 600)
    }
    assert not any(o["gpus"] or "gres" in o["sbatch"] for o in options)


def test_one_run_names_the_cheapest_run_that_would_settle_the_question():
    record(cpus=4, busy=4)
    found = advice(name="work")
    assert [option["cpus"] for option in found["options"]] == [8, 4, 2]
    assert (
        found["options"][0]["elapsed_range_s"][0]
        < 305
        < 595
        < found["options"][0]["elapsed_range_s"][1]
    )
    assert "--cpus-per-task=8" in found["next_run"]["sbatch"]
    assert "This rests on one run." in found["notes"]


def test_idle_cores_and_further_nodes_bring_a_serial_program_nothing():
    record(cpus=8, busy=1)
    assert [(o["cpus"], o["elapsed_s"]) for o in advice(name="work")["options"]] == [
        (1, 600),
        (8, 600),
    ]
    assert advice("--nodes=4", name="work")["options"][0]["elapsed_s"] == 600


def test_a_program_that_leaves_its_one_core_idle_is_not_offered_a_second():
    record(cpus=1, busy=0.25)
    assert [option["cpus"] for option in advice(name="work")["options"]] == [1]


def test_a_code_that_has_begun_to_slow_is_not_sent_further():
    table(
        [
            ("app", "p", size, time_s)
            for size, time_s in {1: 100, 2: 55, 4: 35, 8: 30, 16: 40}.items()
        ]
    )
    assert advice()["options"][0]["nodes"] == 8
    assert advice("--nodes=32")["options"][0]["elapsed_s"] > 40


def test_other_machines_show_where_it_stops_gaining():
    own = {size: [amdahl(size)] for size in (1, 2, 4, 8)}
    flat = own | {16: [amdahl(8) * 1.1]}
    assert predict(own, 16, [flat, flat]).value > 1.5 * predict(own, 16).value


def test_the_range_holds_about_four_in_five_noisy_repeats():
    chance, held = random.Random(1), 0
    for _ in range(400):
        *known, truth = (100 * math.exp(chance.gauss(0, 0.07)) for _ in range(4))
        low, high = predict({1: known}, 1).range
        held += low < truth < high
    assert 0.7 < held / 400 < 0.9


_CURVES = st.dictionaries(
    st.integers(1, 4096),
    st.lists(st.floats(1e-3, 1e7), min_size=1, max_size=3),
    min_size=1,
    max_size=6,
)


@given(_CURVES, st.integers(1, 1 << 20), st.lists(_CURVES, max_size=2))
def test_any_runs_give_a_finite_prediction_inside_its_range(curve, size, others):
    estimate = predict(curve, size, others)
    assert 0 < estimate.range[0] < estimate.value < estimate.range[1] < math.inf


def test_partition_limits_are_respected():
    for nodes in (1, 2):
        for node in range(nodes):
            record(
                str(nodes),
                nodes=nodes,
                node=f"n{node}",
                cpus=4,
                tasks=4,
                busy=4,
                elapsed_s=7200.0 / nodes,
                mem=4 * GIB,
            )
    kinds = (NodeKind(8, 4, 16 * GIB, 0),)
    sizes = [(o.shape.nodes, o.ask.tasks) for o in within([Partition("small", kinds)]).options]
    assert sizes == [(4, 4), (2, 4), (1, 4)]
    (option,) = within([Partition("small", kinds, max_nodes=2, max_time_s=4000)]).options
    assert (option.shape.nodes, option.ask.time_s) == (2, 4000)
    cramped = within([Partition("small", (NodeKind(8, 4, GIB, 0),)), Partition("new", kinds)])
    assert cramped.left_out["small"] == "it offers 1 GiB on a node"
    assert (cramped.next_run.reason, cramped.next_run.ask.partition) == ("untried", "new")


def test_a_label_that_changes_the_time_keeps_problems_apart():
    rows = [
        ("app", "p", n, amdahl(n) * size, size, repeat)
        for size in (1, 10)
        for n in (1, 2)
        for repeat in (1, 2)
    ]
    table(rows, "name,partition,nodes,elapsed_s,size,repeat")
    (large,), (small,) = (advice("--nodes=2", *more)["options"] for more in ([], ["--set=size=1"]))
    assert (large["elapsed_s"], large["runs"], small["elapsed_s"]) == (16400, 2, 1640)


def test_runs_of_different_amounts_are_timed_for_the_latest():
    for job, (cpus, amount) in enumerate([(1, 10.0), (2, 40.0)]):
        work = [[Work("option", 0, "steps", amount)]]
        record(
            str(job),
            cpus=cpus,
            busy=cpus,
            elapsed_s=10 * amount / cpus,
            start=1000.0 * job,
            tables=work,
        )
    times_s = {o["cpus"]: o["elapsed_s"] for o in advice(name="work")["options"]}
    assert (times_s[1], times_s[2]) == (400, 200)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["ap"], "Similar names: `app`"),
        (["app", "--partition=nowhere"], "unknown partition `nowhere`"),
        (["app", "--nodes=0"], "--nodes must be"),
        (["app", "--deadline=soon"], "--deadline needs a time"),
        (["app", "--deadline=2001-01-01"], "has passed"),
        (["app", "--rank=energy"], "energy of these runs is unknown"),
        (["app", "--set=size=3"], "no run of `app` has size=3"),
        (["app", "--verify"], "no option that can run without Slurm"),
        (["work"], "no run of `work` has completed"),
    ],
)
def test_bad_input_is_named(words, message):
    table(series("old"))
    record(state="FAILED", exit_code=1)
    assert message in profjob("advise", *words, status=2).stderr


def test_a_run_that_slurm_timed_at_no_seconds_is_called_too_short(home):
    rows = (
        "JobID|JobName|State|Start|Elapsed|NCPUS\n1|app|COMPLETED|2024-03-01T10:00:00|00:00:00|1\n"
    )
    (home / "jobs.txt").write_text(rows)
    profjob("import", "jobs.txt")
    assert "took under a second" in profjob("advise", "app", status=2).stderr


def test_a_damaged_calibration_is_named_and_skipped(store):
    table(series("old"))
    (store / "calibration.json").write_text('{"format": 1, "partitions": {"old": {"cpus": "x"}}}')
    assert "a bad value for `cpus`" in profjob("advise", "app").stderr


@pytest.mark.parametrize(("ipc", "misses", "speedup"), [(0.5, 20, 4**0.85), (3, 0, 4**0.15)])
def test_counters_say_which_speed_of_another_partition_matters(store, ipc, misses, speedup):
    flow = {"cycles": 3e9, "instructions": 3e9 * ipc, "cache_misses": 3e6 * ipc * misses}
    record(flow=flow | {"counted_s": 1})
    calibrate(store, small=1e9, wide=1e9)
    saved = json.loads((path := store / "calibration.json").read_text())
    for part in ("core", "node"):
        saved["partitions"]["wide"][f"{part}_mem_bytes_per_s"] *= 4
    path.write_text(json.dumps(saved))
    options = advice(name="work")["options"]
    (wide,) = [each for each in options if (each["partition"], each["cpus"]) == ("wide", 1)]
    assert wide["elapsed_s"] == pytest.approx(600 / speedup, rel=0.05)
