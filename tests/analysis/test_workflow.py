"""Workflows, arrays and workloads, from imported accounting data."""

import json
import re
import time
from pathlib import Path

import pytest

from slurm_profile.slurm.script.dependencies import dependency_in, parse_dependencies
from support import EPOCH, GIB, MIB, profjob, record, shown

RUN = "ab_5b1e0c7a-1111-4222-8333-944445555666"
HEADER = (
    "JobID|JobName|User|State|Submit|Eligible|Start|End|Timelimit|NNodes|AllocCPUS|ReqMem|TotalCPU|"
    "MaxRSS|NTasks|Comment|WorkDir|SubmitLine"
)


def job(label, name, times, cpus=1, mib=500, state="COMPLETED", user="ada", busy=1, **texts):
    """`times` are the minutes of its submission, eligibility, start and end."""
    clock = [time.strftime("%FT%T", time.localtime(EPOCH + 60 * minute)) for minute in times]
    cpu = f"{round(busy * (times[3] - times[2]) * 60) // 60}:00"
    last = [texts.get(key, "") for key in ("comment", "workdir", "line")]
    rows = [
        [label, name, user, state, *clock, "1-00:00:00", 1, cpus, "64G", cpu, "", "", *last],
        [
            f"{label}.batch",
            "batch",
            "",
            state,
            *clock,
            "",
            1,
            cpus,
            "",
            cpu,
            f"{mib}M",
            1,
            *[""] * 3,
        ],
    ]
    return "\n".join("|".join(map(str, row)) for row in rows)


def imported(*jobs):
    profjob("import", "-", input="\n".join([HEADER, *jobs]))


def workflow(label):
    return json.loads(profjob("workflow", str(label), "--json").stdout)


def ids(found):
    return {finding["id"]: finding for finding in found["findings"]}


@pytest.mark.parametrize("told", [True, False])
def test_a_wait_for_a_dependency_is_no_wait_in_the_queue(told):
    def line(option):
        return f"sbatch {option * told} job.sh"

    imported(
        job(1, "index", (0, 0, 5, 45), cpus=16),
        *(
            job(f"2_{n}", "align", (0, 45, 50, end), line=line("--dependency=afterok:1"))
            for n, end in enumerate((60, 150, 61, 62))
        ),
        job(7, "merge", (0, 150, 180, 190), line=line("-d afterany:2")),
        job(8, "other", (10, 10, 10, 20)),
        job(9, "theirs", (0, 190, 190, 200), user="bob", line=line("-d afterok:7")),
    )
    found = workflow("2_0")
    assert found == workflow(1) == workflow(2)
    assert (found["jobs"], found["critical_path"]) == (6, ["1", "2_1", "7"])
    assert [found[key] / 60 for key in ("elapsed_s", "queued_s", "running_s")] == [190, 40, 150]
    assert bool(found["notes"]) != told
    assert [(s["name"], s["jobs"]) for s in found["stages"]] == [
        ("index", 1),
        ("align", 4),
        ("merge", 1),
    ]
    assert found["stages"][0]["cost"] == pytest.approx(16 * 40 / 60)
    assert found["stages"][0]["suggested_sbatch"] == "--cpus-per-task=1 --mem=700M --time=01:20:00"
    assert list(ids(found)) == ["serial_stage", "straggler", "long_limits", "unused_memory"]
    assert workflow(8)["jobs"] == 1


def snakemake():
    imported(
        job(1, RUN, (0, 0, 1, 11), comment="rule_trim_wildcards_s1"),
        job(2, RUN, (0, 0, 1, 11.5), comment="rule_trim_wildcards_s2", mib=700),
        job(
            3, RUN, (12, 12, 13, 90), line="sbatch --comment rule_assemble_wildcards_s1", mib=50000
        ),
        job(4, RUN, (12, 12, 13, 40), comment="rule_assemble_wildcards_s2", mib=40000),
        job(5, RUN, (91, 91, 92, 97), comment="rule_sum_up"),
        job(6, RUN.replace("5b", "6c"), (5, 5, 5, 9), comment="rule_trim_wildcards_s1"),
    )


def test_snakemakes_jobs_follow_their_wildcards_and_get_a_profile():
    snakemake()
    found = workflow(2)
    assert (found["jobs"], found["critical_path"]) == (5, ["1", "3", "5"])
    assert {k: s / 60 for k, s in found["split_s"].items() if s} == {
        "queue": 3,
        "between_jobs": 2,
        "not_recorded": 92,
    }
    profile = profjob("workflow", "2", "--config=snakemake").stdout
    assert "set-resources:\n  trim:\n    mem_mb: 900\n    runtime: 20\n  assemble:\n" in profile


@pytest.mark.parametrize(("pause", "is_polling"), [(2, True), (50, False)])
def test_only_a_short_pause_is_put_down_to_polling(pause, is_polling):
    imported(
        job(1, RUN, (0, 0, 0, 3), comment="rule_a"),
        job(2, RUN, (3 + pause, 3 + pause, 3 + pause, 6 + pause), comment="rule_b"),
    )
    assert ("status-checks" in ids(workflow(1))["slow_polling"]["fix"]) == is_polling


