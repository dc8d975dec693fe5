"""A helper process that cleans up if a node's main process is killed.

The kernel then ends Ray's servers, but nothing else would stop a hung worker, kill an environment's child processes or
remove the scratch directory. Each process first gets a moment to close its environments.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_CLEANUP_SCRIPT = """
import contextlib, os, pathlib, shutil, signal, sys, time
sys.stdin.read()  # returns when the parent exits
# Each file is named ROLE-NUMBER.PID.heartbeat, and that process leads a process group.
heartbeats = list(pathlib.Path(sys.argv[1]).glob("*.heartbeat"))
for heartbeat in heartbeats:
    with contextlib.suppress(OSError):
        heartbeat.with_suffix(".stop").touch()
deadline = time.monotonic() + 3
for heartbeat in heartbeats:
    pid = int(heartbeat.name.split(".")[1])
    with contextlib.suppress(OSError):
        while time.monotonic() < deadline and heartbeat.with_suffix(".stop").read_text() != "closed":
            os.kill(pid, 0)
            time.sleep(0.02)
    with contextlib.suppress(OSError):
        os.killpg(pid, signal.SIGKILL)
shutil.rmtree(sys.argv[1], ignore_errors=True)
"""


@contextmanager
def janitor(scratch: Path) -> Iterator[None]:
    command = [sys.executable, "-I", "-S", "-c", _CLEANUP_SCRIPT, str(scratch)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        yield
