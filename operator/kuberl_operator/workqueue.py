"""A keyed work queue. It holds a key at most once, so it never outgrows the number of jobs."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from time import monotonic

from kuberl_operator.observed import Key

_log = logging.getLogger(__name__)
_LONGEST_RETRY_SECONDS, _HEAD_START_SECONDS = 60.0, 60.0


class WorkQueue:
    """Calls `handle` for each queued key, but never twice at once for the same key.

    `handle` returns the seconds until the key should be queued again, or None.
    """

    def __init__(self, handle: Callable[[Key], Awaitable[float | None]], first_retry_seconds: float = 0.25) -> None:
        self._handle, self._first_retry_seconds = handle, first_retry_seconds
        self._ready: asyncio.PriorityQueue[tuple[float, Key]] = asyncio.PriorityQueue()
        self._due: set[Key] = set()
        self._busy: set[Key] = set()
        self._timers: dict[Key, asyncio.TimerHandle] = {}
        self._retry_seconds: dict[Key, float] = {}
        self._moved_at = monotonic()

    def stalled_seconds(self) -> float:
        return monotonic() - self._moved_at if self._due or self._busy else 0.0

    def depth(self) -> int:
        return len(self._due)

    def add(self, key: Key, *, urgent: bool = False) -> None:
        """Queue a key. An urgent key overtakes only those queued in the last minute, so none waits for ever."""
        if not self._due and not self._busy:
            self._moved_at = monotonic()
        if timer := self._timers.pop(key, None):
            timer.cancel()
        if key not in self._due and key not in self._busy:
            self._ready.put_nowait((monotonic() - _HEAD_START_SECONDS * urgent, key))
        self._due.add(key)

    async def work(self) -> None:
        """Handle keys one at a time, until cancelled."""
        while True:
            _, key = await self._ready.get()
            self._due.remove(key)
            self._busy.add(key)
            delay = await self._attempt(key)
            self._busy.remove(key)
            self._moved_at = monotonic()
            if key in self._due:
                self._ready.put_nowait((monotonic(), key))
            elif delay is not None:
                self._timers[key] = asyncio.get_running_loop().call_later(delay, self.add, key)

    async def _attempt(self, key: Key) -> float | None:
        try:
            delay = await self._handle(key)
        except Exception:  # whatever is wrong with one job must not stop the others
            delay = self._retry_seconds.get(key, self._first_retry_seconds)
            self._retry_seconds[key] = min(2 * delay, _LONGEST_RETRY_SECONDS)
            _log.exception("%s: failed; trying again in %g s", key, delay, extra=key.log_fields)
        else:
            self._retry_seconds.pop(key, None)
        return delay
