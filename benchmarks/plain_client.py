"""Creates jobs, and either waits for their pods or creates all their objects itself. Prints the seconds taken.

Usage: python -m benchmarks.plain_client CLUSTER_DIRECTORY NAMESPACE JOBS operator|itself
"""

import asyncio
import json
import sys
from datetime import UTC, datetime
from time import monotonic

from kuberl_api.job import API_VERSION, PLURAL
from kuberl_operator.decide import decide
from kuberl_operator.observed import Job
from kuberl_operator.settings import Settings
from tests.cluster.harness import project
from tests.cluster.jobs import manifest
from tests.cluster.stand_ins import administrator

AT_ONCE = 32  # as many as the operator has workers
SPEC = {"storage": {"ephemeral": True}, "rollout": {"replicas": 2}}
NAME, UID = "placeholder", "ffffffff-ffff-ffff-ffff-ffffffffffff"
PLURALS = {"Pod": "pods", "Service": "services", "Secret": "secrets", "NetworkPolicy": "networkpolicies"}


def objects_of_one_job(namespace: str) -> str:
    """As JSON, made once, so that the client spends nothing on deciding."""
    metadata = {"name": NAME, "namespace": namespace, "uid": UID, "generation": 1, "resourceVersion": "1"}
    images = {"trainerImage": project.TRAINER_IMAGE, "trainerCudaImage": project.TRAINER_CUDA_IMAGE}
    job = Job.read(manifest(NAME, **SPEC) | {"metadata": metadata})
    writes = decide(job, [], None, datetime.now(UTC), Settings.model_validate(images)).writes
    return json.dumps([write.manifest for write in writes])


async def main(namespace: str, jobs: int, by: str) -> None:
    template, numbers = objects_of_one_job(namespace), iter(range(jobs))
    async with administrator() as api:

        async def create_jobs() -> None:
            for number in numbers:
                name = f"job-{number}"
                job = await api.create(f"/apis/{API_VERSION}/namespaces/{namespace}/{PLURAL}", manifest(name, **SPEC))
                uid = job["metadata"]["uid"]
                filled = template.replace(NAME, name).replace(UID, uid).replace(UID[:8], uid[:8])
                for each in json.loads(filled) if by == "itself" else ():
                    root = "/api/v1" if each["apiVersion"] == "v1" else f"/apis/{each['apiVersion']}"
                    await api.create(f"{root}/namespaces/{namespace}/{PLURALS[each['kind']]}", each)

        async def pods() -> int:
            listed = await api.get(f"/api/v1/namespaces/{namespace}/pods?limit=1")
            return len(listed["items"]) + listed["metadata"].get("remainingItemCount", 0)

        began = monotonic()
        async with asyncio.timeout(1700):
            await asyncio.gather(*(create_jobs() for _ in range(AT_ONCE)))
            while await pods() < 4 * jobs:
                await asyncio.sleep(0.2)
        print(monotonic() - began)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[2], int(sys.argv[3]), sys.argv[4]))
