"""Usage: python -m tests.cluster.harness.agent CLUSTER_DIRECTORY. A fault in the agent ends it, and the cluster."""

import asyncio
import logging
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import aiohttp
from aiohttp import web

from tests.cluster.harness.agent import nodes, server
from tests.cluster.harness.agent.api import Api, Manifest
from tests.cluster.harness.agent.claims import Claims
from tests.cluster.harness.agent.container import Container
from tests.cluster.harness.agent.gpus import Gpus
from tests.cluster.harness.agent.pod import Pod
from tests.cluster.harness.images.image import Registry
from tests.cluster.harness.process import network
from tests.cluster.harness.process.credentials import API_URL, Credentials


class Agent:
    def __init__(self, api: Api, directory: Path, tasks: asyncio.TaskGroup) -> None:
        self._api = api
        self._directory = directory
        self._tasks = tasks
        self._registry = Registry(directory)
        self._claims = Claims(api, directory / "claims", tasks)
        self._gpus = Gpus()
        self._pods: dict[str, Pod] = {}  # by uid
        self._inboxes = {name: asyncio.Queue() for name in nodes.NODES}

    async def start(self) -> None:
        api = self._api
        for node in nodes.NODES.values():
            await nodes.register(api, node)
            self._tasks.create_task(nodes.keep_alive(api, node, self._directory, self._report_again))
            self._tasks.create_task(self._read_inbox(node.name))
        for watch in (
            api.watch("/api/v1/pods", self._by_node(self._on_pod), self._by_node(self._on_pod_gone)),
            api.watch("/api/v1/configmaps", self._on_stored_data),
            api.watch("/api/v1/secrets", self._on_stored_data),
            api.watch("/api/v1/persistentvolumeclaims", self._claims.on_claim),
            api.watch("/api/v1/persistentvolumes", self._claims.on_volume),
        ):
            self._tasks.create_task(watch)
        # Last, because the supervisor takes the StorageClass as the sign that the agent is ready.
        await self._claims.register()

    def find_container(self, namespace: str, pod_name: str, name: str) -> Container | None:
        pods = (pod for pod in self._pods.values() if (pod.state.namespace, pod.state.name) == (namespace, pod_name))
        return next((pod.containers.get(name) for pod in pods), None)

    def _by_node(self, handle: Callable[[Manifest], None]) -> Callable[[Manifest], None]:
        """Hold back a disconnected node's changes, and deliver them in order when it reconnects."""

        def post(manifest: Manifest) -> None:
            if inbox := self._inboxes.get(manifest["spec"].get("nodeName")):
                inbox.put_nowait(partial(handle, manifest))

        return post

    async def _read_inbox(self, node: str) -> None:
        while news := await self._inboxes[node].get():
            await nodes.connected(self._directory, node)
            news()

    def _report_again(self) -> None:
        for pod in self._pods.values():
            pod.report_again()

    def _on_pod(self, manifest: Manifest) -> None:
        uid = manifest["metadata"]["uid"]
        if uid not in self._pods:
            pod = Pod(manifest, self._api, self._directory / "pods", self._registry, self._claims, self._gpus)
            self._pods[uid] = pod
            self._tasks.create_task(pod.run())
        self._pods[uid].update(manifest)

    def _on_pod_gone(self, manifest: Manifest) -> None:
        if pod := self._pods.pop(manifest["metadata"]["uid"], None):
            pod.state.delete(grace_seconds=0)

    def _on_stored_data(self, manifest: Manifest) -> None:
        for pod in self._pods.values():
            if pod.state.namespace == manifest["metadata"]["namespace"]:
                pod.refresh_files()


async def main(directory: Path) -> None:
    credentials = Credentials(directory)
    connector = aiohttp.TCPConnector(ssl=credentials.client_context())
    session = aiohttp.ClientSession(API_URL, connector=connector, timeout=aiohttp.ClientTimeout(total=60))
    async with session, asyncio.TaskGroup() as tasks:
        agent = Agent(Api(session), directory, tasks)
        runner = web.AppRunner(server.application(agent.find_container), access_log=None)
        await runner.setup()
        for address in network.NODE_ADDRESSES:
            await web.TCPSite(runner, address, network.KUBELET_PORT, ssl_context=credentials.server_context()).start()
        await agent.start()


if __name__ == "__main__":
    os.umask(0o022)
    logging.basicConfig(format="%(asctime)s %(message)s")
    asyncio.run(main(Path(sys.argv[1])))
