"""A command that the launcher has started."""

import asyncio
import contextlib
import os
import signal
from asyncio.subprocess import Process
from dataclasses import dataclass

from tests.cluster.harness import launcher


async def reader_of(descriptor: int) -> asyncio.StreamReader:
    """Takes over the reading end of a pipe."""
    reader = asyncio.StreamReader()
    protocol = asyncio.StreamReaderProtocol(reader)
    await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, os.fdopen(descriptor, "rb", buffering=0))
    return reader


@dataclass(frozen=True)
class Launched:
    parent: Process  # the launcher, which exits with the command's status
    pid: int | None
    error: str  # why the command could not be started, if so

    def send(self, number: signal.Signals) -> None:
        if self.pid and self.parent.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)


async def launch(
    process: launcher.Process, *, join: int, root: launcher.Root | None = None, **streams: int
) -> Launched:
    read_end, write_end = os.pipe()
    command = launcher.command(process, root=root, join=join, report=write_end)
    parent = await asyncio.create_subprocess_exec(*command, pass_fds=[write_end], **streams)
    os.close(write_end)
    lines = (await asyncio.wait_for((await reader_of(read_end)).read(), 120)).decode().splitlines()
    pid = next((int(line) for line in lines if line.isdigit()), None)
    return Launched(parent, pid, "".join(line for line in lines if not line.isdigit()))
