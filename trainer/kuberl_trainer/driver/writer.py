"""Writes to the run directory on a background thread, and decides what to do when storage fails."""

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
_MIN_MEASURE_SECONDS = 0.04
_MAX_MEASURE_SECONDS = 1  # in a longer gap this process was stopped or starved, which says nothing about storage
_OPENING_SECONDS = 60  # a new attempt has nothing to lose, so it soon frees its pods
_STOPPING_SECONDS = 30
_KNOWN_OUTAGE_SECONDS = 5
_SECONDS_BEFORE_TELLING = 10  # a busy node can take several to make its first connection


class ThreadProbe:
    """Tells a thread that waits for storage from one that computes, imports or waits for a CPU.

    Create it in the thread to be watched. Where the platform cannot tell, the thread counts as blocked.
    """

    def __init__(self) -> None:
        self._ident, self._stat = threading.get_ident(), Path(f"/proc/self/task/{threading.get_native_id()}/stat")
        self._clock = time.pthread_getcpuclockid(self._ident) if sys.platform == "linux" else None
        self._used = time.thread_time()

    def stayed_blocked(self) -> bool:
        """Return whether it has been blocked ever since the last call."""
        is_runnable = False
        with suppress(OSError, IndexError):
            is_runnable = self._stat.read_text().rpartition(")")[2].split()[0] == "R"
        before = self._used
        if self._clock is not None:
            try:
                self._used = time.clock_gettime(self._clock)
            except OSError:  # it has ended
                return False
        # A thread that is blocked in a system call uses no CPU at all. On a starved node, a busy one uses very little.
        return not is_runnable and self._used == before and not self._importing()

    def _importing(self) -> bool:
        frame = sys._current_frames().get(self._ident)
        while frame is not None and not frame.f_code.co_filename.startswith("<frozen importlib"):
            frame = frame.f_back
        return frame is not None


@dataclass
class _Task:
    kind: str
    work: Callable[[], Any]
    outcome: Future[None] = field(default_factory=Future)
    probe: ThreadProbe | None = None
    blocked_seconds: float = 0.0
    """How long it has been blocked since it began, or since data last moved."""


class AsyncWriter:
    """Runs one storage task at a time, and retries while storage fails. It queues only the newest of each kind."""

    def __init__(
        self,
        run: RunDirectory,
        attempt: int,
        notices: Notices,
        source: RunDirectory | None = None,
        clock: Callable[[], float] = monotonic,
    ) -> None:
        self._clock = clock
        self.run, self.attempt, self._notices = run, attempt, notices
        self._stores = [each.store for each in (run, source) if each]
        self._waiting: dict[str, Callable[[], Any]] = {}
        self._task: _Task | None = None
        self._lines: deque[dict[str, Any]] = deque(maxlen=_MOST_UNWRITTEN_LINES)
        self._retry_at = 0.0
        self._failing: dict[str, tuple[float, OSError]] = {}
        self._measured_at, self._awake_seconds = self._clock(), 0.0
        self._probed_at = self._measured_at
        self.stored: StoredCheckpoint | None = None

    @property
    def busy(self) -> bool:
        return bool(self._task or self._waiting)

    @property
    def failing(self) -> bool:
        return bool(self._failing)

    @property
    def refused(self) -> bool:
        return any(isinstance(error, PermissionError) for _, error in self._failing.values())

    @property
    def overloaded(self) -> bool:
        return sum(kind.startswith("milestone") for kind in self._waiting) >= _MOST_UNWRITTEN_MILESTONES

    @property
    def down_seconds(self) -> float:
        """How long a task has failed or hung. Time spent moving data, computing or without a CPU does not count."""
        self._measure_blocking()
        failing = [self._awake_seconds - since for since, _ in self._failing.values()]
        return max([*failing, self._task.blocked_seconds if self._task else 0.0])

    def _measure_blocking(self) -> None:
        now, earlier, task = self._clock(), self._measured_at, self._task
        if (seconds := min(now - earlier, _MAX_MEASURE_SECONDS)) < _MIN_MEASURE_SECONDS:
            return
        self._measured_at, self._awake_seconds = now, self._awake_seconds + seconds
        if task is not None and task.probe is not None:
            # Only the time between two probes counts, since this thread may be stopped or starved during one.
            blocked_seconds = min(now - self._probed_at, seconds) * task.probe.stayed_blocked()
            self._probed_at = self._clock()
            moved = any(store.moved_at > earlier for store in self._stores)
            task.blocked_seconds = 0.0 if moved else task.blocked_seconds + blocked_seconds

    @property
    def error_message(self) -> str:
        cause = next((error for _, error in self._failing.values()), "it does not answer")
        return f"Cannot use {self.run.store.location}: {str(cause).rstrip('.')}."

    def save_checkpoint(self, checkpoint: Checkpoint, keep: int) -> None:
        def write() -> None:
            self.stored = self.run.checkpoints.put(checkpoint, self.attempt, keep)

        self.write("checkpoint", write)

    def save_best(self, checkpoint: Checkpoint) -> None:
        self.write("best snapshot", lambda: self.run.best.put(checkpoint, self.attempt, keep=1))

    def save_milestone(self, checkpoint: Checkpoint) -> None:
        kind = f"milestone at {checkpoint.metadata.env_steps:,} steps and {checkpoint.metadata.updates:,} updates"
        self.write(kind, lambda: self.run.milestones.put(checkpoint, self.attempt, keep=None))

    def save_for_exchange(self, checkpoint: Checkpoint, env_steps: int) -> None:
        def write() -> None:
            self.run.exchange(env_steps).put(checkpoint, self.attempt, keep=1)
            self.run.prune_exchange()

        self.write("checkpoint for other members", write)

    def save_compiled_code(self, code: bytes) -> None:
        self.write("compiled code", lambda: self.run.write_compiled_code(code))

    def save_log(self, name: str, text: str) -> None:
        self.write(f"log {name}", lambda: self.run.write_log(name, text))

    def add_metrics(self, line: dict[str, Any]) -> None:
        self._lines.append(line)
        self.write("curve", self._write_lines)

    def _write_lines(self) -> None:
        if lines := list(self._lines):
            self.run.curve.add(self.attempt, lines)
            for _ in lines:
                self._lines.popleft()

    def write(self, kind: str, write: Callable[[], Any]) -> None:
        """Like `submit`, but fail if a later attempt has taken over the directory."""

        def unless_superseded() -> None:
            self.run.check_not_superseded(self.attempt)
            write()

        self.submit(kind, unless_superseded)

    def submit(self, kind: str, work: Callable[[], Any]) -> None:
        self._waiting[kind] = work
        self.poll()

    def poll(self) -> None:
        """Finish the running task and start the next. Raise any error of a task that is not a storage failure."""
        self._measure_blocking()
        if (task := self._task) is not None and task.outcome.done():
            kind, self._task = task.kind, None
            try:
                task.outcome.result()
                self._failing.pop(kind, None)
            except OSError as error:
                since, _ = self._failing.get(kind, (self._awake_seconds - task.blocked_seconds, None))
                # Only its text is kept: its traceback would keep a checkpoint in memory.
                kept = (PermissionError if isinstance(error, PermissionError) else OSError)(str(error))
                is_new, self._failing[kind] = not self._failing, (since, kept)
                if is_new:
                    self._notices.add("StorageError", f"{self.error_message} Trying again.")
                self._retry_at = self._clock() + _RETRY_SECONDS
                self._waiting.setdefault(kind, task.work)
        if self._task is None and self._waiting and self._clock() >= self._retry_at:
            kind = next(iter(self._waiting))
            self._task = _Task(kind, self._waiting.pop(kind))
            # A daemon, so that a volume that hangs cannot keep the process from ending.
            Thread(target=_run_task, args=(self._task,), name="writer", daemon=True).start()

    def wait(self, seconds: float) -> None:
        """Wait at most that long for the running task."""
        if self._task is None:
            sleep(seconds)
        else:
            wait([self._task.outcome], seconds)
        self.poll()

    def drop_waiting(self) -> None:
        self._waiting.clear()
        self._failing.clear()
        self._retry_at = 0.0


