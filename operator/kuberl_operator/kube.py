"""The API server, through the official client. Manifests stay plain JSON: its models drop fields they do not know."""

import json
from typing import Any
from urllib.parse import quote

from kubernetes.aio.client.api_client import ApiClient

from kuberl_api.job import API_VERSION, KIND, PLURAL
from kuberl_operator import metrics
from kuberl_operator.observed import Manifest

_TIMEOUT_SECONDS = 20
_COLLECTIONS = {
    KIND: (f"/apis/{API_VERSION}", PLURAL),
    "ConfigMap": ("/api/v1", "configmaps"),
    "Event": ("/api/v1", "events"),
    "NetworkPolicy": ("/apis/networking.k8s.io/v1", "networkpolicies"),
    "PersistentVolumeClaim": ("/api/v1", "persistentvolumeclaims"),
    "Pod": ("/api/v1", "pods"),
    "Secret": ("/api/v1", "secrets"),
    "Service": ("/api/v1", "services"),
    "StorageClass": ("/apis/storage.k8s.io/v1", "storageclasses"),
}


class ApiError(Exception):
    def __init__(self, code: int, body: bytes) -> None:
        try:
            self.message: str = json.loads(body)["message"]
        except (ValueError, LookupError, TypeError):
            self.message = body[:500].decode(errors="replace")
        self.code = code
        super().__init__(f"{code}: {self.message}")


class Kube:
    def __init__(self, client: ApiClient) -> None:
        self._client = client

    async def get(self, kind: str, namespace: str, name: str) -> Manifest | None:
        try:
            return await self._request("GET", kind, namespace, name)
        except ApiError as error:
            if error.code != 404:
                raise
            return None

    async def list(self, kind: str, namespace: str | None, **query: str) -> list[Manifest]:
        items: list[Manifest] = (await self._request("GET", kind, namespace, query=query))["items"]
        return items

    async def create(self, manifest: Manifest, *, dry_run: bool = False) -> None:
        # Without Strict, a misspelt field of a podTemplate would be dropped in silence.
        query = {"fieldValidation": "Strict", **({"dryRun": "All"} if dry_run else {})}
        await self._request("POST", manifest["kind"], manifest["metadata"]["namespace"], body=manifest, query=query)

    async def replace_status(self, manifest: Manifest) -> Manifest:
        """Fails with 409 unless the manifest's resourceVersion is the latest."""
        metadata = manifest["metadata"]
        path = f"{metadata['name']}/status"
        return await self._request("PUT", manifest["kind"], metadata["namespace"], path, body=manifest)

    async def patch(self, kind: str, namespace: str, name: str, patch: Manifest) -> None:
        await self._request("PATCH", kind, namespace, name, body=patch)

    async def delete(
        self, kind: str, namespace: str, name: str, preconditions: dict[str, str], *, force: bool = False
    ) -> None:
        options: Manifest = {"preconditions": preconditions, "propagationPolicy": "Background"}
        await self._request(
            "DELETE", kind, namespace, name, body=options | ({"gracePeriodSeconds": 0} if force else {})
        )

    async def _request(
        self,
        method: str,
        kind: str,
        namespace: str | None,
        name: str = "",
        *,
        body: Manifest | None = None,
        query: dict[str, str] | None = None,
    ) -> Manifest:
        root, plural = _COLLECTIONS[kind]
        path = "/".join(filter(None, [root, namespace and f"namespaces/{namespace}", plural, quote(name)]))
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        _, url, headers, payload, _ = await self._client.param_serialize(
            method,
            path,
            query_params=list((query or {}).items()),
            header_params={"Accept": "application/json", "Content-Type": content_type},
            body=body,
            auth_settings=["BearerToken"],
        )
        response: Any = await self._client.call_api(method, url, headers, payload, _request_timeout=_TIMEOUT_SECONDS)
        data = await response.read()
        metrics.API_REQUESTS.labels(method, plural, response.status).inc()
        if response.status >= 300:
            raise ApiError(response.status, data)
        manifest: Manifest = json.loads(data)
        return manifest
