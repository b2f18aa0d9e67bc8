import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from importing import read_sacct
from slurm_profile.errors import ProfjobError
from support import EPOCH, GIB, MIB, listed, profjob, record, shown

JOB = {
    "JobID": "7",
    "JobName": "water",
    "User": "ada",
    "Partition": "large",
    "State": "COMPLETED",
    "ExitCode": "0:0",
    "Start": "2024-03-01T08:00:00",
    "Elapsed": "01:00:00",
    "Timelimit": "02:00:00",
    "NNodes": "2",
    "AllocCPUS": "8",
    "NTasks": "",
    "ReqMem": "32G",
    "AllocTRES": "",
    "TotalCPU": "04:00:00",
    "MaxRSS": "",
    "TRESUsageInTot": "",
    "Comment": "",
}
STEP = dict.fromkeys(JOB, "") | {"JobID": "7.0", "NTasks": "8", "NNodes": "2", "MaxRSS": "2G"}


def table(*rows, columns=tuple(JOB), end=""):
    lines = [columns, *([row.get(name, "") for name in columns] for row in rows)]
    return "".join("|".join(line) + end + "\n" for line in lines)


def fixed(*rows, width=19):
    def cell(text):
        data = text.encode()
        return (data[: width - 1] + b"+" if len(data) > width else data).rjust(width) + b" "

    lines = [list(JOB), ["-" * width] * len(JOB), *([row[name] for name in JOB] for row in rows)]
    return b"".join(b"".join(map(cell, line)) + b"\n" for line in lines).decode()


def jobs(text):
    found = read_sacct(text.encode(), "file")
    assert found.skipped == []
    return found.jobs


def one(*steps, **changes):
    (job,) = jobs(table(JOB | changes, *steps))
    return job


def imported(text, **options):
    return json.loads(profjob("import", "-", "--json", input=text, **options).stdout)


def test_the_largest_task_is_never_taken_for_the_step():
    estimated = one(STEP)
    assert (estimated.mem_peak_bytes, estimated.mem_is_estimate) == (16 * GIB, 1)
    assert estimated.node_mem_peak_bytes == 8 * GIB
    told = one(STEP | {"TRESUsageInTot": "cpu=04:00:00,mem=9G,fs/disk=1024"})
    assert (told.mem_peak_bytes, told.mem_is_estimate, told.read_bytes) == (9 * GIB, 0, 1024)
    assert one(STEP | {"NTasks": ""}).mem_peak_bytes is None
    batch = one(STEP | {"JobID": "7.batch", "NTasks": "", "MaxRSS": "2097152K"})
    assert (batch.mem_peak_bytes, batch.mem_is_estimate) == (2 * GIB, 0)


@pytest.mark.parametrize(("second", "peak"), [("08:10", 32), ("08:30", 16)])
def test_only_steps_that_ran_together_add_up(second, peak):
    first = STEP | {"Start": "2024-03-01T08:00:00", "End": "2024-03-01T08:30:00"}
    later = {"JobID": "7.1", "Start": f"2024-03-01T{second}:00", "End": "2024-03-01T09:00:00"}
    (job,) = jobs(table(JOB, first, STEP | later, columns=(*JOB, "End")))
    assert job.mem_peak_bytes == peak * GIB


@pytest.mark.parametrize(
    ("text", "size"),
    [("32G", 32), ("4Gc", 32), ("16Gn", 32), ("1024Mc", 8), ("0?", None), ("0n", None), ("", None)],
)
def test_requested_memory_is_the_whole_jobs(text, size):
    assert one(ReqMem=text).mem_bytes == (size and size * GIB)


def test_usage_that_was_not_gathered_is_unknown():
    imported(table(JOB | {"TotalCPU": "00:00:00"}, STEP | {"MaxRSS": ""}))
    job = shown("7")
    assert [job[key] for key in ("cpu_s", "cpu_efficiency", "mem_peak_bytes")] == [None] * 3
    assert [f["id"] for f in job["findings"]] == []
    assert "unknown" in profjob("show", "7").stdout
    assert one(STEP, TotalCPU="00:00:00").cpu_s == 0


def test_memory_at_the_limit_is_no_proof_of_need_and_a_recording_knows_better():
    start = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(EPOCH))
    full = JOB | {"Start": start, "NNodes": "1", "ReqMem": "16G", "Timelimit": "1:20:00"}
    imported(table(full, STEP | {"NNodes": "1"}))
    job = shown("7")
    assert (job["source"], job["mem_peak_is_estimate"]) == ("accounting", True)
    assert "--mem=16G" in job["suggested_sbatch"]
    assert any("page cache" in note for note in job["notes"])
    record("7", mem=GIB, mem_limit=16 * GIB)
    (job,) = listed()
    assert (job["source"], job["mem_peak_bytes"]) == ("recording", GIB)
    assert [f["id"] for f in shown("7")["findings"]] == ["unused_memory"]


