"""The driver's progress lines, and the ends of pods' logs that it stores."""

from collections.abc import Callable
from time import monotonic, sleep

from kuberl_api.progress_text import ProgressLines, progress_line
from kuberl_api.report import Failure, Report
from kuberl_trainer.common.log_tail import TAIL
from kuberl_trainer.common.rpc import SlotProvider
from kuberl_trainer.driver.status import StatusSnapshot
from kuberl_trainer.driver.writer import AsyncWriter

_SECONDS_TO_ARRIVE = 1.0
_SECONDS_BETWEEN_OWN = 10  # the driver's log cannot be fetched after it dies, so it is stored regularly


class LogSaver:
    """Stores the ends of logs in the run directory, since a pod's log is deleted with the pod."""

    def __init__(
        self, writer: AsyncWriter, slot_provider: SlotProvider, attempt: int, clock: Callable[[], float] = monotonic
    ) -> None:
        self._clock = clock
        self._writer, self._slot_provider, self._own_name = writer, slot_provider, f"{attempt}-driver"
        self._due: dict[str, float] = {}
        self._own_count, self._own_due = 0, 0.0

    def note_failure(self, failure: Failure | None) -> None:
        self._own_due = 0.0
        if failure and failure.pod and failure.role != "driver":
            self._due.setdefault(failure.pod, self._clock() + _SECONDS_TO_ARRIVE)

    def poll(self) -> None:
        texts, now = self._slot_provider.lost_pods(), self._clock()
        for pod in [pod for pod, due in self._due.items() if due <= now]:
            del self._due[pod]
            texts.setdefault(pod, self._slot_provider.last_lines(pod))
        if now >= self._own_due and TAIL.count != self._own_count:
            self._own_count, self._own_due = TAIL.count, now + _SECONDS_BETWEEN_OWN
            texts[self._own_name] = TAIL.text()
        for name, text in texts.items():
            if text:
                self._writer.save_log(name, text)

    def finish(self, outcome: Report) -> None:
        frames = outcome.failure.frames if outcome.failure else []
        for line in (f"{outcome.phase} ({outcome.reason}). {outcome.message}", *(f"  {frame}" for frame in frames)):
            TAIL.add(line)
        self.note_failure(outcome.failure)
        sleep(max(max(self._due.values(), default=0) - self._clock(), 0))
        self.poll()


class ProgressLogger:
    """Writes progress as plain lines, for a log."""

    def __init__(self, write: Callable[[str], None], clock: Callable[[], float] = monotonic) -> None:
        self._lines = ProgressLines(write, clock=clock)

    def __call__(self, status: StatusSnapshot) -> None:
        if (report := status.report).phase in ("Pending", "Running"):
            numbers = progress_line(report, report.seconds, report.workers) if report.phase == "Running" else None
            self._lines.update(report.message or report.reason, numbers)
