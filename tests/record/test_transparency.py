"""The workload can't tell that it is wrapped, and neither can whoever started it."""

import contextlib
import os
import pty
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support import PROFJOB, PROGRAMS, profjob, python, shown, wait_for

COUNTER = [sys.executable, str(PROGRAMS / "count_signals.py")]


def bare_and_wrapped(command, **options):
    return [
        subprocess.run(prefix + command, capture_output=True, timeout=30, **options)
        for prefix in ([], [PROFJOB, "--quiet", "--"])
    ]


@pytest.mark.parametrize("status", [0, 1, 42, 255])
def test_exit_status_is_the_workloads(status):
    profjob("--", "sh", "-c", f"exit {status}", status=status)
    job = shown()
    assert (job["state"], job["exit_code"]) == ("FAILED" if status else "COMPLETED", status)


@pytest.mark.parametrize("name", ["TERM", "KILL", "SEGV", "INT", "PIPE", "USR1", "XFSZ"])
def test_death_by_a_signal_is_death_by_that_signal(name):
    number = signal.Signals[f"SIG{name}"]
    profjob("--", "sh", "-c", f"ulimit -c 0; kill -{name} $$", status=-number)
    assert shown()["exit_code"] == 128 + number


def test_binary_streams_pass_unchanged():
    data = bytes(range(256)) * 4000
    done = profjob("--quiet", "--", "tee", "/dev/stderr", input=data, text=False)
    assert done.stdout == done.stderr == data


def test_arguments_and_environment_arrive_byte_for_byte():
    env = {b"PATH": b"/usr/bin:/bin", b"ODD": b"\xff\n", b"BASH_FUNC_f%%": b"() { :; }"}
    env |= {key: os.environb[key] for key in (b"PROFJOB_HOME", b"PROFJOB_CONFIG")}
    bare, wrapped = bare_and_wrapped(["env", "-0", b"MORE=\xfe -- x"], env=env)
    assert wrapped.stdout == bare.stdout


def test_signal_mask_and_dispositions_are_inherited():
    def unusual():
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGCHLD):
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])

    for setup in (None, unusual):
        command = ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]
        bare, wrapped = bare_and_wrapped(command, preexec_fn=setup)
        assert (wrapped.stdout, wrapped.returncode) == (bare.stdout, 0)


def test_it_gets_the_inherited_descriptors_and_none_of_ours():
    receive, send = os.pipe()
    bare, wrapped = bare_and_wrapped(["ls", "/proc/self/fd"], pass_fds=[send])
    os.close(send), os.close(receive)
    assert str(send).encode() in bare.stdout.split()
    assert wrapped.stdout == bare.stdout


