"""A process's sign of life. Another process reads it, so a hang shows even if it holds the interpreter's lock."""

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
    """The longest silence. With 0, the process is at rest and nothing is asked of it."""
    compiling_seconds: int = 0
    field: str = ""
    """Of the spec, which sets `seconds`."""


class Heartbeat:
    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, _SIZE)
        self._allowance = Timeout()

    def show_in(self, path: Path) -> None:
        with path.open("w+b") as file:
            os.truncate(file.fileno(), _SIZE)
            self._memory = mmap.mmap(file.fileno(), _SIZE)

    def beat(self) -> None:
        self._memory[: _BEAT.size] = _BEAT.pack(monotonic())

    def beating(self, work: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        def after_a_beat(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            self.beat()
            return work(*args, **kwargs)

        return after_a_beat

    @contextmanager
    def allowed(self, allowance: Timeout) -> Iterator[None]:
        earlier = self._allowance
        self._allow(allowance)
        try:
            yield
        finally:
            self._allow(earlier)

    def _allow(self, allowance: Timeout) -> None:
        self.beat()
        self._allowance = seconds, compiling_seconds, field = allowance
        self._memory[_BEAT.size :] = _ALLOWANCE.pack(seconds, compiling_seconds, field.encode())


def read_heartbeat(path: Path) -> tuple[float, Timeout]:
    """A number that changes with each beat, and what is allowed until the next."""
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
    return min(own, learning_timeout(spec), key=lambda allowance: allowance.seconds)
