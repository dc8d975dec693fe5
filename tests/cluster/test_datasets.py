"""Jobs that train on a dataset in S3 or on a claim."""

import json

import pytest

from tests.cluster.jobs import Job
from tests.datasets import PENDULUM, pendulum_episode, written

pytestmark = pytest.mark.usefixtures("chart")
SECONDS = 240
_UPLOAD = """
import pathlib, sys
from kuberl_trainer.storage.places import open_location
for file in pathlib.Path(sys.argv[1], "data").iterdir():
    open_location(sys.argv[2]).write(f"data/{file.name}", file.read_bytes())
"""


@pytest.mark.long
def test_bc_trains_from_s3_on_two_ranks_and_resumes_after_an_eviction(process_cluster, namespace, s3, tmp_path):
    job, local = Job(process_cluster, namespace), written(tmp_path / "data", map(pendulum_episode, range(40)))
    dataset = job.in_s3(s3) | {"path": "swings"}
    variables = [f"{name}={value}" for name, value in s3.environment.items()]
    process_cluster.run("env", *variables, "python", "-c", _UPLOAD, local["path"], f"{dataset['uri']}/swings")
    job.create(
        environment=PENDULUM,
        dataset=dataset,
        algorithm={"bc": {}},
        learner={"replicas": 2},
        evaluation={"everyUpdates": 200, "episodes": 2},
        checkpoint={"everySeconds": 2},
        stop={"updates": 10**9},
        backoffLimit=0,
    )
    before = job.wait(lambda status: status["checkpoint"] and status["evaluation"], timeout=SECONDS)
    pods = process_cluster.get_all("pods", namespace=namespace)
    assert sorted(pod["metadata"]["labels"]["kuberl.dev/role"] for pod in pods) == ["driver", "learner", "learner"]
    assert ["secretName" in json.dumps(job.pod(role)["spec"]["volumes"]) for role in ("driver", "learner")] == [
        False,
        True,
    ]

    job.evict(job.pod("learner", 1))
    resumed = job.wait(reason="Training", attempt=2, failedAttempts=0, timeout=SECONDS)
    assert resumed["resumedFrom"]["updates"] >= before["checkpoint"]["updates"]
    job.edit(stop={"updates": (updates := job.report()["updates"] + 500)})
    status = job.wait(phase="Succeeded", attempt=2, timeout=SECONDS)
    assert (len(status["devices"]), status["evaluation"]["updates"]) == (2, status["updates"])
    assert status["updates"] >= updates


def test_a_dataset_with_only_a_relative_path_is_refused(process_cluster, namespace):
    job = Job(process_cluster, namespace).create(environment=PENDULUM, dataset={"path": "data"}, algorithm={"bc": {}})
    assert "spec.dataset: has only a relative path" in job.wait(phase="Failed")["message"]