TEXTS = st.text('ab |,"{}:1', max_size=12).map(str.strip)


@given(TEXTS, st.dictionaries(TEXTS, TEXTS, max_size=2), st.permutations(list(JOB)), st.booleans())
def test_any_name_and_comment_in_any_order_of_columns_give_the_same_row(name, comment, order, end):
    plain = JOB | {"JobID": "6"}
    odd = JOB | {"JobName": name, "Comment": json.dumps(comment)}
    first, second = jobs(table(plain, odd, STEP, columns=order, end="|" * end))
    assert second._replace(name="water") == one(STEP)
    assert first.name == "water"


@pytest.mark.parametrize(
    "order", [("JobName", "Comment"), ("Comment", "JobName"), ("JobName", "Layout", "Licenses")]
)
def test_a_name_keeps_its_bar_beside_a_comment_with_one(order):
    odd = JOB | {"JobName": "a|b", "Comment": '{"x": "p|q"}'}
    assert jobs(table(odd, columns=("JobID", *order, "State")))[0].name == "a|b"


def test_a_line_break_in_a_text_stays_in_its_row():
    broken = JOB | {"JobName": "two\nlines", "Comment": "and\nmore"}
    assert [job.name for job in jobs(table(broken, JOB | {"JobID": "8"}))] == [
        "two\nlines",
        "water",
    ]


@pytest.mark.parametrize(
    ("text", "state"),
    [
        ("CANCELLED by 1001", "CANCELLED"),
        ("OUT_OF_ME+", "OUT_OF_MEMORY"),
        ("CANCELLED+", "CANCELLED"),
    ],
)
def test_states(text, state):
    assert one(State=text).state == state


@pytest.mark.parametrize("text", ["Partition_Limit", "UNLIMITED", "Partition+", "1-02:03:+"])
def test_no_time_limit(text):
    assert one(Timelimit=text).time_limit_s is None


def test_durations():
    job = one(TotalCPU="06:57.815", Elapsed="21-10:28:51")
    assert (job.cpu_s, job.elapsed_s) == (pytest.approx(417.815), 1_852_131)


def test_no_time_and_no_end_divide_nothing(home):
    instant = JOB | {"Elapsed": "00:00:00", "TotalCPU": "00:00.004"}
    imported(table(instant, JOB | {"JobID": "8", "State": "RUNNING", "TotalCPU": "00:00:00"}))
    assert (shown("7")["elapsed_s"], shown("7")["cpu_efficiency"]) == (0, None)
    running = shown("8")
    assert (running["state"], running["elapsed_s"]) == ("RUNNING", 3600)
    assert running["cpu_efficiency"] is running["exit_code"] is None
    for words in (
        ["report", "7"],
        ["report", "8"],
        ["cluster", "-o", "c.html"],
        ["compare", "7", "8"],
    ):
        profjob(*words)


def test_pending_tasks_are_no_runs_and_the_others_are_distinct_jobs():
    rows = [
        JOB | {"JobID": "77_[3-90%4]", "State": "PENDING"},
        JOB | {"JobID": "78_[1-2]", "State": "CANCELLED by 0"},
        JOB | {"JobID": "79", "State": "CANCELLED by 0", "Start": "None"},
        *(JOB | {"JobID": label} for label in ("77_1", "77_2", "80+0", "80+1")),
        JOB | {"JobID": "81", "State": "REQUEUED"},
        STEP | {"JobID": "81.0"},
        JOB | {"JobID": "81", "Start": "2024-03-01T10:00:00"},
        STEP | {"JobID": "81.0", "MaxRSS": "1G"},
    ]
    assert imported(table(*rows))["jobs"] == ["77_1", "77_2", "80+0", "80+1", "81", "81"]
    assert len(listed()) == 6
    assert (shown("81")["attempt"], shown("81")["mem_peak_bytes"]) == (1, 8 * GIB)
    first = json.loads(profjob("show", "81", "--attempt", "0", "--json").stdout)
    assert (first["state"], first["mem_peak_bytes"]) == ("REQUEUED", 16 * GIB)
    assert shown("77")["array"]["states"] == {"COMPLETED": 2, "PENDING": 88}
    assert json.loads(profjob("compare", "77", "--json").stdout)["groups"][0]["runs"] == 2


