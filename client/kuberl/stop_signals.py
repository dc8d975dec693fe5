"""Handles Ctrl-C, SIGTERM and a closed terminal during `kuberl run`."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

_SAME_REQUEST_SECONDS = 0.1  # `timeout` and `uv run` repeat a signal that the process group already got


class StopSignals:
    """The signal handler of a run.

    The first signal asks the run to store a checkpoint and stop. A second Ctrl-C or SIGTERM raises KeyboardInterrupt.
    """

    def __init__(self) -> None:
        self.exit_code = 0
        """128 plus the number of the first signal, as a shell reports it, or 0 if there has been no signal."""
        self.run_has_begun = False
        """While this is false there is nothing to store, so a signal ends the process at once."""
        self._asked_at: float | None = None
        self._forced = False

    def catch(self, number: int, frame: object) -> None:
        self.exit_code = self.exit_code or 128 + number
        if not self.run_has_begun:
            os._exit(self.exit_code)  # raising is unreliable here, since an import may swallow the exception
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
        if not signals.exit_code:  # after a signal, keep the handler so that a repeat cannot interrupt the exit
            for number, handler in earlier.items():
                signal.signal(number, handler)
