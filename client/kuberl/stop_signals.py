"""Ctrl-C, SIGTERM and a closed terminal, during `kuberl run`."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

_SAME_REQUEST_SECONDS = 0.1  # `timeout` and `uv run` pass on a signal that the process group has had already


class StopSignals:
    """The first signal asks for a checkpoint. A second Ctrl-C or SIGTERM raises KeyboardInterrupt."""

    def __init__(self) -> None:
        self.exit_code = 0
        """As a shell reports the first signal, or 0 if none has come."""
        self.run_has_begun = False
        """Until then there is nothing to store, and a signal ends the process at once."""
        self._asked_at: float | None = None
        self._forced = False

    def catch(self, number: int, frame: object) -> None:
        self.exit_code = self.exit_code or 128 + number
        if not self.run_has_begun:
            os._exit(self.exit_code)  # an import may swallow an exception, or turn it into another
        if number == signal.SIGHUP:  # the kernel and the shell each send one
            return
        if self._asked_at is None:
            self._asked_at = monotonic()
        elif not self._forced and monotonic() - self._asked_at > _SAME_REQUEST_SECONDS:
            self._forced = True
            raise KeyboardInterrupt


@contextmanager
def catching_stop_signals() -> Iterator[StopSignals]:
    signals, under_nohup = StopSignals(), signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    numbers = [signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP])]
    earlier = {number: signal.signal(number, signals.catch) for number in numbers}
    try:
        yield signals
    finally:
        if not signals.exit_code:  # or a repeat of the signal would cut the exit short
            for number, handler in earlier.items():
                signal.signal(number, handler)
