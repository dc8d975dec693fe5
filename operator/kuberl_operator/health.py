"""The operator's probes and /metrics. They share its event loop, so a stuck loop fails them."""

import asyncio

import aiohttp
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from kuberl_api.job import KIND
from kuberl_operator.kube import ApiError, Kube

PORT = 8080


async def serve(kube: Kube) -> web.AppRunner:
    async def alive(_: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def ready(_: web.Request) -> web.Response:
        try:
            await asyncio.wait_for(kube.list(KIND, None, limit="1"), 4)
        except (ApiError, aiohttp.ClientError, TimeoutError) as error:
            return web.Response(status=503, text=f"Cannot list jobs: {error!r}")
        return web.Response(text="ok")

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    application = web.Application()
    application.add_routes([web.get("/healthz", alive), web.get("/readyz", ready), web.get("/metrics", metrics)])
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    await web.TCPSite(runner, port=PORT).start()
    return runner
