"""A large file is read in pieces, and gives what it would have given in one."""

import json
import random

import pytest

from importing import read_sacct
from slurm_profile.importers import text_file
from support import EPOCH, GIB, profjob, shown

HEADER = "JobID|JobName|State|Start|Elapsed|AllocTRES|NTasks|MaxRSS|Comment"


def lines_of(count):
    """Some names hold a bar or a line break, some ids come again, and only the last has a GPU."""
    lines = []
    for number in range(count):
        label = 1 + number % (count - 5)
        name = ["water", "a|b", "two\nlines", "größe"][number % 4]
        state = "REQUEUED" if number < 5 else "COMPLETED"
        tres = "cpu=1,gres/gpu=1" if number == count - 1 else "cpu=1"
        lines.append(f"{label}|{name}|{state}|{EPOCH + number:.0f}|00:01:00|{tres}|||")
        lines.append(f"{label}.batch|batch|{state}|||{tres}|1|{number + 1}M|")
    return lines


@pytest.fixture
def in_pieces(monkeypatch):
    def read(data):
        with monkeypatch.context() as patch:
            patch.setattr(text_file, "BLOCK_BYTES", 301)
            return read_sacct(data)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_break", ["\n", "\r\n", "\r"])
def test_pieces_give_the_same_jobs_and_line_numbers(in_pieces, encoding, line_break):
    lines = [HEADER, *lines_of(60)]
    lines.insert(101, "oops|cut")
    data = "\n".join(lines).replace("\n", line_break).encode(encoding)
    whole = read_sacct(data)
    assert in_pieces(data) == whole
    assert [job.attempt for job in whole.jobs] == [0] * 55 + [1] * 5
    assert [job.gpus for job in whole.jobs] == [0] * 59 + [1]
    assert [job.mem_peak_bytes >> 20 for job in whole.jobs] == list(range(1, 61))
    assert whole.skipped == [(114, "its values do not fit the header")]


def test_steps_find_their_jobs_in_a_file_that_someone_has_shuffled(in_pieces):
    lines = lines_of(60)[10:110]
    in_order = read_sacct("\n".join([HEADER, *lines]).encode()).jobs
    random.Random(1).shuffle(lines)
    shuffled = in_pieces("\n".join([HEADER, *lines]).encode()).jobs
    assert sorted(shuffled, key=lambda job: job.start_time) == in_order


def test_a_file_that_was_joined_to_itself_has_each_job_once(in_pieces):
    text = "\n".join([HEADER, *lines_of(60), ""])
    assert in_pieces(2 * text.encode()).jobs == read_sacct(text.encode()).jobs


def test_a_history_of_several_slices_is_imported_counted_and_known_again(home):
    (home / "jobs").write_text("\n".join([HEADER, *lines_of(17_000)]))
    assert profjob("import", "jobs").stdout == "Imported 17,000 jobs.\n"
    sql = "SELECT count(*) AS jobs, sum(mem_peak_bytes) / 2**20 AS mib, sum(attempt) AS n FROM jobs"
    (totals,) = json.loads(profjob("query", "--json", sql).stdout)
    assert totals == {"jobs": 17_000, "mib": 17_000 * 17_001 / 2, "n": 5}
    assert profjob("import", "jobs").stdout == "Imported 0 jobs. 17,000 were there already.\n"


def test_the_gpus_model_and_memory_the_qos_and_the_reservation_are_kept():
    text = f"""JobID|QOS|Reservation|Eligible|Start|Elapsed|AllocTRES|TRESUsageInTot
7|long|course|{EPOCH - 5:.0f}|{EPOCH:.0f}|00:10:00|gres/gpu=2,gres/gpu:a100=2|
7.0|||||00:10:00||gres/gpumem=3G,gres/gpuutil=50
"""
    profjob("import", "-", input=text)
    expected = {"gpu_model": "a100", "gpu_mem_peak_bytes": 3 * GIB, "qos": "long"}
    expected |= {"reservation": "course", "eligible_time": EPOCH - 5}
    assert {key: shown("7")[key] for key in expected} == expected
    sql = f"SELECT {', '.join(expected)} FROM jobs"
    assert json.loads(profjob("query", "--json", sql).stdout) == [expected]
