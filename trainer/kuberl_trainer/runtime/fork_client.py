"""What Ray runs to start a worker process. It asks the fork server for one, or else becomes one."""

import json
import os
import socket
import sys
from importlib.util import find_spec

from kuberl_trainer.common import SCRATCH_VARIABLE

STREAMS = (0, 1, 2)
_ANSWER_SECONDS = 300  # half of what Ray gives a worker to register


def socket_in(scratch: str) -> str:
    return f"{scratch}/fork"


def ray_worker() -> str:
    ray = find_spec("ray")
    assert ray is not None
    assert ray.submodule_search_locations
    return f"{ray.submodule_search_locations[0]}/_private/workers/default_worker.py"


def _forked() -> bool:
    try:
        with socket.socket(socket.AF_UNIX) as server:
            server.settimeout(_ANSWER_SECONDS)
            server.connect(socket_in(os.environ[SCRATCH_VARIABLE]))
            socket.send_fds(server, [b"?"], STREAMS)
            server.sendall(json.dumps([sys.argv[1:], dict(os.environ)]).encode())
            server.shutdown(socket.SHUT_WR)
            return bool(server.recv(1))
    except OSError:
        return False


if __name__ == "__main__" and not _forked():
    os.execv(sys.executable, [sys.executable, ray_worker(), *sys.argv[1:]])
