"""The kernel's own NFS server and client, in one guest."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from support import MIB, profjob, python, shown

EXPORT, MOUNT = "/tmp/export", "/tmp/home"
STORM = """
import time
count, until = 0, time.time() + 40
while time.time() < until:
    with open(f"{count}.txt", "w") as file:
        file.write("x" * 2000)
    count += 1
print(count)
"""
WRITE = """
import os, time
with open("big", "wb", buffering=0) as file:
    time.sleep(10)  # An emulated recorder is slow to start.
    for _ in range(64):
        file.write(b"x" * (1 << 20))
        os.fsync(file.fileno())
        time.sleep(0.3)
    time.sleep(5)
"""
# The first reads and writes make the mount known. The last hangs until the server is back.
HANG = """
import os, subprocess, time
with open("stuck", "wb", buffering=0) as file:
    for _ in range(20):
        file.write(b"x" * 100_000)
        time.sleep(0.4)
    subprocess.run(["rpc.nfsd", "0"], cwd="/", check=True)
    start = time.time()
    subprocess.Popen("sleep 30; rpc.nfsd -G 10 -L 10 -N 3 2", shell=True, cwd="/")
    file.write(b"x")
    os.fsync(file.fileno())
    print(time.time() - start)
"""


@pytest.fixture(scope="module")
def nfs(installed):
    script = f"""
    mkdir -p {EXPORT} {MOUNT}/ada
    mount -t tmpfs none {EXPORT}
    mount -t tmpfs none /var/lib/nfs
    mkdir /var/lib/nfs/v4recovery && touch /var/lib/nfs/etab
    mount -t nfsd none /proc/fs/nfsd
    exportfs -o rw,sync,no_root_squash,no_subtree_check,fsid=0 127.0.0.1:{EXPORT}
    rpc.mountd -N 3
    rpc.nfsd -G 10 -L 10 -N 3 2
    mount -t nfs4 -o hard,timeo=20 127.0.0.1:/ {MOUNT}
    mkdir {MOUNT}/ada && touch {MOUNT}/ada/awake
    """
    subprocess.run(["bash", "-ec", script], check=True)
    return f"{MOUNT}/ada"


def run_there(nfs, code):
    words = ("--interval", "0.5", "--", *python(code))
    done = profjob(*words, cwd=nfs, env=os.environ | {"HOME": nfs}, timeout=300)
    print(done.stderr)
    job = shown()
    (mount,) = [each for each in job["mounts"] if each["mount"] == MOUNT]
    print(done.stdout, mount)
    return done.stdout, job, mount


def opens_and_closes():
    """By the kernel's own count."""
    text = Path("/proc/self/mountstats").read_text()
    return sum(map(int, re.findall(r"(?m)^\s*(?:OPEN|CLOSE): (\d+)", text)))


def test_the_bytes_and_the_latency_of_a_large_file(nfs):
    _, job, mount = run_there(nfs, WRITE)
    assert (mount["kind"], mount["type"]) == ("NFS", "nfs4")
    assert mount["client_written_bytes"] == pytest.approx(64 * MIB, rel=0.05)
    assert 52 * MIB < mount["file_written_bytes"] == mount["home_bytes"] <= 64 * MIB
    assert mount["data_operations"] >= 60
    assert 0 < mount["data_wait_s"] < job["elapsed_s"] * 8
    assert "small_files" not in [finding["id"] for finding in job["findings"]]


def test_a_storm_of_small_files(nfs, tmp_path, monkeypatch):
    # An emulated machine is slow at it.
    (tmp_path / "storm.toml").write_text("[thresholds]\nsmall_files_per_s = 10\n")
    monkeypatch.setenv("PROFJOB_CONFIG", str(tmp_path / "storm.toml"))
    before = opens_and_closes()
    output, job, mount = run_there(nfs, STORM)
    assert mount["small_files"] == pytest.approx(int(output), rel=0.3)
    assert mount["metadata_operations"] == pytest.approx(opens_and_closes() - before, rel=0.1)
    (finding,) = [finding for finding in job["findings"] if finding["id"] == "small_files"]
    assert f"`{MOUNT}` (NFS)" in finding["message"]
    assert 2 <= mount["metadata_operations"] / int(output) <= 6


def test_a_server_that_hangs_does_not_stop_the_samples(nfs):
    output, _, _ = run_there(nfs, HANG)
    assert float(output) > 25
    samples = profjob("export", "last").stdout.splitlines()
    place = samples[0].split(",").index("dt_s")
    spans_s = [float(line.split(",")[place]) for line in samples[1:]]
    print("Seconds between samples:", *(f"{span_s:.1f}" for span_s in spans_s))
    assert max(spans_s) < 5
