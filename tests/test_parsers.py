"""Each parser gives back what was written, and on any other text a value or its own refusal."""

import contextlib
import datetime
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from importing import read_sacct, text_file
from slurm_profile.errors import ProfjobError
from slurm_profile.importers import values
from slurm_profile.importers.runs import read_table
from slurm_profile.query.jobs.finder import Finder
from slurm_profile.settings.loading import load_settings
from slurm_profile.slurm import fields, hostlist
from slurm_profile.slurm.accounting import cells
from slurm_profile.slurm.accounting.jobs import JOB_LABEL
from slurm_profile.slurm.calls.queries import parse_jobs
from slurm_profile.slurm.environment import read_allocation
from slurm_profile.store import layout
from slurm_profile.text import units
from slurm_profile.text.durations import parse_duration
from slurm_profile.text.numerals import COMMA, POINT, parse_number
from support import profjob, record

IDS = st.integers(1, 2**26)
LABELS = st.builds(
    "{}{}".format, IDS, st.just("") | st.builds("{}{}".format, st.sampled_from("_+"), IDS)
)
NOISE = st.text() | st.text("0123456789.,:-+_[]()xeEKMGT dhms²٣", max_size=24)


@given(st.integers(0, 10**6), st.sampled_from("KMGT"), st.booleans())
def test_sizes(hundredths, letter, lower):
    text = f"{hundredths / 100:.2f}{letter.lower() if lower else letter}"
    size = hundredths / 100 * 1024 ** (1 + "KMGT".index(letter))
    assert fields.parse_bytes(text) == pytest.approx(size, abs=1)


@given(st.integers(0, 10**12), st.sampled_from([",.", ".,", " ,", "'.", "\u202f,"]))
def test_numbers_as_each_country_writes_them(hundredths, marks):
    text = f"{hundredths / 100:,.2f}".translate(str.maketrans(",.", marks))
    assert parse_number(text, None) == hundredths / 100


@given(st.integers(1, 10**8))
def test_durations_as_slurm_python_and_people_write_them(seconds):
    hours, rest = divmod(seconds, 3600)
    for text in (
        str(seconds),
        units.slurm_time(seconds),
        str(datetime.timedelta(seconds=seconds)),
        f"{hours}:{rest // 60:02}:{rest % 60:02}",
        f"{hours} h {rest // 60}min {rest % 60} Seconds",
    ):
        assert parse_duration(text, None) == seconds


@st.composite
def hosts(draw):
    """One item of a host list, and its names."""
    text, names = "", [""]
    for _ in range(draw(st.integers(1, 2))):
        word, width = draw(st.text("abc-.", min_size=1, max_size=3)), draw(st.integers(0, 3))
        spans = draw(st.lists(st.tuples(st.integers(0, 120), st.integers(0, 3)), max_size=3))
        parts = [
            f"{a:0{width}}-{a + more:0{width}}" if more else f"{a:0{width}}" for a, more in spans
        ]
        numbers = [f"{n:0{width}}" for a, more in spans for n in range(a, a + more + 1)]
        text += word
        if parts:
            text += f"[{','.join(parts)}]"
        names = [name + word + number for name in names for number in numbers or [""]]
    return text, names


@given(st.lists(hosts(), max_size=4))
def test_host_lists(items):
    text = ",".join(text for text, _ in items)
    assert hostlist.expand_hosts(text) == [name for _, names in items for name in names]


@given(LABELS, IDS)
def test_job_ids_keep_their_form_through_sacct_squeue_and_the_environment(label, raw):
    assert JOB_LABEL.fullmatch(label)
    text = f"JobID|JobIDRaw|MaxRSS|NTasks\n{label}|{raw}||\n{label}.batch|{raw}.batch|1K|1\n"
    (job,) = read_sacct(text.encode(), "file").jobs
    (told,) = parse_jobs(f"{raw}|{label}|RUNNING" + "|" * 9)
    assert (job.job, job.job_id, job.mem_peak_bytes) == (told.job, told.job_id, 1024)
    array, is_task, task = label.partition("_")
    env = {"SLURM_ARRAY_JOB_ID": array, "SLURM_ARRAY_TASK_ID": task} if is_task else {}
    assert read_allocation(env | {"SLURM_JOB_ID": str(raw)}).job == (label if env else str(raw))


