"""Print each signal that arrives, and end at SIGWINCH or after a minute."""

import os
import signal
import sys

COUNTED = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD}

if sys.argv[1:] == ["own-group"]:
    os.setpgid(0, 0)
signal.pthread_sigmask(signal.SIG_BLOCK, COUNTED)
os.write(1, b"ready\n")
while (info := signal.sigtimedwait(COUNTED, 60)) and info.si_signo != signal.SIGWINCH:
    os.write(1, f"{signal.Signals(info.si_signo).name}\n".encode())