def test_of_two_jobs_that_end_together_the_one_submitted_just_before_is_guessed():
    imported(job(1, "other", (0, 0, 0, 9)), job(5, "a", (2, 2, 2, 9)), job(6, "b", (2, 9, 9, 12)))
    assert (workflow(6)["critical_path"], workflow(1)["jobs"]) == (["5", "6"], 1)


def test_a_rule_is_not_judged_by_another_rule_of_the_same_name():
    snakemake()
    assert "--mem=900M" in ids(shown("1"))["unused_memory"]["fix"]
    assert "unused_memory" not in ids(shown("4"))


def test_nextflows_jobs_are_those_of_one_work_folder_and_one_time():
    def task(label, name, times, folder="/work"):
        return job(label, f"nf-{name}", times, workdir=f"{folder}/0{label}/{'a' * 30}")

    imported(
        task(1, "RNA_TRIM_(a)", (0, 0, 0, 10)),
        task(2, "RNA_ALIGN_(a)", (10, 10, 12, 30)),
        task(3, "MULTIQC", (30, 30, 30, 35)),
        task(4, "RNA_TRIM_(a)", (5, 5, 5, 20), "/elsewhere"),
        task(5, "RNA_TRIM_(a)", (300, 300, 300, 310)),
    )
    assert (workflow(3)["jobs"], workflow(3)["critical_path"]) == (3, ["1", "2", "3"])
    config = profjob("workflow", "1", "--config=nextflow").stdout
    first = r"{ task.attempt == 1 \? "
    stage = rf"withName: 'RNA\[_:\]ALIGN' {{\s+memory = {first}700.MB .*\s+time = {first}30.min "
    assert re.search(stage, config)


def test_many_tiny_jobs_are_to_be_merged_and_the_page_stays_small(browser):
    name = "<b>x</b>"
    imported(*(job(f"1_{n}", name, (0, 0, n / 4, n / 4 + 0.5)) for n in range(400)))
    assert "400 tiny jobs" in ids(workflow(1))["tiny_jobs"]["message"]
    profjob("workflow", "1", "-o", "page.html")
    assert Path("page.html").stat().st_size < 100_000
    page = browser.new_page(viewport={"width": 380, "height": 800})
    page.goto(Path("page.html").resolve().as_uri())
    assert page.locator(".gantt > :first-child > div").all_inner_texts()[:2] == [
        "The critical path",
        f"{name} (×400)",
    ]
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


@pytest.mark.parametrize(
    ("line", "found"),
    [
        ("sbatch --dependency=afterok:1:2,afterany:3_4 a.sh", ["1", "2", "3_4"]),
        ("sbatch -dafter:5+10?aftercorr:6_* a.sh", ["5", "6"]),
        ("sbatch --depend 7 a.sh", ["7"]),
        ("sbatch -d singleton a.sh", [""]),
        ("sbatch --wrap app -d 3", []),
    ],
)
def test_the_forms_of_a_dependency(line, found):
    assert [each.job for each in parse_dependencies(dependency_in(line) or "")] == found


def test_an_array_with_a_failed_task_has_not_completed():
    for task, (state, elapsed_s, mem) in enumerate(
        [("FAILED", 9, 1), ("FAILED", 9, 1), ("COMPLETED", 900, 2), *[("COMPLETED", 300, 1)] * 3]
    ):
        given = {"exit_code": int(state == "FAILED"), "mem": mem * GIB, "mem_limit": 16 * GIB}
        own = {"job_id": str(7 if task == 5 else 8 + task), "time_limit_s": 1500.0}
        record(f"7_{task}", state=state, elapsed_s=float(elapsed_s), **given | own)
    whole, task = shown("7"), shown("7_5")
    assert (whole["state"], task["state"], whole.keys()) == ("FAILED", "COMPLETED", task.keys())
    assert whole["array"] == task["array"]
    assert whole["array"].items() >= {"tasks": 6, "failed": "0-1", "stragglers": ["7_2"]}.items()
    assert whole["array"]["states"] == {"COMPLETED": 4, "FAILED": 2}
    assert "--mem=2600M" in whole["suggested_sbatch"]
    for words in (["show", "7"], ["report", "7", "-o", "-"]):
        text = profjob(*words).stdout
        assert "4 of 6 tasks completed" in text
        assert "sbatch --array=0-1" in text


@pytest.mark.parametrize(
    ("name", "named", "program", "apart"),
    [
        ("run.sh", 0, "gmx", True),
        ("water", 0, "gmx", True),
        ("run.sh", 0, "lmp", False),
        ("water", 1, "gmx", False),
        ("water", None, "gmx", False),
    ],
)
def test_a_name_is_one_workload_only_with_one_program(name, named, program, apart):
    given = {"name": name, "named": named, "mem_limit": 64 * GIB}
    record("1", program=program, mem=50 * GIB, **given)
    record("2", program="lmp", mem=500 * MIB, start=1000, elapsed_s=300.0, **given)
    assert ("unused_memory" in ids(shown("2"))) == apart
    assert json.loads(profjob("advise", name, "--json").stdout)["runs"] == 2 - apart
