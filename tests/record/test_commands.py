"""The commands of a script, against the shell's own `time`."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from slurm_profile.analysis.evidence.commands import Commands
from slurm_profile.collectors.processes.labels import label_of
from slurm_profile.model.command_run import SHORT, CommandRun, Unattributed, at_most
from slurm_profile.report.views.job.timeline import strips_of
from support import MIB, PROGRAMS, profjob, record, require, shown

BURN = """import sys, time
held = b"x" * (int(sys.argv[2]) << 20)
while time.process_time() < float(sys.argv[1]): sum(range(9999))"""
TIMED = "TIMEFORMAT='timed %R %U %S'\n"


def run(script, *options):
    """The job, and the wall and CPU time of each command that the script timed."""
    Path("burn.py").write_text(BURN)
    Path("job.sh").write_text(TIMED + script.replace("python", sys.executable))
    done = profjob(*options, "--", "bash", "job.sh")
    times = [map(float, each.split()) for each in re.findall("timed (.*)", done.stderr)]
    job = shown()
    assert_rows_fit(job)
    return job, [(wall, user + system) for wall, user, system in times], done.stderr


def assert_rows_fit(job):
    for name in ("read_bytes", "written_bytes"):
        rows = [*job["commands"], job["unattributed"]]
        assert sum(row[name] for row in rows) <= job[name]


def by_name(job):
    return {re.sub(r"^python\S*", "python", each["command"]): each for each in job["commands"]}


def close(seconds):
    return pytest.approx(seconds, rel=0.05, abs=0.3)


@pytest.mark.alone
def test_a_real_pipeline_has_each_command_and_names_its_serial_and_idle_parts():
    require(shutil.which("bwa") and shutil.which("samtools"), "bwa or samtools is not installed")
    require(len(os.sched_getaffinity(0)) > 1, "this needs 2 CPUs")
    make = (PROGRAMS / "healthy.sh").read_text().replace("200_000", "50_000")
    Path("make.sh").write_text(make.replace("2_000_000", "6_000_000"))
    os.system(f"PATH={Path(sys.executable).parent}:$PATH bash make.sh bwa input")
    job, (index, mem, sleep), said = run(
        "time bwa index ref.fa\n"
        "time bwa mem -t 2 ref.fa reads.fq | samtools sort -o sorted.bam -\ntime sleep 5"
    )
    found = by_name(job)
    assert list(found) == ["bwa index", "bwa mem", "samtools sort", "sleep"]
    for name, (wall_s, _) in (("bwa index", index), ("samtools sort", mem), ("sleep", sleep)):
        assert found[name]["elapsed_s"] == close(wall_s)
    assert found["bwa index"]["cpu_s"] == close(index[1])
    assert found["bwa mem"]["cpu_s"] + found["samtools sort"]["cpu_s"] == close(mem[1])
    assert found["sleep"]["start_s"] == close(index[0] + mem[0])
    written = found["samtools sort"]["written_bytes"]
    assert written == pytest.approx(Path("sorted.bam").stat().st_size, rel=0.1)
    assert (job["program"], found["bwa mem"]["holds_up_pipeline"]) == ("bwa", True)
    assert re.search(r"`sleep` left .* idle for 5", said)
    if found["bwa index"]["cpu_s"] > 0.5 * index[0]:  # Unless other tests took its CPU.
        assert "`bwa index` used 1 of" in " ".join(job["command_remarks"])


@pytest.mark.alone
def test_figures_are_exact_between_rare_samples_and_for_the_command_that_a_shell_becomes():
    Path("burn.py").write_text(BURN)
    burn = f"{sys.executable} burn.py"
    script = f"sleep 1; {burn} 1 200; cp burn.py b; exec {burn} 0.6 1"
    profjob("--interval=30", "--", "bash", "-c", script)
    runs = [each for each in shown()["commands"] if each["elapsed_s"] > 0.3]
    assert [each["command"].split()[-1] for each in runs] == ["sleep", "burn.py", "burn.py"]
    assert [each["cpu_s"] for each in runs] == pytest.approx([0, 1, 0.6], abs=0.12)
    assert runs[0]["elapsed_s"] == pytest.approx(1, abs=0.15)
    assert runs[1]["mem_peak_bytes"] == pytest.approx(205 * MIB, rel=0.1)
    assert runs[2]["start_s"] == close(runs[1]["start_s"] + runs[1]["elapsed_s"])


@pytest.mark.alone
def test_a_command_that_grows_is_seen_at_its_peak_between_rare_samples():
    Path("grow.py").write_text(
        "import time\nheld, began = [], time.monotonic()\n"
        "for _ in range(10): held.append(b'x' * (30 << 20)), time.sleep(0.15)\n"
        "time.sleep(0.8 * (time.monotonic() - began))"
    )
    profjob("--interval=30", "--", "bash", "-c", f"sleep 1; {sys.executable} grow.py; true")
    (grown,) = [each for each in shown()["commands"] if each["command"].endswith("grow.py")]
    assert grown["mem_peak_bytes"] == pytest.approx(305 * MIB, rel=0.05)


@pytest.mark.parametrize(
    ("case", "is_known"),
    [
        ("neighbour", True),
        ("helper", True),
        ("zombie", True),
        ("lasting_zombie", False),
        ("short_command", False),
    ],
)
def test_a_commands_last_writes_are_its_own_or_its_bytes_are_a_lower_bound(case, is_known):
    apart = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
    trial = subprocess.run([*apart, "true"], capture_output=True)
    require(trial.returncode == 0, "this needs a PID namespace")
    command = [*apart, sys.executable, PROGRAMS / "last_writes.py", case, str(MIB)]
    row = json.loads(subprocess.check_output(command, timeout=60))
    assert row["written_bytes"] == (MIB if is_known else 0)
    assert (row["io_is_lower_bound"], row["written_is_exact"]) == (not is_known, is_known)


@pytest.mark.parametrize(("source", "own_mib"), [("/dev/urandom", 0), ("file", 10)])
def test_a_command_whose_words_were_not_seen_read_what_the_next_of_its_name_reads(source, own_mib):
    require(os.geteuid() == 0, "only root may read a zombie's I/O")
    Path("file").write_bytes(bytes(10 * MIB))
    command = [sys.executable, PROGRAMS / "unseen_words.py", source]
    own_bytes, unattributed_bytes = json.loads(subprocess.check_output(command, timeout=60))
    assert round(own_bytes / MIB) == own_mib
    assert round(unattributed_bytes / MIB) == 10 - own_mib


@pytest.mark.own_core
def test_a_command_in_the_background_is_no_part_of_what_its_shell_becomes():
    Path("other.py").write_text(BURN)
    Path("both.sh").write_text('"$1" other.py 1 1 &\nexec "$1" burn.py 1.5 1')
    # The tests may themselves run in the background, where they ignore interrupts.
    job, _, _ = run("exec env --default-signal bash both.sh python")
    found = by_name(job)
    assert found["python other.py"]["cpu_s"] == pytest.approx(1, abs=0.12)
    assert found["python burn.py"]["cpu_s"] == pytest.approx(1.5, abs=0.12)


@pytest.mark.own_core
def test_the_last_command_of_a_subshell_keeps_its_first_bytes():
    Path("small").write_bytes(os.urandom(8 * MIB))
    # The recorder stands still from before the one's end until the other has read its file.
    stop = "import os, signal\nos.kill(int(os.environ['RECORDER']), signal.SIG{})\n"
    Path("slow.py").write_text("import time\ntime.sleep(0.5)\n" + stop.format("STOP"))
    read = "import time\nopen('small', 'rb').read()\n"
    Path("read.py").write_text(read + stop.format("CONT") + "time.sleep(0.5)")
    job, _, _ = run("export RECORDER=$PPID\n(python -I -S slow.py; exec python -I -S read.py); :")
    first, last = [each for each in job["commands"] if each["command"].endswith(".py")]
    assert first["read_bytes"] < MIB
    assert last["read_bytes"] == pytest.approx(8 * MIB, abs=MIB)
    assert not last["io_is_lower_bound"]


def test_a_command_holds_up_no_tee_that_only_keeps_the_log():
    job, _, _ = run("exec > >(tee log)\necho begun; python burn.py 2 1; echo done")
    assert by_name(job)["python burn.py"]["holds_up_pipeline"] is not True
    assert "held its pipeline up" not in " ".join(job["command_remarks"])


def test_thousands_of_short_commands_are_one_row_with_their_cpu_time():
    job, ((wall_s, cpu_s),), _ = run("time for ((n = 0; n < 2000; n++)); do gzip <job.sh >gz; done")
    assert len(job["commands"]) <= 3
    most = max(job["commands"], key=lambda each: each["cpu_s"])
    assert most["command"] in ("gzip", SHORT)
    assert most["runs"] is None
    assert (most["elapsed_s"], most["cpu_s"]) == pytest.approx((wall_s, cpu_s), rel=0.15, abs=0.3)
    assert job["samples"] < 200


def test_the_slow_end_of_a_pipeline_holds_up_a_stage_that_uses_more_cpu_time():
    Path("slow.py").write_text(
        "import sys, time\nwhile sys.stdin.buffer.read(40_000): time.sleep(0.02)"
    )
    job, _, _ = run("seq 800000 | python slow.py")
    assert {name: c["holds_up_pipeline"] for name, c in by_name(job).items()} == {
        "seq": False,
        "python slow.py": True,
    }


@pytest.mark.own_core
def test_no_command_gets_the_bytes_of_another_and_the_rest_is_unattributed():
    size_bytes = 30_000_000
    job, _, _ = run(f"head -c {size_bytes} /dev/urandom | gzip >x; cp x y; true")
    found, rest = by_name(job), job["unattributed"]
    assert found["head"]["read_bytes"] < MIB
    assert job["read_bytes"] == pytest.approx(size_bytes, rel=0.05)
    assert found["gzip"]["written_bytes"] <= Path("x").stat().st_size
    if not found["gzip"]["io_is_lower_bound"]:
        assert found["gzip"]["written_bytes"] == pytest.approx(size_bytes, rel=0.02)
    for name, error in (("cpu_s", 0.02), ("written_bytes", MIB)):
        listed = sum(each[name] for each in job["commands"])
        assert listed + rest[name] == pytest.approx(job[name], abs=error)


@pytest.mark.own_core
def test_a_loop_that_reads_a_device_reads_few_bytes_and_a_command_after_it_keeps_its_own():
    job, _, _ = run("for n in $(seq 60); do head -c 10M /dev/urandom >x; done; xz -1 -T1 x; true")
    assert job["read_bytes"] < 600 * MIB / 3
    assert by_name(job)["xz"]["read_bytes"] == pytest.approx(10 * MIB, rel=0.2)
    assert by_name(job)["head"]["read_bytes"] < 600 * MIB / 10


@pytest.mark.own_core
def test_a_loop_that_reads_a_device_and_a_file_keeps_the_files_bytes():
    Path("file").write_bytes(bytes(10 * MIB))
    job, _, _ = run("for n in {1..40}; do head -c 10M /dev/urandom >x; cat file >/dev/null; done")
    assert job["read_bytes"] > 0.9 * 400 * MIB


@pytest.mark.alone
def test_the_bytes_of_pipes_and_devices_are_in_no_row():
    Path("big").write_bytes(os.urandom(4_000_000))
    job, _, _ = run(
        "dd if=/dev/zero of=/dev/null bs=1M count=20000 status=none; sleep 0.1\n"
        "for n in 1 2 3 4; do cat big; done | gzip >x; sleep 0.1"
    )
    found = by_name(job)
    assert found["dd"]["written_bytes"] == 0
    assert found["gzip"]["read_bytes"] < 0.1 * MIB
    assert found["gzip"]["written_bytes"] > 8_000_000


@pytest.mark.parametrize(
    ("recorded_mib", "shown_mib", "are_bounds"),
    [
        ((500, 100), (500, 100), False),
        ((510, 102), (500, 100), False),
        ((600, 100), (500, 0), True),
        ((30_000, 600), (0, 0), True),
    ],
)
def test_rows_never_add_up_to_more_than_the_job(recorded_mib, shown_mib, are_bounds):
    runs = [
        CommandRun(f"app{n}", "app", 300 * n, 300 * n + 300, 300, 300, None, 0, size * MIB)
        for n, size in enumerate(recorded_mib)
    ]
    record(tables=[runs, [Unattributed(0, 0, 0)]], flow={"read_bytes": 0, "written_bytes": MIB})
    job = shown()
    assert_rows_fit(job)
    assert [row["written_bytes"] / MIB for row in job["commands"]] == pytest.approx(shown_mib)
    assert [bool(row["io_is_lower_bound"]) for row in job["commands"]] == [are_bounds] * 2


def test_the_terminal_keeps_the_largest_reader_and_writer_and_counts_the_rest():
    runs = [
        CommandRun(f"app{n}", "app", 40 * n, 40 * n + 40, 40, 40, None, 0, 0) for n in range(14)
    ]
    runs += [
        CommandRun("reader", "reader", 560, 561, 1, 1, None, MIB, 0, io_is_lower_bound=1),
        CommandRun("writer", "writer", 561, 562, 1, 1, None, 0, MIB),
    ]
    record(elapsed_s=562.0, tables=[runs], flow={"read_bytes": MIB, "written_bytes": MIB})
    text = profjob("show", "last").stdout
    assert re.search(r"reader .* at least 1 MiB +unknown", text)
    assert "writer" in text
    assert "And 4 more" in text


def test_a_band_behind_the_charts_covers_only_its_own_command():
    runs = [
        CommandRun("sleep", "sleep", 0, 6.2, 6.2, 0),
        CommandRun("python", "python", 6, 8, 2, 2),
        CommandRun("md5sum", "md5sum", 1, 2, 1, 1),
    ]
    (strip,) = strips_of(SimpleNamespace(span_s=8, steps=[]), Commands(runs, []))
    assert [(bar.name, bar.start_s, bar.end_s) for bar in strip.behind] == [
        ("sleep", 0, 1),
        ("md5sum", 1, 2),
        ("sleep", 2, 6),
        ("python", 6, 8),
    ]


def test_lower_bounds_and_unattributed_use_are_named_wherever_commands_are_shown():
    first = CommandRun("gzip", "gzip", 0, 300, 300, 240, None, 80 * MIB, 0)
    first = first._replace(cpu_is_lower_bound=1, io_is_lower_bound=1)
    second = CommandRun("app", "app", 300, 600, 300, 300, None, 490 * MIB, 0)
    second = second._replace(cpu_is_lower_bound=0, io_is_lower_bound=0)
    # Its reads include a pipe's, which the job's total leaves out.
    rest = Unattributed(60, 900 * MIB, 0)
    record(tables=[[first, second], [rest]], flow={"read_bytes": MIB})
    job = shown()
    assert [each["io_is_lower_bound"] for each in job["commands"]] == [True, False]
    assert job["unattributed"] == {"cpu_s": 60, "read_bytes": 30 * MIB, "written_bytes": 0}
    for words in (["show", "last"], ["report", "last", "-o", "-"]):
        text = profjob(*words).stdout.replace("&nbsp;", " ")
        for phrase in ("at least 80 MiB", "at least 0.8", "(unattributed)", "30 MiB"):
            assert phrase in text
        assert "at least 490 MiB" not in text


def test_a_script_that_ends_before_the_first_sample_is_named():
    Path("x.py").write_text("print(1)")
    profjob("--", sys.executable, "-IS", "x.py")
    job = shown()
    assert (list(by_name(job)), job["program"]) == (["python x.py"], "x.py")


def test_a_program_that_only_waits_is_idle():
    job, _, _ = run("python burn.py 1 1; perl -e 'sleep 2'")
    assert [each["kind"] for each in job["commands"] if each["elapsed_s"] > 0.5] == [
        "compute",
        "idle",
    ]
    assert job["program"] == "burn.py"


def test_copies_gaps_and_workers_side_by_side():
    job, _, _ = run(
        "mkfifo a b; (sleep 1.5; echo >a) & cp a copy; wait; read -t 1.5 <>b\n"
        "for n in 1 2; do python burn.py 1.5 1 & done; wait"
    )
    found = by_name(job)
    assert (found["cp"]["kind"], found["sleep"]["kind"]) == ("copy", "idle")
    assert [gap["elapsed_s"] for gap in job["gaps"]] == [close(1.5)]
    assert (found["python burn.py"]["runs"], job["program"]) == (2, "burn.py")
    assert found["python burn.py"]["cpu_s"] == close(3)
    assert "`cp` spent 1." in " ".join(job["command_remarks"])


@pytest.mark.parametrize(
    ("name", "words", "label"),
    [
        ("bwa", "/opt/bwa mem -t 4 ref.fa", "bwa mem"),
        ("python3", "python3 -u /x/train.py --token abc", "python3 train.py"),
        ("python", "python -m torch.distributed.run x", "python torch.distributed.run"),
        ("python", "python -c import_secret.py", "python"),
        ("gatk", "/usr/bin/python3 /opt/gatk HaplotypeCaller -R x", "gatk HaplotypeCaller"),
        ("R", "/usr/lib/R/bin/exec/R --no-echo --file=fit.R", "R fit.R"),
        ("java", "java -Xmx4g -jar /opt/picard.jar Sort", "java picard.jar"),
        ("lmp", "lmp -in melt", "lmp"),
        ("app", "./app sample3", "app"),
        ("cp", "cp input output", "cp"),
        ("gone", "", "gone"),
    ],
)
def test_a_label_has_the_subcommand_or_script_and_no_value(name, words, label):
    assert label_of(name, words.split()) == label


def test_a_long_script_keeps_its_totals_in_few_rows():
    runs = [CommandRun(f"step{n % 300}", "step", n, n + 1, 1, 0.5) for n in range(3000)]
    rows = at_most(runs, 60)
    assert len(rows) == 60
    assert (sum(r.cpu_s for r in rows), sum(r.elapsed_s for r in rows)) == (1500, 3000)
