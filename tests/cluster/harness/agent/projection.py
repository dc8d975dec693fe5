"""A configMap, secret, downwardAPI or projected volume: files that follow the API."""

import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

from tests.cluster.harness.agent import values
from tests.cluster.harness.agent.api import ApiError, Manifest
from tests.cluster.harness.agent.state import PodState


class _File(NamedTuple):
    content: bytes
    mode: int


class Projection:
    def __init__(self, pod: PodState, volume: Manifest, directory: Path) -> None:
        self._pod = pod
        self._directory = directory
        (kind,) = volume.keys() - {"name"}
        self._sources = volume[kind].get("sources", []) if kind == "projected" else [{kind: volume[kind]}]
        self._default_mode = volume[kind]["defaultMode"]
        self._tokens: dict[str, bytes] = {}
        self._written: dict[str, _File] | None = None

    async def refresh(self) -> None:
        files = {}
        for source in self._sources:
            ((kind, options),) = source.items()
            files |= await self._files_of(kind, options)
        if files != self._written:
            self._write(files)
            self._written = files

    async def _files_of(self, kind: str, options: Manifest) -> dict[str, _File]:
        if kind == "serviceAccountToken":
            contents = [(options, await self._token(options))]
        elif kind == "downwardAPI":
            contents = [(item, values.downward(self._pod, item).encode()) for item in options.get("items", [])]
        else:
            data = await values.stored(self._pod, f"{kind.lower()}s", options)
            items = options.get("items") or [{"key": key, "path": key} for key in data]
            if not options.get("optional") and (missing := [item["key"] for item in items if item["key"] not in data]):
                raise ApiError(404, f"{kind} references non-existent key: {missing[0]}")
            contents = [(item, data[item["key"]]) for item in items if item["key"] in data]
        return {item["path"]: _File(content, item.get("mode", self._default_mode)) for item, content in contents}

    async def _token(self, options: Manifest) -> bytes:
        pod = self._pod
        if options["path"] not in self._tokens:
            request = {
                "audiences": [options["audience"]] if "audience" in options else [],
                "expirationSeconds": options["expirationSeconds"],
                "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid},
            }
            path = f"{pod.namespace_path}/serviceaccounts/{pod.spec['serviceAccountName']}/token"
            self._tokens[options["path"]] = (await pod.api.create(path, {"spec": request}))["status"]["token"].encode()
        return self._tokens[options["path"]]

    def _write(self, files: dict[str, _File]) -> None:
        """As a kubelet does: each name links into `..data`, itself a link, and one rename changes them all."""
        version = Path(tempfile.mkdtemp(prefix="..", dir=self._directory))
        version.chmod(0o755)
        fs_group = self._pod.spec["securityContext"].get("fsGroup")
        for name, (content, mode) in files.items():
            (version / name).parent.mkdir(parents=True, exist_ok=True)
            (version / name).write_bytes(content)
            (version / name).chmod(mode if fs_group is None else mode | 0o440)
            shutil.chown(version / name, group=fs_group or 0)

        data, draft = self._directory / "..data", self._directory / "..data_tmp"
        previous = data.resolve() if data.exists() else None
        draft.symlink_to(version.name)
        draft.replace(data)
        old, new = ({Path(name).parts[0] for name in names} for names in (self._written or {}, files))
        for name in new - old:
            (self._directory / name).symlink_to(f"..data/{name}")
        for name in old - new:
            (self._directory / name).unlink()
        if previous:
            shutil.rmtree(previous)
