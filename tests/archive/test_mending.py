"""`site archive` finds what the archive lacks, and mends its damaged files."""

import contextlib
import json
import os
import shutil
import time

import pytest

from slurm_profile.errors import ProfjobError
from slurm_profile.query.archive import day_files
from slurm_profile.query.archive.days import ArchiveTables, archived_rows
from slurm_profile.settings.loading import load_settings
from slurm_profile.site.archive import verifying
from slurm_profile.site.archive.archiving import Archiver
from slurm_profile.site.check.archive_problems import archive_problems
from slurm_profile.store.archive import Archive
from support import EPOCH, profjob

DAY = 86400
# As the real one, it tells only of the jobs of the span that it is asked about.
SACCT = """until=$(date -ud "$(echo "$*" | sed 's/.* -E \\([^ ]*\\).*/\\1/')" +%s)
since=$(date -ud "$(echo "$*" | sed 's/.* -S \\([^ ]*\\).*/\\1/')" +%s)
awk -F'|' -v since="$since" -v until="$until" 'NR == 1 || ($15 >= since - 600 && $15 <= until)' {} |
    tr '|' '\\037'"""


def slurm_has(site, *jobs):
    (site.prefix / "sacct.txt").write_text(site.export(*jobs))
    site.command("sacct", SACCT.format(site.prefix / "sacct.txt"))


def asked(sql="SELECT job FROM jobs ORDER BY job"):
    done = profjob("query", sql, "--csv")
    return done.stdout.split()[1:], done.stderr


def days_ago(days):
    return int(time.time() - days * DAY)


@pytest.mark.parametrize("option", ["--verify", "--since=12d"])
def test_records_that_reach_slurm_late_or_are_corrected_are_fetched_again(site, option):
    first, late = {"JobID": 1, "Start": days_ago(9)}, {"JobID": 2, "Start": days_ago(5)}
    recent = {"JobID": 3, "Start": days_ago(0.1)}
    slurm_has(site, first, recent)
    site.run("archive", "--since=10d")
    slurm_has(site, first | {"Account": "bio"}, late, recent)
    done = site.json("archive", option)
    assert (done["new"], done["updated"]) == (1, 1)
    assert asked("SELECT account FROM jobs ORDER BY job")[0] == ["bio", "chem", "chem"]
    site.command("sacct", "exit 1")
    assert "was not compared" in site.run("archive", option, status=2).stderr


def test_a_comparison_that_runs_out_of_time_goes_on_in_the_next_run(site, monkeypatch):
    slurm_has(site, {"JobID": 9, "Start": days_ago(0.1)})
    site.run("archive", "--since=5d")
    slurm_has(site, *({"JobID": days, "Start": days_ago(days - 0.5)} for days in (3, 4, 5)))
    monkeypatch.setattr(verifying, "PATIENCE_S", 0)
    umask = os.umask(0o022)
    for _ in range(3):
        with contextlib.closing(Archiver(load_settings(), pytest.fail)) as archiver:
            archiver.run()
            assert (verifying.verify(archiver).history, archiver.done.new) == (False, 1)
    os.umask(umask)


def test_steps_that_slurm_has_purged_take_nothing_from_a_row(site):
    job = {"JobID": 1, "Start": days_ago(0.1), "AllocCPUS": 8}
    slurm_has(site, job, job | {"JobID": "1.batch", "MaxRSS": "100M"})
    site.run("archive", "--since=1d")
    slurm_has(site, job | {"TotalCPU": "00:00:00"})
    assert site.json("archive", "--verify")["updated"] == 0


def test_recordings_that_a_mark_has_passed_over_are_found(site):
    site.run("archive")
    site.record("1")
    site.move_mark(DAY)
    assert site.json("archive")["new"] == 1
    site.record_unnoticed("2")
    assert (site.json("archive")["new"], site.json("archive", "--verify")["new"]) == (0, 1)
    shutil.rmtree(site.store / site.user)
    shutil.rmtree(site.store / ".archive/state")
    assert asked()[0] == ["1", "2"]


def two_days(site):
    """Job 1 is only in the archive, 2 is recorded, 3 accounted, and 4 of another day."""
    gone = site.record("1")
    site.record("2")
    slurm_has(site, {"JobID": 3}, {"JobID": 4, "Start": EPOCH + 3 * DAY})
    profjob("import", "--site", site.prefix / "sacct.txt")
    site.run("archive", "--since=1d")
    shutil.rmtree(gone.parent)
    return Archive(str(site.store)).day_files()[0]


