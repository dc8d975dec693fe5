"""Progress as plain lines, for a log."""

from collections.abc import Callable
from time import monotonic

from kuberl_api.progress_text import progress_line
from kuberl_trainer.driving.bulletin import Bulletin

_SECONDS_BETWEEN_LINES = 5


class LogLines:
    def __init__(self, write: Callable[[str], None]) -> None:
        self._write, self._state, self._written_at = write, "", 0.0

    def __call__(self, bulletin: Bulletin) -> None:
        report = bulletin.report
        state = report.message or report.reason
        if report.phase in ("Pending", "Running") and state != self._state:
            self._write(state)
            self._state, self._written_at = state, monotonic()
        elif report.phase == "Running" and monotonic() - self._written_at >= _SECONDS_BETWEEN_LINES:
            self._write(progress_line(report, report.seconds, report.workers))
            self._written_at = monotonic()