def test_gpus_by_model_are_not_counted_again():
    assert one(AllocTRES="cpu=8,gres/gpu=2,gres/gpu:a100=2,node=2").gpus == 2
    assert one(AllocTRES="gres/gpu:a100=2,gres/gpu:v100=1,gres/gpumem=9").gpus == 3
    assert one(AllocTRES="cpu=8").gpus is None
    rows = [JOB | {"AllocTRES": "cpu=8"}, JOB | {"JobID": "8", "AllocTRES": "gres/gpu=1"}]
    assert [job.gpus for job in jobs(table(*rows))] == [0, 1]


def test_fixed_width_is_cut_by_bytes():
    row = JOB | {"JobName": "größe | 2", "AllocTRES": "cpu=8,mem=32G,node=2,gres/gpu=16"}
    assert jobs(fixed(row, STEP)) == [one(STEP, JobName="größe | 2")]


def test_fixed_width_keeps_a_name_of_several_lines_in_its_row():
    rows = [JOB | {"JobName": "a\r\nb\n\nc"}, JOB | {"JobID": "8"}]
    assert [(job.name, job.cpus) for job in jobs(fixed(*rows))] == [
        ("a\r\nb\n\nc", 8),
        ("water", 8),
    ]


def test_an_id_that_is_cut_off_is_not_guessed():
    rows = [JOB | {"JobID": "12345678_1"}, STEP | {"JobID": "12345678_1.0"}]
    found = read_sacct(fixed(*rows, JOB | {"JobID": "12345678_22"}, width=10).encode(), "file")
    assert [(job.job, job.mem_peak_bytes) for job in found.jobs] == [("12345678_1", 16 * GIB)]
    assert found.skipped == [(5, "its id is cut off; ask sacct for JobID%30")]


@pytest.mark.parametrize("newer", [False, True])
def test_json_of_old_and_new_releases(newer):
    def number(value):
        return (
            {"set": value is not None, "infinite": False, "number": value or 0} if newer else value
        )

    def tres(**counts):
        return [{"type": name, "name": "", "count": count} for name, count in counts.items()]

    step = {
        "step": {"id": "9.0" if newer else 0},
        "tasks": {"count": 8},
        "time": {"total": {"seconds": 3, "microseconds": 1_500_000}},
        "tres": {"requested": {"max": tres(mem=2 * GIB), "total": tres(mem=9 * GIB)}},
    }
    job = {
        "job_id": 9,
        "array": {"job_id": 7, "task_id": number(0)},
        "state": {"current": ["FAILED"] if newer else "FAILED"},
        "exit_code": {"return_code": number(3)},
        "time": {"start": 1000, "elapsed": 60, "limit": number(None)},
        "tres": {"allocated": [*tres(cpu=8, mem=500), {"type": "gres", "name": "gpu", "count": 2}]},
        "steps": [step],
    }
    waiting = job | {"array": {"job_id": 7, "task_id": number(None)}}
    (found,) = jobs(json.dumps({"jobs": [job, waiting]}))
    assert (found.job, found.job_id, found.state, found.exit_code) == ("7_0", "9", "FAILED", 3)
    assert (found.cpus, found.gpus, found.mem_bytes, found.time_limit_s) == (8, 2, 500 * MIB, None)
    assert (found.cpu_s, found.mem_peak_bytes) == (4.5, 9 * GIB)


def test_json_keeps_an_attempt_that_was_requeued():
    job = {"job_id": 7, "state": {"current": ["PENDING", "REQUEUED"]}, "time": {"start": 1000}}
    assert [found.state for found in jobs(json.dumps({"jobs": [job]}))] == ["REQUEUED"]


def test_a_second_import_adds_what_is_new_and_takes_nothing_away():
    assert imported(table(JOB | {"State": "RUNNING"}))["added"] == 1
    assert imported(table(JOB, STEP))["updated"] == 1
    assert imported(table(JOB, columns=("JobID", "State")))["known"] == 1
    assert imported(table(JOB | {"State": "RUNNING"}))["known"] == 1
    (job,) = listed()
    assert (job["state"], job["cpu_efficiency"], job["mem_peak_bytes"]) == (
        "COMPLETED",
        0.5,
        16 * GIB,
    )
    assert imported(table(JOB | {"Start": "2025-01-01T00:00:00"}))["added"] == 1


