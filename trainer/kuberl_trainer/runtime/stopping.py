"""Stops a rank, worker or evaluator so that it closes its environments first.

The request is a file beside the process's heartbeat file, because a Ray call would wait behind the call that is
running. The process writes its progress into that file, and the requester kills it if it is too slow.
"""

import logging
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from time import monotonic, sleep
from typing import NoReturn, TypeVar

from kuberl_trainer.common import SCRATCH_VARIABLE
from kuberl_trainer.common.rpc import Slot
from kuberl_trainer.envs.closing import CLOSE_SECONDS, CLOSING, STOP_REQUESTED, Interrupted

Result = TypeVar("Result")

_POLL_SECONDS = 0.1
_SECONDS_TO_FINISH_A_STEP = 1
_SECONDS_TO_UNWIND = 2
_SECONDS_TO_ANSWER = 5
STOP_SECONDS = CLOSE_SECONDS + _SECONDS_TO_ANSWER
_CLOSING, _CLOSED = "closing", "closed"
log = logging.getLogger(__name__)


class GracefulExit:
    """Closes this process's environments and exits when a stop is requested.

    Create it on the main thread, which is the thread that closes the environments.
    """

    def __init__(self, slot: Slot, close: Callable[[], None]) -> None:
        self._file = Path(os.environ[SCRATCH_VARIABLE], f"{slot.role}-{slot.number}.{os.getpid()}.stop")
        self._close, self._working, self._exiting = close, False, threading.Lock()
        signal.signal(signal.SIGUSR2, self._interrupt)
        threading.Thread(target=self._watch, daemon=True).start()

    def run(self, work: Callable[[], Result]) -> Result:
        """Return what `work` returns. If a stop is requested before then, exit instead."""
        with suppress(Interrupted):
            try:
                self._working = True
                result = work()
            finally:
                self._working = False
            if not STOP_REQUESTED.is_set():
                return result
        return self.exit()

    def exit(self) -> NoReturn:
        if not self._exiting.acquire(blocking=False):
            sleep(STOP_SECONDS)  # the other thread is closing, and ends the process
        try:
            self._close()
            sys.stderr.flush()
        finally:
            self._write_progress(_CLOSED)
            os._exit(0)

    def _write_progress(self, progress: str) -> None:
        with suppress(OSError):
            self._file.write_text(progress)

    def _interrupt(self, *_: object) -> None:
        if STOP_REQUESTED.is_set() and not self._exiting.locked() and not CLOSING.locked():
            if self._working:
                raise Interrupted
            self.exit()

    def _watch(self) -> None:
        while not STOP_REQUESTED.wait(_POLL_SECONDS):
            if self._file.exists():
                STOP_REQUESTED.set()
        self._write_progress(_CLOSING)
        sleep(_SECONDS_TO_FINISH_A_STEP * self._working)
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR2)
        sleep(_SECONDS_TO_UNWIND)
        if not self._exiting.locked():  # the main thread is blocked in native code, such as a collective
            self.exit()
        sleep(STOP_SECONDS)
        os._exit(1)


def stop_processes(scratch: Path, name: str = "*") -> None:
    """Stop this node's processes that match `name`, which is ROLE-NUMBER.PID, and wait until they have closed."""
    files, began_at = [heartbeat.with_suffix(".stop") for heartbeat in scratch.glob(f"{name}.heartbeat")], monotonic()
    for file in files:
        with suppress(OSError):  # on a full disk, the process is killed in the end
            file.touch()
    while files := [file for file in files if is_alive(_pid_in(file)) and _read_progress(file) != _CLOSED]:
        for file in list(files):
            if monotonic() - began_at > (STOP_SECONDS if _read_progress(file) else _SECONDS_TO_ANSWER):
                files.remove(file)
                with suppress(ProcessLookupError):
                    os.killpg(_pid_in(file), signal.SIGKILL)
                who = file.name.partition(".")[0].replace("-", " ")
                log.warning("%s: The environment's close() did not run or return in time, so it was killed.", who)
        sleep(_POLL_SECONDS / 5)


def stop_process(name: str) -> None:
    """Call `stop_processes` from another process on the same node."""
    stop_processes(Path(os.environ[SCRATCH_VARIABLE]), name)


def has_processes(scratch: Path) -> bool:
    return any(is_alive(_pid_in(heartbeat)) for heartbeat in scratch.glob("*.heartbeat"))


def is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def _pid_in(file: Path) -> int:
    return int(file.name.split(".")[1])


def _read_progress(file: Path) -> str:
    try:
        return file.read_text()
    except OSError:
        return ""
