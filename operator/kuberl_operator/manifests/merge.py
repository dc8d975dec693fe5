"""Strategic merge of pod templates, by kubectl's rules. The Python client does not implement it."""

from collections.abc import Iterator
from typing import Any

from kuberl_api.errors import refuse, shown
from kuberl_api.manifests import Manifest

# The lists of a PodSpec that have a patchMergeKey. Any other list is replaced as a whole.
_MERGE_KEYS = {
    "claims": "name",  # kubectl replaces this list, but then a network claim would remove the GPU claims
    "containers": "name",
    "env": "name",
    "ephemeralContainers": "name",
    "hostAliases": "ip",
    "imagePullSecrets": "name",
    "initContainers": "name",
    "ports": "containerPort",
    "resourceClaims": "name",
    "schedulingGates": "name",
    "topologySpreadConstraints": "topologyKey",
    "volumeDevices": "devicePath",
    "volumeMounts": "mountPath",
    "volumes": "name",
}
_DIRECTIVE = "$patch"


def merge(base: Manifest, patch: Manifest, path: str) -> Manifest:
    """Return `base` with `patch` merged in. Errors name `path`.

    `null` removes a field, and `$patch` may be `replace` or `delete`.
    """
    directive = patch.get(_DIRECTIVE, "merge")
    if directive not in ("merge", "replace", "delete"):
        raise refuse(f"{path}.{_DIRECTIVE}", f"must be merge, replace or delete, not {shown(directive)}.")
    if directive == "delete":
        return {}
    result = _copy(base) if directive == "merge" else {}
    for key, value in patch.items():
        before, here = result.get(key), f"{path}.{key}"
        if key == _DIRECTIVE:
            continue
        if value is None:
            result.pop(key, None)
        elif isinstance(before, dict | list) and type(value) is not type(before):
            raise refuse(here, f"must be {'a list' if isinstance(before, list) else 'a mapping'}, not {shown(value)}.")
        elif isinstance(value, dict):
            result[key] = merge(before if isinstance(before, dict) else {}, value, here)
        elif isinstance(value, list) and key in _MERGE_KEYS:
            result[key] = _merge_list(before or [], value, _MERGE_KEYS[key], here)
        else:
            result[key] = _copy(value)
    return result


def _copy(value: Any) -> Any:
    """Copy plain JSON, several times faster than deepcopy."""
    if isinstance(value, dict):
        return {key: _copy(each) for key, each in value.items()}
    return [_copy(each) for each in value] if isinstance(value, list) else value


def _merge_list(base: list[Manifest], patch: list[Any], merge_key: str, path: str) -> list[Manifest]:
    replace = {_DIRECTIVE: "replace"}
    items = {} if replace in patch else {item[merge_key]: item for item in base}
    for position, item in enumerate(patch):
        if item == replace:
            continue
        if not isinstance(item, dict) or not isinstance(name := item.get(merge_key), str | int):
            raise refuse(f"{path}[{position}]", f"must be a mapping that has `{merge_key}`, not {shown(item)}.")
        if item.get(_DIRECTIVE) == "delete":
            items.pop(name, None)
        else:
            items[name] = merge(items.get(name, {}), item, f"{path}[{name}]")
    return list(items.values())


def overridden(part: Any, whole: Any, path: str) -> Iterator[str]:
    """Yield each path at which `whole` no longer has the value that `part` has."""
    merge_key = _MERGE_KEYS.get(path.rpartition(".")[2])
    if isinstance(part, dict) and isinstance(whole, dict):
        for key, value in part.items():
            yield from overridden(value, whole.get(key), f"{path}.{key}")
    elif isinstance(part, list) and isinstance(whole, list) and merge_key:
        items = {item[merge_key]: item for item in whole}
        for item in part:
            yield from overridden(item, items.get(item[merge_key]), f"{path}[{item[merge_key]}]")
    elif part != whole:
        yield path
