"""kopf keeps the watches. Its event handlers store nothing on an object and add no finalizer."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import kopf

from kuberl_api.contract import JOB_LABEL
from kuberl_api.job import GROUP, KIND, PLURAL, VERSION
from kuberl_operator.observed import Key, Manifest

Listener = Callable[[Key, Manifest, bool], None]


async def watch(server: str, listener: Listener) -> None:
    """Tells the listener of each job and pod, and whether it was deleted, until SIGTERM."""
    registry = kopf.OperatorRegistry()

    @kopf.on.login(registry=registry)
    async def login(**arguments: Any) -> kopf.ConnectionInfo | None:
        # kopf would go by a DNS name. The address that the kubelet gives needs neither DNS nor a Service proxy.
        account = kopf.login_with_service_account(**arguments)
        return replace(account, server=server) if account else None

    @kopf.on.event(GROUP, VERSION, PLURAL, registry=registry)
    async def job_changed(**arguments: Any) -> None:
        tell(arguments["event"], KIND, arguments["name"])

    @kopf.on.event("v1", "pods", labels={JOB_LABEL: kopf.PRESENT}, registry=registry)
    async def pod_changed(**arguments: Any) -> None:
        if job_name := arguments["labels"][JOB_LABEL]:
            tell(arguments["event"], "Pod", job_name)

    def tell(event: Any, kind: str, job_name: str) -> None:
        manifest = event["object"] | {"kind": kind}
        listener(Key(manifest["metadata"]["namespace"], job_name), manifest, event["type"] == "DELETED")

    await kopf.operator(registry=registry, settings=_settings(), standalone=True, clusterwide=True)


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True  # it would need the right to watch namespaces and every CRD
    settings.posting.enabled = False
    settings.watching.label_selectors["v1", "pods"] = JOB_LABEL
    settings.watching.chunk_size = 500
    settings.watching.server_timeout = 300
    settings.watching.client_timeout = 330
    settings.watching.connect_timeout = settings.networking.connect_timeout = 10
    settings.networking.request_timeout = 60
    settings.process.ultimate_exiting_timeout = 10
    return settings
