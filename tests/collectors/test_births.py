import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

from slurm_profile.collectors.processes.new_pids import NewPids


def test_new_processes_are_found_and_threads_are_not_even_the_one_that_asks():
    new_pids = NewPids(os.getpid())
    new_pids.since_last()
    with ThreadPoolExecutor(1) as asking, ThreadPoolExecutor(1) as other:
        threads = {pool.submit(threading.get_native_id).result() for pool in (asking, other)}
        for _ in range(70):  # By trying ids, and now and then by a listing.
            with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
                found = asking.submit(new_pids.since_last).result()
            assert child.pid in found
            assert not threads.intersection(found)