@given(NOISE | st.text("./\0\udcff*?["), NOISE)
def test_no_job_id_leads_out_of_the_store(job_id, cluster):
    shard, folder = layout.job_key(cluster, job_id).split(os.sep)
    assert 0 <= int(shard, 16) < layout.SHARDS
    assert folder.count(".") == 1


def test_any_text_names_the_one_job_or_none():
    record("12_3", job_id="15")
    finder = Finder(load_settings(), pytest.fail)

    @given(NOISE | st.text("1235_+*%'\0\udcff", max_size=5))
    def check(label):
        with contextlib.suppress(ProfjobError):
            assert finder.one(label).job == "12_3"
            assert label in ("12_3", "15", "last")

    check()


@given(
    st.integers(1, 10**7),
    st.integers(1, 4096),
    st.integers(1, 10**6),
    st.sampled_from(["|", "\t", ";", ","]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_sacct_rows_however_they_were_saved(seconds, cpus, mib, delimiter, newline, encoding):
    time, memory = units.slurm_time(seconds), units.slurm_memory(mib << 20)
    rows = [
        ["JobID", "JobName", "State", "Elapsed", "AllocCPUS", "ReqMem", "TotalCPU"],
        ["7", "Müller's run", "CANCELLED by 0", time, str(cpus), memory, time],
    ]
    text = "".join(delimiter.join(row) + newline for row in rows)
    (job,) = read_sacct(text.encode(encoding), "file").jobs
    assert (job.name, job.state, job.mem_bytes) == ("Müller's run", "CANCELLED", mib << 20)
    assert (job.elapsed_s, job.cpu_efficiency) == (seconds, pytest.approx(1 / cpus))


@given(NOISE, st.sampled_from([None, POINT, COMMA]))
def test_any_text_gives_a_value_or_the_parsers_own_refusal(text, mark):
    for parse in (
        fields.parse_bytes,
        fields.parse_amount,
        cells.time_in,
        cells.duration_in,
        cells.bytes_in,
        fields.parse_exit_code,
    ):
        assert (parse(text) or 0) >= 0
    for parse in (parse_duration, parse_number, values.count):
        with contextlib.suppress(ValueError):
            assert abs(parse(text, mark)) < float("inf")
    with contextlib.suppress(ValueError):
        assert not set("[],") & set("".join(hostlist.expand_hosts(text)))
    with contextlib.suppress(ValueError):
        assert min(hostlist.expand_counts(text), default=0) >= 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a[1-999999999999]", "more than 500,000 hosts"),
        ("a[1-999][1-999]", "more than 500,000 hosts"),
        ("a," * 500_001, "more than 500,000 hosts"),
        ("a[1-400000]" + "b" * 100_000, "more than 255 characters"),
        ("a]1[", "unmatched"),
    ],
    ids=range(5),
)
def test_a_host_list_past_the_limits_is_refused(text, cause):
    with pytest.raises(ValueError, match=cause):
        hostlist.expand_hosts(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,rate\na,1\n" + "b" * (1 << 20) + ",1\n", "line 3: it is longer than 1,048,576"),
        ("JobID|JobName\r\n1|a\r\n2|" + "b" * (1 << 20), "line 3: it is longer than 1,048,576"),
        ("name,rate," + ",".join(map(str, range(999))), "line 1: it has more than 1,000 columns"),
    ],
    ids=range(3),
)
def test_a_file_past_the_limits_is_refused_with_its_line(text, cause):
    assert cause in profjob("import", "-", input=text, status=2).stderr


def test_a_file_that_is_too_large_is_refused_and_long_cells_are_kept(home):
    (home / "huge").touch()
    os.truncate(home / "huge", 1 << 40)
    assert "larger than 1 GiB" in profjob("import", "huge", status=2).stderr
    with pytest.raises(ProfjobError, match="over 64 MiB"):
        read_table(text_file(b"name,rate\n" + b"a,1\n" * (1 << 24)), 0)
    (run,) = read_table(text_file(b"name,rate,note\na,1," + b"x" * 500_000), 0)
    assert len(run.parameters) > 500_000
