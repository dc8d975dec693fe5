"""Watches jobs and their resources through kopf, whose event handlers store nothing and add no finalizer."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import kopf

from kuberl_api.contract import JOB_LABEL
from kuberl_api.job import GROUP, KIND, PLURAL, VERSION
from kuberl_operator.cache import Change
from kuberl_operator.observed import Key

_LABELLED = {
    "Pod": ("v1", "pods"),
    "Service": ("v1", "services"),
    "NetworkPolicy": ("networking.k8s.io/v1", "networkpolicies"),
}


async def watch(
    server: str, namespaces: Sequence[str], listener: Callable[[Key, Change], None], started: asyncio.Event
) -> None:
    """Call `listener` for each change to a job, or to an object with a job's label, until SIGTERM."""
    registry = kopf.OperatorRegistry()

    @kopf.on.login(registry=registry)
    async def login(**arguments: Any) -> kopf.ConnectionInfo | None:
        # kopf would use a DNS name. The address that the kubelet gives needs neither DNS nor a Service proxy.
        account = kopf.login_with_service_account(**arguments)
        return replace(account, server=server) if account else None

    def handler_for(kind: str) -> Callable[..., Any]:
        async def handle(event: Any, **_: Any) -> None:
            metadata = event["object"]["metadata"]
            if name := metadata["name"] if kind == KIND else metadata.get("labels", {}).get(JOB_LABEL):
                change = Change(event["object"] | {"kind": kind}, event["type"] == "DELETED", event["type"] is None)
                listener(Key(metadata["namespace"], name), change)

        return handle

    for kind, resource in {KIND: (f"{GROUP}/{VERSION}", PLURAL), **_LABELLED}.items():
        kopf.on.event(*resource, id=kind, registry=registry)(handler_for(kind))

    await kopf.operator(
        registry=registry,
        settings=_settings(),
        standalone=True,
        clusterwide=not namespaces,
        namespaces=namespaces,
        ready_flag=started,
    )


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True  # it would need the right to watch namespaces and every CRD
    settings.posting.enabled = False
    for resource in _LABELLED.values():
        settings.watching.label_selectors[resource] = JOB_LABEL
    settings.watching.chunk_size = 500
    settings.watching.server_timeout = 300
    settings.watching.client_timeout = 330
    settings.watching.connect_timeout = settings.networking.connect_timeout = 10
    settings.networking.request_timeout = 60
    settings.process.ultimate_exiting_timeout = 10
    return settings
