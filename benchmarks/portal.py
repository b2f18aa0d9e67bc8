"""How soon the portal answers over a large archive, and whether many readers at once get errors.

    python benchmarks/portal.py [--jobs 1000000] [--times 20]

Each view is asked for with other names and periods every time, by an admin and by users. As root,
it runs the server as `nobody`.
"""

import argparse
import concurrent.futures
import contextlib
import grp
import http.client
import os
import pwd
import random
import socket
import subprocess
import sys
import time
from pathlib import Path

import generated
import numpy as np
from measure import BIN, environment, scratch
from site_archive import FIRST, NODES, fill, make_site

SERVER = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
RECORDED, READERS = 50, 20


def views(chance, jobs):
    """Each view's name, who asks for it, and its path."""
    admin, user = SERVER.pw_name, f"user{chance.randrange(30)}"
    day = time.strftime("%F", time.localtime(FIRST + chance.randrange(55, 85) * 86400))
    recorded = [jobs + 1 + n for n in chance.sample(range(RECORDED), 4)]
    return {
        "The cluster, 30 days": (admin, "/"),
        "The cluster, since a day": (admin, f"/?since={day}"),
        "The cluster, all jobs": (admin, "/?since=all"),
        "A user's own overview": (user, "/"),
        "An account": (admin, f"/accounts/lab{chance.randrange(400)}"),
        "A user": (admin, f"/users/{user}"),
        "A node": (admin, f"/nodes/n{chance.randrange(NODES)}"),
        "Bad nodes": (admin, "/nodes"),
        "The latest jobs": (admin, "/jobs"),
        "A user's own jobs": (user, "/jobs"),
        "Filtered jobs": (admin, f"/jobs?account=lab{chance.randrange(400)}&state=failed"),
        "Jobs by waste": (admin, "/jobs?sort=waste"),
        "Running jobs": (admin, "/running"),
        "Search": (admin, f"/search?q=run{chance.randrange(1000)}"),
        "An archived job": (admin, f"/jobs/{chance.randrange(1, jobs)}"),
        "A recorded job": (admin, f"/jobs/{recorded[0]}"),
        "A workflow": (admin, f"/jobs/{recorded[0]}/workflow"),
        "Compare four": (admin, "/compare?" + "&".join(f"job={job}" for job in recorded)),
        "/api/jobs": (admin, f"/api/jobs?user={user}"),
        "/api/jobs/ID": (admin, f"/api/jobs/{recorded[1]}"),
        "/api/cluster of an account": (admin, f"/api/cluster?account=lab{chance.randrange(400)}"),
        "/api/cluster since a day": (admin, f"/api/cluster?since={day}"),
    }


def ask(folder, user, path):
    """The status, and the seconds until the whole answer is there."""
    began, connection = time.monotonic(), http.client.HTTPConnection("portal")
    with contextlib.closing(connection):
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.connect(str(folder / "socket"))
        connection.request("GET", path, headers={"X-Remote-User": user})
        (answer := connection.getresponse()).read()
    return answer.status, time.monotonic() - began


def make(folder, jobs):
    archive = make_site(folder)
    fill(archive, jobs)
    header, data = generated.recording(300, 16)
    for job in map(str, range(jobs + 1, jobs + 1 + RECORDED)):
        named = header._replace(job=job, job_id=job, start_time=FIRST + 89 * 86400 + int(job) % 999)
        generated.put(os.path.join(archive.root, SERVER.pw_name), named, data)
    settings, group = folder / ".config/profjob.toml", grp.getgrgid(SERVER.pw_gid).gr_name
    settings.write_text(settings.read_text().replace("[site]", f'[site]\nadmin_group = "{group}"'))
    for path in (folder, *folder.rglob("*")):
        os.chown(path, SERVER.pw_uid, SERVER.pw_gid)
        os.utime(path)


@contextlib.contextmanager
def serving(folder):
    command = [BIN / "profjob", "serve", "--socket", folder / "socket"]
    who = {"user": SERVER.pw_uid, "group": SERVER.pw_gid} if os.geteuid() == 0 else {}
    began = time.monotonic()
    server = subprocess.Popen(
        command, env=environment(folder), stdout=subprocess.PIPE, cwd=folder, **who
    )
    try:
        server.stdout.readline()
        print(f"It is ready after {time.monotonic() - began:.1f} s")
        yield server
    finally:
        server.terminate()
        server.wait()


def measure(folder, jobs, times):
    chance = random.Random(1)
    rounds = [views(chance, jobs) for _ in range(times)]
    with serving(folder) as server:
        answers = [{name: ask(folder, *view) for name, view in each.items()} for each in rounds]
        print(f"{'View':<30}{'Median':>8}{'95th':>8}")
        for name in rounds[0]:
            middle, slow = np.percentile([each[name][1] for each in answers], (50, 95))
            print(f"{name:<30}{middle:8.2f}{slow:8.2f} s")
        asked = [view for _ in range(5) for view in views(chance, jobs).values()]
        with concurrent.futures.ThreadPoolExecutor(READERS) as readers:
            together = list(readers.map(lambda view: ask(folder, *view), asked))
        lines = Path(f"/proc/{server.pid}/status").read_text().splitlines()
    mib = next(int(line.split()[1]) >> 10 for line in lines if line.startswith("VmHWM"))
    errors = sum(
        status != 200 for status, _ in [*together, *(a for r in answers for a in r.values())]
    )
    middle = np.median([seconds for _, seconds in together])
    print(
        f"{READERS} readers at once: {middle:.1f} s a view. {errors} errors, and at most {mib} MiB"
    )
    if errors:
        sys.exit("That is wrong.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1_000_000)
    parser.add_argument("--times", type=int, default=20)
    args = parser.parse_args()
    with scratch() as folder:
        make(folder, args.jobs)
        measure(folder, args.jobs, args.times)


if __name__ == "__main__":
    main()
