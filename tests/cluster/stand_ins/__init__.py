"""Stand-ins for what cannot be run here. `standing_in` starts each."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp

from tests.cluster.harness.agent.api import Api
from tests.cluster.harness.process.credentials import API_URL, Credentials


@asynccontextmanager
async def administrator() -> AsyncIterator[Api]:
    connector = aiohttp.TCPConnector(ssl=Credentials(Path(sys.argv[1])).client_context())
    async with aiohttp.ClientSession(API_URL, connector=connector) as session:
        yield Api(session)


async def until_dismissed() -> None:
    print("ready", flush=True)
    await asyncio.to_thread(sys.stdin.read)
