"""How often a process may fail before the attempt does."""

import logging
from collections import defaultdict
from collections.abc import Callable, Hashable

from kuberl_api.report import Failure
from kuberl_trainer.failures import RunError

WINDOW_SECONDS = 600
log = logging.getLogger(__name__)


class Restarts:
    def __init__(self, on_restart: Callable[[Failure], None] = lambda failure: None) -> None:
        self.count, self._on_restart = 0, on_restart
        self.last: Failure | None = None
        self._recent: defaultdict[Hashable, list[tuple[float, RunError]]] = defaultdict(list)

    def spend(self, error: RunError, allowed: int, now: float) -> None:
        """Raises if the error would only repeat, or, with the first cause, if its process has failed too often."""
        if not error.retryable:
            raise error
        who = error.failure.role, error.failure.rank, error.failure.worker
        recent = self._recent[who] = [
            *(past for past in self._recent[who] if now - past[0] < WINDOW_SECONDS),
            (now, error),
        ]
        if len(recent) > allowed:
            raise recent[0][1]
        self.count, self.last = self.count + 1, error.failure
        self._on_restart(error.failure)
        what = (
            "the evaluator"
            if error.failure.role == "driver"
            else "a worker"
            if error.failure.role == "rollout"
            else "its sampler"
        )
        log.warning("Replacing %s (%d of %d in ten minutes) after: %s", what, len(recent), allowed, error)
        for frame in error.failure.frames[-1:]:
            log.warning("  %s", frame)
