"""Notices when the ranks answer, but nothing reaches them."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

from kuberl_api.spec import JobSpec
from kuberl_trainer.driving.crew import Crew, examined
from kuberl_trainer.driving.restarts import Restarts
from kuberl_trainer.driving.roster import Roster
from kuberl_trainer.failures import STALLED, RunError, run_error


class Stalls:
    def __init__(self, crew: Crew, roster: Roster, restarts: Restarts) -> None:
        self._crew, self._roster, self._restarts = crew, roster, restarts
        self.moved()

    def moved(self) -> None:
        self._since, self._restarts_then = monotonic(), self._restarts.count

    @contextmanager
    def not_counting(self) -> Iterator[None]:
        began_at = monotonic()
        yield
        self._since += monotonic() - began_at

    def check(self, spec: JobSpec, allowance_for_pods: int) -> None:
        seconds = spec.progress_deadline_seconds
        if monotonic() - self._since <= seconds:
            return
        # Workers that fail too seldom for rollout.maxRestarts may still never finish a fragment.
        if self._restarts.count > self._restarts_then and self._restarts.last is not None:
            raise RunError(STALLED, self._restarts.last, retryable=True)
        seats = [member.seat for member in self._roster.working().values()]
        if not seats and not self._roster.changing and monotonic() - self._since <= seconds + allowance_for_pods:
            return
        if not self._roster.changing and not any(trace.busy or trace.verdict for trace in examined(self._crew, seats)):
            cause = "No worker is sampling." if seats else "No rollout worker is ready."
            message = f"Nothing was sampled or learned for progressDeadlineSeconds ({seconds}). {cause}"
            raise run_error(STALLED, message, retryable=True).at(role="rollout")
        self._since = monotonic()