def _run_task(task: _Task) -> None:
    try:
        task.probe = ThreadProbe()
        task.work()
    except Exception as error:
        task.outcome.set_exception(error)
    else:
        task.outcome.set_result(None)


class OutagePolicy:
    """Waits for the writer. Training pauses during a long outage, and the attempt fails at its deadline."""

    def __init__(
        self,
        writer: AsyncWriter,
        spec: Callable[[], JobSpec],
        stopping: Callable[[], bool],
        announce: Callable[[str], None],
        clock: Callable[[], float] = monotonic,
    ) -> None:
        self._clock = clock
        self._writer, self._spec, self._stopping, self._announce = writer, spec, stopping, announce
        self._gave_up = False

    def should_pause(self) -> bool:
        return self._writer.overloaded or self._writer.down_seconds >= self._spec().checkpoint.pause_after_seconds

    def pause(self) -> None:
        self._wait(lambda: self.should_pause() and not self._stopping())

    def wait_for_opening(self) -> None:
        self._wait(lambda: self._writer.busy and not self._stopping(), lambda: _OPENING_SECONDS)

    def flush(self) -> None:
        self._wait(lambda: self._writer.busy)

    def flush_briefly(self) -> None:
        """Flush at the end of an attempt. Slow storage gets longer than storage that is down or refuses."""
        writer, is_down = self._writer, self._gave_up or self._writer.failing
        self._wait(
            lambda: writer.busy, lambda: _KNOWN_OUTAGE_SECONDS if is_down or writer.refused else _STOPPING_SECONDS
        )

    def _wait(self, needed: Callable[[], bool], most_seconds: Callable[[], float] = lambda: float("inf")) -> None:
        writer, began_at = self._writer, self._clock()
        while needed():
            timeout = min(
                most_seconds(), _STOPPING_SECONDS if self._stopping() else self._spec().progress_deadline_seconds
            )
            if min(writer.down_seconds, self._clock() - began_at) > timeout:
                self._gave_up = True
                message = f"{writer.error_message} Earlier checkpoints are untouched."
                raise run_error(STORAGE_UNAVAILABLE, message, retryable=True)
            if writer.down_seconds >= min(_SECONDS_BEFORE_TELLING, self._spec().checkpoint.pause_after_seconds):
                self._announce(f"{writer.error_message} The job waits for it.")
            writer.wait(0.05)
