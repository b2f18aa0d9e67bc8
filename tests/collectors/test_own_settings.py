import re
import shlex
import shutil
import subprocess
import sys

import pytest

from slurm_profile.collectors.processes import tally
from slurm_profile.collectors.processes.own_settings import own_settings
from slurm_profile.collectors.processes.process import read_command, read_stat
from slurm_profile.collectors.processes.tree import Member
from slurm_profile.model.public import public_recording
from slurm_profile.model.recording import OWN_SETTING
from support import GIB, MIB, load, profjob, require, wait_for

SLEEPER = "class S { public static void main(String[] a) throws Exception { Thread.sleep(500); } }"
THREADED = """import threading, time
for _ in range(3):
    threading.Thread(target=time.sleep, args=[1]).start()
while time.process_time() < 0.3:
    pass
"""


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("/usr/bin/java -cp lib -Xmx3g Main -Xmx9g", {"heap_bytes": 3 * GIB}),
        ("java -jar -Xmx512M picard.jar", {"heap_bytes": 512 * MIB}),
        ("java -Xmx1g @more Main", {}),
        ("sort -t 5 -S 2G --parallel=4 big", {"buffer_bytes": 2 * GIB, "threads": 4}),
        ("sort --buffer-size=1024", {"buffer_bytes": MIB}),
        ("sort -S50%", {}),
        ("samtools sort -@4 -m 2G in.bam", {"buffer_bytes": 8 * GIB, "threads": 4}),
        ("samtools sort -m 500M in.bam", {"buffer_bytes": 500 * MIB}),
        ("samtools view -m 30 in.bam", {}),
        ("bwa mem -t 8 -T 30 ref.fa", {"threads": 8}),
        ("python torchrun --nproc_per_node=4 train.py --num-workers 2", {"threads": 4}),
        ("python fit.py --n-jobs -1", {}),
        ("mpirun -np 6 ./app -n 1000", {"threads": 6}),
        ("./anneal -T 300 -t 3600", {}),
    ],
)
def test_a_command_line_gives_its_own_settings(line, expected):
    assert own_settings(shlex.split(line), dict) == expected


@pytest.mark.parametrize(
    ("options", "variables"),
    [
        ([], ["JAVA_TOOL_OPTIONS"]),
        ([], ["JDK_JAVA_OPTIONS", "JAVA_TOOL_OPTIONS"]),
        (["-Xmx512m", "-XX:MaxHeapSize=256m"], ["JDK_JAVA_OPTIONS", "JAVA_TOOL_OPTIONS"]),
        (["-Xmx512m"], ["_JAVA_OPTIONS", "JDK_JAVA_OPTIONS"]),
    ],
)
def test_the_heap_is_the_one_that_java_takes(options, variables):
    require(java := shutil.which("java"), "Java is not installed")
    env = {name: f"-Xmx{64 * n}m" for n, name in enumerate(variables, 1)}
    words = [java, *options, "-XX:+PrintFlagsFinal", "-version"]
    flags = subprocess.run(words, env=env, capture_output=True, text=True, check=True).stdout
    taken = int(re.search(r" MaxHeapSize +:?= (\d+)", flags)[1])
    assert own_settings(words, lambda: env) == {"heap_bytes": taken}


def test_a_wrapped_script_records_the_largest_of_each_setting(home):
    require(shutil.which("javac"), "Java is not installed")
    (home / "S.java").write_text(SLEEPER)
    script = "JAVA_TOOL_OPTIONS=-Xmx300m java S.java; java -Xmx200m S.java; sleep 1 | sort -S 64M"
    profjob("--", "bash", "-c", script)
    (recording,) = load().recordings
    expected = {"heap_bytes": str(300 * MIB), "buffer_bytes": str(64 * MIB)}
    assert public_recording(recording).named(OWN_SETTING) == expected


def test_a_process_that_is_first_seen_during_its_exec_is_read_again(monkeypatch):
    processes = tally.ProcessTally()
    with subprocess.Popen(["sort", "-S", "64M"], stdin=subprocess.PIPE) as sort:
        wait_for(lambda: read_command(sort.pid))
        stat = read_stat(sort.pid)
        member = Member(sort.pid, stat._replace(is_in_exec=True))
        with monkeypatch.context() as during_exec:
            during_exec.setattr(tally, "read_command", lambda pid: [])
            processes.update({sort.pid: member}, [member], [])
        member.stat = stat._replace(is_in_exec=False)
        processes.update({sort.pid: member}, [member], [])
    assert processes.own_settings == {"buffer_bytes": 64 * MIB}


@pytest.mark.parametrize(("count", "expected"), [("3", {"threads": "3"}), ("300", {})])
def test_a_short_option_counts_only_if_so_many_threads_are_seen(home, count, expected):
    (home / "work.py").write_text(THREADED)
    profjob("--", sys.executable, "work.py", "-t", count)
    assert load().recordings[0].named(OWN_SETTING) == expected
