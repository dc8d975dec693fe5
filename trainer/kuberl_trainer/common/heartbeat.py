"""An actor's heartbeat, in shared memory. Its node's watchdog reads it, and so sees a hang that holds the GIL."""

import mmap
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from struct import Struct
from time import monotonic
from typing import NamedTuple, ParamSpec, TypeVar

from kuberl_api.spec import JobSpec

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_BEAT, _ALLOWANCE = Struct("d"), Struct("II64s")
_SIZE = _BEAT.size + _ALLOWANCE.size


class Timeout(NamedTuple):
    seconds: int = 0
    """The longest time between two heartbeats. With 0, the process is idle and needs none."""
    compiling_seconds: int = 0
    field: str = ""
    """The field of the spec that sets `seconds`, for the error message."""


class Heartbeat:
    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, _SIZE)
        self._timeout = Timeout()

    def publish_to(self, path: Path) -> None:
        with path.open("w+b") as file:
            os.truncate(file.fileno(), _SIZE)
            self._memory = mmap.mmap(file.fileno(), _SIZE)

    def beat(self) -> None:
        self._memory[: _BEAT.size] = _BEAT.pack(monotonic())

    def wrap(self, work: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        def beat_first(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            self.beat()
            return work(*args, **kwargs)

        return beat_first

    @contextmanager
    def within(self, timeout: Timeout) -> Iterator[None]:
        earlier = self._timeout
        self._set_timeout(timeout)
        try:
            yield
        finally:
            self._set_timeout(earlier)

    def _set_timeout(self, timeout: Timeout) -> None:
        self.beat()
        self._timeout = seconds, compiling_seconds, field = timeout
        self._memory[_BEAT.size :] = _ALLOWANCE.pack(seconds, compiling_seconds, field.encode())


def read_heartbeat(path: Path) -> tuple[float, Timeout]:
    """Return a number that changes with each heartbeat, and the timeout for the next one."""
    data = path.read_bytes().ljust(_SIZE, b"\0")
    seconds, compiling_seconds, field = _ALLOWANCE.unpack_from(data, _BEAT.size)
    return _BEAT.unpack_from(data)[0], Timeout(seconds, compiling_seconds, field.rstrip(b"\0").decode())


HEARTBEAT = Heartbeat()


def setup_timeout(spec: JobSpec) -> Timeout:
    return Timeout(spec.start_deadline_seconds, spec.start_deadline_seconds, "startDeadlineSeconds")


def learning_timeout(spec: JobSpec) -> Timeout:
    return Timeout(spec.progress_deadline_seconds, spec.start_deadline_seconds, "progressDeadlineSeconds")


def step_timeout(spec: JobSpec) -> Timeout:
    own = Timeout(spec.rollout.step_deadline_seconds, spec.start_deadline_seconds, "rollout.stepDeadlineSeconds")
    return min(own, learning_timeout(spec), key=lambda timeout: timeout.seconds)
