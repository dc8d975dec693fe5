"""Reads and writes the files of a run. `kuberl_api.run_layout` names them."""

import json
import logging
import re
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from kuberl_api.errors import InvalidSpec, refuse
from kuberl_api.job import RLTrainingJob, parse_job
from kuberl_api.kubectl_yaml import decode, read_documents, write_document
from kuberl_api.report import Report
from kuberl_api.run_layout import (
    BEST_DIRECTORY,
    CHECKPOINTS_DIRECTORY,
    CODE_DIRECTORY,
    COMPILED_FILE,
    EXCHANGE_DIRECTORY,
    JOB_FILE,
    METRICS_DIRECTORY,
    MILESTONES_DIRECTORY,
    RESULT_FILE,
    RUN_FILE,
    TENSORBOARD_DIRECTORY,
    log_path,
    parse_events_name,
    parse_metrics_name,
)
from kuberl_api.run_metadata import RunMetadata as RunMetadata
from kuberl_api.text import printable
from kuberl_trainer.common.errors import RunError, run_error
from kuberl_trainer.storage.checkpoints import CheckpointDirectory, check_format
from kuberl_trainer.storage.metrics_log import MetricsLog
from kuberl_trainer.storage.spares import SpareCopies
from kuberl_trainer.storage.store import Store

_WATCHED = {RUN_FILE, JOB_FILE, METRICS_DIRECTORY, CHECKPOINTS_DIRECTORY, BEST_DIRECTORY}
_MAX_EARLIER_CURVE_FILES = 100
_Parsed = TypeVar("_Parsed")
log = logging.getLogger(__name__)


