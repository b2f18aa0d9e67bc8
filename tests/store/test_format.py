import contextlib
import shutil
import sqlite3

import pytest

from slurm_profile.model.usage import GpuUse, Usage
from slurm_profile.store import spool, writer
from slurm_profile.store.format import TABLES
from slurm_profile.store.imports import Run
from slurm_profile.store.reader import UnreadableRecording, read_header, read_recording
from slurm_profile.store.writer import Writer
from support import ROOT, record


def change(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript(statement)


def test_a_long_recording_stays_small_and_keeps_its_totals_and_peaks(home):
    recording = Writer(str(home / "long"))
    count = 5 * writer.MAX_SAMPLES
    for index in range(1, count + 1):
        recording.add_sample(8.0 * index, 8.0, Usage(2.0, mem_bytes=99 if index == 77 else 1))
        if index % 50 == 0:
            recording.commit()
    recording.commit()
    query = (
        "SELECT count(*), sum(dt_s), sum(cpu_user_s), max(mem_bytes), max(swap_bytes) FROM samples"
    )
    rows, *kept = recording.database.execute(query).fetchone()
    recording.close(published=True)
    assert writer.MAX_SAMPLES / 4 < rows <= writer.MAX_SAMPLES
    assert kept == [8 * count, 2 * count, 99, None]


def test_a_long_gpu_recording_keeps_each_cards_means_amounts_and_peaks():
    recording = Writer(None)
    for index in range(1, 6001):
        for gpu in (0, 1):
            use = GpuUse(gpu, 8.0 * index, 8.0, gpu * (index % 2), energy_j=2, mem_bytes=index % 99)
            recording.add_labelled_sample(use)
        if index % 50 == 0:
            recording.commit()
    figures = "sum(utilization * dt_s) / sum(dt_s), sum(energy_j), max(mem_bytes), max(power_w)"
    query = f"SELECT count(*) <= 1024, {figures} FROM gpu_samples GROUP BY gpu"
    rows = recording.database.execute(query).fetchall()
    recording.close(published=True)
    assert rows == [(True, 0, 12000, 98, None), (True, pytest.approx(0.5), 12000, 98, None)]


def test_a_spool_that_fills_up_loses_no_sample(home):
    recording = Writer(str(home / "full"))
    recording.database.execute("PRAGMA max_page_count = 20")
    for index in range(2000):
        recording.add_sample(index, 1, Usage(1.0))
        recording.commit()
    (home / "copy").write_bytes(recording.snapshot())
    recording.close(published=True)
    with contextlib.closing(sqlite3.connect(home / "copy")) as database:
        assert database.execute("SELECT count(*) FROM samples").fetchone() == (2000,)
    assert not (home / "full").exists()


def test_a_spool_that_is_wiped_loses_no_sample(home):
    (home / "spool").mkdir()
    recording = Writer(str(home / "spool/file"))
    shutil.rmtree(home / "spool")
    recording.add_sample(1, 1, Usage(1.0))
    (home / "copy").write_bytes(recording.snapshot())
    recording.close(published=True)
    with contextlib.closing(sqlite3.connect(home / "copy")) as database:
        assert database.execute("SELECT count(*) FROM samples").fetchone() == (1,)


def test_a_spool_that_others_could_write_is_not_used(home):
    header = read_header(str(record()))
    folder = home / spool.spool_path(str(home), "store", header).rpartition("/")[0]
    folder.chmod(0o777)
    assert spool.spool_path(str(home), "store", header) is None
    folder.rmdir()
    folder.symlink_to(home)
    assert spool.spool_path(str(home), "store", header) is None


def test_columns_and_tables_may_be_added_and_may_be_missing():
    path = record()
    change(path, "ALTER TABLE totals ADD later REAL; ALTER TABLE totals DROP read_bytes")
    change(path, "DROP TABLE gpus; DROP TABLE gpu_samples; DROP TABLE work")
    totals = read_recording(str(path)).totals
    assert (totals.cpu_s, totals.read_bytes) == (600, None)


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("PRAGMA user_version = 99", "format 99; upgrade profjob"),
        ("PRAGMA application_id = 0", "not a recording"),
        ("DROP TABLE status", "damaged"),
        ("DELETE FROM header", "0 rows"),
        ("UPDATE totals SET cpu_user_s = 'x'", "totals.cpu_user_s"),
        ("UPDATE status SET elapsed_s = 9e999", "status.elapsed_s"),
        ("UPDATE header SET start_time = 1e18", "header.start_time"),
    ],
)
def test_a_bad_recording_is_named_with_the_cause(statement, cause):
    change(path := record(), statement)
    with pytest.raises(UnreadableRecording, match=f"{path.name}.*{cause}"):
        read_recording(str(path))


def test_every_table_and_column_is_documented():
    manual = (ROOT / "docs/reference/files.md").read_text()
    names = [*TABLES.values(), *(field for row in (*TABLES, Run) for field in row._fields)]
    assert [name for name in names if f"`{name}`" not in manual] == []
