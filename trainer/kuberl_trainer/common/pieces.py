"""Large arrays in pieces, so that no process holds a second copy of a checkpoint to send, receive or store it."""

import mmap
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from math import prod
from shutil import disk_usage
from tempfile import TemporaryFile, gettempdir
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kuberl_trainer.common import SCRATCH_VARIABLE

PIECE_BYTES = 4 * 2**20
_MOST_SENT_WHOLE = 32 * 2**20
_SPARE_DISK_BYTES = 2**30


class Pending(NamedTuple):
    """Stands for an array whose values follow in pieces."""

    shape: tuple[int, ...]
    dtype: str

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def spans(self) -> list[slice]:
        """The entries of the flattened array that each piece holds."""
        step = PIECE_BYTES // np.dtype(self.dtype).itemsize
        return [slice(start, start + step) for start in range(0, prod(self.shape), step)]


Outline = dict[str, NDArray[Any] | Pending]
"""A state. If it is large, only its smallest arrays are included, up to one piece in total. The rest are `Pending`."""


def pending_keys(sizes: Mapping[str, int]) -> set[str]:
    if sum(sizes.values()) <= _MOST_SENT_WHOLE:
        return set()
    total = 0
    return {key for key in sorted(sizes, key=sizes.__getitem__) if (total := total + sizes[key]) > PIECE_BYTES}


def outline_of(state: Mapping[str, NDArray[Any]]) -> Outline:
    pending = pending_keys({key: array.nbytes for key, array in state.items()})
    return {key: Pending(each.shape, each.dtype.str) if key in pending else each.copy() for key, each in state.items()}


def pieces_of(array: NDArray[Any]) -> Iterator[tuple[slice, NDArray[Any]]]:
    """Yield views of the flattened array, to read or to fill. If it is on disk, each leaves memory after its turn."""
    flat = array.ravel()
    for span in Pending(array.shape, array.dtype.str).spans:
        yield span, flat[span]
        if isinstance(array.base, mmap.mmap):
            array.base.madvise(mmap.MADV_DONTNEED)


def empty_on_disk(pending: Pending) -> NDArray[Any]:
    """Return an array in an unnamed temporary file, or in memory if the disk has no room for it."""
    directory = os.environ.get(SCRATCH_VARIABLE) or gettempdir()
    with suppress(OSError, AttributeError):  # macOS has no posix_fallocate
        if disk_usage(directory).free > pending.nbytes + _SPARE_DISK_BYTES:
            with TemporaryFile(dir=directory) as file:
                os.posix_fallocate(file.fileno(), 0, pending.nbytes)  # or a disk that fills would raise SIGBUS
                return np.ndarray(pending.shape, pending.dtype, mmap.mmap(file.fileno(), pending.nbytes))
    return np.empty(pending.shape, pending.dtype)
