"""bc and iql on the second of two GPUs."""

import numpy as np
import pytest
import torch

from kuberl_trainer.learner.loop import TrainingLoop
from tests.devices.bench import TEST_GPU, drive, forbidding_waits, stored, succeeded
from tests.jobs import job

pytestmark = pytest.mark.gpu
GPU = torch.device("cuda", TEST_GPU)
NOISE = "tests.devices.environments:Noise"


@pytest.fixture
def no_waits(monkeypatch):
    """A dataset's first update asks the normaliser whether it has been fitted."""
    train = TrainingLoop._train

    def train_without_waiting(loop, updates):
        if not loop.algorithm.version:
            return train(loop, updates)
        with forbidding_waits():
            return train(loop, updates)

    monkeypatch.setattr(TrainingLoop, "_train", train_without_waiting)


def dataset_of(directory, environment, machine):
    if machine is None:
        pytest.importorskip("minari", reason="this GPU machine lacks the [datasets] extra")
    from tests.datasets import recorded

    return recorded(directory / "data", environment, episodes=20)


def trains_and_resumes(directory, machine, **spec):
    spec, states = spec | {"learner": spec.get("learner", {}) | {"gpusPerPod": 1}, "evaluation": {"episodes": 2}}, []
    for updates in (3, 6):
        report = succeeded(drive(job(stop={"updates": updates}, **spec), directory))
        assert (report.updates, report.devices[0].device, report.evaluation.episodes) == (updates, str(GPU), 2)
        states.append(stored(directory).checkpoints.newest()[1].state)
    assert all(np.any(states[0][key] != states[1][key]) for key in states[0] if "mlp.output.weight" in key)
    assert machine is None or machine.touched == {GPU}


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("name", ["bc", "iql"])
def test_a_job_trains_on_a_dataset(name, continuous, machine, no_waits, tmp_path):
    environment = {"factory": NOISE, "kwargs": {"nested": continuous, "continuous": continuous}}
    model = {"hidden": [8]} | ({"recurrent": {"size": 8}} if name == "bc" and continuous else {})
    spec = {"environment": environment, "algorithm": {name: {"batchSize": 64}}, "model": model}
    trains_and_resumes(tmp_path / "run", machine, dataset=dataset_of(tmp_path, environment, machine), **spec)


@pytest.mark.parametrize("environment", [{"factory": NOISE}, {"vectorFactory": "tests.devices.environments:Drift"}])
def test_a_rank_samples_with_a_recurrent_teacher_on_its_gpu(environment, machine, no_waits, tmp_path):
    spec = {"environment": environment, "rollout": {"replicas": 0}, "learner": {"gpusPerPod": 1}}
    algorithm, model = {"ppo": {"batchSize": 128}}, {"hidden": [8], "recurrent": {"size": 8}}
    succeeded(drive(job(algorithm=algorithm, model=model, stop={"updates": 1}, **spec), tmp_path / "teacher"))
    algorithm = {"bc": {"teacher": {"run": {"path": str(tmp_path / "teacher")}}}}
    trains_and_resumes(tmp_path / "run", machine, algorithm=algorithm, **spec)


@pytest.mark.parametrize("name", ["bc", "iql"])
def test_an_update_on_a_dataset_is_compiled(name, machine, tmp_path):
    torch.compiler.reset()
    spec = {"environment": {"factory": NOISE, "kwargs": {"continuous": True}}, "model": {"hidden": [8]}}
    spec["dataset"], states = dataset_of(tmp_path, spec["environment"], machine), []
    for compiles in (True, False):
        learner, algorithm = {"gpusPerPod": 1, "compile": compiles}, {name: {"learningRateSchedule": "linear"}}
        training = job(algorithm=algorithm, learner=learner, stop={"updates": 8}, **spec)
        assert succeeded(drive(training, tmp_path / str(compiles))).notices == []
        states.append(stored(tmp_path / str(compiles)).checkpoints.newest()[1].state)
    torch.testing.assert_close(*states, rtol=1e-3, atol=1e-4)
    assert machine is None or machine.graph_replays == 4  # the first four updates lead to the capture
