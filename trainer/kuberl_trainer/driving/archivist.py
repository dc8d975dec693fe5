"""Writes to the run directory on a thread of its own, so that training never waits for storage."""

import logging
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from time import monotonic
from typing import Any

from kuberl_api.report import StoredCheckpoint
from kuberl_trainer.failures import run_error
from kuberl_trainer.storage.checkpoints import Checkpoint
from kuberl_trainer.storage.run_directory import RunDirectory

_MOST_UNWRITTEN_LINES = 10_000
_RETRY_SECONDS = 5
log = logging.getLogger(__name__)


class Archivist:
    """Holds at most one unwritten thing of each kind, the newest, and tries again for as long as storage fails."""

    def __init__(self, run: RunDirectory, attempt: int) -> None:
        self._run, self._attempt = run, attempt
        self._thread = ThreadPoolExecutor(1, "archivist")
        self._waiting: dict[str, Callable[[], None]] = {}
        self._writing: tuple[str, Callable[[], None], Future[None]] | None = None
        self._lines: deque[dict[str, Any]] = deque(maxlen=_MOST_UNWRITTEN_LINES)
        self._retry_at = 0.0
        self.stored: StoredCheckpoint | None = None
        self.error: OSError | None = None

    def keep(self, checkpoint: Checkpoint, keep: int) -> None:
        def write() -> None:
            self.stored = self._run.checkpoints.put(checkpoint, self._attempt, keep)

        self.later("checkpoint", write)

    def keep_as_best(self, checkpoint: Checkpoint) -> None:
        self.later("best", lambda: self._run.best.put(checkpoint, self._attempt, keep=1))

    def note(self, line: dict[str, Any]) -> None:
        self._lines.append(line)
        self.later("curve", self._write_lines)

    def _write_lines(self) -> None:
        if lines := list(self._lines):
            self._run.add_to_curve(self._attempt, lines)
            for _ in lines:
                self._lines.popleft()

    def later(self, kind: str, write: Callable[[], Any]) -> None:
        self._waiting[kind] = write
        self.tend()

    def tend(self) -> None:
        if self._writing is not None and self._writing[2].done():
            (kind, write, outcome), self._writing = self._writing, None
            try:
                outcome.result()
                self.error = None
            except OSError as error:
                log.warning("Could not store the %s, and will try again: %s", kind, error)
                self.error, self._retry_at = error, monotonic() + _RETRY_SECONDS
                self._waiting.setdefault(kind, write)
        if self._writing is None and self._waiting and monotonic() >= self._retry_at:
            kind = next(iter(self._waiting))
            write = self._waiting.pop(kind)
            self._writing = kind, write, self._thread.submit(write)

    def flush(self, seconds: float, tries: int = 3) -> None:
        deadline = monotonic() + seconds
        while (self._writing or self._waiting) and tries and monotonic() < deadline:
            self._retry_at = 0
            self.tend()
            if self._writing is not None and wait([self._writing[2]], deadline - monotonic()).done:
                tries -= self._writing[2].exception() is not None
        self.tend()
        if self._writing or self._waiting:
            cause = self.error or f"no answer in {seconds:.0f} s"
            message = f"Could not write to {self._run.store.location}: {cause}. Earlier checkpoints are untouched."
            raise run_error("StorageUnavailable", message, retryable=True)
