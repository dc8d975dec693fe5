"""Notices a driver whose own loop hangs. Its /status would go on answering, so the operator could not."""

import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kuberl_trainer.common.errors import STALLED, RunError, run_error

_TICK_SECONDS = 0.5


@contextmanager
def watching_self(
    last_sign: Callable[[], float], seconds: Callable[[], float], give_up: Callable[[RunError], None]
) -> Iterator[None]:
    """`give_up` is called, from another thread, once `last_sign` has stayed the same for `seconds`."""
    over, watched = threading.Event(), threading.get_ident()

    def watch() -> None:
        sign, silence = last_sign(), 0.0
        while not over.wait(_TICK_SECONDS):
            silence = silence + _TICK_SECONDS if sign == (sign := last_sign()) else 0.0
            if silence > seconds():
                stack = traceback.extract_stack(sys._current_frames()[watched])
                frames = [f"{frame.filename}:{frame.lineno} in {frame.name}" for frame in stack]
                message = f"The driver's loop stood still for {silence:.0f} s. See progressDeadlineSeconds."
                return give_up(run_error(STALLED, message, retryable=True, frames=frames))
        return None

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        over.set()
