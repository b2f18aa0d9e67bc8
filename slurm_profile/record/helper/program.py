"""The helper process. It makes a collector, and prints an answer for each byte on its input.

Its arguments are the collector's `module:function`, and the job's `started_s` and `roots`.
"""

import json
import os
import pkgutil
import queue
import resource
import sys
import threading
import time

from slurm_profile.collectors.base import Collector, Target
from slurm_profile.errors import cause
from slurm_profile.record.helper.messages import LAST, PREFIX, Answer
from slurm_profile.store.format import LISTS
from slurm_profile.system.launcher import find_libraries

# A GPU's driver takes its own samples at most six times a second, and keeps only the latest. It
# needs over 100 ms between two readings, even for the last.
SHORTEST_INTERVAL_S = 0.2
LONGEST_INTERVAL_S = 10.0
_SHORTEST_LAST_S = 0.11


def main(start: str, job: Target) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=[requests], daemon=True).start()
    try:
        _serve(start, job, requests)
        _send(Answer(last=True))
    except Exception as error:  # noqa: BLE001 - the recorder makes its one warning of it
        _send(Answer(problem=cause(error), last=True))
    os._exit(0)


def _serve(start: str, job: Target, requests: "queue.SimpleQueue[bytes]") -> None:
    find_libraries()
    collector: Collector | None = pkgutil.resolve_name(start)(job)
    last = False
    while collector:
        clock_s, reading = time.monotonic(), list(collector.read().items())
        tables = {LISTS[kind]: list(rows) for kind, rows in collector.tables().items()}
        _send(Answer(clock_s, reading, tables, collector.problem()))
        if last:
            return
        last = _await_request(requests, clock_s)
        if last and time.monotonic() - clock_s < _SHORTEST_LAST_S:
            return


def _await_request(requests: "queue.SimpleQueue[bytes]", read_at_s: float) -> bool:
    """Wait until the next reading is due, and return whether it is the last."""
    due_s = read_at_s + LONGEST_INTERVAL_S
    while True:
        try:
            if LAST in requests.get(timeout=max(due_s - time.monotonic(), 0)):
                return True
            due_s = read_at_s + SHORTEST_INTERVAL_S
        except queue.Empty:
            return False


def _listen(requests: "queue.SimpleQueue[bytes]") -> None:
    """Ends the process when the recorder has gone, even if the driver holds the main thread."""
    while request := os.read(0, 4096):
        requests.put(request)
    os._exit(0)


def _send(answer: Answer) -> None:
    print(f"\n{PREFIX.decode()}{json.dumps(answer)}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1], Target(os.environ, [*map(int, sys.argv[3:])], float(sys.argv[2]), {}))
