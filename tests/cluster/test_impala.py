"""Asynchronous training on a cluster."""

import json

import pytest

from kuberl_api.kubectl_yaml import read_documents
from tests.cluster.harness import project
from tests.cluster.harness.images.simulated import SIMULATED_IMAGE, simulated
from tests.cluster.jobs import Job

pytestmark = pytest.mark.usefixtures("chart")
START_SECONDS = 180
LAG_CAP = 2
# While one worker stalls the others go on, so its fragment arrives older than the cap allows.
STALLING_ENVIRONMENT = """
import time
from gymnasium.envs.classic_control import CartPoleEnv

class Stalling(CartPoleEnv):
    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps % 500 == 0:
            time.sleep(0.1)
        return super().step(action)
"""


@pytest.mark.long
def test_scaling_from_one_to_four_and_back_keeps_the_attempt_and_the_lag_cap(cluster, namespace, prometheus, tmp_path):
    job = Job(cluster, namespace)
    job.kubectl("create", "configmap", "stalling", f"--from-literal=stalling.py={STALLING_ENVIRONMENT}")
    job.create(
        environment={"factory": "stalling:Stalling"},
        code={"configMap": "stalling"},
        algorithm={"impala": {"batchSize": 256, "fragmentLength": 32, "maxPolicyLag": LAG_CAP}},
        rollout={"replicas": 1, "envsPerWorker": 4},
    )

    def metric(name):
        return prometheus.value(f'{name}{{namespace="{namespace}"}}') or 0

    for replicas in (1, 4, 1):
        job.scale(replicas)
        job.until(lambda count=replicas: metric("kuberl_rollout_workers") == count, "the workers", START_SECONDS)
        goal = metric("kuberl_updates_total") + 30 * replicas
        job.until(lambda goal=goal: metric("kuberl_updates_total") >= goal, f"updates with {replicas} workers")
        assert job.status()["attempt"] == 1
    assert 0 < prometheus.value(f'max_over_time(kuberl_policy_lag_max{{namespace="{namespace}"}}[1h])') <= LAG_CAP

    job.edit(stop={"envSteps": 1})
    job.wait(phase="Succeeded", attempt=1, failedAttempts=0)
    segments = sorted((job.stored_run(tmp_path) / "metrics").glob("*.jsonl"))
    curve = [json.loads(line) for segment in segments for line in segment.read_text().splitlines()]
    assert {line["attempt"] for line in curve} == {1}
    assert 0 < max(line.get("policyLagMax", 0) for line in curve) <= LAG_CAP
    assert sum(line.get("discardedSteps", 0) for line in curve) > 0, "no fragment was late, so the cap was not tested"


@pytest.mark.long
def test_the_two_gpu_example_plans_500_and_reaches_450(process_cluster, namespace):
    """Its sixteen environments are in four workers instead of sixteen, which two cores cannot start in good time."""
    registry = process_cluster.registry
    registry.add(SIMULATED_IMAGE, simulated(registry.find(project.TRAINER_CUDA_IMAGE)))
    file = project.ROOT / "examples" / "impala-two-gpus.yaml"
    (example,) = read_documents(file.read_text(), file.name)
    example["spec"]["learner"]["image"] = SIMULATED_IMAGE
    example["spec"]["rollout"] |= {"workersPerPod": 1, "envsPerWorker": 4}
    process_cluster.apply(example, namespace=namespace)
    job = Job(process_cluster, namespace, example["metadata"]["name"])

    status = job.wait(lambda status: status["updates"] > 0, phase="Running", timeout=2 * START_SECONDS)
    assert status["plan"]["batchSize"] == 500
    assert "512 becomes 500, so as to hold whole fragments of 50 on each of 2 ranks" in status["plan"]["notes"][0]
    assert [each["device"] for each in status["devices"]] == ["cuda:0", "cuda:1"]

    status = job.wait(phase="Succeeded", reason="TargetReached", attempt=1, timeout=3600)
    assert status["meanReturn"] >= 450
