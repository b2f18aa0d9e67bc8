"""Sweeps on this computer. Those on Slurm are in tests/cluster."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from slurm_profile.errors import ProfjobError
from slurm_profile.trials.spec import parse_values
from support import PROFJOB, listed, profjob, python, require, wait_for

NASTY = [
    "a b",
    "$(touch hacked)",
    "`touch hacked`; touch hacked",
    'it\'s \\ "x"',
    "--quiet",
    "{v}*",
]


def sweep(*words):
    return json.loads(profjob("sweep", "--json", *words).stdout)


def seen(found):
    """What the trials wrote to their files of that name, one after the other."""
    return "".join(Path(trial["folder"], "seen").read_text() for trial in found["trials"])


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("a,b,a", "a b"),
        (r"a\,b,../c", "a,b ../c"),
        ("1..4,8", "1 2 3 4 8"),
        ("0..0.3:0.1", "0 0.1 0.2 0.3"),
        ("1..100:x4", "1 4 16 64"),
        ("0.001..1:x10", "0.001 0.01 0.1 1"),
    ],
)
def test_lists_and_ranges(text, values):
    assert parse_values(text, "--set") == values.split()


@pytest.mark.parametrize("text", ["a,,b", "4..1", "0.1..0.5", "1..9:0", "0..8:x2", "1..1e12"])
def test_a_bad_list_is_refused(text):
    with pytest.raises(ProfjobError, match="--set"):
        parse_values(text, "--set")


def test_each_combination_runs_in_turn_and_the_sweep_ends_in_the_page(home):
    require(len(os.sched_getaffinity(0)) > 1, "this needs 2 CPUs")
    script = "echo $(nproc) $OMP_NUM_THREADS $MODE $1 >> seen; sleep 0.1; echo end >> seen"
    options = ["--name=app", "--cpus=1,2", "--env=MODE=x", "--set=n=5,6", "--repeats=2"]
    found = sweep(*options, "--", "sh", "-c", script, "sh", "n{n}")
    once = [f"{cpus} {cpus} x n{n}\nend\n" for cpus in (1, 2) for n in (5, 6)]
    assert seen(found) == "".join(once * 2)
    assert [(g["key"], g["runs"]) for g in found["groups"]] == [
        (k, 2) for k in ("1, 5", "1, 6", "2, 5", "2, 6")
    ]
    assert [series["setting"] for series in found["scaling"]] == [{"n": "5"}, {"n": "6"}]
    assert "Strong scaling" in (home / "profjob-app.html").read_text()
    assert found["warnings"] == []


def test_a_weak_sweep_grows_the_problem(home):
    require(len(os.sched_getaffinity(0)) > 1, "this needs 2 CPUs")
    found = sweep("--cpus=1,2", "--weak=cells=500", "--", "sh", "-c", "echo {cells} >> seen")
    assert seen(found).split() == ["500", "1000"]
    assert [series["kind"] for series in found["scaling"]] == ["weak"]


@pytest.mark.parametrize(
    "command",
    [
        [*python("import sys; print(sys.argv[1], file=open('seen', 'a'))"), "{v}"],
        ["sh", "-c", r"printf '%s\n' {v} >> seen"],
        ["bash", "-o", "pipefail", "-ec", r'printf "%s\n" "{v}" >> seen'],
        ["env", "sh", "-c", r"printf '%s\n' '{v}' >> seen"],
    ],
)
def test_a_value_is_never_shell_code(home, command):
    found = sweep(f"--set=v={','.join(NASTY)}", "-o", os.devnull, "--", *command)
    assert seen(found).splitlines() == NASTY
    assert not list(home.rglob("hacked"))


def test_a_secret_value_is_neither_printed_nor_on_the_page(home):
    options = ["--set=pw=hunter2,hunter3", "--set=word=hunter4"]
    done = profjob("sweep", *options, "--", "true", "{pw}", "--password", "{word}")
    assert "hunter" not in profjob("show", "last", "--json").stdout
    assert "[2/2] pw=***2" in done.stderr
    assert "hunter" not in done.stdout + done.stderr + (home / "profjob-true.html").read_text()


def test_secret_values_stay_apart_and_out_of_the_json_and_the_wrappers_command_line():
    script = "echo $2 $API_TOKEN > seen; cat /proc/$PPID/cmdline > wrapper"
    options = ["--json", "--set=pw=hunter2,hunter3", "--env=API_TOKEN=hunter4"]
    command = ["sh", "-c", script, "sh", "--password", "{pw}", "--token", "hunter5"]
    planned = profjob("sweep", "--dry-run", *options, "--", *command)
    done = profjob("sweep", *options, "--", *command)
    assert "hunter" not in planned.stdout + planned.stderr + done.stdout + done.stderr
    found = json.loads(done.stdout)
    assert sorted(group["key"] for group in found["groups"]) == ["***1", "***2"]
    assert seen(found) == "hunter2 hunter4\nhunter3 hunter4\n"
    wrapper = Path(found["trials"][0]["folder"], "wrapper").read_text()
    assert ("--set=pw=***1" in wrapper, "hunter4" in wrapper) == (True, False)


def test_a_failed_or_timed_out_trial_is_reported_and_the_sweep_goes_on():
    done = profjob("sweep", "--json", "--time=2s", "--set=s=wrong,60,0", "--", "sleep", "{s}")
    found = json.loads(done.stdout)
    assert [trial["state"] for trial in found["trials"]] == ["FAILED", "TIMEOUT", "COMPLETED"]
    assert found["warnings"] == ["2 trials gave no result: s=wrong (FAILED) and s=60 (TIMEOUT)."]
    assert found["trials"][0]["log"] in done.stderr


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGKILL])
def test_the_same_command_goes_on_where_it_was_stopped(home, number):
    script = "echo {n} >> seen; [ {n} != 2 -o -e second ] || sleep 60"
    words = ["--in-place", "--yes", "--set=n=1..3", "--", "sh", "-c", script]
    with subprocess.Popen(
        [PROFJOB, "sweep", *words], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as first:
        wait_for(lambda: (home / "seen").exists() and "2" in (home / "seen").read_text())
        first.send_signal(number)
    assert [each["state"] for each in sweep("--list")] == ["unfinished"]
    (home / "second").touch()
    assert [group["runs"] for group in sweep(*words)["groups"]] == [1, 1, 1]
    assert (home / "seen").read_text().split() == ["1", "2", "2", "3"]
    assert len(sweep("--resume")["groups"]) == 3
    wait_for(lambda: all(job["state"] != "RUNNING" for job in listed()))


def test_under_nohup_a_sweep_outlives_its_terminal(home):
    script = "touch started; until [ -e hung-up ]; do sleep 0.05; done # {n}"
    with subprocess.Popen(
        ["nohup", PROFJOB, "sweep", "--in-place", "-y", "--set=n=1..2", "--", "sh", "-c", script],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as running:
        wait_for((home / "started").exists)
        running.send_signal(signal.SIGHUP)
        (home / "hung-up").touch()
    assert running.returncode == 0
    assert [each["state"] for each in sweep("--list")] == ["finished"]


def test_a_dry_run_shows_the_plan_and_its_greatest_cost(store):
    plan = sweep(
        "--dry-run", "--cpus=1", "--set=n=1..4", "--time=30", "--", "echo", "{n}", "{other}"
    )
    assert (plan["jobs"], plan["max_cost"], plan["cost_unit"]) == (4, 2, "core-hours")
    assert plan["trials"][3]["command"] == ["echo", "4", "{other}"]
    assert not (store / "sweeps").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--partition=large", "unknown partition `large`"),
        ("--nodes=1,2", "--nodes needs Slurm"),
        ("--cpus=0", "--cpus needs whole numbers"),
        ("--cpus=100000", "none of these jobs can run"),
        ("--cpus=1 --time=2h --budget=1.5", "2 core-hours, which is past the budget of 1.5"),
        ("--budget=5", "without a time limit"),
        ("--time=5 --budget=5yen", "--budget needs an amount"),
        ("--env=A=1..4 --max-jobs=3", "has 4 jobs, and the most is 3"),
        ("--env=A=1..9999 --env=B=1..9999", "has 99,980,001 jobs"),
        ("--set=size=1,2", "the command has no {size}"),
        ("--env=cpus=1", "the name `cpus` is taken"),
        ("--env=A;B=1", "needs a name and its values"),
        ("--tune=time", "--tune and --trials go together"),
        ("--time=never", "--time needs a time"),
        ("--mem=lots", "--mem needs a size"),
        ("--work=much", "--work needs a number"),
        ("--sharing=kindly", "--sharing can be"),
        ("-o /nowhere/page.html", "cannot write /nowhere/page.html"),
        ("--resume=abc123", "no sweep `abc123`"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(home, options, message):
    assert message in profjob("sweep", *options.split(), "--", "touch", "ran", status=2).stderr
    assert not (home / "ran").exists()


def test_tuning_reruns_the_winner_beside_the_start_before_it_claims_a_gain():
    script = "echo rate $((1000 - ({x} - 30) * ({x} - 30) + {trial} % 3))"
    found = sweep(
        "--tune=time", "--trials=10", "--set=x=1..40", "--rate=rate", "--", "sh", "-c", script
    )
    tried = [int(trial["values"]["x"]) for trial in found["trials"]]
    winner = int(found["tuning"]["winner"]["x"])
    assert (tried[0], len(set(tried[:10])), tried[10:]) == (1, 10, [winner, 1] * 3)
    assert abs(winner - 30) <= 5
    assert found["baseline"] == "1"
    assert found["tuning"]["gain"] == pytest.approx(6.2, abs=0.15)
    assert (
        "less time for the same work than the starting point" in profjob("sweep", "--resume").stdout
    )


def test_a_winner_by_luck_is_no_gain():
    script = "echo rate $((100 + 50 * ({trial} == 2) + {trial} % 3))"
    done = profjob(
        "sweep",
        "--tune=time",
        "--trials=3",
        "--env=X=1..9",
        "--rate=rate",
        "--",
        "sh",
        "-c",
        script,
    )
    assert "No gain over the starting point was proved." in done.stdout


def test_tuning_what_cannot_be_measured_stops_after_one_run():
    done = profjob("sweep", "--tune=energy", "--trials=5", "--env=X=1..9", "--", "true", status=2)
    assert "energy of the first run is unknown" in done.stderr
    assert len(listed()) == 1


def test_tuning_without_optuna_says_how_to_get_it():
    code = (
        "import sys; sys.modules['optuna'] = None; from slurm_profile.cli import main; "
        "sys.exit(main())"
    )
    words = ["sweep", "--tune=time", "--trials=2", "--env=X=1,2", "--", "true"]
    done = subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True)
    assert (done.returncode, "pip install optuna" in done.stderr) == (2, True)


def test_advice_on_this_computer_is_verified_with_the_sweeps_own_command(home):
    require(len(os.sched_getaffinity(0)) > 1, "this needs 2 CPUs")
    script = "echo {cpus} >> seen; sleep 0.$((8 / {cpus}))"
    sweep("--name=app", "--cpus=1,2", "--in-place", "--yes", "--", "sh", "-c", script)
    done = profjob("advise", "app", "--verify", "--json")
    found = json.loads(done.stdout)
    assert f"a copy of {home}," in " ".join(done.stderr.split())
    assert (home / "seen").read_text().split() == ["1", "2"]
    assert Path(found["verification"]["folder"], "seen").read_text().split() == ["1", "2", "2"]
    assert found["verification"]["predicted_s"] == found["options"][0]["elapsed_s"]
    assert found["verification"]["elapsed_s"] == listed()[0]["elapsed_s"]
