"""Learning from replay on a cluster."""

import pytest

from kuberl_api.kubectl_yaml import read_documents
from tests.cluster.harness import project
from tests.cluster.jobs import Job

pytestmark = pytest.mark.usefixtures("chart")


@pytest.mark.long
def test_the_apex_example_keeps_its_replay_ratio_while_it_scales(cluster, namespace, prometheus):
    """On CPUs, with one worker of four environments in each pod instead of four of one."""
    file = project.ROOT / "examples" / "apex-ddpg-mountaincar.yaml"
    spec = read_documents(file.read_text(), file.name)[0]["spec"]
    rollout = {"replicas": 2, "envsPerWorker": 4}
    job = Job(cluster, namespace).create(environment=spec["environment"], algorithm=spec["algorithm"], rollout=rollout)

    def metric(name):
        return prometheus.value(f'{name}{{namespace="{namespace}"}}') or 0

    for replicas in (2, 3, 1):
        job.scale(replicas)
        job.until(lambda count=replicas: metric("kuberl_rollout_workers") == count, "the workers", 180)
        goal = metric("kuberl_updates_total") + 200
        job.until(lambda goal=goal: metric("kuberl_updates_total") >= goal, f"updates with {replicas} workers")

    job.edit(stop={"envSteps": 1})
    status = job.wait(phase="Succeeded", attempt=1, failedAttempts=0)
    assert status["updates"] * 256 / (status["envSteps"] - 1000) == pytest.approx(8, rel=0.02)
