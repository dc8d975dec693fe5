"""The kubelet's endpoints behind `kubectl logs` and `kubectl exec`."""

import asyncio
import contextlib
import json
import signal
from asyncio.subprocess import DEVNULL, PIPE
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from aiohttp import web

from tests.cluster.harness.agent.container import Container
from tests.cluster.harness.agent.launched import Launched
from tests.cluster.harness.agent.state import first_of

# The first byte of each message of an exec session.
_STDIN, _STDOUT, _STDERR, _RESULT, _CLOSE = b"\0", b"\1", b"\2", b"\3", b"\xff"


def application(find_container: Callable[[str, str, str], Container | None]) -> web.Application:
    def container_of(request: web.Request) -> Container:
        if container := find_container(*(request.match_info[key] for key in ("namespace", "pod", "container"))):
            return container
        raise web.HTTPNotFound(text="the node has no such container")

    async def logs(request: web.Request) -> web.StreamResponse:
        return await _logs(request, container_of(request))

    async def execute(request: web.Request) -> web.StreamResponse:
        return await _execute(request, container_of(request))

    app = web.Application()
    app.router.add_get("/containerLogs/{namespace}/{pod}/{container}", logs)
    app.router.add_route("*", "/exec/{namespace}/{pod}/{container}", execute)
    return app


async def _logs(request: web.Request, container: Container) -> web.StreamResponse:
    query = request.query
    log = container.previous_log if "previous" in query else container.log
    if log is None:
        problem = "has no earlier run" if "previous" in query else "is waiting to start"
        raise web.HTTPBadRequest(text=f'container "{container.name}" {problem}')
    since = datetime.fromisoformat(query.get("sinceTime", "1970-01-01T00:00:00Z"))
    if "sinceSeconds" in query:
        since = datetime.now(UTC) - timedelta(seconds=int(query["sinceSeconds"]))
    tail = int(query["tailLines"]) if "tailLines" in query else None
    room = int(query.get("limitBytes", 2**62))
    prefix = "%Y-%m-%dT%H:%M:%S.%f000Z " if "timestamps" in query else ""

    response = web.StreamResponse(headers={"Content-Type": "text/plain"})
    await response.prepare(request)
    with contextlib.suppress(ConnectionError):
        async for lines in log.read(tail=tail, follow="follow" in query):
            text = b"".join(line.time.strftime(prefix).encode() + line.text for line in lines if line.time >= since)
            await response.write(text[:room])
            if (room := room - len(text)) <= 0:
                break
    return response


async def _execute(request: web.Request, container: Container) -> web.StreamResponse:
    socket = web.WebSocketResponse(protocols=["v5.channel.k8s.io", "v4.channel.k8s.io"], max_msg_size=0)
    if not container.is_running:
        raise web.HTTPBadRequest(text=f'container "{container.name}" is not running')
    if "tty" in request.query or not socket.can_prepare(request):
        raise web.HTTPBadRequest(text="the node agent runs commands only over WebSocket, and without a terminal")
    await socket.prepare(request)
    names = {"stdin": "input", "stdout": "output", "stderr": "error"}
    streams = {stream: PIPE if option in request.query else DEVNULL for stream, option in names.items()}
    command = await container.execute(request.query.getall("command"), **streams)
    try:
        with contextlib.suppress(ConnectionError):
            await first_of(_receive(socket, command), _send(socket, command))
    finally:
        command.send(signal.SIGKILL)
    await socket.close()
    return socket


async def _receive(socket: web.WebSocketResponse, command: Launched) -> None:
    """Returns when the client has gone."""
    stdin = command.parent.stdin
    async for message in socket:
        if stdin and message.data == _CLOSE + _STDIN:
            stdin.close()
        elif stdin and message.data[:1] == _STDIN:
            # The command is free to stop reading.
            with contextlib.suppress(ConnectionError):
                stdin.write(message.data[1:])
                await stdin.drain()


async def _send(socket: web.WebSocketResponse, command: Launched) -> None:
    async def forward(channel: bytes, stream: asyncio.StreamReader | None) -> None:
        while stream and (chunk := await stream.read(2**16)):
            await socket.send_bytes(channel + chunk)

    await asyncio.gather(forward(_STDOUT, command.parent.stdout), forward(_STDERR, command.parent.stderr))
    exit_code = await command.parent.wait()
    if command.error:
        result = {"status": "Failure", "message": command.error}
    elif exit_code:
        causes = [{"reason": "ExitCode", "message": str(exit_code)}]
        result = {"status": "Failure", "reason": "NonZeroExitCode", "details": {"causes": causes}}
    else:
        result = {"status": "Success"}
    await socket.send_bytes(_RESULT + json.dumps(result).encode())
