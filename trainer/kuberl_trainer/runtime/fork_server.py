"""Imports torch and Ray once, while the node is still starting, and then forks each of Ray's worker processes.

As a result, ranks and workers start in a fraction of a second, and share the memory of those libraries. Ray runs
`fork_client.py` in place of its own worker, and that falls back to an ordinary start if there is no server.
"""

import gc
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path

from kuberl_trainer.common.rpc import CLASS_OF_ROLE
from kuberl_trainer.runtime.fork_client import STREAMS, ray_worker_script, socket_path

_REQUEST_SECONDS = 10
_JOB = "RAY_JOB_ID"


@contextmanager
def fork_server(scratch: Path) -> Iterator[None]:
    if sys.platform != "linux":  # elsewhere, system libraries do not survive a fork
        yield
        return
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(socket_path(str(scratch)))
        listener.listen(socket.SOMAXCONN)
        # -P keeps the working directory off sys.path. A separate process group keeps Ctrl-C from reaching the server.
        command = [sys.executable, "-P", "-m", __name__, str(listener.fileno())]
        server = subprocess.Popen(
            command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, pass_fds=[listener.fileno()], process_group=0
        )
    with server:
        try:
            yield
        finally:
            server.kill()


def _preload(*modules: str) -> None:
    """Import the modules. If that fails, the server exits, and each worker hits the same error and reports it."""
    gc.disable()
    for name in modules:
        import_module(name)
    gc.freeze()  # or garbage collection in the children would copy every shared page
    gc.enable()
    if sys.modules["torch"].cuda.is_initialized():
        sys.exit("CUDA cannot be used after a fork, once something has initialised it.")


def _serve(listener: socket.socket) -> None:
    """Fork once for each request. This returns only in a child, with the client's arguments, variables and streams."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([sys.stdin, listener], [], [])[0]:  # stdin closes when the parent exits
        with listener.accept()[0] as client, ExitStack() as streams_given:
            client.settimeout(_REQUEST_SECONDS)
            streams = socket.recv_fds(client, 1, len(STREAMS))[1]
            for stream in streams:
                streams_given.callback(os.close, stream)
            with client.makefile("rb") as request:
                sys.argv[1:], variables = json.load(request)
            if "ray" not in sys.modules:  # Ray reads the job's id and the raylet's id only once, on import
                os.environ.update(variables)
                _preload("kuberl_trainer.runtime.actors")
            if variables.get(_JOB) == os.environ.get(_JOB) and os.fork() == 0:
                listener.close()
                os.environ.update(variables)
                return _take_over_from(client, streams)
    os._exit(0)


def _take_over_from(client: socket.socket, streams: list[int]) -> None:
    os.setpgid(0, 0)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for own, given in zip(STREAMS, streams, strict=True):
        os.dup2(given, own)
    client.sendall(b"!")  # fails if the client has stopped waiting and become the worker itself


if __name__ == "__main__":
    _preload(*(name.partition(":")[0] for name in CLASS_OF_ROLE.values()))
    _serve(socket.socket(fileno=int(sys.argv[1])))
    from kuberl_trainer.runtime.ray_private import without_arrow  # not sooner, since `_serve` must import Ray first

    with without_arrow():
        runpy.run_path(ray_worker_script(), run_name="__main__")
