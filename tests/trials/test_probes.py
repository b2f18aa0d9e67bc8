"""Probes on this computer, of a program whose pace is known."""

import json
import os
import sys
from pathlib import Path

import pytest

from slurm_profile.analysis.predict.curve import predict
from slurm_profile.analysis.predict.projection import from_steps
from slurm_profile.trials.probe.counter import Counter
from slurm_profile.trials.probe.signal import known_patterns, total_in_input
from support import listed, profjob

# It starts for 0.8 s, and then takes 50 ms for each of 1,000 steps.
APP = """import time
{first}
open("result", "w").write("from a probe")
time.sleep(0.8)
began = time.monotonic()
for step in {steps}:
    {each}
    time.sleep(max(began + 0.05 * (step + 1) - time.monotonic(), 0))
"""
WAYS = {
    "counter": ({"each": "print('at step', step)"}, ["--progress", r"step (\d+)", "--work=1000"]),
    "tqdm": ({"first": "import tqdm", "steps": "tqdm.trange(1000)"}, []),
    "marks": (
        {"first": "import slurm_profile", "each": "slurm_profile.mark('step')"},
        ["--work=1000"],
    ),
    "rate": ({"each": "print('speed: 20')"}, ["--rate=speed:", "--work=1000"]),
}


@pytest.fixture(autouse=True)
def folder(home, monkeypatch):
    (home / "work").mkdir()
    monkeypatch.chdir(home / "work")
    Path("result").write_text("real")


def app(**parts):
    Path("app.py").write_text(
        APP.format(**{"first": "", "steps": "range(1000)", "each": ""} | parts)
    )
    return ["--", sys.executable, "app.py"]


@pytest.mark.parametrize("way", WAYS)
def test_a_probe_projects_the_whole_run_and_is_neither_failed_nor_finished(way):
    parts, options = WAYS[way]
    done = profjob("sweep", "--probe=3s", "--name=app", "--json", *options, *app(**parts))
    found = json.loads(done.stdout)
    (probe,) = found["probes"]
    assert probe["predicted_s"] == pytest.approx(50.9, rel=0.05)
    assert probe["predicted_range_s"][0] < 50.9 < probe["predicted_range_s"][1]
    assert Path("result").read_text() == "real"
    (job,) = listed()
    assert (job["state"], found["trials"][0]["state"]) == ("PROBED", "PROBED")
    assert (job["findings"], job["suggested_sbatch"]) == ([], None)
    assert job["elapsed_s"] < 4
    assert json.loads(profjob("compare", "last", "--json").stdout)["groups"][0]["runs"] == 0
    (option,) = [
        o for o in json.loads(profjob("advise", "app", "--json").stdout)["options"] if o["runs"]
    ]
    assert (option["basis"], option["elapsed_s"]) == (["probe"], probe["predicted_s"])


def test_a_site_adds_a_pattern_and_a_probe_may_run_in_place(home):
    with (home / "settings.toml").open("a") as settings:
        settings.write("[progress.ours]\nprogram = 'app.py'\nstep = '^(\\d+) done'\n")
    words = ["sweep", "--probe=2s", "--in-place", "--yes", "--json"]
    done = profjob(*words, *app(each="print(step, 'done')"))
    (probe,) = json.loads(done.stdout)["probes"]
    assert (probe["signal"], probe["predicted_s"]) == ("ours", None)
    assert probe["rate"] == pytest.approx(20, rel=0.1)
    assert Path("result").read_text() == "from a probe"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--", "sleep", "9"], "needs to see the command's progress"),
        (["--progress=step", "--", "sleep", "9"], "needs brackets"),
        (["--", "env", "lmp", "-in", "result"], "thermo 100"),
        (["--", "sh", "-c", "gmx mdrun"], "only with `-v`"),
    ],
)
def test_a_probe_is_refused_before_anything_runs(words, cause, store):
    assert cause in profjob("sweep", "--probe=2s", *words, status=2).stderr
    assert not (store / "sweeps").exists()


def test_a_script_that_goes_to_its_submit_folder_stays_in_the_copy(monkeypatch):
    monkeypatch.setenv("SLURM_SUBMIT_DIR", os.getcwd())
    os.mkdir(".state")
    command = app(first="open('.state/x', 'w')", each="print('step', 5000 + step)")[1:]
    Path("job.sh").write_text(f'cd "$SLURM_SUBMIT_DIR"\n{" ".join(command)}')
    words = ["sweep", "--probe=2s", "--json", "--progress", r"step (\d+)", "--work=1000"]
    (probe,) = json.loads(profjob(*words, "--", "sh", "job.sh").stdout)["probes"]
    assert probe["predicted_s"] == pytest.approx(50.9, rel=0.1)
    assert (Path("result").read_text(), os.listdir(".state")) == ("real", [])


