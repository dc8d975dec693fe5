"""The default StorageClass. Its volumes behave like cloud disks: empty, owned by root, and on one node at a time."""

import asyncio
import shutil
from pathlib import Path

from tests.cluster.harness.agent.api import Api, ApiError, Manifest
from tests.cluster.harness.agent.state import NotYetError, PodState

STORAGE_CLASS = "standard"
_PROVISIONER = "node-agent.test/directory"
_PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"
_VOLUMES = "/api/v1/persistentvolumes"


class Claims:
    def __init__(self, api: Api, directory: Path, tasks: asyncio.TaskGroup) -> None:
        self._api = api
        self._directory = directory
        self._tasks = tasks
        self._users: dict[str, set[PodState]] = {}  # by volume name

    async def register(self) -> None:
        annotations = {"storageclass.kubernetes.io/is-default-class": "true"}
        storage_class = {
            "metadata": {"name": STORAGE_CLASS, "annotations": annotations},
            "provisioner": _PROVISIONER,
            "volumeBindingMode": "WaitForFirstConsumer",
        }
        await self._api.create("/apis/storage.k8s.io/v1/storageclasses", storage_class)

    def on_claim(self, claim: Manifest) -> None:
        asked = claim["metadata"].get("annotations", {}).get("volume.kubernetes.io/storage-provisioner")
        directory = self._directory / f"pvc-{claim['metadata']['uid']}"
        if asked == _PROVISIONER and not claim["spec"].get("volumeName") and not directory.exists():
            directory.mkdir(mode=0o755, parents=True)
            self._tasks.create_task(self._api.create(_VOLUMES, _volume_for(claim, directory)))

    def on_volume(self, volume: Manifest) -> None:
        metadata = volume["metadata"]
        unwanted = volume["status"]["phase"] == "Released" and "deletionTimestamp" not in metadata
        if unwanted and _is_ours(volume) and volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete":
            shutil.rmtree(self._directory / metadata["name"], ignore_errors=True)
            self._tasks.create_task(self._api.delete(f"{_VOLUMES}/{metadata['name']}", metadata["uid"]))

    async def attach(self, pod: PodState, claim_name: str) -> Path:
        claim = await pod.read("persistentvolumeclaims", claim_name)
        if not (name := claim["spec"].get("volumeName")):
            raise ApiError(409, f'claim "{claim_name}" is not bound')
        volume = await self._api.get(f"{_VOLUMES}/{name}")
        if not _is_ours(volume):
            raise NotYetError("UnmodelledField", f'The node agent mounts only volumes of the class "{STORAGE_CLASS}".')
        users = self._users.setdefault(name, set())
        is_shared = {"ReadWriteMany", "ReadOnlyMany"} & set(volume["spec"]["accessModes"])
        if not is_shared and (others := sorted(user.name for user in users if user.node != pod.node)):
            message = f'Multi-Attach error for volume "{name}" Volume is already used by pod(s) {", ".join(others)}'
            raise NotYetError("FailedAttachVolume", message)
        users.add(pod)
        return self._directory / name

    def detach(self, pod: PodState) -> None:
        for users in self._users.values():
            users.discard(pod)


def _is_ours(volume: Manifest) -> bool:
    return volume["metadata"].get("annotations", {}).get(_PROVISIONED_BY) == _PROVISIONER


def _volume_for(claim: Manifest, directory: Path) -> Manifest:
    return {
        "metadata": {"name": directory.name, "annotations": {_PROVISIONED_BY: _PROVISIONER}},
        "spec": {
            "accessModes": claim["spec"]["accessModes"],
            "capacity": claim["spec"]["resources"]["requests"],
            "claimRef": {key: claim["metadata"][key] for key in ("namespace", "name", "uid")},
            "hostPath": {"path": str(directory)},
            "persistentVolumeReclaimPolicy": "Delete",
            "storageClassName": claim["spec"]["storageClassName"],
        },
    }
