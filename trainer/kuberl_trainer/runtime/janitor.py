"""Clears up after a node whose owner was killed.

The kernel then ends Ray's servers. Nothing else ends a worker that hangs or the processes that its environment
started, or removes the scratch directory. Each process first gets a moment to close its environments.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_AFTER_THE_OWNER = """
import contextlib, os, pathlib, shutil, signal, sys, time
sys.stdin.read()
pulses = list(pathlib.Path(sys.argv[1]).glob("*.pulse"))  # ROLE-NUMBER.PID.pulse, of a process that leads a group
for pulse in pulses:
    with contextlib.suppress(OSError):
        pulse.with_suffix(".stop").touch()
deadline = time.monotonic() + 3
for pulse in pulses:
    pid = int(pulse.name.split(".")[1])
    with contextlib.suppress(OSError):
        while time.monotonic() < deadline and pulse.with_suffix(".stop").read_text() != "closed":
            os.kill(pid, 0)
            time.sleep(0.02)
    with contextlib.suppress(OSError):
        os.killpg(pid, signal.SIGKILL)
shutil.rmtree(sys.argv[1], ignore_errors=True)
"""


@contextmanager
def janitor(scratch: Path) -> Iterator[None]:
    command = [sys.executable, "-I", "-S", "-c", _AFTER_THE_OWNER, str(scratch)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        yield
