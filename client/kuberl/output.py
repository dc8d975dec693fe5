"""Wraps a command's standard output and error, to escape control characters and to handle failed writes."""

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO, cast

from kuberl_api.text import printable_lines

_CLOSED_PIPE = 141  # as a shell reports SIGPIPE


class _Wrapper(ABC):
    def __init__(self, stream: TextIO) -> None:
        self.wrapped = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self.wrapped, name)

    @abstractmethod
    def write(self, text: str) -> int: ...

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))


class _Escaping(_Wrapper):
    def write(self, text: str) -> int:
        debugging = sys.gettrace() is not None  # a debugger's prompt has colours of its own
        self.wrapped.write(text if debugging else printable_lines(text.replace("\r\n", "\n")))
        return len(text)


class _Guarded(_Wrapper):
    """After a write fails, everything else that is written to the stream is discarded."""

    def __init__(self, stream: TextIO, on_failure: Callable[[OSError], None] | None = None) -> None:
        super().__init__(stream)
        self.on_failure = on_failure

    def write(self, text: str) -> int:
        encoding = self.wrapped.encoding or "utf-8"
        with self._guarding():
            self.wrapped.write(text.encode(encoding, "backslashreplace").decode(encoding))
        return len(text)

    def flush(self) -> None:
        with self._guarding():
            self.wrapped.flush()

    @contextmanager
    def _guarding(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            _discard(self.wrapped.fileno())
            if self.on_failure:
                self.on_failure(error)


def _discard(descriptor: int) -> None:
    if (null := os.open(os.devnull, os.O_RDWR)) != descriptor:
        os.dup2(null, descriptor)
        os.close(null)
    os.set_inheritable(descriptor, True)


def _end_command(error: OSError) -> None:
    if isinstance(error, BrokenPipeError):
        sys.exit(_CLOSED_PIPE)
    print(f"error: the output cannot be written ({error.strerror}). Send it elsewhere.", file=sys.stderr)
    sys.exit(1)


@contextmanager
def command_output() -> Iterator[None]:
    """Escape what is printed, and end the command if its standard output fails."""
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:  # the stream is closed, so the next file opened would reuse its descriptor
            _discard(descriptor)
            setattr(sys, name, os.fdopen(descriptor, "w" if descriptor else "r", closefd=False))
    output, errors = _Guarded(sys.stdout, _end_command), _Guarded(sys.stderr)
    with redirect_stdout(cast(TextIO, output)), redirect_stderr(cast(TextIO, errors)), escaping():
        try:
            yield
        finally:
            errors.flush()
            output.flush()


@contextmanager
def escaping() -> Iterator[None]:
    """Escape the control characters in everything that is printed, except line breaks and tabs."""
    with redirect_stdout(cast(TextIO, _Escaping(sys.stdout))), redirect_stderr(cast(TextIO, _Escaping(sys.stderr))):
        yield


def unescaped_stdout() -> TextIO:
    """Return standard output without escaping, for the live display, which must move the cursor."""
    stream: Any = sys.stdout
    return cast(TextIO, stream.wrapped if isinstance(stream, _Escaping) else stream)


@contextmanager
def expendable_output() -> Iterator[None]:
    """Keep the command running even if its standard output or error is closed, full or not being read."""
    from kuberl.forwarding import forwarded

    stream: Any = unescaped_stdout()
    if isinstance(stream, _Guarded):
        stream.on_failure = None
    descriptors = []
    for each in (sys.stdout, sys.stderr):
        with suppress(OSError):  # it has no descriptor
            descriptors += [] if each.isatty() else [each.fileno()]  # a debugger needs the terminal itself
    with forwarded(descriptors):
        try:
            yield
        finally:
            sys.stdout.flush()
            sys.stderr.flush()
