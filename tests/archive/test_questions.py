import csv
import json
import os
import re
import subprocess
import time

import pytest

from slurm_profile.model.figures import PUBLIC
from slurm_profile.query.tables.columns import FINDING
from slurm_profile.text.dates import parse_month
from support import PROFJOB, ROOT, profjob

MARCH, APRIL = parse_month("2024-03")
HOUR, NO_STYLES = 3600, {"NO_COLOR": "1", "TERM": "xterm"}
JOBS = [
    {"JobID": 1, "Start": MARCH - HOUR, "Elapsed": 3 * HOUR, "AllocCPUS": 10, "User": "ada"},
    {"JobID": 2, "Start": MARCH + 99, "State": "FAILED", "NodeList": "n[08-11]", "NNodes": 4},
    {"JobID": 3, "Start": MARCH + 999, "Account": "o'neil", "JobName": "=cmd()", "NodeList": "n10"},
    {"JobID": 4, "Start": APRIL - HOUR, "Elapsed": 2 * HOUR, "Partition": "gpu", "User": "bob"},
    {"JobID": 5, "Start": APRIL, "SubmitLine": "sbatch --wrap lmp", "TotalCPU": ""},
]


@pytest.fixture(params=["archived", "imported"])
def ask(site, request):
    """Runs profjob on the same jobs: in the site's archive, or as the caller's own import."""
    options = ["--site"] if request.param == "archived" else []
    profjob("import", "-", *options, input=site.export(*JOBS))
    return profjob


def test_list_filters_and_sorts(ask):
    for words, jobs in {
        "--month 2024-03": "4321",
        "--until 2024-04-01 --state completed,OOM --since 2024-03-01T03:00": "4",
        "--user ada --user bob": "41",
        "--account o'neil": "3",
        "--partition gpu": "4",
        "--node n10": "32",
        "--node n[1,09]": "5421",
        "--program lmp": "5",
        "--sort waste -n 2": "14",
        "--sort cpu --reverse": "32415",
    }.items():
        rows = csv.DictReader(ask("list", *words.split(), "--csv").stdout.splitlines())
        assert "".join(row["job"] for row in rows) == jobs, words


def test_list_has_cores_and_waste_in_each_form(ask):
    table = ask("list", "--month", "2024-03", "--sort", "waste")
    assert table.stdout.splitlines()[2].split()[-4:] == ["10", "<1%", "unknown", "29.9"]
    assert "2024-03-01 to 2024-03-31, both included" in table.stderr
    (job,) = json.loads(ask("list", "--account", "o'neil", "--json").stdout)
    assert (job["name"], job["cpu_s"], job["wasted_core_hours"]) == ("=cmd()", 300, 300 / HOUR)
    assert ",'=cmd()," in ask("list", "--all-users", "--all", "--csv").stdout
    assert "Try waste" in ask("list", "--sort", "wast", status=2).stderr
    assert "no state" in ask("list", "--state", "pending", status=2).stderr


def test_the_cluster_report_takes_the_same_filters(ask):
    found = json.loads(ask("cluster", "--month=2024-03", "--partition=small", "--json").stdout)
    assert found["outcomes"] == pytest.approx({"COMPLETED": 20 + 1 / 6, "FAILED": 1 / 6})
    assert (found["since"], found["until"], found["failing_nodes"]) == (MARCH, APRIL, [])
    assert [each["name"] for each in found["programs"]] == ["unknown"]
    assert "that day is left out" in " ".join(ask("cluster", "--help").stdout.split())


def test_query_reads_jobs_and_findings_and_changes_nothing(site, ask, home):
    site.record("9", cpus=8)
    sql = "SELECT user, sum(core_hours) AS held, 1 AS held FROM jobs WHERE cores > 9 GROUP BY user"
    assert json.loads(ask("query", sql, "--json").stdout) == [
        {"user": "ada", "held": 30, "held_1": 1}
    ]
    sql = "SELECT finding FROM findings JOIN jobs USING (job) WHERE recorded;"
    assert ask("query", sql, "--csv").stdout == "finding\nidle_cores\n"
    assert "NULL" in ask("query", "SELECT core_efficiency FROM jobs WHERE job = '5'").stdout
    assert "2024-0" in ask("query", "SELECT to_timestamp(start_time) FROM jobs").stdout
    for sql in (
        "DELETE FROM jobs",
        "SELECT 1; SELECT 2",
        "",
        "ATTACH 'new.db' AS new",
        "SELEC",
        "COPY jobs TO 'new.db'",
        f"SELECT * FROM read_text('{site.settings}')",
        "EXPLAIN ANALYZE COPY jobs TO 'new.db'",
    ):
        assert "Traceback" not in ask("query", sql, status=2).stderr
    assert not (home / "new.db").exists()


