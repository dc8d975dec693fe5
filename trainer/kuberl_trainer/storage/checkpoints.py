"""Stores and loads checkpoints.

A checkpoint is a directory named `<attempt>-<sequence>` that holds the arrays, the metadata and a manifest of their
checksums. The manifest is written last, so a checkpoint is finished exactly when it has one.
"""

import json
import logging
import re
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from pydantic import Field

from kuberl_api import __version__
from kuberl_api.base import Document
from kuberl_api.report import Diagnostic, EvaluationResult, StoredCheckpoint
from kuberl_api.trial import Score
from kuberl_trainer.common.errors import run_error
from kuberl_trainer.common.messages import State
from kuberl_trainer.spaces import Spaces
from kuberl_trainer.storage.arrays_file import ArraysFile, arrays_in
from kuberl_trainer.storage.store import Pieces, Store, in_pieces

FORMAT_VERSION = 1
CHECKPOINT_DAMAGED = "CheckpointDamaged"
_MAX_TRIES = 3
_MANIFEST, _ARRAYS, _METADATA = "manifest.json", "state.safetensors", "facts.json"
log = logging.getLogger(__name__)


class PolicyReturns(Document):
    """One policy's training results."""

    mean_return: float | None
    recent_returns: list[float]
    rating: float | None


class TrialProgress(Document):
    """How far a job has got with what its `trial` section asks for."""

    score: float | None = None
    scores: list[Score] = Field([])
    adopted_at: int = 0
    """The `envSteps` of the last adoption."""


class CheckpointMetadata(Document):
    """A checkpoint's counters, spaces and returns, which are stored as facts.json."""

    env_steps: int
    updates: int
    seconds: float
    spaces: Spaces
    mean_return: float | None
    recent_returns: list[float]
    evaluation: EvaluationResult | None
    """The latest evaluation. In the `best` directory, it is the evaluation of this checkpoint's own weights."""
    attributes: dict[str, Any] = Field({})
    """The environment attributes that callbacks have set."""
    policies: dict[str, PolicyReturns] = Field({})
    settings: dict[str, float] | None = None
    """The algorithm's live settings that were in force. Version 0.1.0 did not record them."""
    edited_settings: list[str] = Field([])
    """Those of them that have been edited since the run began."""
    trial: TrialProgress = TrialProgress()
    first_returns: list[float] | None = None
    """Those of the run's first episodes. Version 0.1.0 did not record them."""
    diagnostics: list[Diagnostic] = Field([])
    dataset: list[float] | None = None
    """The fingerprint of the dataset that it last trained on."""
    critic_warmup: int | None = None
    """The default of criticWarmupEnvSteps, in a run that started from another algorithm's policy."""


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint in memory: its metadata and its named arrays."""

    metadata: CheckpointMetadata
    state: State


class Damaged(Exception):
    """A file of a checkpoint is missing, unreadable or does not match its checksum."""


class CheckpointDirectory:
    """One directory of checkpoints, such as `checkpoints` or `best`.

    A job resumes from its newest finished checkpoint. They are ordered by attempt and then by sequence, so a late write
    from a replaced attempt cannot hide a newer attempt's checkpoint.
    """

    def __init__(self, store: Store, directory: str) -> None:
        self._store, self.directory = store, directory
        self.damaged: dict[str, str] = {}
        """The checkpoints that `newest` skipped, with the reason for each."""
        self._known_finished: set[str] = set()

    def pairs(self) -> list[tuple[int, int]]:
        """Return each checkpoint's (attempt, sequence), newest first, including unfinished checkpoints."""
        matches = (re.fullmatch(r"([1-9]\d*)-([1-9]\d*)", name) for name in self._store.names(self.directory))
        return sorted(((int(match[1]), int(match[2])) for match in matches if match), reverse=True)

    def finished(self) -> list[str]:
        """Return the paths of the finished checkpoints, newest first."""
        return [path for path in map(self._path, self.pairs()) if _MANIFEST in self._store.names(path)]

    def _path(self, pair: tuple[int, int]) -> str:
        return f"{self.directory}/{pair[0]}-{pair[1]}"

    def put(self, checkpoint: Checkpoint, attempt: int, keep: int | None) -> StoredCheckpoint:
        """Store a checkpoint, then delete all but the newest `keep`. With `keep=None`, every finished one stays."""
        pair = attempt, 1 + max((sequence for made_by, sequence in self.pairs() if made_by == attempt), default=0)
        path = self._path(pair)
        files: dict[str, bytes | Pieces] = {
            _ARRAYS: ArraysFile(checkpoint.state),
            _METADATA: checkpoint.metadata.model_dump_json().encode(),
        }
        checksums = {name: _checksum(data) for name, data in files.items()}
        manifest = {"formatVersion": FORMAT_VERSION, "writtenBy": __version__, "sha256": checksums}
        try:
            for name, data in {**files, _MANIFEST: json.dumps(manifest, indent=1).encode()}.items():
                self._store.write(f"{path}/{name}", data)
        except OSError:
            with suppress(OSError):
                self._remove(path)  # otherwise each retry would leave more files on a full disk
            raise
        try:
            self._prune(pair, keep)
        except OSError as error:  # the new checkpoint is stored, and the next one will prune again
            log.warning("Could not delete old checkpoints: %s", error)
        return reference(path, checkpoint)

    def _prune(self, newest: tuple[int, int], keep: int | None) -> None:
        earlier = [self._path(pair) for pair in self.pairs() if pair <= newest]
        finished = (path for path in earlier if path in self._known_finished or _MANIFEST in self._store.names(path))
        self._known_finished = set([path for path in finished if path not in self.damaged][:keep])
        for path in earlier:
            if path not in self._known_finished:
                self._remove(path)

    def _remove(self, path: str) -> None:
        self._store.delete(f"{path}/{_MANIFEST}")  # first, so that a partial deletion does not look like damage
        self._store.delete(path)

    def newest(self) -> tuple[str, Checkpoint] | None:
        """Return the path and contents of the newest undamaged checkpoint, or None if none was ever finished.

        Raises RunError if all are damaged, since silently starting again would hide the loss of a run.
        """
        finished = self.finished()
        for _ in range(_MAX_TRIES):
            self.damaged = {}
            for path in finished:
                try:
                    return path, read_checkpoint(self._store, path)
                except Damaged as damage:
                    log.warning("Skipping %s: %s", path, damage)
                    self.damaged[path] = str(damage)
            if finished == (finished := self.finished()):  # otherwise a live run pruned them as they were read
                break
        if self.damaged:
            raise run_error(
                CHECKPOINT_DAMAGED,
                f"Every checkpoint in {self._store.location}/{self.directory} is damaged. Restore one from a backup, "
                "or start a new run from a milestone or a best snapshot, if it has one: name that in "
                "checkpoint.resumeFrom.checkpoint.",
            )
        return None


