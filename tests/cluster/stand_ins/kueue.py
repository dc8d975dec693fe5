"""Kueue's plain-pod integration, written from its documentation. kueue.yaml plays its webhook.

The quota is a number of pods, in the ConfigMap named as the queue. A Workload of higher priority preempts.
"""

import asyncio
from collections import defaultdict
from contextlib import suppress

from tests.cluster.harness.agent.api import ApiError, timestamp
from tests.cluster.stand_ins import administrator, until_dismissed

KUEUE = "kueue.x-k8s.io"
FINALIZER = f"{KUEUE}/managed"
WORKLOADS = f"/apis/{KUEUE}/v1beta2"


def path_of(pod):
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"


def is_deleted(manifest):
    return "deletionTimestamp" in manifest["metadata"]


def is_admitted(workload):
    return workload["status"]["conditions"][0]["status"] == "True"


class Kueue:
    def __init__(self, api):
        self.api = api

    async def turn(self):
        groups = defaultdict(list)
        for pod in (await self.api.get(f"/api/v1/pods?labelSelector={KUEUE}/queue-name"))["items"]:
            metadata = pod["metadata"]
            name = metadata["labels"].get(f"{KUEUE}/pod-group-name", f"pod-{metadata['uid']}")
            groups[metadata["namespace"], name].append(pod)
        listed = (await self.api.get(f"{WORKLOADS}/workloads"))["items"]
        workloads = {(each["metadata"]["namespace"], each["metadata"]["name"]): each for each in listed}
        for key, pods in groups.items():
            alone = key[1].startswith("pod-")
            total = 1 if alone else int(pods[0]["metadata"]["annotations"][f"{KUEUE}/pod-group-total-count"])
            if alone and is_deleted(pods[0]):  # a group's pods are held for as long as its Workload lasts
                await self.api.patch(
                    path_of(pods[0]), {"metadata": {"$deleteFromPrimitiveList/finalizers": [FINALIZER]}}
                )
            elif key not in workloads and len(pods) == total and not any(map(is_deleted, pods)):
                await self.make_workload(*key, pods)
        waiting = [key for key, workload in workloads.items() if not is_admitted(workload)]
        for key in sorted(waiting, key=lambda key: -workloads[key]["spec"]["priority"]):
            if groups[key] and not any(map(is_deleted, groups[key])) and await self.admit(key, workloads, groups):
                return

    async def make_workload(self, namespace, name, pods):
        owners = [
            {"apiVersion": "v1", "kind": "Pod", **{key: pod["metadata"][key] for key in ("name", "uid")}}
            for pod in pods
        ]
        labels = pods[0]["metadata"]["labels"]
        priority = int(labels.get(f"{KUEUE}/priority-class", "p0")[1:])
        unmet = {"type": "QuotaReserved", "status": "False", "message": "insufficient unused quota for pods"}
        workload = {
            "apiVersion": f"{KUEUE}/v1beta2",
            "kind": "Workload",
            "metadata": {"name": name, "ownerReferences": owners},
            "spec": {"queueName": labels[f"{KUEUE}/queue-name"], "priority": priority, "count": len(pods)},
            "status": {"conditions": [unmet]},
        }
        await self.api.create(f"{WORKLOADS}/namespaces/{namespace}/workloads", workload)

    async def admit(self, key, workloads, groups):
        (namespace, name), spec = key, workloads[key]["spec"]
        quota = await self.api.get(f"/api/v1/namespaces/{namespace}/configmaps/{spec['queueName']}")
        admitted = {
            other: each["spec"] for other, each in workloads.items() if other[0] == namespace and is_admitted(each)
        }
        if sum(each["count"] for each in admitted.values()) + spec["count"] > int(quota["data"]["pods"]):
            for other in (other for other, each in admitted.items() if each["priority"] < spec["priority"]):
                await self.preempt(groups[other])
            return False
        reserved = {"status": {"conditions": [{"type": "QuotaReserved", "status": "True"}]}}
        await self.api.patch(f"{WORKLOADS}/namespaces/{namespace}/workloads/{name}", reserved, "merge-patch")
        for pod in groups[key]:
            await self.api.patch(path_of(pod), {"spec": {"schedulingGates": None}})
        return True

    async def preempt(self, pods):
        condition = {"type": "TerminationTarget", "status": "True", "reason": "StoppedByKueue"}
        for pod in (pod for pod in pods if not is_deleted(pod)):
            status = {"conditions": [condition | {"lastTransitionTime": timestamp()}]}
            await self.api.patch(f"{path_of(pod)}/status", {"status": status})
            await self.api.delete(path_of(pod), pod["metadata"]["uid"], grace_seconds=30)


async def main():
    async with administrator() as api:
        dismissed = asyncio.create_task(until_dismissed())
        while not dismissed.done():
            with suppress(ApiError):  # something changed during the turn
                await Kueue(api).turn()
            await asyncio.sleep(0.3)


if __name__ == "__main__":
    asyncio.run(main())
