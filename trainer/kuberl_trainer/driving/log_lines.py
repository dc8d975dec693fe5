"""Progress as plain lines, for a log."""

from collections.abc import Callable
from time import monotonic

from kuberl_api.report import Report
from kuberl_trainer.driving.bulletin import Bulletin

_SECONDS_BETWEEN_LINES = 5


def progress_line(report: Report) -> str:
    parts = [f"{report.seconds:.0f}s", f"steps {report.env_steps:,}", f"updates {report.updates:,}"]
    if report.mean_return is not None:
        parts.append(f"return {report.mean_return:.1f}")
    if report.evaluation is not None:
        parts.append(f"evaluation {report.evaluation.mean_return:.1f}")
    if report.env_steps_per_second is not None:
        parts.append(f"{report.env_steps_per_second:,.0f} steps/s")
    return "  ".join([*parts, f"workers {report.workers}"])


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
            self._write(progress_line(report))
            self._written_at = monotonic()
