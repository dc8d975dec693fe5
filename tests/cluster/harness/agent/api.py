"""The few API calls that the agent makes."""

import asyncio
import json
import logging
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import aiohttp

Manifest = dict[str, Any]
_ATTEMPTS = 90  # enough to outlast a restart of the API server
_WATCH_SECONDS = 600
_NO_ANSWER = (aiohttp.ClientError, TimeoutError)


class ApiError(Exception):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Api:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session

    async def get(self, path: str) -> Manifest:
        return await self._request("GET", path)

    async def create(self, path: str, body: Manifest) -> Manifest:
        return await self._request("POST", path, body)

    async def patch(self, path: str, body: Manifest, style: str = "strategic-merge-patch") -> Manifest:
        return await self._request("PATCH", path, body, f"application/{style}+json")

    async def delete(self, path: str, uid: str, grace_seconds: int = 0) -> None:
        """Delete an object. It is no error if it is gone, or was replaced by another of the same name."""
        try:
            await self._request("DELETE", path, {"gracePeriodSeconds": grace_seconds, "preconditions": {"uid": uid}})
        except ApiError as error:
            if error.code not in (404, 409):
                raise

    async def _request(
        self, method: str, path: str, body: Manifest | None = None, content_type: str = "application/json"
    ) -> Manifest:
        options = {"data": body and json.dumps(body), "headers": {"Content-Type": content_type}}
        for attempt in range(_ATTEMPTS):
            await asyncio.sleep(min(attempt, 1))
            try:
                async with self._session.request(method, path, **options) as response:
                    if response.ok:
                        return await response.json()
                    is_status = response.content_type == "application/json"
                    message = (await response.json())["message"] if is_status else await response.text()
                    failure = ApiError(response.status, message)
            except _NO_ANSWER as error:
                failure = ApiError(503, repr(error))
            if failure.code < 500 and failure.code != 429:
                break
        raise failure

    async def watch(
        self, path: str, on_change: Callable[[Manifest], None], on_delete: Callable[[Manifest], None] = lambda _: None
    ) -> None:
        """Reports every object of a collection, and then every change, for ever."""
        known: dict[str, Manifest] = {}

        def handle(kind: str, item: Manifest) -> None:
            if kind == "DELETED":
                del known[item["metadata"]["uid"]]
                on_delete(item)
            elif known.get(item["metadata"]["uid"]) != item:
                known[item["metadata"]["uid"]] = item
                on_change(item)

        while True:
            listing = await self.get(path)
            for uid in known.keys() - {item["metadata"]["uid"] for item in listing["items"]}:
                handle("DELETED", known[uid])
            for item in listing["items"]:
                handle("MODIFIED", item)
            try:
                await self._follow(path, listing["metadata"]["resourceVersion"], handle)
            except _NO_ANSWER as error:
                logging.warning("The watch of %s broke: %r", path, error)
            await asyncio.sleep(1)

    async def _follow(self, path: str, version: str, handle: Callable[[str, Manifest], None]) -> None:
        query = {"watch": "true", "resourceVersion": version, "timeoutSeconds": _WATCH_SECONDS}
        timeout = aiohttp.ClientTimeout(total=_WATCH_SECONDS + 30)
        async with self._session.get(path, params=query, timeout=timeout, raise_for_status=True) as response:
            rest = b""
            async for chunk in response.content.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                for event in map(json.loads, lines):
                    if event["type"] == "ERROR":
                        return
                    handle(event["type"], event["object"])