def test_a_probe_without_a_total_says_why_it_has_no_time():
    words = ["sweep", "--probe=2s", "--progress", r"step (\d+)"]
    text = " ".join(profjob(*words, *app(each="print('step', step)")).stdout.split())
    assert "no whole run could be projected" in text
    assert "kernel did not report" not in text


def test_a_probe_that_crashes_or_shows_nothing_says_so():
    words = ["sweep", "--probe=1s", "--progress", r"step (\d+)", "--"]
    assert "no probe showed any progress" in profjob(*words, "sleep", "9", status=2).stderr
    assert "no trial that completed" in profjob(*words, "false", status=2).stderr
    assert [job["state"] for job in listed()] == ["FAILED", "PROBED"]


def test_advise_probes_the_sizes_that_are_open_with_the_commands_own_option():
    steps = "range(100 // int(__import__('sys').argv[2]))"
    command = [*app(first="import tqdm", steps=f"tqdm.tqdm({steps})"), "--threads", "1"]
    one = min(os.sched_getaffinity(0))
    profjob("--name=app", *command, preexec_fn=lambda: os.sched_setaffinity(0, [one]))
    Path("result").write_text("real")
    found = json.loads(profjob("advise", "app", "--probe=2s", "--json").stdout)
    assert [probe["values"] for probe in found["probes"]] == [{"cpus": "2"}]
    best = found["options"][0]
    assert (best["cpus"], best["basis"]) == (2, ["probe"])
    assert best["elapsed_s"] == pytest.approx(3.4, rel=0.15)
    assert Path("result").read_text() == "real"


@pytest.mark.parametrize(
    ("name", "lines", "done", "total"),
    [
        (
            "lammps",
            ["1 2 3", "Step Temp Press ", "  500 1.4 -5e-01 ", " 600 1 2", " 700 1 2"],
            200,
            None,
        ),
        (
            "gromacs",
            ["9000 steps,  18.0 ps.", "step 0", "imb F 1% step 100, remaining", "step 300, x"],
            300,
            9000,
        ),
        (
            "namd",
            ["TCL: Running for 800 steps", *(f"ENERGY:  {n}  1.5" for n in (40, 60, 80))],
            40,
            800,
        ),
        ("tqdm", [*(f" {n}/3 [00:0{n}" for n in (0, 1, 2, 0, 1))], 3, None),
        ("tqdm", [" 0/9 [00:00", *(f" {n}/50 [00:0{n}" for n in (0, 1, 2))], 2, None),
    ],
)
def test_the_built_in_patterns(name, lines, done, total):
    counter = Counter(known_patterns({})[name])
    for t_s, line in enumerate(lines):
        counter.feed(t_s, f"{line}\n".encode())
    points, found = counter.result(None)
    assert (points[-1][1], found) == (done, total)


@pytest.mark.parametrize(
    ("text", "total"),
    [
        ("run 100\r\n# run 7\r\nrun 50 # more\r\n", 150),
        ("variable n equal 20\nrun ${n}\nrun $m\n", 25),
        ("run 100\njump SELF top\n", None),
        ("run $(10*v_n)\n", None),
    ],
)
def test_the_steps_of_a_lammps_input(text, total):
    Path("my input").write_bytes(text.encode())
    command = ["lmp", "-var", "m", "5", "-in", "my input"]
    assert total_in_input(known_patterns({})["lammps"], command, os.getcwd()) == total


def test_slow_first_steps_are_left_out_and_an_uneven_pace_widens_the_range():
    even = from_steps([(10, 0), (14, 1), *((14 + n, 1 + n) for n in range(1, 17))], 1001, "steps")
    assert even.whole_s == pytest.approx(1014)
    uneven = from_steps([(n * n, n) for n in range(20)], 1000, "steps")
    assert uneven.doubt > 2 * even.doubt


def test_one_runs_fixed_share_says_what_more_cores_gain():
    scaling, bound = (predict({4: [100]}, 8, fixed=share).value for share in (0.02, 0.9))
    assert (scaling, bound) == pytest.approx((55, 95), abs=2)
