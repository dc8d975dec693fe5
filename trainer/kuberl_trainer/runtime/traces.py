"""Stack traces and errors that a process writes to its node's scratch directory.

Another process reads them to report why it crashed or where it hangs.
"""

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
    """Set this process up to write its heartbeat, its stack traces and its threads' errors to files.

    The trace file starts with the process id, and stays locked for as long as the process lives.
    """
    trace = _path(slot)
    for earlier in (trace, trace.with_suffix(".error")):
        earlier.unlink(missing_ok=True)
    file = os.open(trace, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    os.write(file, f"{os.getpid()}\n".encode())
    faulthandler.disable()
    faulthandler.enable(file, all_threads=False)
    faulthandler.register(signal.SIGUSR1, file, all_threads=True)
    fcntl.lockf(file, fcntl.LOCK_EX)
    with suppress(PermissionError):  # raised if the process already leads a session, and so a group
        os.setpgid(0, 0)  # so that an environment's child processes can be killed with this one
    HEARTBEAT.publish_to(trace.with_suffix(f".{os.getpid()}.heartbeat"))
    pid = os.getpid()

    def stop_on_thread_error(raised: threading.ExceptHookArgs) -> None:
        """Stop the process. Otherwise its main thread might wait for ever, or fail with a misleading error."""
        threading.__excepthook__(raised)
        if isinstance(raised.exc_value, Exception) and os.getpid() == pid:
            record_error(trace, from_exception(raised.exc_value, "ThreadError", retryable=True))
            STOP_REQUESTED.set()

    threading.excepthook = stop_on_thread_error


def record_error(trace: Path, error: RunError) -> None:
    """Record why the process is being stopped. Only the first error is kept."""
    with suppress(FileExistsError), trace.with_suffix(".error").open("x") as file:
        file.write(f"{error.reason}\n{error.failure.model_dump_json()}")


def read_trace(slot: Slot) -> Trace:
    return read_trace_file(_path(slot))


def read_trace_file(path: Path) -> Trace:
    """Read a process's trace. If the process is alive, first signal it to dump its stack."""
    alive = busy = False
    try:
        with path.open("r+", errors="replace") as file:
            pid = int(file.readline())
            try:
                fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except OSError:
                with suppress(ProcessLookupError, FileNotFoundError):
                    alive, busy = True, read_heartbeat(path.with_suffix(f".{pid}.heartbeat"))[1].seconds > 0
                    os.kill(pid, signal.SIGUSR1)
                    sleep(_SECONDS_TO_DUMP)
            text = file.read()
    except (OSError, ValueError):
        return Trace(None, [])
    fatal = re.search(r"Fatal Python error: (.*)", text)
    main_thread = text.rpartition("most recent call first")[2]
    locations = re.findall(r'File "(.*)", line (\d+) in (.*)', main_thread) if alive or fatal else []
    cause = fatal and f"{_SIGNALS.get(fatal[1], 'a fatal error')} ({fatal[1]})"
    frames = [f"{file}:{line} in {function}" for file, line, function in reversed(locations)]
    return Trace(cause, frames, _recorded_error(path), alive, busy)


def _recorded_error(trace: Path) -> RunError | None:
    try:
        reason, _, failure = trace.with_suffix(".error").read_text().partition("\n")
        return RunError(reason, Failure.model_validate_json(failure), retryable=True)
    except (OSError, ValueError):
        return None
