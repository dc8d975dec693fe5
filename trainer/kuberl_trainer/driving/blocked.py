"""Telling a thread that waits for storage from one that computes, imports, or waits for a CPU."""

import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

_BUSY_SHARE = 0.02  # of a core; a thread that is blocked in a system call uses none


class ThreadProbe:
    """Create it in the thread to be watched. Whatever a platform cannot tell counts as blocked."""

    def __init__(self) -> None:
        self._ident, self._stat = threading.get_ident(), Path(f"/proc/self/task/{threading.get_native_id()}/stat")
        self._clock = time.pthread_getcpuclockid(self._ident) if sys.platform == "linux" else None
        self._used = time.thread_time()

    def blocked_for(self, seconds: float) -> bool:
        """Whether it has been blocked over the `seconds` since the last call."""
        if self._clock is not None:
            try:
                before, self._used = self._used, time.clock_gettime(self._clock)
            except OSError:  # it has ended
                return False
            if self._used - before > _BUSY_SHARE * seconds:
                return False
        with suppress(OSError, IndexError):
            if self._stat.read_text().rpartition(")")[2].split()[0] == "R":
                return False
        return not self._importing()

    def _importing(self) -> bool:
        frame = sys._current_frames().get(self._ident)
        while frame is not None and not frame.f_code.co_filename.startswith("<frozen importlib"):
            frame = frame.f_back
        return frame is not None
