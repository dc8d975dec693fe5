"""Uses the run directory on a thread of its own, so that training never waits for storage."""

import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Thread
from time import monotonic, sleep
from typing import Any

from kuberl_api.report import STORAGE_UNAVAILABLE, StoredCheckpoint
from kuberl_api.spec import JobSpec
from kuberl_trainer.common.errors import run_error
from kuberl_trainer.driver.status import Notices
from kuberl_trainer.storage.checkpoints import Checkpoint
from kuberl_trainer.storage.run_directory import RunDirectory

_MOST_UNWRITTEN_LINES = 10_000
_MOST_UNWRITTEN_MILESTONES = 2
_RETRY_SECONDS = 2
_SHORTEST_LOOK_SECONDS = 0.04
_LONGEST_LOOK_SECONDS = 1  # in a longer gap this process was stopped or starved, which says nothing about storage


@dataclass
class _Task:
    kind: str
    work: Callable[[], Any]
    outcome: Future[None] = field(default_factory=Future)
    probe: "ThreadProbe | None" = None
    blocked_seconds: float = 0.0
    """Since it began, or since data last moved."""


class AsyncWriter:
    """Holds at most one unwritten thing of each kind, the newest, and tries again for as long as storage fails."""

    def __init__(self, run: RunDirectory, attempt: int, notices: Notices, source: RunDirectory | None = None) -> None:
        self.run, self.attempt, self._notices = run, attempt, notices
        self._stores = [each.store for each in (run, source) if each]
        self._waiting: dict[str, Callable[[], Any]] = {}
        self._task: _Task | None = None
        self._lines: deque[dict[str, Any]] = deque(maxlen=_MOST_UNWRITTEN_LINES)
        self._retry_at = 0.0
        self._failing: dict[str, tuple[float, OSError]] = {}
        self._looked_at, self._awake_seconds = monotonic(), 0.0
        self.stored: StoredCheckpoint | None = None

    @property
    def busy(self) -> bool:
        return bool(self._task or self._waiting)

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
        return max([*failing, self._task.blocked_seconds if self._task else 0.0])

    def _look(self) -> None:
        now, earlier, task = monotonic(), self._looked_at, self._task
        if (seconds := min(now - earlier, _LONGEST_LOOK_SECONDS)) < _SHORTEST_LOOK_SECONDS:
            return
        self._looked_at, self._awake_seconds = now, self._awake_seconds + seconds
        if task is not None and task.probe is not None:
            blocked = task.probe.blocked_for(seconds)
            moved = any(store.moved_at > earlier for store in self._stores)
            task.blocked_seconds = 0.0 if moved else task.blocked_seconds + seconds * blocked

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
        kind = f"milestone at {checkpoint.metadata.env_steps:,} steps"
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
        self.poll()

    def poll(self) -> None:
        """Raises whatever an task did, other than a failure of the storage."""
        self._look()
        if (task := self._task) is not None and task.outcome.done():
            kind, self._task = task.kind, None
            try:
                task.outcome.result()
                self._failing.pop(kind, None)
            except OSError as error:
                since, _ = self._failing.get(kind, (self._awake_seconds - task.blocked_seconds, None))
                # Only its text is kept: its traceback would keep a checkpoint in memory.
                is_news, self._failing[kind] = not self._failing, (since, OSError(str(error)))
                if is_news:
                    self._notices.add("StorageError", f"{self.complaint} Trying again.")
                self._retry_at = monotonic() + _RETRY_SECONDS
                self._waiting.setdefault(kind, task.work)
        if self._task is None and self._waiting and monotonic() >= self._retry_at:
            kind = next(iter(self._waiting))
            self._task = _Task(kind, self._waiting.pop(kind))
            # A daemon, so that a volume that hangs cannot keep the process from ending.
            Thread(target=_carry_out, args=(self._task,), name="writer", daemon=True).start()

    def rest(self, seconds: float) -> None:
        """Waits at most that long for the task in hand."""
        if self._task is None:
            sleep(seconds)
        else:
            wait([self._task.outcome], seconds)
        self.poll()

    def drop_waiting(self) -> None:
        self._waiting.clear()
        self._failing.clear()
        self._retry_at = 0.0