def test_closing_a_descriptor_is_seen_at_the_far_end():
    receive, send = os.pipe()
    code = (
        f"import os, sys; os.write({send}, b'hi'); os.close({send}); os.close(1); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([PROFJOB, "--", *python(code)], pass_fds=[send], **pipes) as wrapper:
        os.close(send)
        with open(receive, "rb") as far_end:
            assert far_end.read() == b"hi"
        assert wrapper.stdout.read() == b""
        assert wrapper.poll() is None


@pytest.mark.parametrize("closed", ["<&-", ">&-", "2>&-", "<&- >&- 2>&-"])
def test_closed_standard_streams_stay_closed(closed):
    probe = "for n in 0 1 2; do [ -e /proc/$$/fd/$n ] && open=$open$n; done; echo $open > seen"
    seen = []
    for prefix in ([], [PROFJOB, "--"]):
        command = ["sh", "-c", f'exec "$@" {closed}', "sh", *prefix, "sh", "-c", probe]
        subprocess.run(command, check=True)
        seen.append(Path("seen").read_text())
    assert seen[0] == seen[1]
    assert shown()["state"] == "COMPLETED"


def test_it_does_not_wait_for_what_the_workload_leaves_running():
    done = profjob("--", "sh", "-c", "sleep 100 >/dev/null 2>&1 & echo $!", timeout=20)
    os.kill(int(done.stdout), signal.SIGKILL)
    assert shown()["state"] == "COMPLETED"


@contextlib.contextmanager
def counting(*arguments):
    """Yields the wrapper, and a list that ends up holding the signals that the workload got."""
    command = [PROFJOB, "--quiet", "--", *COUNTER, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, process_group=0) as wrapper:
        assert wrapper.stdout.readline() == "ready\n"
        received = []
        yield wrapper, received
        time.sleep(0.3)
        wrapper.send_signal(signal.SIGWINCH)
        received += wrapper.stdout.read().split()
    assert wrapper.returncode == 0


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("arguments", [(), ("own-group",)])
def test_each_signal_arrives_once(send, arguments):
    names = ["SIGUSR1", "SIGTERM", "SIGINT", "SIGHUP", "SIGUSR1", "SIGALRM", "SIGTSTP", "SIGQUIT"]
    with counting(*arguments) as (wrapper, received):
        for name in names:
            send(wrapper.pid, signal.Signals[name])
            assert wrapper.stdout.readline().strip() == name
            time.sleep(0.1)
    assert received == []


def test_a_signal_to_the_group_does_not_hide_a_later_one_to_the_wrapper():
    with counting() as (wrapper, received):
        for send in (os.killpg, os.kill, os.killpg, os.kill):
            send(wrapper.pid, signal.SIGUSR1)
            time.sleep(0.3)
    assert received == ["SIGUSR1"] * 4


def test_a_burst_to_the_group_is_not_multiplied():
    with counting() as (wrapper, received):
        for _ in range(60):
            os.killpg(wrapper.pid, signal.SIGRTMIN)  # These queue, so none merges with another.
            time.sleep(0.002)
    assert received == ["SIGRTMIN"] * 60


class Terminal:
    """An interactive shell on a real terminal."""

    def __init__(self):
        self.pid, self.master = pty.fork()
        if self.pid == 0:
            os.execvpe("bash", ["bash", "--norc", "--noediting"], os.environ | {"PS1": "prompt> "})
        self.seen = ""
        self.type("", "prompt> ")

    def type(self, keys, until):
        os.write(self.master, keys.encode())
        self.seen = ""

        def arrived():
            while select.select([self.master], [], [], 0)[0]:
                self.seen += os.read(self.master, 4096).decode()
            return until in self.seen

        wait_for(arrived)


@pytest.fixture
def terminal():
    shell = Terminal()
    yield shell
    os.close(shell.master)
    os.kill(shell.pid, signal.SIGKILL)
    os.waitpid(shell.pid, 0)


def test_ctrl_c_arrives_once(terminal):
    terminal.type(f"{PROFJOB} -- {' '.join(COUNTER)} > log\n", "log")
    wait_for(lambda: Path("log").exists() and Path("log").read_text())
    terminal.type("\x03", "^C")
    time.sleep(0.5)
    os.killpg(os.tcgetpgrp(terminal.master), signal.SIGWINCH)
    terminal.type("", "prompt> ")
    assert Path("log").read_text().split() == ["ready", "SIGINT"]


def test_ctrl_c_ends_a_shell_loop_and_leaves_a_recording(terminal):
    terminal.type(f"for n in 1 2; do {PROFJOB} -- sh -c 'echo go$$; exec sleep 60'; done\n", "\ngo")
    terminal.type("\x03", "prompt> ")
    assert shown()["state"] == "CANCELLED"


def test_it_keeps_the_terminal_through_ctrl_z_and_fg(terminal):
    script = "test -t 0 -a -t 1 -a -t 2 && echo on-$((1+1)); read x </dev/tty; echo got-$x"
    terminal.type(f"{PROFJOB} -- sh -c '{script}'\n", "on-2")
    terminal.type("\x1a", "Stopped")
    terminal.type("fg\n", "got-$x")
    terminal.type("word\n", "profjob report")
    assert "got-word" in terminal.seen
