"""Finds a dataset's files, brings them to this machine if they are in S3, and opens them."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory

from minari.dataset.minari_storage import METADATA_FILE_NAME, MinariStorage
from PIL import EpsImagePlugin

from kuberl_api import contract
from kuberl_api.errors import InvalidSpec
from kuberl_api.storage import DatasetSpec
from kuberl_trainer.common import SCRATCH_VARIABLE
from kuberl_trainer.common.errors import INVALID_DATASET, RunError, run_error
from kuberl_trainer.common.heartbeat import HEARTBEAT
from kuberl_trainer.storage.places import open_store
from kuberl_trainer.storage.store import CHUNK_BYTES, Store, files_below

DATA_DIRECTORY = "data"  # where Minari keeps the files, within a dataset's directory
_MOST_METADATA_BYTES = 64 * 2**20  # it lists the bounds of every pixel of an image


class DatasetFiles:
    """An open dataset. A copy from S3 lasts as long as the node's scratch directory, or else as this object."""

    def __init__(self, spec: DatasetSpec, in_a_pod: bool) -> None:
        self.location = spec.location
        self._own_scratch: TemporaryDirectory[str] | None = None
        try:
            self.storage = self._open(self._directory(spec, in_a_pod))
        except InvalidSpec as refusal:
            raise self.error(str(refusal)) from None
        except OSError as error:
            may_pass = spec.uri is not None and not isinstance(error, PermissionError | FileNotFoundError)
            raise self.error(f"cannot be read: {error}.", retryable=may_pass) from None

    def error(self, cause: str, retryable: bool = False) -> RunError:
        return run_error(INVALID_DATASET, f"spec.dataset ({self.location}): {cause}", retryable=retryable)

    def _directory(self, spec: DatasetSpec, in_a_pod: bool) -> Path:
        mount, path = Path(contract.dataset_mount(spec)), spec.path or ""
        if spec.uri is None:
            root = mount / path.lstrip("/") if in_a_pod and spec.claim_name else Path(path).expanduser()
            return root / self._data_directory(open_store(None, root, ""))
        store = open_store(spec, mount, path, mount if in_a_pod else None)
        data = self._data_directory(store)
        if not os.path.isdir(scratch := os.environ.get(SCRATCH_VARIABLE, "")):  # noqa: PTH112
            self._own_scratch = TemporaryDirectory(prefix="kuberl-dataset-")
            scratch = self._own_scratch.name
        copy = Path(scratch, f"dataset-{sha256(store.location.encode()).hexdigest()[:12]}")
        with _one_rank_at_a_time(copy.with_suffix(".lock")):
            if not copy.exists():
                _download(store, data, partial := copy.with_suffix(".partial"))
                partial.rename(copy)
        return copy / data

    def _data_directory(self, store: Store) -> str:
        for directory in (DATA_DIRECTORY, ""):
            if METADATA_FILE_NAME in store.names(directory):
                return directory
        found = f"has no {DATA_DIRECTORY}/{METADATA_FILE_NAME}" if store.names("") else "does not exist, or is empty"
        raise self.error(f"{store.location} {found}. Name a Minari dataset's directory, as `kuberl record` writes.")

    def _open(self, directory: Path) -> MinariStorage:
        file = directory / METADATA_FILE_NAME
        if file.stat().st_size > _MOST_METADATA_BYTES:
            raise self.error(f"its {METADATA_FILE_NAME} is over {_MOST_METADATA_BYTES >> 20} MiB, which is the limit.")
        EpsImagePlugin.gs_binary = False  # or Pillow would run a frame that is really PostScript
        try:
            # Minari would build the environment that the metadata names, to learn any space that is missing.
            if absent := {"observation_space", "action_space"} - json.loads(file.read_bytes()).keys():
                advice = "Write it again with Minari 0.6 or later."
                raise self.error(f"its {METADATA_FILE_NAME} has no {min(absent)}. {advice}")
            storage = MinariStorage.read(directory)
            self.episodes = max(int(storage.total_episodes), 0)
        except (RunError, OSError):
            raise
        except Exception as error:
            cause = f"Minari cannot open it ({type(error).__name__}: {error})"
            raise self.error(f"{cause}. Its files may be damaged or incomplete, so copy it again.") from None
        return storage


@contextmanager
def _one_rank_at_a_time(lock: Path) -> Iterator[None]:
    """The ranks of a node share one copy. One that waits here is ended at startDeadlineSeconds."""
    with lock.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _download(store: Store, directory: str, into: Path) -> None:
    for path in files_below(store, directory):
        (into / path).parent.mkdir(parents=True, exist_ok=True)
        with store.opened(path) as (source, _), (into / path).open("wb") as target:
            while target.write(source.read(CHUNK_BYTES)):
                HEARTBEAT.beat()