def damage(file, how):
    with open(file, "r+b") as opened:
        if how == "cut off":
            opened.truncate(os.path.getsize(file) // 2)
        else:
            opened.seek(30)
            opened.write(bytes(range(200, 256)) * 30)


@pytest.mark.parametrize("how", ["cut off", "overwritten"])
def test_a_damaged_day_is_named_read_from_its_spare_copy_and_restored(site, how):
    file = two_days(site)
    damage(file, how)
    damage(site.store / ".archive/running.jobs", "cut off")
    jobs, said = asked()
    assert (jobs, f"{file} is damaged" in said) == (list("1234"), True)
    assert f"{file} was damaged" in site.run("archive", "--quiet").stderr
    assert asked() == (list("1234"), "")


def test_a_days_file_that_is_gone_is_missed_and_restored(site):
    os.unlink(file := two_days(site))
    shutil.rmtree(site.store / site.user)
    site.accounted()
    jobs, said = asked()
    assert (jobs, f"{file} is damaged or missing" in said) == (["4"], True)
    site.run("archive", "--verify")
    assert asked() == (list("1234"), "")
    os.unlink(file)
    site.record("5")
    site.run("archive")
    assert asked() == (list("12345"), "")


def test_a_file_from_a_backup_gets_the_newer_rows_of_its_spare_copy(site):
    file = two_days(site)
    backup = shutil.copy(file, site.prefix / "backup")
    later = site.record("5")
    site.run("archive")
    shutil.rmtree(later.parent)
    shutil.copy(backup, file)
    site.run("archive", "--verify")
    assert asked() == (list("12345"), "")


def test_a_days_folder_that_is_gone_is_named_once(site):
    folder = os.path.dirname(two_days(site))
    shutil.rmtree(folder)
    assert f"has lost its folders of {folder[-10:]}" in site.run("archive", "--quiet").stderr
    assert site.run("archive", "--quiet").stderr == ""


def test_with_its_state_lost_verifying_still_needs_a_sites_accounting(site, home):
    site.record("1")
    site.run("archive", "--verify")
    (home / "empty.conf").write_text("AccountingStorageType=accounting_storage/slurmdbd\n")
    assert "was not compared" in profjob("site", "archive", "--verify", status=2).stderr


@pytest.mark.parametrize(
    ("exports", "jobs"), [("both", 1), ("first later", 2), ("first later both later first", 1)]
)
def test_each_size_of_a_resized_job_is_billed_for_its_own_time(site, exports, jobs):
    """As Slurm 22.05 lists a job that gave up a node after 20 of its 34 minutes."""
    header = "JobID|User|Account|State|Submit|Start|Elapsed|AllocCPUS\n"
    first = "1|ada|chem|RESIZING|2024-03-05T10:00:00|2024-03-05T10:00:00|00:20:00|8\n"
    later = "1|ada|chem|COMPLETED|2024-03-05T10:20:00|2024-03-05T10:00:00|00:34:00|4\n"
    for name in exports.split():
        text = {"first": first, "later": later, "both": first + later}[name]
        profjob("import", "--site", "-", input=header + text)
    sql = "SELECT sum(core_hours) * 60 AS minutes, count(*) AS jobs FROM jobs"
    (found,) = json.loads(profjob("query", "--json", sql).stdout)
    assert found == {"minutes": pytest.approx(8 * 20 + 4 * 14), "jobs": jobs}


def test_the_use_of_a_recording_that_was_cut_short_is_not_spread_over_the_job(site):
    site.record("1", elapsed_s=500.0, state="RUNNING", exit_code=None)
    site.accounted({"JobID": 1, "TotalCPU": "08:20"})
    site.run("archive", "--since=1d")
    (job,) = json.loads(profjob("query", "--json", "SELECT * FROM jobs").stdout)
    assert job["cpu_efficiency"] == pytest.approx(500 / 600)


def test_a_day_with_no_sound_copy_is_rebuilt_and_its_totals_never_look_whole(site):
    file = two_days(site)
    damage(file, "cut off")
    os.unlink(os.path.join(os.path.dirname(file), "_spare"))
    for words in (["list", "--all-users"], ["cluster"], ["site", "statement", "--month=2023-11"]):
        done = profjob(*words)
        assert "are missing from these figures" in " ".join((done.stdout + done.stderr).split())
    assert file in site.run("archive").stderr
    jobs, said = asked()
    (kept,) = (site.store / ".archive/damaged").iterdir()
    assert (jobs, f"To accept that, remove {kept}" in said) == (list("234"), True)
    lacks, unverified = archive_problems(load_settings().site)
    assert (str(kept) in lacks.fix, "--verify" in unverified.fix) == (True, True)
    shutil.rmtree(kept)
    assert asked() == (list("234"), "")
    site.run("archive", "--verify")
    assert archive_problems(load_settings().site) == []


def test_damage_that_only_a_question_meets_is_named_and_never_written_over(site, monkeypatch):
    file, archive = two_days(site), Archive(str(site.store))
    (row,) = archived_rows(archive, "3", pytest.fail)
    damage(file, "overwritten")
    monkeypatch.setattr(day_files, "_QUICK_BYTES", 0)  # As for an old day of a large archive.
    with pytest.raises(ProfjobError, match=f"(?s){file}.*--verify"):
        archived_rows(archive, "3", pytest.fail)
    tables = ArchiveTables(archive, {})
    with contextlib.closing(tables), pytest.raises(ProfjobError, match=file):
        tables.add([row._replace(label="5")])
    assert json.loads(site.run("archive", "--verify", "--json").stdout)["verified"]["history"]
    assert asked() == (list("1234"), "")


@pytest.mark.parametrize("is_packed", [False, True])
def test_verifying_fails_for_as_long_as_a_recording_cannot_be_read(site, is_packed):
    damaged = site.record("1", age_days=40)
    if is_packed:
        site.run("archive")
        site.run("prune")
        (damaged,) = site.store.rglob("*.zip")
    damaged.write_bytes(b"damaged")
    site.record("2")
    for _ in range(2):
        done = profjob("site", "archive", "--verify", "--json", status=2)
        assert json.loads(done.stdout)["verified"]["recordings"] is False
        assert str(damaged) in done.stderr
    assert "2" in asked()[0]
    damaged.unlink()
    assert site.json("archive", "--verify")["verified"]["recordings"] is True


def test_verifying_fails_for_damage_to_a_packed_recording_that_a_row_already_names(site):
    site.record("1", age_days=40)
    site.run("archive")
    site.run("prune")
    (pack,) = site.store.rglob("*.zip")
    whole = pack.read_bytes()
    pack.write_bytes(whole[:200] + b"XXXX" + whole[204:])
    for _ in range(2):
        done = site.run("archive", "--verify", status=2)
        assert "has been compared" not in done.stdout
        assert str(pack) in done.stderr
    pack.write_bytes(whole)
    assert "has been compared" in site.run("archive", "--verify").stdout