def _checksum(data: bytes | Pieces) -> str:
    digest = sha256()
    for piece in in_pieces(data):
        digest.update(piece)
    return digest.hexdigest()


def reference(path: str, checkpoint: Checkpoint) -> StoredCheckpoint:
    return StoredCheckpoint(path=path, env_steps=checkpoint.metadata.env_steps, updates=checkpoint.metadata.updates)


def check_format(what: str, version: int, written_by: str | None) -> None:
    if version > FORMAT_VERSION:
        raise run_error(
            "VersionMismatch",
            f"{what} has format version {version}, from KubeRL {written_by or 'of a later release'}. "
            f"KubeRL {__version__} reads up to version {FORMAT_VERSION}. Upgrade it.",
        )


def read_checkpoint(store: Store, path: str) -> Checkpoint:
    try:
        manifest = json.loads(store.read(f"{path}/{_MANIFEST}"))
        check_format(path, manifest["formatVersion"], manifest.get("writtenBy"))
        files = {name: store.read(f"{path}/{name}") for name in (_ARRAYS, _METADATA)}
        for name, data in files.items():
            if _checksum(data) != manifest["sha256"][name]:
                raise Damaged(f"{name} does not match its checksum")
    except FileNotFoundError as error:
        raise Damaged(f"{error.filename} is missing") from None
    except (ValueError, KeyError, TypeError):
        raise Damaged(f"{_MANIFEST} cannot be read") from None
    return Checkpoint(CheckpointMetadata.model_validate_json(files[_METADATA]), arrays_in(files[_ARRAYS]))
