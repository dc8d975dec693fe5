"""What one run of a container has printed."""

import asyncio
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import NamedTuple


class Line(NamedTuple):
    time: datetime
    text: bytes


class Log:
    def __init__(self) -> None:
        self.lines: list[Line] = []
        self._is_complete = False
        self._grown = asyncio.Event()

    async def record(self, output: asyncio.StreamReader) -> None:
        rest = b""
        while chunk := await output.read(2**16):
            *lines, rest = (rest + chunk).split(b"\n")
            self._add([line + b"\n" for line in lines])
        self._is_complete = True
        self._add([rest] if rest else [])

    def _add(self, texts: list[bytes]) -> None:
        now = datetime.now(UTC)
        self.lines += [Line(now, text) for text in texts]
        self._grown.set()
        self._grown = asyncio.Event()

    async def read(self, *, tail: int | None, follow: bool) -> AsyncIterator[list[Line]]:
        position = 0 if tail is None else max(0, len(self.lines) - tail)
        while True:
            batch, grown, is_last = self.lines[position:], self._grown, self._is_complete or not follow
            position += len(batch)
            yield batch
            if is_last:
                return
            await grown.wait()