class RunDirectory:
    """A run's files in a store. While an attempt writes to it, it also restores small files that get deleted."""

    def __init__(self, store: Store, hold: Callable[[], bool] = lambda: True) -> None:
        """`hold` renews this run's lock on the directory, and returns false if another run has it."""
        self.store, self._hold = store, hold
        self.checkpoints = CheckpointDirectory(store, CHECKPOINTS_DIRECTORY)
        self.best = CheckpointDirectory(store, BEST_DIRECTORY)
        self.milestones = CheckpointDirectory(store, MILESTONES_DIRECTORY)
        self.checkpoint_directories = self.checkpoints, self.best, self.milestones
        self._spares = SpareCopies(store)
        self.curve = MetricsLog(store, self._wrote_curve)
        self._own_metadata: RunMetadata | None = None
        self._expected: set[str] = set()
        self._unrestored: set[str] = set()
        self._reported_damage: set[str] = set()
        self.losses: list[set[str]] = []
        """The top-level names of the files lost in each mid-run deletion. The driver removes the entries it handles."""

    def exchange(self, env_steps: int) -> CheckpointDirectory:
        """Return the directory of the checkpoint that this run offers to other members of its population."""
        return CheckpointDirectory(self.store, f"{EXCHANGE_DIRECTORY}/{env_steps}")

    def prune_exchange(self) -> None:
        """Keep two. No member passes a second pause until all have reached it, and so have read the first's."""
        for name in sorted(filter(str.isdecimal, self.store.names(EXCHANGE_DIRECTORY)), key=int)[:-2]:
            self.store.delete(f"{EXCHANGE_DIRECTORY}/{name}")

    def job(self) -> RLTrainingJob | None:
        """Return the stored job, or None if there is no job file. Raises InvalidSpec if the file is damaged."""
        if JOB_FILE not in self.store.names(""):
            return None
        check_format(self.store.location, self.metadata().format_version, None)
        source = f"{self.store.location}/{JOB_FILE}"
        try:
            documents = read_documents(decode(self.store.read(JOB_FILE), JOB_FILE), JOB_FILE)
            return parse_job(documents[0] if documents and isinstance(documents[0], dict) else {})
        except (InvalidSpec, IsADirectoryError) as error:
            cause = error.problems[0] if isinstance(error, InvalidSpec) else error.strerror
            raise refuse(source, f"is damaged ({cause}). Put a copy of the run's job file in its place.") from None

    def write_job(self, job: RLTrainingJob) -> None:
        """Store the job with every default filled in, so that a later release cannot change what it means."""
        self._write_with_spare(JOB_FILE, write_document(job.to_dict()).encode())

    def metadata(self) -> RunMetadata:
        return self._read(RUN_FILE, RunMetadata.parse) or RunMetadata()

    def write_metadata(self, metadata: RunMetadata, resumed_at: int | None = None) -> None:
        """Begin an attempt by writing run.json. `resumed_at` is the step count that it resumes from."""
        self._spares.forget_files()
        self._expected.clear()
        self._write_with_spare(RUN_FILE, metadata.encode())
        self._own_metadata, self.curve = metadata, MetricsLog(self.store, self._wrote_curve, resumed_at)

    def remember_curve(self) -> None:
        """Keep spare copies of the newest metrics and TensorBoard files that earlier attempts stored."""
        parsers = {METRICS_DIRECTORY: parse_metrics_name, TENSORBOARD_DIRECTORY: parse_events_name}
        found = [
            (order, f"{directory}/{name}")
            for directory, parse in parsers.items()
            for name in self.store.names(directory)
            if (order := parse(name))
        ]
        for _, path in sorted(found)[-_MAX_EARLIER_CURVE_FILES:]:
            with suppress(FileNotFoundError, IsADirectoryError, PermissionError):
                self._wrote_curve(path, self.store.read(path))

    def check_not_superseded(self, attempt: int) -> None:
        """Raise RunError if a later attempt or another run has taken over the directory. Call this before each write.

        It also restores files that have been deleted since this attempt began.
        """
        held, stored, own = self._hold(), self.metadata(), self._own_metadata
        if not held or (own and stored.run_id not in (None, own.run_id) and stored.attempt <= attempt):
            message = f"{self.store.location} was deleted or moved, and another run has taken its place."
            raise run_error("Superseded", f"{message} Choose another --output.")
        if stored.attempt > attempt:
            raise run_error("Superseded", f"Attempt {stored.attempt} has taken over the run.", retryable=True)
        if own is not None:
            self._restore(set() if stored.attempt else {RUN_FILE})

    def belongs_to(self, attempt: int) -> bool:
        try:
            self.check_not_superseded(attempt)
        except RunError:
            return False
        return self.metadata().attempt == attempt

    def _restore(self, damaged: set[str]) -> None:
        names = set(self.store.names(""))
        self._unrestored |= damaged | (self._expected - names)
        if self._unrestored:
            self._spares.restore()  # every file, since a write in progress may have recreated a deleted directory
            lost, self._unrestored = self._unrestored, set()
            self.losses.append(lost)
            self._expected -= {CHECKPOINTS_DIRECTORY, BEST_DIRECTORY} & lost  # the driver replaces these
        self._expected |= {
            name for name in names if name in _WATCHED or re.fullmatch(rf"{CODE_DIRECTORY}(-\d+)?", name)
        }

    def next_attempt(self) -> int:
        made = [attempt for directory in self.checkpoint_directories for attempt, _ in directory.pairs()]
        return 1 + max([self.metadata().attempt, self._own_metadata.attempt if self._own_metadata else 0, *made])

    def write_code(self, directory: str, contents: dict[str, bytes]) -> None:
        for name, data in contents.items():
            self._write_with_spare(f"{directory}/{name}", data)

    def result(self) -> Report | None:
        return self._read(RESULT_FILE, lambda data: Report.model_validate(json.loads(data)))

    def write_result(self, report: Report) -> None:
        result = {**report.to_dict(), "runDirectory": self.store.location}
        self.store.write(RESULT_FILE, json.dumps(result, indent=1).encode() + b"\n")

    def compiled_code(self) -> bytes | None:
        with suppress(OSError):
            return self.store.read(COMPILED_FILE)
        return None

    def write_compiled_code(self, code: bytes) -> None:
        """A failure is no outage, since the job can do without this file."""
        try:
            self.store.write(COMPILED_FILE, code)
        except OSError as error:
            log.warning("warning: %s is not stored, so a restart compiles again: %s", COMPILED_FILE, error)

    def write_log(self, name: str, text: str) -> None:
        self.store.write(log_path(name), text.encode(errors="replace"))

    def _write_with_spare(self, path: str, data: bytes) -> None:
        self._spares.write(path, data)
        self._expected.add(path.partition("/")[0])

    def _wrote_curve(self, path: str, data: bytes) -> None:
        self._spares.remember_curve(path, data)
        if path.startswith(f"{METRICS_DIRECTORY}/"):
            self._expected.add(METRICS_DIRECTORY)

    def _read(self, name: str, parse: Callable[[bytes], _Parsed]) -> _Parsed | None:
        try:
            return parse(self.store.read(name))
        except FileNotFoundError:
            return None
        except (ValueError, RecursionError, IsADirectoryError) as error:
            if name not in self._reported_damage:
                self._reported_damage.add(name)
                place = f"{self.store.location}/{name}:{getattr(error, 'lineno', 1)}"
                log.warning("warning: %s is damaged, and is skipped.", printable(place))
            return None
