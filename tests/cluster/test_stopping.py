"""Pods that are told to stop: they close their environments, and one that is starting does not wait."""

import re
from collections import Counter

import pytest

from tests.cluster.harness import project
from tests.cluster.jobs import Job

pytestmark = [pytest.mark.usefixtures("chart"), pytest.mark.long]
SECONDS = 300


def licence_server(job):
    """Return its URL. Its log has a line for each request."""
    container = {
        "name": "server",
        "image": project.PYTHON_IMAGE,
        "command": ["python", "-um", "http.server", "8000"],
        "readinessProbe": {"tcpSocket": {"port": 8000}, "periodSeconds": 1},
    }
    spec = {"containers": [container], "terminationGracePeriodSeconds": 0}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "licences"}, "spec": spec}
    job.cluster.apply(pod, namespace=job.namespace)
    job.kubectl("wait", "pod/licences", "--for=condition=Ready", "--timeout=60s")
    return f"http://{job.kubectl('get', 'pod/licences', '--output=jsonpath={.status.podIP}')}:8000"


def test_environments_are_closed_on_scale_down_suspend_and_finish(cluster, namespace):
    job = Job(cluster, namespace)

    def wait_for_licences(taken, returned):
        def counted():
            requests = Counter(re.findall(r"GET /\?(\w+)", job.kubectl("logs", "licences")))
            return (requests["take"], requests["return"]) == (taken, returned)

        job.until(counted, f"{taken} licences taken and {returned} returned", SECONDS)

    job.create(
        environment={"factory": "leased:Licensed", "kwargs": {"server": licence_server(job)}},
        code=job.with_toys(),
        algorithm={"ppo": {"batchSize": 256, "epochs": 1}},
        rollout={"envsPerWorker": 2},
        backoffLimit=0,
    )
    job.wait(phase="Running", reason="Training", timeout=SECONDS)
    job.scale(0)  # the learner then samples for itself
    wait_for_licences(4, 2)
    job.edit(suspend=True)
    job.wait_for_pods()
    wait_for_licences(4, 4)
    job.edit(suspend=False, rollout={"replicas": 1})
    job.wait(phase="Running", reason="Training", attempt=2, timeout=SECONDS)
    job.edit(stop={"envSteps": 1})
    job.wait(phase="Succeeded", failedAttempts=0)
    wait_for_licences(6, 6)


def test_a_job_that_is_suspended_while_its_pods_start_does_not_use_its_grace_period(cluster, namespace):
    patient = {"podTemplate": {"spec": {"terminationGracePeriodSeconds": 3600}}}
    job = Job(cluster, namespace).create(driver=patient, learner=patient, rollout=patient, backoffLimit=0)
    job.until(lambda: any(pod["status"]["phase"] == "Running" for pod in job.pods().values()), "a pod to run", SECONDS)
    job.edit(suspend=True)
    job.wait_for_pods()
    job.wait(phase="Suspended", envSteps=0, failedAttempts=0)
