"""Forwards a run's output to a pipe or file through a separate process, which drops whatever it cannot write.

As a result, no write in the run fails or blocks, even one from an environment's compiled code or child process.
"""

import codecs
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from queue import Full, Queue
from threading import Thread

from kuberl_api.text import printable_lines

_CHUNK_BYTES, _MAX_CHUNKS = 2**14, 2**10
_TIMEOUT_SECONDS = 2
_DROPPED = b"\n[Output was dropped here, since nothing read it.]\n"


@contextmanager
def forwarded(descriptors: Sequence[int]) -> Iterator[None]:
    """Forward these descriptors. Those that point to the same file share a process, to keep their lines in order."""
    by_file: dict[tuple[int, int], list[int]] = {}
    for descriptor in descriptors:
        status = os.fstat(descriptor)
        by_file.setdefault((status.st_dev, status.st_ino), []).append(descriptor)
    with ExitStack() as stack:
        for group in by_file.values():
            # -P keeps the working directory off sys.path. A new session keeps Ctrl-C from reaching the forwarder.
            command = [sys.executable, "-P", "-m", __name__]
            streams = {"stdin": subprocess.PIPE, "stdout": group[0], "stderr": subprocess.DEVNULL}
            forwarder = subprocess.Popen(command, start_new_session=True, **streams)  # type: ignore[call-overload]
            stack.callback(_finish, forwarder)
            with forwarder.stdin as pipe:
                for descriptor in group:
                    stack.callback(os.close, original := os.dup(descriptor))
                    stack.callback(os.dup2, original, descriptor)
                    os.dup2(pipe.fileno(), descriptor)
        yield


def _finish(forwarder: "subprocess.Popen[bytes]") -> None:
    with suppress(subprocess.TimeoutExpired):  # an environment's child process may still be writing to the pipe
        forwarder.wait(2 * _TIMEOUT_SECONDS + 1)


def _write(chunks: Queue[bytes]) -> None:
    while chunk := chunks.get():
        with suppress(OSError):  # a full disk may have room again later
            while chunk:
                chunk = chunk[os.write(1, chunk) :]


def _forward() -> None:
    chunks, dropping = Queue[bytes](_MAX_CHUNKS), False
    decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
    (writer := Thread(target=_write, args=(chunks,), daemon=True)).start()
    while data := os.read(0, _CHUNK_BYTES):
        if chunk := printable_lines(decoder.decode(data).replace("\r\n", "\n")).encode():
            try:
                chunks.put(_DROPPED * dropping + chunk, block=not dropping, timeout=_TIMEOUT_SECONDS)
                dropping = False
            except Full:
                dropping = True
    with suppress(Full):
        chunks.put(b"", timeout=_TIMEOUT_SECONDS)
    writer.join(_TIMEOUT_SECONDS)


if __name__ == "__main__":
    _forward()
