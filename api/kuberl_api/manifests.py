"""Rules about Kubernetes objects that the operator and the client share."""

from collections.abc import Iterable
from typing import Any

from kuberl_api.contract import USER_ID

Manifest = dict[str, Any]

VISIBLE_DEVICES = "NVIDIA_VISIBLE_DEVICES"
_DEFAULT_CLASS_ANNOTATION = "storageclass.kubernetes.io/is-default-class"


def restricted_pod_context() -> Manifest:
    """Return a pod's securityContext for the `restricted` Pod Security Standard."""
    return {
        "runAsNonRoot": True,
        "runAsUser": USER_ID,
        "runAsGroup": USER_ID,
        "seccompProfile": {"type": "RuntimeDefault"},
    }


def restrict_container(container: Manifest) -> None:
    """Fill in the `restricted` settings that the container's securityContext does not set."""
    context = container.setdefault("securityContext", {})
    context.setdefault("readOnlyRootFilesystem", True)
    context.setdefault("capabilities", {}).setdefault("drop", ["ALL"])
    if context.get("privileged"):  # the API server refuses the two together
        context.pop("allowPrivilegeEscalation", None)
    else:
        context.setdefault("allowPrivilegeEscalation", False)


def limit_visible_gpus(container: Manifest, *, has_gpus: bool) -> None:
    """Let the container see only the GPUs that it was given.

    A CUDA image sees every GPU on its node unless the variable is `void`. The device plugin sets it for GPU containers.
    """
    others = [variable for variable in container.get("env", []) if variable["name"] != VISIBLE_DEVICES]
    container["env"] = others if has_gpus else [*others, {"name": VISIBLE_DEVICES, "value": "void"}]


def default_storage_class(storage_classes: Iterable[Manifest]) -> str | None:
    """Return the name of the StorageClass that is marked as the default, if there is one."""
    for storage_class in storage_classes:
        if storage_class["metadata"].get("annotations", {}).get(_DEFAULT_CLASS_ANNOTATION) == "true":
            return str(storage_class["metadata"]["name"])
    return None
