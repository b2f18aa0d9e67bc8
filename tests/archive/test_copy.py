import contextlib
import os
import shutil

from slurm_profile.model.choice import Choice
from slurm_profile.query.archive.copy import ArchiveCopy
from slurm_profile.query.tables.source import Reading, open_known
from slurm_profile.settings.loading import load_settings
from slurm_profile.store.archive import Archive
from support import EPOCH


def test_the_portals_copy_follows_the_archive_and_leaves_open_tables_whole(site):
    def opened():
        return open_known(Reading(load_settings(), problems.append, copy=copy), Choice()).tables

    def ids(tables):
        with contextlib.closing(tables.only("label <> '3'")) as own:
            return [int(n) for (n,) in own.rows("SELECT label FROM stored ORDER BY started")]

    def archive(jobs):
        site.accounted(*({"JobID": str(n), "Start": EPOCH + n % 100 * 86400 + n} for n in jobs))
        site.run("archive", "--since", "2023-01-01")

    copy = ArchiveCopy((problems := []).append)
    archive(range(1, 8))
    first = opened()
    archive([102])
    shutil.rmtree(os.path.dirname(Archive(str(site.store)).day_files()[0]))
    assert ids(opened()) == [2, 102, 4, 5, 6, 7]
    archive(range(8, 14))
    assert ids(opened()) == [2, 102, *range(4, 14)]
    assert (ids(first), problems) == ([1, 2, 4, 5, 6, 7], [])
