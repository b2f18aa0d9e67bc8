"""The site's commands on a store that has no room."""

import getpass
import os
import time

from site_install import Site
from support import record


def test_a_full_store_stops_each_command_with_an_error_and_costs_no_job(home, full, monkeypatch):
    site = Site(home / "site")
    site.store.mkdir(parents=True)
    site.settings.parent.mkdir()
    site.settings.write_text(f'[site]\nstore = "{site.store}"\n')
    monkeypatch.setenv("PROFJOB_HOME", str(site.store / getpass.getuser()))
    with full(site.store, room_bytes=1 << 20):
        paths = [record(job, samples=2) for job in "123"]
        for path, days in zip(paths, (40, 40, 10), strict=True):
            os.utime(path, (0, time.time() - days * 86400))
        free = os.statvfs(site.store)
        (site.store / ".more").write_bytes(bytes(free.f_bavail * free.f_frsize))
        for line in ("archive --quiet", "archive --verify", "prune --keep-days=30", "notify"):
            assert "No space left on device" in site.run(*line.split(), status=2).stderr
        site.run("metrics", "-o", site.store / "profjob.prom", status=2)
        assert [path.exists() for path in paths] == [True] * 3
        (site.store / ".more").unlink()
        assert site.json("archive")["new"] == 3
        done = site.json("prune", "--keep-days=30")
        assert (done["jobs"], done["packed"]) == (2, 1)
