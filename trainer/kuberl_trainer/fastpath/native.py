"""Loads the C code of this directory, if it was compiled at installation and the processor has AVX-512."""

import ctypes
from functools import cache
from pathlib import Path
from zlib import crc32

import torch
from torch import Tensor

_DIRECTORY = Path(__file__).parent
_SOURCES = b"".join(path.read_bytes() for path in sorted(_DIRECTORY.glob("*.[ch]")))
# hatch_build.py names the library after its sources, so one that was built before an edit is never loaded.
LIBRARY = _DIRECTORY / f"kernels-{crc32(_SOURCES):08x}.so"


@cache
def kernels() -> ctypes.CDLL | None:
    """Each function takes the bytes of one struct."""
    if torch.backends.cpu.get_cpu_capability() != "AVX512":
        return None
    try:
        return ctypes.CDLL(str(LIBRARY))
    except OSError:  # it was not built, or was built for another system
        return None


def address(tensor: Tensor, dtype: torch.dtype = torch.float32) -> int:
    if not tensor.is_cpu or tensor.dtype != dtype:
        raise TypeError(f"The native kernel needs {dtype} on the CPU, not {tensor.dtype} on {tensor.device}.")
    return tensor.data_ptr()
