"""Clears up after a node whose owner was killed.

The kernel then ends Ray's servers, but not the raylet's agents, which go on trying to report that for a minute or
more. Nor does anything end a worker that hangs or the processes that its environment started, or remove the scratch
directory.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_AFTER_THE_OWNER = """
import contextlib, os, shutil, signal, sys
sys.stdin.read()
for handle in sys.argv[2:]:
    with contextlib.suppress(OSError):
        signal.pidfd_send_signal(int(handle), signal.SIGKILL)
for name in os.listdir(sys.argv[1]):
    if name.endswith(".pulse"):  # ROLE-NUMBER.PID.pulse, of a process that leads a group
        with contextlib.suppress(OSError):
            os.killpg(int(name.split(".")[1]), signal.SIGKILL)
shutil.rmtree(sys.argv[1], ignore_errors=True)
"""


@contextmanager
def janitor(raylet_pid: int, scratch: str) -> Iterator[None]:
    handles = []  # unlike an id, a handle can never come to mean another process
    with suppress(OSError, AttributeError):  # only Linux has them
        for children in Path(f"/proc/{raylet_pid}/task").glob("*/children"):
            handles += [os.pidfd_open(int(pid)) for pid in children.read_text().split()]
    command = [sys.executable, "-I", "-S", "-c", _AFTER_THE_OWNER, scratch, *map(str, handles)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=handles, start_new_session=True):
        for handle in handles:
            os.close(handle)
        yield
