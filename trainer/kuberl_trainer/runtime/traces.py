"""What a process leaves in its node's scratch directory, so that another can say why it crashed or where it hangs."""

import faulthandler
import fcntl
import os
import re
import signal
import threading
from contextlib import suppress
from pathlib import Path
from time import sleep

from kuberl_api.report import Failure
from kuberl_trainer.common import SCRATCH_VARIABLE
from kuberl_trainer.common.errors import RunError, from_exception
from kuberl_trainer.common.heartbeat import HEARTBEAT, read_heartbeat
from kuberl_trainer.common.rpc import Slot, Trace
from kuberl_trainer.envs.closing import STOP_REQUESTED

_SIGNALS = {
    "Segmentation fault": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Illegal instruction": "SIGILL",
    "Floating point exception": "SIGFPE",
    "Floating-point exception": "SIGFPE",
}
_SECONDS_TO_DUMP = 0.5


def _path(slot: Slot) -> Path:
    return Path(os.environ[SCRATCH_VARIABLE]) / f"{slot.role}-{slot.number}.trace"


def leave_traces(slot: Slot) -> None:
    """The trace starts with this process's id, and is locked for as long as it lives."""
    trace = _path(slot)
    for earlier in (trace, trace.with_suffix(".verdict")):
        earlier.unlink(missing_ok=True)
    file = os.open(trace, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    os.write(file, f"{os.getpid()}\n".encode())
    faulthandler.disable()
    faulthandler.enable(file, all_threads=False)
    faulthandler.register(signal.SIGUSR1, file, all_threads=True)
    fcntl.lockf(file, fcntl.LOCK_EX)
    with suppress(PermissionError):  # it leads a session, and so a group, already
        os.setpgid(0, 0)  # so that what an environment starts can be ended with it
    HEARTBEAT.publish_to(trace.with_suffix(f".{os.getpid()}.pulse"))
    pid = os.getpid()

    def end_with(raised: threading.ExceptHookArgs) -> None:
        """Otherwise the main thread would wait for ever on the one that died, or fail of something that followed."""
        threading.__excepthook__(raised)
        if isinstance(raised.exc_value, Exception) and os.getpid() == pid:
            leave_verdict(trace, from_exception(raised.exc_value, "ThreadError", retryable=True))
            STOP_REQUESTED.set()

    threading.excepthook = end_with


def leave_verdict(trace: Path, error: RunError) -> None:
    """The first stands."""
    with suppress(FileExistsError), trace.with_suffix(".verdict").open("x") as file:
        file.write(f"{error.reason}\n{error.failure.model_dump_json()}")


def read_trace(slot: Slot) -> Trace:
    return trace_at(_path(slot))


def trace_at(path: Path) -> Trace:
    alive = busy = False
    try:
        with path.open("r+", errors="replace") as file:
            pid = int(file.readline())
            try:
                fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except OSError:
                with suppress(ProcessLookupError, FileNotFoundError):
                    alive, busy = True, read_heartbeat(path.with_suffix(f".{pid}.pulse"))[1].seconds > 0
                    os.kill(pid, signal.SIGUSR1)
                    sleep(_SECONDS_TO_DUMP)
            text = file.read()
    except (OSError, ValueError):
        return Trace(None, [])
    fatal = re.search(r"Fatal Python error: (.*)", text)
    main_thread = text.rpartition("most recent call first")[2]
    places = re.findall(r'File "(.*)", line (\d+) in (.*)', main_thread) if alive or fatal else []
    cause = fatal and f"{_SIGNALS.get(fatal[1], 'a fatal error')} ({fatal[1]})"
    frames = [f"{file}:{line} in {function}" for file, line, function in reversed(places)]
    return Trace(cause, frames, _verdict_at(path), alive, busy)


def _verdict_at(trace: Path) -> RunError | None:
    try:
        reason, _, failure = trace.with_suffix(".verdict").read_text().partition("\n")
        return RunError(reason, Failure.model_validate_json(failure), retryable=True)
    except (OSError, ValueError):
        return None