def _carry_out(task: _Task) -> None:
    try:
        task.probe = ThreadProbe()
        task.work()
    except Exception as error:
        task.outcome.set_exception(error)
    else:
        task.outcome.set_result(None)


_OPENING_SECONDS = 60  # a new attempt has nothing to lose, so it soon frees its pods
_STOPPING_SECONDS = 30
_SALVAGE_SECONDS = 5
_SECONDS_BEFORE_TELLING = 10  # a busy node can take several to make its first connection


class OutagePolicy:
    def __init__(
        self,
        writer: AsyncWriter,
        spec: Callable[[], JobSpec],
        stopping: Callable[[], bool],
        announce: Callable[[str], None],
    ) -> None:
        self._writer, self._spec, self._stopping, self._announce = writer, spec, stopping, announce
        self._gave_up = False

    def should_pause(self) -> bool:
        return self._writer.overloaded or self._writer.down_seconds >= self._spec().checkpoint.pause_after_seconds

    def pause(self) -> None:
        self._wait(lambda: self.should_pause() and not self._stopping())

    def wait_for_opening(self) -> None:
        self._wait(lambda: self._writer.busy and not self._stopping(), _OPENING_SECONDS)

    def flush(self) -> None:
        self._wait(lambda: self._writer.busy)

    def flush_briefly(self) -> None:
        """At an attempt's end. Storage that is only slow gets longer than storage that is known to be down."""
        is_down = self._gave_up or self._writer.failing
        self._wait(lambda: self._writer.busy, _SALVAGE_SECONDS if is_down else _STOPPING_SECONDS)

    def _wait(self, needed: Callable[[], bool], most_seconds: float = float("inf")) -> None:
        writer, began_at = self._writer, monotonic()
        while needed():
            patience = min(
                most_seconds, _STOPPING_SECONDS if self._stopping() else self._spec().progress_deadline_seconds
            )
            if min(writer.down_seconds, monotonic() - began_at) > patience:
                self._gave_up = True
                message = f"{writer.complaint} Earlier checkpoints are untouched."
                raise run_error(STORAGE_UNAVAILABLE, message, retryable=True)
            if writer.down_seconds >= min(_SECONDS_BEFORE_TELLING, self._spec().checkpoint.pause_after_seconds):
                self._announce(f"{writer.complaint} The job waits for it.")
            writer.rest(0.05)


_BUSY_SHARE = 0.02  # of a core; a thread that is blocked in a system call uses none


class ThreadProbe:
    """Create it in the thread to be watched. Whatever a platform cannot tell counts as blocked."""

    def __init__(self) -> None:
        self._ident, self._stat = threading.get_ident(), Path(f"/proc/self/task/{threading.get_native_id()}/stat")
        self._clock = time.pthread_getcpuclockid(self._ident) if sys.platform == "linux" else None
        self._used = time.thread_time()

    def blocked_for(self, seconds: float) -> bool:
        """Whether it has been blocked over the `seconds` since the last call."""
        if self._clock is not None:
            try:
                before, self._used = self._used, time.clock_gettime(self._clock)
            except OSError:  # it has ended
                return False
            if self._used - before > _BUSY_SHARE * seconds:
                return False
        with suppress(OSError, IndexError):
            if self._stat.read_text().rpartition(")")[2].split()[0] == "R":
                return False
        return not self._importing()

    def _importing(self) -> bool:
        frame = sys._current_frames().get(self._ident)
        while frame is not None and not frame.f_code.co_filename.startswith("<frozen importlib"):
            frame = frame.f_back
        return frame is not None
