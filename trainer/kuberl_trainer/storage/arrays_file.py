"""Writes the safetensors format in pieces and reads it in place. The safetensors library would copy every array."""

import json
from collections.abc import Iterator
from math import prod

import numpy as np

from kuberl_trainer.common.messages import State
from kuberl_trainer.common.pieces import pieces_of

_DTYPES = {
    "BOOL": "|b1",
    "C64": "<c8",
    **{f"{kind.upper()}{8 * size}": np.dtype(f"<{kind}{size}").str for kind in "ui" for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}
_LENGTH_BYTES = 8


class ArraysFile:
    """The bytes of a safetensors file that holds `state`, produced in pieces. It can be iterated more than once."""

    def __init__(self, state: State) -> None:
        # Wider types come first, so that every array is aligned.
        self._arrays = dict(sorted(state.items(), key=lambda pair: (-pair[1].itemsize, pair[0])))
        entries, end = {}, 0
        for key, array in self._arrays.items():
            if array.dtype.str not in _NAMES:
                raise TypeError(f"{key} has the type {array.dtype}, and a checkpoint holds only numbers and booleans.")
            span = [end, end := end + array.nbytes]
            entries[key] = {"dtype": _NAMES[array.dtype.str], "shape": array.shape, "data_offsets": span}
        text = json.dumps(entries, separators=(",", ":")).encode()
        text += b" " * (-len(text) % _LENGTH_BYTES)
        self._header = len(text).to_bytes(_LENGTH_BYTES, "little") + text
        self._size = len(self._header) + end

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[memoryview]:
        yield memoryview(self._header)
        for array in self._arrays.values():
            for _, piece in pieces_of(array):
                yield piece.view(np.uint8).data


def arrays_in(data: bytes) -> State:
    """Return the file's arrays as read-only views of `data`. The caller must have verified its checksum."""
    start = _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES], "little")
    return {
        key: np.frombuffer(
            data, _DTYPES[entry["dtype"]], prod(entry["shape"]), start + entry["data_offsets"][0]
        ).reshape(entry["shape"])
        for key, entry in json.loads(data[_LENGTH_BYTES:start]).items()
        if key != "__metadata__"
    }
