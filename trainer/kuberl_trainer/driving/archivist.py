"""Uses the run directory on a thread of its own, so that training never waits for storage."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Thread
from time import monotonic, sleep
from typing import Any, NamedTuple

from kuberl_api.report import StoredCheckpoint
from kuberl_trainer.driving.notices import Notices
from kuberl_trainer.storage.checkpoints import Checkpoint
from kuberl_trainer.storage.run_directory import RunDirectory

_MOST_UNWRITTEN_LINES = 10_000
_MOST_UNWRITTEN_MILESTONES = 2
_RETRY_SECONDS = 2


class _Errand(NamedTuple):
    kind: str
    work: Callable[[], Any]
    outcome: Future[None]
    began_at: float


class Archivist:
    """Holds at most one unwritten thing of each kind, the newest, and tries again for as long as storage fails."""

    def __init__(self, run: RunDirectory, attempt: int, notices: Notices, source: RunDirectory | None = None) -> None:
        self.run, self.attempt, self._notices = run, attempt, notices
        self._stores = [each.store for each in (run, source) if each]
        self._waiting: dict[str, Callable[[], Any]] = {}
        self._errand: _Errand | None = None
        self._lines: deque[dict[str, Any]] = deque(maxlen=_MOST_UNWRITTEN_LINES)
        self._retry_at = 0.0
        self._failing: dict[str, tuple[float, OSError]] = {}
        self.stored: StoredCheckpoint | None = None

    @property
    def busy(self) -> bool:
        return bool(self._errand or self._waiting)

    @property
    def overloaded(self) -> bool:
        return sum(kind.startswith("milestone") for kind in self._waiting) >= _MOST_UNWRITTEN_MILESTONES

    @property
    def down_seconds(self) -> float:
        """For how long something has failed or hung. A long write that keeps moving is neither."""
        starts = [since for since, _ in self._failing.values()]
        if self._errand is not None:
            starts.append(max(self._errand.began_at, *(store.moved_at for store in self._stores)))
        return monotonic() - min(starts) if starts else 0.0

    @property
    def complaint(self) -> str:
        cause = next((error for _, error in self._failing.values()), "it does not answer")
        return f"Cannot use {self.run.store.location}: {str(cause).rstrip('.')}."

    def keep(self, checkpoint: Checkpoint, keep: int) -> None:
        def write() -> None:
            self.stored = self.run.checkpoints.put(checkpoint, self.attempt, keep)

        self.write("checkpoint", write)

    def keep_as_best(self, checkpoint: Checkpoint) -> None:
        self.write("best snapshot", lambda: self.run.best.put(checkpoint, self.attempt, keep=1))

    def keep_as_milestone(self, checkpoint: Checkpoint) -> None:
        kind = f"milestone at {checkpoint.facts.env_steps:,} steps"
        self.write(kind, lambda: self.run.milestones.put(checkpoint, self.attempt, keep=None))

    def keep_log(self, name: str, text: str) -> None:
        self.write(f"log {name}", lambda: self.run.write_log(name, text))

    def note(self, line: dict[str, Any]) -> None:
        self._lines.append(line)
        self.write("curve", self._write_lines)

    def _write_lines(self) -> None:
        if lines := list(self._lines):
            self.run.curve.add(self.attempt, lines)
            for _ in lines:
                self._lines.popleft()

    def write(self, kind: str, write: Callable[[], Any]) -> None:
        def unless_superseded() -> None:
            self.run.check_not_superseded(self.attempt)
            write()

        self.later(kind, unless_superseded)

    def later(self, kind: str, work: Callable[[], Any]) -> None:
        self._waiting[kind] = work
        self.tend()

    def tend(self) -> None:
        """Raises whatever an errand did, other than a failure of the storage."""
        if self._errand is not None and self._errand.outcome.done():
            (kind, work, outcome, began_at), self._errand = self._errand, None
            try:
                outcome.result()
                self._failing.pop(kind, None)
            except OSError as error:
                since, _ = self._failing.get(kind, (max(began_at, self.run.store.moved_at), None))
                is_news, self._failing[kind] = not self._failing, (since, error)
                if is_news:
                    self._notices.add("StorageError", f"{self.complaint} Trying again.")
                self._retry_at = monotonic() + _RETRY_SECONDS
                self._waiting.setdefault(kind, work)
        if self._errand is None and self._waiting and monotonic() >= self._retry_at:
            kind = next(iter(self._waiting))
            self._errand = _Errand(kind, self._waiting.pop(kind), Future(), monotonic())
            # A daemon, so that a volume that hangs cannot keep the process from ending.
            Thread(target=_carry_out, args=(self._errand,), name="archivist", daemon=True).start()

    def rest(self, seconds: float) -> None:
        """Waits at most that long for the errand in hand."""
        if self._errand is None:
            sleep(seconds)
        else:
            wait([self._errand.outcome], seconds)
        self.tend()

    def drop_waiting(self) -> None:
        self._waiting.clear()
        self._failing.clear()
        self._retry_at = 0.0


def _carry_out(errand: _Errand) -> None:
    try:
        errand.work()
    except Exception as error:
        errand.outcome.set_exception(error)
    else:
        errand.outcome.set_result(None)
