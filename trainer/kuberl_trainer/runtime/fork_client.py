"""The script that Ray runs to start a worker process.

It asks the fork server for a worker. If no server answers, it runs Ray's own worker script instead.
"""

import json
import os
import socket
import sys
from importlib.util import find_spec

from kuberl_trainer.common import SCRATCH_VARIABLE

STREAMS = (0, 1, 2)
_ANSWER_SECONDS = 300  # half of what Ray gives a worker to register


def socket_path(scratch: str) -> str:
    return f"{scratch}/fork"


def ray_worker_script() -> str:
    """Return the path of Ray's private worker script, without the slow import of Ray."""
    ray = find_spec("ray")
    assert ray is not None
    assert ray.submodule_search_locations
    return f"{ray.submodule_search_locations[0]}/_private/workers/default_worker.py"


def _request_fork() -> bool:
    """Send this process's arguments, variables and streams to the server, and return whether it forked a worker."""
    try:
        with socket.socket(socket.AF_UNIX) as server:
            server.settimeout(_ANSWER_SECONDS)
            server.connect(socket_path(os.environ[SCRATCH_VARIABLE]))
            socket.send_fds(server, [b"?"], STREAMS)
            server.sendall(json.dumps([sys.argv[1:], dict(os.environ)]).encode())
            server.shutdown(socket.SHUT_WR)
            return bool(server.recv(1))
    except OSError:
        return False


if __name__ == "__main__" and not _request_fork():
    os.execv(sys.executable, [sys.executable, ray_worker_script(), *sys.argv[1:]])