def test_a_bad_line_is_named_and_the_rest_is_imported():
    done = profjob("import", "-", input=table(JOB) + "8|cut\n" + table(JOB | {"JobID": "9"}))
    assert "line 3: its values do not fit the header" in done.stderr
    assert done.stdout == "Imported 2 jobs. 1 line could not be read.\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("7|water\n7.batch|batch\n", "without -n"),
        ("JobName|State\nwater|COMPLETED\n", "the column JobID"),
        ('{"jobs": [', "not the JSON of sacct"),
        ('{"nodes": []}', "no list of `jobs`"),
        ("JobID|State|Elapsed\nx|y\n", "line 2"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(text, cause):
    with pytest.raises(ProfjobError, match=cause):
        read_sacct(text.encode(), "file")


def test_a_table_of_runs_may_have_a_column_of_job_ids():
    assert imported("JobID,Name,Elapsed (s)\n7,water,5\n")["jobs"][0].startswith("import-")


@given(st.lists(st.text("0123456789-:.+KGcn=,_[", max_size=24), min_size=17, max_size=17))
def test_no_cell_can_break_the_reader(cells):
    found = read_sacct(table(dict(zip(JOB, ["7", *cells], strict=True)), STEP).encode(), "file")
    assert all(v is None or isinstance(v, str) or 0 <= v < 1 << 63 for j in found.jobs for v in j)


def test_an_accounted_job_is_judged_only_by_what_a_mean_can_show(home):
    row = JOB | {"NNodes": "1", "TotalCPU": "59:00.000", "JobName": "<b>x</b>"}
    imported(table(row, STEP | {"JobID": "7.batch"}))
    job = shown("7")
    assert [f["id"] for f in job["findings"]] == ["unused_memory", "idle_cores"]
    assert "--cpus-per-task=1" in job["findings"][1]["fix"]
    assert job["cpu_user_s"] is None
    profjob("report", "7", "-o", "page.html")
    page = (home / "page.html").read_text()
    assert "accounting data" in page
    assert "<b>x</b>" not in page


def test_a_job_of_which_only_the_id_is_known_works_with_every_verb():
    imported("JobID|State\n7|COMPLETED\n8|TIMEOUT\n9|OUT_OF_MEMORY\n")
    known = {key for key, value in shown("7").items() if value not in (None, [], {}, False)}
    assert known == {
        "job",
        "name",
        "state",
        "source",
        "imported_from",
        "cost_unit",
        "notes",
        "attempts",
    }
    assert shown("7")["attempts"] == [{"attempt": 0, "state": "COMPLETED", "elapsed_s": None}]
    for words in (["list"], ["show", "8"], ["report", "9"], ["export", "7"], ["cluster"]):
        assert "Traceback" not in profjob(*words).stderr
    assert "Left out of the medians: 8 (TIMEOUT)" in profjob("compare", "7", "8").stdout
    assert shown("8")["suggested_sbatch"] is None


def test_a_file_that_has_been_through_other_programs():
    quoted = "".join(f'"{line}"\r\n'.replace("|", '"|"') for line in table(JOB, STEP).splitlines())
    assert (
        jobs(f"\ufeffA title\n{quoted}")
        == jobs(table(JOB, STEP | {"NTasks": "8.0"}))
        == [one(STEP)]
    )
    job = {"job_id": "7", "time": {"start": 1e9, "elapsed": 60.0}}
    (found,) = jobs("sacct: a warning\n" + json.dumps({"jobs": [job]}))
    assert (found.job, found.start_time, found.elapsed_s) == ("7", 1e9, 60)


def test_times_in_another_form_are_unknown_with_a_warning():
    done = profjob("import", "-", input=table(JOB | {"Start": "01/03/2024 08:00"}))
    assert "such as `01/03/2024 08:00`" in done.stderr
    assert shown("7")["start_time"] is None


@pytest.mark.parametrize(
    "start", ["2024-03-01 8:00", "2024/03/01 08:00:00", "1.3.2024 08:00", "Mar 1, 2024 8:00 AM"]
)
@pytest.mark.parametrize("cpus", ["1,024", "1.024", "1 024", "1.024E+03"])
def test_a_spreadsheets_dates_counts_and_step_0_are_read(start, cpus):
    job = one(STEP | {"JobID": "7"}, Start=start, AllocCPUS=cpus)
    assert job == one(STEP, AllocCPUS="1024")


@pytest.mark.parametrize("start", ["01/03/2024 08:00", "45352", "45352.33"])
def test_a_spreadsheets_date_that_leaves_a_doubt_is_unknown_and_named(start):
    found = read_sacct(table(JOB | {"Start": start}).encode(), "file")
    assert (found.jobs[0].start_time, found.odd_time) == (None, start)


def test_one_name_in_another_encoding_is_named_and_spoils_no_other(home):
    (home / "jobs").write_bytes("JobID|JobName\n7|Müller\n8|caf".encode() + b"\xe9\n")
    assert "line 3: some bytes are not UTF-8" in profjob("import", "jobs").stderr
    assert (shown("7")["name"], shown("8")["name"]) == ("Müller", "caf\ufffd")