def test_the_docs_name_every_column():
    docs = (ROOT / "docs/reference/output.md").read_text()
    assert [name for name in (*PUBLIC, *FINDING) if f"`{name}`" not in docs] == []


def test_an_admin_is_told_how_to_see_everyones_jobs(site):
    profjob("import", "--site", "-", input=site.export(*JOBS))
    assert "--all-users" in profjob("list").stderr
    assert [job["job"] for job in json.loads(profjob("list", "--user=bob", "--json").stdout)] == [
        "4"
    ]


def test_a_statement_has_slurms_figures_for_the_part_inside_the_month(site, ask):
    site.add_settings("[partitions.small]\ncpu_hour = 2\n")
    for job in ("3", "77"):  # Neither changes what anyone owes.
        site.record(job, start=MARCH + 999 - 1_700_000_000, cpus=64, request={"account": "chem"})
    site.run("archive")
    found = json.loads(ask("site", "statement", "--month=2024-03", "--json").stdout)
    figures = ("jobs", "core_hours", "billing_hours", "cost", "unpriced_core_hours")
    assert {line["account"]: list(map(line.get, figures)) for line in found["lines"]} == {
        "chem": pytest.approx([3, 21 + 1 / 6, 9.5, 40 + 1 / 3, 1]),
        "o'neil": pytest.approx([1, 1 / 6, 0.5, 1 / 3, 0]),
    }
    lines = ask("site", "statement", "--month=2024-04", "--by=user", "--csv").stdout.splitlines()
    assert lines[1] == "2024-04,bob,1,1.0,,3.0,,1.0,,,1.0,USD"
    assert "40.67" in ask("site", "statement", "--month=2024-03").stdout


def test_a_statement_asks_slurm_for_what_the_archive_lacks(site):
    site.record("1")
    assert "needs Slurm's accounting" in site.run("statement", "--month=2023-11", status=2).stderr
    site.accounted({"JobID": 1, "Start": time.time() - 100 * 86400})
    site.run("archive", "--since=1d")
    start = parse_month("last")[1] - HOUR
    site.accounted({"JobID": 2, "Start": start, "Elapsed": time.time() - start, "State": "RUNNING"})
    assert site.json("statement", "--month=last")["total"]["core_hours"] == 1


def test_tables_fit_a_narrow_window_without_breaking_a_word(site):
    site.add_settings("[partitions.small]\ncpu_hour = 2\n")
    jobs = [job | {"AllocTRES": "gres/gpu=2,mem=9G", "MaxRSS": "1G"} for job in JOBS]
    profjob("import", "-", input=site.export(*jobs))
    for line, words in {
        "list --all-users": ("User", "Name", "COMPLETED", "Wasted"),
        "cluster": ("Partition ", "Core-hours", "Cost"),
    }.items():
        command = ["script", "-qc", f"stty cols 80; {PROFJOB} {line}", "/dev/null"]
        text = subprocess.run(
            command, capture_output=True, text=True, env=os.environ | NO_STYLES
        ).stdout
        assert [word for word in words if word not in text] == []
        assert not re.search(r"unkno(?!wn)|Core-(?!hours)|COMPL(?!ETED)", text)


def test_a_statement_has_the_carbon_of_the_part_inside_the_month(site):
    site.add_settings("[carbon]\ngrams_per_kwh = 100\n")
    start = parse_month("2024-04")[0] - HOUR
    metered = {"JobID": 1, "Start": start, "Elapsed": 4 * HOUR, "ConsumedEnergyRaw": 4 * 3_600_000}
    site.accounted(metered, {"JobID": 2, "Start": start, "Elapsed": HOUR, "Account": "bio"})
    site.run("archive", "--since=2024-03-01")
    found = site.json("statement", "--month=2024-03")
    grams = {line["account"]: line["co2_g"] for line in found["lines"]}
    assert grams == {"chem": pytest.approx(100), "bio": None}
    assert found["total"]["unmetered_core_hours"] == 1
    assert "The other 50% were not measured" in str(found["notes"])
