"""Closes environments within a deadline, so that each releases its licence, connection or child process."""

import logging
import signal
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from threading import Event, Thread
from time import monotonic
from typing import Any

from kuberl_trainer.common.errors import ENVIRONMENT_ERROR, from_exception

CLOSE_SECONDS = 10.0
_SEQUENTIAL_FRACTION = 0.3  # of the deadline; after it, the copies that are still waiting close in parallel
_MAX_THREADS = 256
log = logging.getLogger(__name__)

STOP_REQUESTED = Event()
"""Set once this process should close its environments and exit."""
CLOSING = threading.Lock()
"""Held while this process closes environments."""


class Interrupted(BaseException):
    """Unwinds an environment's code, as KeyboardInterrupt does. `except Exception` cannot swallow it."""


def close_copies(copies: Sequence[Any]) -> None:
    """Call `close()` on each copy of an environment. If one raises or hangs, log a warning and still close the rest."""
    waiting, errors, returned = deque(copies), list[BaseException](), list[Any]()
    deadline, finished = monotonic() + CLOSE_SECONDS, Event()

    def close_waiting() -> None:
        with suppress(IndexError):  # nothing is waiting
            while True:
                copy = waiting.popleft()
                try:
                    copy.close()
                except (Exception, SystemExit) as error:
                    errors.append(error)
                returned.append(copy)
                if len(returned) == len(copies):
                    finished.set()

    def close_in_parallel() -> None:
        if not finished.wait(CLOSE_SECONDS * _SEQUENTIAL_FRACTION):
            for _ in range(min(len(waiting), _MAX_THREADS)):
                Thread(target=close_waiting, daemon=True).start()

    if not copies:
        return
    Thread(target=close_in_parallel, daemon=True).start()
    if threading.current_thread() is threading.main_thread():
        _run_for_at_most(CLOSE_SECONDS, close_waiting)  # OpenGL and SQLite need the thread that built them
    else:
        Thread(target=close_waiting, daemon=True).start()
    finished.wait(max(deadline - monotonic(), 0))
    if errors:
        first = from_exception(errors[0], ENVIRONMENT_ERROR, retryable=False)
        log.warning("The environment's close() raised in %d of %d copies: %s", len(errors), len(copies), first)
    if hung := len(copies) - len(returned):
        message = "The environment's close() did not return within %g s in %d of %d copies, which may still be open."
        log.warning(message, CLOSE_SECONDS, hung, len(copies))


def _run_for_at_most(seconds: float, work: Callable[[], None]) -> None:
    """Run `work` on the main thread, which must be the caller, and interrupt it if it takes longer."""
    ended, main = Event(), threading.get_ident()

    def interrupt(*_: object) -> None:
        if not ended.is_set():
            ended.set()
            raise Interrupted

    alarm = threading.Timer(seconds, signal.pthread_kill, (main, signal.SIGALRM))
    earlier = signal.signal(signal.SIGALRM, interrupt)
    alarm.start()
    try:
        with suppress(Interrupted):
            work()
            ended.set()
    finally:
        ended.set()
        alarm.cancel()
        alarm.join()
        signal.signal(signal.SIGALRM, signal.SIG_DFL if earlier is None else earlier)
