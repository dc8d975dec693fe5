"""The stack of a process that has crashed or hangs, read by another on the same node."""

import faulthandler
import fcntl
import os
import re
import signal
from pathlib import Path
from time import sleep

from kuberl_trainer.driving.crew import Trace
from kuberl_trainer.members import Seat
from kuberl_trainer.scratch import SCRATCH_VARIABLE

_SIGNALS = {
    "Segmentation fault": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Illegal instruction": "SIGILL",
    "Floating point exception": "SIGFPE",
    "Floating-point exception": "SIGFPE",
}


def _path(seat: Seat) -> Path:
    return Path(os.environ[SCRATCH_VARIABLE]) / f"{seat.role}-{seat.number}.trace"


def leave_traces(seat: Seat) -> None:
    """The file starts with this process's id, and is locked for as long as it lives."""
    _path(seat).unlink(missing_ok=True)
    file = os.open(_path(seat), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    os.write(file, f"{os.getpid()}\n".encode())
    faulthandler.disable()
    faulthandler.enable(file, all_threads=False)
    faulthandler.register(signal.SIGUSR1, file, all_threads=True)
    fcntl.lockf(file, fcntl.LOCK_EX)


def read_trace(seat: Seat) -> Trace:
    try:
        with _path(seat).open("r+") as file:
            pid = int(file.readline())
            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                os.kill(pid, signal.SIGUSR1)
                sleep(0.5)
            text = file.read()
    except (OSError, ValueError):
        return Trace(None, [])
    fatal = re.search(r"Fatal Python error: (.*)", text)
    main_thread = text.rpartition("most recent call first")[2]
    places = re.findall(r'File "(.*)", line (\d+) in (.*)', main_thread)
    cause = fatal and f"{_SIGNALS.get(fatal[1], 'a fatal error')} ({fatal[1]})"
    return Trace(cause, [f"{file}:{line} in {function}" for file, line, function in reversed(places)])
