"""Keeps the ends of logs in the run directory, since a pod's log goes with the pod."""

from time import monotonic, sleep

from kuberl_api.report import Failure, Report
from kuberl_trainer.driving.archivist import Archivist
from kuberl_trainer.driving.crew import Seating
from kuberl_trainer.log_tail import TAIL

_SECONDS_TO_ARRIVE = 1.0
_SECONDS_BETWEEN_OWN = 10  # nobody could fetch the driver's after its death, so they are stored all along


class LastLines:
    def __init__(self, archivist: Archivist, seating: Seating, attempt: int) -> None:
        self._archivist, self._seating, self._own_name = archivist, seating, f"{attempt}-driver"
        self._due: dict[str, float] = {}
        self._own_count, self._own_due = 0, 0.0

    def note(self, failure: Failure | None) -> None:
        self._own_due = 0.0
        if failure and failure.pod and failure.role != "driver":
            self._due.setdefault(failure.pod, monotonic() + _SECONDS_TO_ARRIVE)

    def tend(self) -> None:
        texts, now = self._seating.lost_pods(), monotonic()
        for pod in [pod for pod, due in self._due.items() if due <= now]:
            del self._due[pod]
            texts.setdefault(pod, self._seating.last_lines(pod))
        if now >= self._own_due and TAIL.count != self._own_count:
            self._own_count, self._own_due = TAIL.count, now + _SECONDS_BETWEEN_OWN
            texts[self._own_name] = TAIL.text()
        for name, text in texts.items():
            if text:
                self._archivist.keep_log(name, text)

    def finish(self, outcome: Report) -> None:
        frames = outcome.failure.frames if outcome.failure else []
        for line in (f"{outcome.phase} ({outcome.reason}). {outcome.message}", *(f"  {frame}" for frame in frames)):
            TAIL.add(line)
        self.note(outcome.failure)
        sleep(max(max(self._due.values(), default=0) - monotonic(), 0))
        self.tend()
