import os
import shutil

from slurm_profile.store import spool
from slurm_profile.store.reader import read_header
from support import EPOCH, record, shown


def test_a_leftover_on_a_full_spool_waits_until_it_can_be_published(home, store, full):
    published = record("1", state="RUNNING", exit_code=None)
    header, data = read_header(str(published)), published.read_bytes()
    shutil.rmtree(store)
    with full(home / "spool", room_bytes=1 << 20):
        path = spool.spool_path(str(home / "spool"), str(store), header)
        with open(path, "wb") as file:
            file.write(data)
        os.utime(path, (0, EPOCH))
        free = os.statvfs(path)
        (home / "spool/more").write_bytes(bytes(free.f_bavail * free.f_frsize))
        spool.recover(str(home / "spool"), str(store))
        (home / "spool/more").unlink()
        assert shown("1")["samples"] == 20
