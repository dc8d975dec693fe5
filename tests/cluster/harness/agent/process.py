"""A container's command line, variables and user, from its spec and its image."""

import re

from tests.cluster.harness import launcher
from tests.cluster.harness.agent import values
from tests.cluster.harness.agent.api import ApiError, Manifest
from tests.cluster.harness.agent.state import NotYetError, PodState
from tests.cluster.harness.images.image import Image

_CONFIG_ERROR = "CreateContainerConfigError"


async def process_of(pod: PodState, container: Manifest, image: Image, gpus: list[int]) -> launcher.Process:
    try:
        variables = await _variables(pod, container)
    except ApiError as error:
        raise NotYetError(_CONFIG_ERROR, str(error)) from None
    command, args = ([_expand(word, variables) for word in container.get(key, [])] for key in ("command", "args"))
    argv = [*command, *args] if command else [*image.entrypoint, *(args or image.cmd)]

    security = pod.spec["securityContext"] | container.get("securityContext", {})
    image_uid, _, image_gid = image.user.partition(":")
    uid = security.get("runAsUser", int(image_uid))
    gid = security.get("runAsGroup", 0 if "runAsUser" in security else int(image_gid or 0))
    if uid == 0 and security.get("runAsNonRoot"):
        raise NotYetError(_CONFIG_ERROR, "container has runAsNonRoot and image will run as root")
    changes = security.get("capabilities", {})
    dropped = changes.get("drop", [])
    kept = [] if "ALL" in dropped else [name for name in launcher.CAPABILITIES if name not in dropped]

    runtime = {"HOSTNAME": pod.hostname, "HOME": "/" if uid else "/root"}
    device_plugin = {"NVIDIA_VISIBLE_DEVICES": ",".join(map(str, gpus))} if gpus else {}
    return launcher.Process(
        argv=argv,
        env=runtime | image.env | device_plugin | variables,
        workdir=container.get("workingDir", image.workdir),
        uid=uid,
        gid=gid,
        groups=sorted({gid, security.get("fsGroup", gid), *security.get("supplementalGroups", [])}),
        capabilities=[*kept, *changes.get("add", [])],
        no_new_privileges=not security.get("allowPrivilegeEscalation", True),
    )


def _expand(text: str, variables: dict[str, str]) -> str:
    """Replaces $(NAME) where NAME is known, and $$ with $."""
    return re.sub(r"\$\$|\$\(([^)]*)\)", lambda found: variables.get(found[1], found[0]) if found[1] else "$", text)


async def _variables(pod: PodState, container: Manifest) -> dict[str, str]:
    variables = await _service_links(pod)
    for source in container.get("envFrom", []):
        kind, key = ("secrets", "secretRef") if "secretRef" in source else ("configmaps", "configMapRef")
        data = await values.stored(pod, kind, source[key])
        variables |= {source.get("prefix", "") + name: value.decode() for name, value in data.items()}
    for variable in container.get("env", []):
        source = variable.get("valueFrom")
        if not source:
            variables[variable["name"]] = _expand(variable.get("value", ""), variables)
        elif selector := source.get("secretKeyRef") or source.get("configMapKeyRef"):
            data = await values.stored(pod, "secrets" if "secretKeyRef" in source else "configmaps", selector)
            if selector["key"] in data:
                variables[variable["name"]] = data[selector["key"]].decode()
            elif not selector.get("optional"):
                raise NotYetError(_CONFIG_ERROR, f"couldn't find key {selector['key']} in {selector['name']}")
        else:
            variables[variable["name"]] = values.downward(pod, source, container["name"])
    return variables


async def _service_links(pod: PodState) -> dict[str, str]:
    services = [await pod.api.get("/api/v1/namespaces/default/services/kubernetes")]
    if pod.spec["enableServiceLinks"]:
        services += (await pod.api.get(f"{pod.namespace_path}/services"))["items"]
    variables = {}
    for service in services:
        if (address := service["spec"].get("clusterIP", "None")) != "None":
            prefix, port = service["metadata"]["name"].upper().replace("-", "_"), service["spec"]["ports"][0]
            variables[f"{prefix}_SERVICE_HOST"] = address
            variables[f"{prefix}_SERVICE_PORT"] = str(port["port"])
            variables[f"{prefix}_PORT"] = f"{port['protocol'].lower()}://{address}:{port['port']}"
    return variables
