"""Keeps freed memory for reuse. By default glibc hands each large tensor back, and the next one faults every page."""

import ctypes
import os
from contextlib import suppress

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from malloc.h


def keep_freed_memory() -> None:
    if not any(name.startswith("MALLOC_") for name in os.environ):
        with suppress(OSError, AttributeError):  # another C library
            set_option = ctypes.CDLL(None).mallopt
            set_option(_MMAP_THRESHOLD, 32 * 2**20)  # the most that it allows
            set_option(_TRIM_THRESHOLD, 256 * 2**20)
