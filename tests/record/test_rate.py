import os
import pty
import random
import resource
import signal
import subprocess

import pytest
from hypothesis import given, strategies

from slurm_profile.record.wrapper.rate.pattern import Scanner
from support import PROFJOB, profjob, python, shown

RATE = ("--quiet", "--rate", r"Iterations per second: ([\d.]+)")
LINE = "Iterations per second: 1975.79"


def scanned(pattern, *chunks):
    scanner = Scanner(pattern)
    for chunk in (*chunks, b""):
        scanner.feed(1, chunk)
    while scanner.is_behind:
        number, lines = scanner.next_piece()
        if text := scanner.search(lines):
            scanner.take(number, text)
    return scanner.rate()


@pytest.mark.parametrize(
    ("pattern", "output", "rate"),
    [
        ("per second", LINE, 1975.79),
        (r"per second: (\S+)", "per second: 1\nper second: 2\nper second: n/a\n", 2),
        (r"[\d.]+it/s", " 50%| 5/10 [3.5it/s]\r100%| 10/10 [4.25it/s]", 4.25),
        (r"(\d+) atoms, (?P<rate>\S+)", "500 atoms, 1.5D+03", 1500),
        ("^Performance:", "step 9\r\n\x1b[1mPerformance:\x1b[0m   12.345    1.944\r\n", 12.345),
        ("rate", "rate = 1,975.79 per s", 1975.79),
        ("rate", "rate = 1975,79.", 1975.79),
        ("rate", "rate is unknown\n5", None),
    ],
)
def test_the_last_rate_is_read_as_programs_print_it(pattern, output, rate):
    assert scanned(pattern, output.encode()) == rate


@pytest.mark.parametrize("text", ["1,975", "-3", "1.2.3", "1e999"])
def test_a_figure_that_is_in_doubt_is_not_guessed(text):
    with pytest.raises(ValueError, match=text):
        scanned("rate", f"rate {text}".encode())


@given(strategies.lists(strategies.integers(1, 40), max_size=6))
def test_the_rate_is_found_wherever_the_chunks_are_cut(cuts):
    data = f"é\xff\n{LINE}\ndone\n".encode()
    edges = sorted({0, *cuts, len(data)})
    assert scanned("per second", *map(data.__getitem__, map(slice, edges, edges[1:]))) == 1975.79


def test_output_is_passed_on_byte_for_byte_and_the_status_is_kept(home):
    data = random.Random(1).randbytes(3_000_000) + f"\n{LINE}".encode()
    (home / "data").write_bytes(data)
    script = "cat data; cat data >&2; exit 4"
    done = profjob(*RATE, "--unit", "iterations", "--", "sh", "-c", script, status=4, text=False)
    assert done.stdout == done.stderr == data
    job = shown()
    assert (job["rate"], job["unit"]) == (1975.79, "iterations")
    assert job["piped_written_bytes"] == pytest.approx(2 * len(data), rel=0.05)


def test_streams_that_go_to_one_file_keep_their_order(home):
    script = f"for n in $(seq 500); do echo o$n; echo e$n >&2; done; echo {LINE}"
    with open(home / "log", "wb") as log:
        profjob(*RATE, "--", "sh", "-c", script, capture_output=False, stdout=log, stderr=log)
    expected = [f"{stream}{n}" for n in range(1, 501) for stream in "oe"]
    assert (home / "log").read_text().splitlines() == [*expected, LINE]


def test_a_terminal_stays_a_terminal():
    master, slave = pty.openpty()
    code = f"import sys; print(sys.stdout.isatty(), '{LINE}')"
    profjob(*RATE, "--", *python(code), capture_output=False, stdout=slave, stderr=slave)
    assert os.read(master, 100) == f"True {LINE}\r\n".encode()
    os.close(master)
    os.close(slave)


def test_a_reader_that_goes_away_ends_the_workload_as_it_would_without_us():
    with subprocess.Popen([PROFJOB, *RATE, "--", "yes"], stdout=subprocess.PIPE) as wrapper:
        assert wrapper.stdout.read(2) == b"y\n"
        wrapper.stdout.close()
    assert wrapper.returncode == -signal.SIGPIPE


