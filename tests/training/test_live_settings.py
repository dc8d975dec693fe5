"""Settings that may be edited while a job runs, or as it resumes."""

import numpy as np
import pytest

from kuberl_api.errors import InvalidSpec
from kuberl_api.loading import overridden
from kuberl_trainer.driver.status import JobVersion
from kuberl_trainer.inference.load import open_policy
from kuberl_trainer.learner.learner import Learner
from kuberl_trainer.local.train import train
from tests.jobs import CONTINUOUS_ONLY, ONLINE, TOYS, curve_of, job, small, train_serially

EVERY_SETTING = [
    (name, key) for name in ONLINE for key in job(algorithm={name: {}}).spec.algorithm.settings.live_values
]


def small_job(name, updates, **settings):
    environment = {"id": "Pendulum-v1" if name in CONTINUOUS_ONLY else "CartPole-v1"}
    algorithm = {name: small(name)[name] | ({"epochs": 3} if "ppo" in name else {}) | settings}
    return job(environment=environment, algorithm=algorithm, rollout={"replicas": 0}, stop={"updates": updates})


def state_of(directory):
    return open_policy(directory, "latest").checkpoint.state


def is_same(first, second):
    return all(np.array_equal(first[key], second[key]) for key in first)


@pytest.mark.parametrize(("name", "setting"), EVERY_SETTING)
def test_an_edit_before_the_first_update_trains_as_if_the_job_had_begun_with_it(name, setting, tmp_path, monkeypatch):
    usual = small_job(name, 3)
    edited = small_job(name, 3, **{setting: 0.01 if setting == "clipRange" else 0.02})
    train(usual, tmp_path / "usual", serial=True)
    train(edited, tmp_path / "begun", serial=True)
    versions, begin = [JobVersion(usual)], Learner._begin

    def edit_once_built(self, algorithm):
        begin(self, algorithm)
        versions.append(JobVersion(edited))

    monkeypatch.setattr(Learner, "_begin", edit_once_built)
    train(usual, tmp_path / "edited", serial=True, read_job=lambda: versions[-1])
    assert is_same(state_of(tmp_path / "edited"), state_of(tmp_path / "begun"))
    assert not is_same(state_of(tmp_path / "edited"), state_of(tmp_path / "usual"))
    assert curve_of(tmp_path / "edited")[-1][f"settings/{setting}"] in (0.01, 0.02)


@pytest.mark.parametrize("name", ["ppo", "sac"])
def test_a_resumed_run_takes_a_new_learning_rate_and_keeps_it(name, tmp_path):
    for updates, rate in ((3, 1e-3), (6, 5e-4), (9, 5e-4)):
        train(small_job(name, updates, learningRate=rate), tmp_path, str(TOYS), serial=True)
        rates = [float(value) for key, value in state_of(tmp_path).items() if key.endswith("optimiser.learning_rate")]
        assert set(rates) == {float(np.float32(rate))}
    by_attempt = {line["attempt"]: line.get("settings/learningRate") for line in curve_of(tmp_path)}
    assert by_attempt == {1: None, 2: 5e-4, 3: 5e-4}


def test_a_run_that_has_ended_is_not_relabelled_with_a_rate_that_it_never_used(tmp_path):
    train_serially(tmp_path, algorithm=small("ppo"))
    with pytest.raises(InvalidSpec, match=r"learningRate: differs .* would train nothing"):
        train(
            overridden(job(algorithm=small("ppo")), ["algorithm.ppo.learningRate=0.5", "stop.envSteps=999"]),
            tmp_path,
            serial=True,
        )
