"""Uses the run directory on a thread of its own, so that training never waits for storage."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from threading import Thread
from time import monotonic, sleep
from typing import Any

from kuberl_api.report import StoredCheckpoint
from kuberl_trainer.driving.blocked import ThreadProbe
from kuberl_trainer.driving.notices import Notices
from kuberl_trainer.storage.checkpoints import Checkpoint
from kuberl_trainer.storage.run_directory import RunDirectory

_MOST_UNWRITTEN_LINES = 10_000
_MOST_UNWRITTEN_MILESTONES = 2
_RETRY_SECONDS = 2
_SHORTEST_LOOK_SECONDS = 0.04
_LONGEST_LOOK_SECONDS = 1  # in a longer gap this process was stopped or starved, which says nothing about storage


@dataclass
class _Errand:
    kind: str
    work: Callable[[], Any]
    outcome: Future[None] = field(default_factory=Future)
    probe: ThreadProbe | None = None
    blocked_seconds: float = 0.0
    """Since it began, or since data last moved."""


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
        self._looked_at, self._awake_seconds = monotonic(), 0.0
        self.stored: StoredCheckpoint | None = None

    @property
    def busy(self) -> bool:
        return bool(self._errand or self._waiting)

    @property
    def failing(self) -> bool:
        return bool(self._failing)

    @property
    def overloaded(self) -> bool:
        return sum(kind.startswith("milestone") for kind in self._waiting) >= _MOST_UNWRITTEN_MILESTONES

    @property
    def down_seconds(self) -> float:
        """For how long something has failed or hung. Time spent moving data, computing or without a CPU is neither."""
        self._look()
        failing = [self._awake_seconds - since for since, _ in self._failing.values()]
        return max([*failing, self._errand.blocked_seconds if self._errand else 0.0])

    def _look(self) -> None:
        now, earlier, errand = monotonic(), self._looked_at, self._errand
        if (seconds := min(now - earlier, _LONGEST_LOOK_SECONDS)) < _SHORTEST_LOOK_SECONDS:
            return
        self._looked_at, self._awake_seconds = now, self._awake_seconds + seconds
        if errand is not None and errand.probe is not None:
            blocked = errand.probe.blocked_for(seconds)
            moved = any(store.moved_at > earlier for store in self._stores)
            errand.blocked_seconds = 0.0 if moved else errand.blocked_seconds + seconds * blocked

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
        self._look()
        if (errand := self._errand) is not None and errand.outcome.done():
            kind, self._errand = errand.kind, None
            try:
                errand.outcome.result()
                self._failing.pop(kind, None)
            except OSError as error:
                since, _ = self._failing.get(kind, (self._awake_seconds - errand.blocked_seconds, None))
                # Only its text is kept: its traceback would keep a checkpoint in memory.
                is_news, self._failing[kind] = not self._failing, (since, OSError(str(error)))
                if is_news:
                    self._notices.add("StorageError", f"{self.complaint} Trying again.")
                self._retry_at = monotonic() + _RETRY_SECONDS
                self._waiting.setdefault(kind, errand.work)
        if self._errand is None and self._waiting and monotonic() >= self._retry_at:
            kind = next(iter(self._waiting))
            self._errand = _Errand(kind, self._waiting.pop(kind))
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
        errand.probe = ThreadProbe()
        errand.work()
    except Exception as error:
        errand.outcome.set_exception(error)
    else:
        errand.outcome.set_result(None)
