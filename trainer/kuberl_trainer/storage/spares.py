"""In-memory copies of a run's small files, used to restore a run directory that is deleted or moved in mid-run."""

import zlib
from dataclasses import replace

from kuberl_trainer.storage.checkpoints import Checkpoint
from kuberl_trainer.storage.store import Store

MAX_CURVE_BYTES = 16 * 2**20  # compressed, which is about a week of reports
MAX_SNAPSHOT_BYTES = 32 * 2**20


def spare_of(snapshot: Checkpoint) -> Checkpoint | None:
    """Return a copy that shares no memory with the snapshot, or None if it is too large."""
    if sum(array.nbytes for array in snapshot.state.values()) > MAX_SNAPSHOT_BYTES:
        return None
    return replace(snapshot, state={key: array.copy() for key, array in snapshot.state.items()})


class SpareCopies:
    """Remembers the files that are written through it, so that `restore` can write them again."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._files: dict[str, bytes] = {}
        self._curve: dict[str, bytes] = {}

    def write(self, path: str, data: bytes) -> None:
        self._store.write(path, data)
        self._files[path] = data

    def remember_curve(self, path: str, data: bytes) -> None:
        """Keep a compressed copy of a metrics file. Beyond MAX_CURVE_BYTES in all, drop the oldest copies."""
        self._curve[path] = zlib.compress(data, 1)
        while sum(map(len, self._curve.values())) > MAX_CURVE_BYTES:
            del self._curve[next(iter(self._curve))]

    def forget_files(self) -> None:
        self._files.clear()

    def restore(self) -> None:
        for path, data in self._files.items():
            self._store.write(path, data)
        for path, data in self._curve.items():
            self._store.write(path, zlib.decompress(data))
