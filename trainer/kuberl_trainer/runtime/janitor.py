"""Clears up after a node whose owner was killed.

The kernel then ends Ray's servers. Nothing else ends a worker that hangs or the processes that its environment
started, or removes the scratch directory.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_AFTER_THE_OWNER = """
import contextlib, os, shutil, signal, sys
sys.stdin.read()
for name in os.listdir(sys.argv[1]):
    if name.endswith(".pulse"):  # ROLE-NUMBER.PID.pulse, of a process that leads a group
        with contextlib.suppress(OSError):
            os.killpg(int(name.split(".")[1]), signal.SIGKILL)
shutil.rmtree(sys.argv[1], ignore_errors=True)
"""


@contextmanager
def janitor(scratch: Path) -> Iterator[None]:
    command = [sys.executable, "-I", "-S", "-c", _AFTER_THE_OWNER, str(scratch)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        yield
