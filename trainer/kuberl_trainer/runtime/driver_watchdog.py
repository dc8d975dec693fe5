"""Detects a hang in the driver's own loop. The operator cannot, because /status would still answer."""

import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kuberl_trainer.common.errors import STALLED, RunError, run_error

_TICK_SECONDS = 0.5


@contextmanager
def driver_watchdog(
    last_heartbeat: Callable[[], float], seconds: Callable[[], float], on_hang: Callable[[RunError], None]
) -> Iterator[None]:
    """Call `on_hang`, from another thread, once `last_heartbeat()` has not changed for `seconds()`."""
    stopped, watched = threading.Event(), threading.get_ident()

    def watch() -> None:
        heartbeat, silence = last_heartbeat(), 0.0
        while not stopped.wait(_TICK_SECONDS):
            silence = silence + _TICK_SECONDS if heartbeat == (heartbeat := last_heartbeat()) else 0.0
            if silence > seconds():
                stack = traceback.extract_stack(sys._current_frames()[watched])
                frames = [f"{frame.filename}:{frame.lineno} in {frame.name}" for frame in stack]
                message = f"The driver's loop made no progress for {silence:.0f} s. See progressDeadlineSeconds."
                return on_hang(run_error(STALLED, message, retryable=True, frames=frames))
        return None

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        stopped.set()
