import json
import os
import time
import zipfile

import pytest

from slurm_profile.site.archive import packing
from slurm_profile.site.archive.prune import Limits, prune
from support import profjob, shown


def files_of(site):
    return [path for path in (site.store / site.user).rglob("[!.]*") if path.is_file()]


def test_packed_jobs_open_as_before_with_their_curves(site):
    for job in range(1, 201):
        site.record(str(job * 7), age_days=10, samples=3, start=job)
    for node in ("n1", "n2"):
        site.record("9000", age_days=10, node=node, nodes=2, name="wide", start=900)
    young = site.record("5")
    commands = [("show", "9000", "--json"), ("export", "70"), ("list", "-n3", "--json")]
    commands += [("compare", "7", "1400", "--json"), ("list", "--name", "wide")]
    before = [profjob(*words).stdout for words in commands]
    assert site.json("prune", "--dry-run")["packed"] == 201
    assert len(files_of(site)) == 203
    assert site.run("prune").stdout.startswith("Removed 0 jobs (0 B), and kept 202. Packed 201")
    (pack,) = set(files_of(site)) - {young}
    assert (pack.stat().st_mode & 0o777, zipfile.ZipFile(pack).testzip()) == (0o640, None)
    assert [profjob(*words).stdout for words in commands] == before
    assert "<svg" in profjob("report", "9000", "-o", "-").stdout
    assert site.json("prune")["packed"] == 0


def test_nothing_is_removed_unless_its_copy_reads_back(site, monkeypatch):
    path, warnings = site.record("1", age_days=10), []
    monkeypatch.setattr(packing, "_files", lambda jobs: [(f"test.1/{path.name}", b"less")])
    assert prune(str(site.store), Limits(time.time()), False, warnings.append).packed == 0
    assert (files_of(site), "could not be read back" in warnings[0]) == ([path], True)


def test_retention_removes_a_pack_only_once_the_archive_has_its_jobs(site):
    site.run("archive")
    site.record("1", age_days=40, cpus=4)
    site.run("prune")
    assert "once `profjob site archive` has run" in site.run("prune", "--keep-days=30").stderr
    site.run("archive")
    assert (site.json("prune", "--keep-days=30")["jobs"], files_of(site)) == (1, [])
    assert (shown("1")["cpu_efficiency"], shown("1")["samples"]) == (0.25, 0)
    assert json.loads(profjob("cluster", "--json").stdout)["recorded_jobs"] == 1


@pytest.mark.parametrize("harm", ["cut off", "flipped", "a link"])
def test_a_bad_pack_is_named_and_spoils_no_other_job(site, harm):
    site.record("1", age_days=10)
    site.run("prune")
    (pack,) = files_of(site)
    site.record("2")
    data = pack.read_bytes()
    pack.write_bytes(data[:-30] if harm == "cut off" else data[:200] + bytes(50) + data[250:])
    if harm == "a link":
        (elsewhere := site.prefix / "other.zip").write_bytes(data)
        pack.unlink()
        os.symlink(elsewhere, pack)
    done = profjob("list", "--json")
    assert ([job["job"] for job in json.loads(done.stdout)], pack.name in done.stderr) == (
        ["2"],
        True,
    )
    assert pack.name in profjob("show", "1", status=2).stderr
    assert pack.name in site.run("archive").stderr
