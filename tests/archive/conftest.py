import getpass
import os
import shlex
import tempfile
import time
from pathlib import Path

import pytest

from site_install import Site
from slurm_profile.query.changes import SLACK_NS
from slurm_profile.slurm.accounting.cells import COLUMNS
from slurm_profile.store.archive import WHOLE, Archive, Reached
from slurm_profile.store.user_folders import ROOT_MODE
from slurm_profile.text.units import slurm_time
from support import EPOCH, record

ACCOUNTING_FOR_ALL = """[ "$2" = config ] || exit 1
printf 'SlurmDBD configuration:\\nPrivateData = none\\nSlurmUser = me(%s)\\n' "$(id -u)"
"""


class Archived(Site):
    """A site without Slurm. Its `sacct` is missing until a job has been `accounted`."""

    def __init__(self, home, monkeypatch):
        super().__init__(home / "site")
        self.store.mkdir(parents=True)
        self.store.chmod(ROOT_MODE)
        self.settings.parent.mkdir()
        self.settings.write_text(f'[site]\nstore = "{self.store}"\n')
        self._bin, self.user = home / "bin", getpass.getuser()
        self._bin.mkdir()
        self.command("sacctmgr", ACCOUNTING_FOR_ALL)
        monkeypatch.setenv("PROFJOB_CONFIG", str(self.settings))
        monkeypatch.setenv("PATH", f"{self._bin}:{os.environ['PATH']}")

    def record(self, job, age_days=0, **options):
        """Into the site's store, as if it had been published so long ago."""
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PROFJOB_HOME", str(self.store / self.user))
            path = record(job, **options)
        if age_days:
            os.utime(path, (0, time.time() - age_days * 86400))
        return path

    def record_unnoticed(self, job, age_days=0):
        """As while the clock was set back: the archive's mark has passed it, and not read it."""
        path = self.record(job, age_days)
        self.move_mark(SLACK_NS / 1e9 + 0.05)
        time.sleep(0.1)
        return path

    def move_mark(self, ahead_s):
        mark = Reached(time.time_ns() + int(ahead_s * 1e9))
        Archive(str(self.store)).save(f"recordings-{WHOLE}", mark._asdict())

    def export(self, *jobs):
        """What sacct prints of jobs, each given by the cells in which it is not the usual."""
        lines = [COLUMNS.split(",")]
        for job in jobs:
            start, elapsed_s = job.get("Start", EPOCH), job.get("Elapsed", 600)
            cells = {"Cluster": "test", "User": self.user, "Account": "chem", "Partition": "small"}
            cells |= {"State": "COMPLETED", "ExitCode": "0:0", "NNodes": 1, "NodeList": "n1"}
            cells |= {"AllocCPUS": 1, "AllocTRES": "billing=3,mem=600M", "JobName": "work"}
            cells |= {
                "JobIDRaw": job["JobID"],
                "TotalCPU": "05:00",
                **job,
                "Submit": int(start) - 30,
            }
            cells |= {"Start": int(start), "Elapsed": slurm_time(elapsed_s)}
            lines.append([str(cells.get(name, "")) for name in lines[0]])
        return "".join("|".join(line) + "\n" for line in lines)

    def accounted(self, *jobs):
        self.command("sacct", f"printf %s {shlex.quote(self.export(*jobs))} | tr '|' '\\037'")

    def command(self, name, script):
        (self._bin / name).write_text(f"#!/bin/sh\n{script}\n")
        (self._bin / name).chmod(0o755)

    def add_settings(self, text):
        self.settings.write_text(self.settings.read_text() + text)


@pytest.fixture
def site(home, monkeypatch):
    return Archived(home, monkeypatch)


@pytest.fixture
def open_site(monkeypatch):
    """A site whose store other users can reach."""
    with tempfile.TemporaryDirectory(prefix="profjob-site-", dir="/tmp") as name:
        Path(name).chmod(0o755)
        yield Archived(Path(name), monkeypatch)
