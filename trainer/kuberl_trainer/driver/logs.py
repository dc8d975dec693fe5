"""Keeps the ends of logs in the run directory, since a pod's log goes with the pod."""

from collections.abc import Callable
from time import monotonic, sleep

from kuberl_api.progress_text import progress_line
from kuberl_api.report import Failure, Report
from kuberl_trainer.common.log_tail import TAIL
from kuberl_trainer.common.rpc import SlotProvider
from kuberl_trainer.driver.status import StatusSnapshot
from kuberl_trainer.driver.writer import AsyncWriter

_SECONDS_TO_ARRIVE = 1.0
_SECONDS_BETWEEN_OWN = 10  # nobody could fetch the driver's after its death, so they are stored all along


class LogSaver:
    def __init__(self, writer: AsyncWriter, slot_provider: SlotProvider, attempt: int) -> None:
        self._writer, self._slot_provider, self._own_name = writer, slot_provider, f"{attempt}-driver"
        self._due: dict[str, float] = {}
        self._own_count, self._own_due = 0, 0.0

    def note(self, failure: Failure | None) -> None:
        self._own_due = 0.0
        if failure and failure.pod and failure.role != "driver":
            self._due.setdefault(failure.pod, monotonic() + _SECONDS_TO_ARRIVE)

    def poll(self) -> None:
        texts, now = self._slot_provider.lost_pods(), monotonic()
        for pod in [pod for pod, due in self._due.items() if due <= now]:
            del self._due[pod]
            texts.setdefault(pod, self._slot_provider.last_lines(pod))
        if now >= self._own_due and TAIL.count != self._own_count:
            self._own_count, self._own_due = TAIL.count, now + _SECONDS_BETWEEN_OWN
            texts[self._own_name] = TAIL.text()
        for name, text in texts.items():
            if text:
                self._writer.keep_log(name, text)

    def finish(self, outcome: Report) -> None:
        frames = outcome.failure.frames if outcome.failure else []
        for line in (f"{outcome.phase} ({outcome.reason}). {outcome.message}", *(f"  {frame}" for frame in frames)):
            TAIL.add(line)
        self.note(outcome.failure)
        sleep(max(max(self._due.values(), default=0) - monotonic(), 0))
        self.poll()


_SECONDS_BETWEEN_LINES = 5


class ProgressLogger:
    def __init__(self, write: Callable[[str], None]) -> None:
        self._write, self._state, self._written_at = write, "", 0.0

    def __call__(self, status: StatusSnapshot) -> None:
        report = status.report
        state = report.message or report.reason
        if report.phase in ("Pending", "Running") and state != self._state:
            self._write(state)
            self._state, self._written_at = state, monotonic()
        elif report.phase == "Running" and monotonic() - self._written_at >= _SECONDS_BETWEEN_LINES:
            self._write(progress_line(report, report.seconds, report.workers))
            self._written_at = monotonic()
