"""Watches resources through kopf, whose event handlers store nothing and add no finalizer."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import kopf

from kuberl_operator.cache import Change
from kuberl_operator.kube import RESOURCES
from kuberl_operator.observed import Key


class Subscription(NamedTuple):
    """The kind that a controller reconciles, and the kinds that it creates."""

    kind: str
    owned_kinds: Sequence[str]
    owner_label: str
    """On an owned object, the label that holds its owner's name."""
    listener: Callable[[Key, Change], None]
    """It gets the key of the changed object, or of that object's owner."""


async def watch(
    server: str, namespaces: Sequence[str], subscriptions: Sequence[Subscription], started: asyncio.Event
) -> None:
    """Call the listeners for each change, until SIGTERM."""
    registry = kopf.OperatorRegistry()

    @kopf.on.login(registry=registry)
    async def login(**arguments: Any) -> kopf.ConnectionInfo | None:
        # kopf would use a DNS name. The address that the kubelet gives needs neither DNS nor a Service proxy.
        account = kopf.login_with_service_account(**arguments)
        return replace(account, server=server) if account else None

    for each in subscriptions:
        for kind in (each.kind, *each.owned_kinds):
            kopf.on.event(*RESOURCES[kind], id=f"{each.kind}/{kind}", registry=registry)(_handler(each, kind))

    await kopf.operator(
        registry=registry,
        settings=_settings(subscriptions),
        standalone=True,
        clusterwide=not namespaces,
        namespaces=namespaces,
        ready_flag=started,
    )


def _handler(subscription: Subscription, kind: str) -> Callable[..., Any]:
    async def handle(event: Any, **_: Any) -> None:
        metadata = event["object"]["metadata"]
        owner = metadata.get("labels", {}).get(subscription.owner_label)
        name = metadata["name"] if kind == subscription.kind else owner
        if name:
            manifest = event["object"] | {"kind": kind}
            change = Change(manifest, deleted=event["type"] == "DELETED", listed=event["type"] is None)
            subscription.listener(Key(metadata["namespace"], name), change)

    return handle


class _NoDiffs(kopf.StatusDiffBaseStorage):
    """By default, kopf copies each event's object several times to find its changes, which no handler here uses."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return kopf.BodyEssence()


def _settings(subscriptions: Sequence[Subscription]) -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True  # it would need the right to watch namespaces and every CRD
    settings.posting.enabled = False
    settings.persistence.diffbase_storage = _NoDiffs()
    for kind in RESOURCES.keys() - {each.kind for each in subscriptions}:
        labels = {each.owner_label for each in subscriptions if kind in each.owned_kinds}
        if len(labels) == 1:  # a selector cannot ask for one label or another
            settings.watching.label_selectors[RESOURCES[kind]] = labels.pop()
    settings.watching.chunk_size = 500
    settings.watching.server_timeout = 300
    settings.watching.client_timeout = 330
    settings.watching.connect_timeout = settings.networking.connect_timeout = 10
    settings.networking.request_timeout = 60
    settings.process.ultimate_exiting_timeout = 10
    return settings
