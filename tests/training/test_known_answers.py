"""Values that can be worked out by hand."""

import pytest
import torch

from kuberl_trainer.algorithms.catalogue import ALGORITHMS
from kuberl_trainer.learning.learner import Learner
from kuberl_trainer.learning.own_feed import OwnFeed
from tests.jobs import sampling_algorithm

CHAIN = {"factory": "known:Chain", "kwargs": {"rewards": [0, 2, 8]}}


@pytest.mark.parametrize("name", ALGORITHMS)
@pytest.mark.parametrize(
    ("environment", "recurrent", "values"),
    [
        pytest.param(CHAIN, False, [3, 6, 8], id="discounting"),
        pytest.param(CHAIN, True, [3, 6, 8], id="discounting with memory"),
        pytest.param({**CHAIN, "kwargs": {**CHAIN["kwargs"], "ending": "both"}}, False, [3, 6, 8], id="both ends"),
        # Taking the time limit for an end would give 1.42.
        pytest.param({"factory": "known:Loop", "kwargs": {"ending": "truncated"}}, False, [2], id="time limit"),
    ],
)
def test_values(name, environment, recurrent, values):
    settings = {
        "gamma": 0.5,
        "batchSize": 32,
        "fragmentLength": 4,
        "learningRate": 0.02,
        "learningRateSchedule": "linear",
    }
    model = {"hidden": [16], **({"recurrent": {"size": 8}} if recurrent else {})}
    algorithm, sampler = sampling_algorithm(environment=environment, algorithm={name: settings}, model=model)
    algorithm.clock.updates_budget = 400 if name == "ppo" else 200
    Learner(algorithm).advance(OwnFeed(algorithm, sampler.env, None), 600, None)

    policy, steps = algorithm.policy, len(values)
    obs = policy.normalizer({"obs": torch.arange(float(steps)).view(-1, 1, 1)})
    features, _ = policy.unroll(obs, torch.zeros(1, policy.state_size), torch.zeros(steps, 1, dtype=torch.bool))
    assert algorithm.critic.value(features).flatten().tolist() == pytest.approx(values, abs=0.15)