def test_output_outlives_the_wrapper_and_any_signal_to_the_group():
    script = f"trap '' TERM; echo {LINE}; read word; echo $word"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen([PROFJOB, *RATE, "--", "sh", "-c", script], **pipes) as wrapper:
        wrapper.stdout.readline()
        os.killpg(wrapper.pid, signal.SIGTERM)
        wrapper.kill()
        assert wrapper.communicate(b"late\n")[0] == b"late\n"


def test_a_background_child_neither_holds_the_job_up_nor_loses_its_output(home):
    os.mkfifo(home / "go")
    command = [PROFJOB, *RATE, "--", "sh", "-c", f"cat go & echo {LINE}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as wrapper:
        assert wrapper.wait(30) == 0
        (home / "go").write_text("late\n")
        assert wrapper.stdout.read() == f"{LINE}\nlate\n".encode()


def test_a_closed_stream_stays_closed():
    script = f'exec "$0" -q --rate second -- sh -c "echo {LINE} >&2; [ ! -e /dev/fd/1 ]" >&- <&-'
    done = subprocess.run(["sh", "-c", script, PROFJOB], capture_output=True, text=True, check=True)
    assert (done.stderr, shown()["rate"]) == (f"{LINE}\n", 1975.79)


@pytest.mark.parametrize(
    ("pattern", "cause"), [("nothing", "no line of the output"), ("(a+)+[bc]", "too slow")]
)
def test_a_pattern_that_finds_nothing_or_never_ends_costs_one_warning(pattern, cause):
    done = profjob("--quiet", "--rate", pattern, "--", "echo", "a" * 60)
    (line,) = done.stderr.splitlines()
    assert (done.stdout, cause in line, shown()["rate"]) == ("a" * 60 + "\n", True, None)


def test_stated_work_gives_a_rate_only_if_the_run_completed():
    profjob("--work", "2.5e3", "--unit", "steps", "--", "sleep", "0.2")
    job = shown()
    assert (job["work"], job["unit"], job["rate"]) == (2500, "steps", 2500 / job["elapsed_s"])
    assert job["cost_per_unit"] == pytest.approx(job["cost"] / 2500)
    profjob("--work", "2500", "--", "false", status=1)
    assert shown()["rate"] is None


def test_output_is_set_aside_unsearched_and_the_newest_is_searched_first():
    scanner = Scanner(r"(\S+) steps/s")
    for number in range(3000):
        scanner.feed(1, b"x" * 4000 + b" %d steps/s\n" % number)
    assert (scanner.text, scanner.has_skipped) == (None, True)
    number, lines = scanner.next_piece()
    scanner.take(number, scanner.search(lines))
    assert (scanner.rate(), scanner.is_behind) == (2999, False)


@pytest.mark.parametrize("pattern", [r"(\S+) steps/s", r"(?i)(\S+)\s+STEPS/S"])
def test_the_rate_is_found_after_long_lines_on_which_the_pattern_is_slow(home, pattern):
    data = (b"ACGT" * 2000 + b"\n") * 4000 + b"12.5 steps/s\n"
    (home / "data").write_bytes(data)
    assert profjob("-q", "--rate", pattern, "--", "cat", "data", text=False).stdout == data
    assert shown()["rate"] == 12.5


@pytest.mark.parametrize("redirection", [">/dev/full", "1</dev/null"])
def test_output_that_cannot_be_written_fails_as_it_does_without_us(redirection):
    def run(*prefix):
        command = ["sh", "-c", f'"$@" seq 1000 {redirection}', "sh", *prefix]
        done = subprocess.run(command, capture_output=True, text=True)
        return done.returncode, done.stderr.splitlines()[0]

    assert run(PROFJOB, "-q", "--rate", "r:", "--") == run()


def test_output_that_a_full_disk_loses_fails_the_command(home):
    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    (home / "log").write_bytes(bytes(1 << 20))
    with open(home / "log", "ab") as log:
        streams = {"capture_output": False, "stdout": log, "stderr": subprocess.PIPE}
        done = profjob(*RATE, "--", "echo", LINE, status=1, preexec_fn=little_room, **streams)
    assert "could not be written" in done.stderr
