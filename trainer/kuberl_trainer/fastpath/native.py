"""Loads the C code of this directory, if it was compiled at installation and the processor has AVX2 or AVX-512."""

import ctypes
from functools import cache
from pathlib import Path
from zlib import crc32

import torch
from torch import Tensor

_DIRECTORY = Path(__file__).parent
# hatch_build.py names the libraries after their sources, so one that was built before an edit is never loaded.
CHECKSUM = crc32(b"".join(path.read_bytes() for path in sorted(_DIRECTORY.glob("*.[ch]"))))


@cache
def kernels() -> ctypes.CDLL | None:
    """Each function takes the bytes of one struct."""
    try:
        return ctypes.CDLL(str(_DIRECTORY / f"kernels-{CHECKSUM:08x}-{torch.backends.cpu.get_cpu_capability()}.so"))
    except OSError:  # it was not built for this processor and system
        return None


def address(tensor: Tensor, dtype: torch.dtype = torch.float32) -> int:
    if not tensor.is_cpu or tensor.dtype != dtype:
        raise TypeError(f"The native kernel needs {dtype} on the CPU, not {tensor.dtype} on {tensor.device}.")
    return tensor.data_ptr()
