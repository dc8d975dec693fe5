"""Values that can be worked out by hand."""

import pytest
import torch

from kuberl_trainer.algorithms.dreamer.maths import two_hot_mean
from kuberl_trainer.learner.collectors import LocalCollector
from kuberl_trainer.learner.loop import TrainingLoop
from tests.jobs import CONTINUOUS_ONLY, ON_POLICY, sampling_algorithm

CHAIN = {"factory": "known:Chain", "kwargs": {"rewards": [0, 2, 8]}}


@pytest.mark.parametrize("name", ON_POLICY)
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
    TrainingLoop(algorithm).advance(LocalCollector(algorithm, sampler.env, None), 600, None)

    policy, steps = algorithm.policy, len(values)
    obs = policy.normalizer({"obs": torch.arange(float(steps)).view(-1, 1, 1)})
    features, _ = policy.unroll(obs, torch.zeros(1, policy.state_size), torch.zeros(steps, 1, dtype=torch.bool))
    assert algorithm.critic.value(features).flatten().tolist() == pytest.approx(values, abs=0.15)


REPLAYED = [
    pytest.param(CHAIN, [3, 6, 8], id="discounting"),
    pytest.param({"factory": "known:Loop", "kwargs": {"ending": "truncated"}}, [2], id="time limit"),
]


def replayed(name, environment, updates, model, **settings):
    environment = environment | {"kwargs": environment["kwargs"] | {"continuous": name in CONTINUOUS_ONLY}}
    settings = {"gamma": 0.5, "batchSize": 64, "replayRatio": 16, "learningStarts": 200} | settings
    algorithm, sampler = sampling_algorithm(environment=environment, algorithm={name: settings}, model=model)
    algorithm.clock.updates_budget = updates
    TrainingLoop(algorithm).advance(LocalCollector(algorithm, sampler.env, None), 600, None)
    return algorithm


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("dqn", {"nStep": 1}),
        ("dqn", {"nStep": 3, "replay": {"prioritized": True}}),
        ("ddpg", {"nStep": 2, "twinCritics": True, "replay": {"prioritized": True}}),
        ("sac", {"initialTemperature": 1e-6, "tuneTemperature": False}),
    ],
    ids=["dqn", "ape-x dqn", "ape-x ddpg", "sac"],
)
@pytest.mark.parametrize(("environment", "values"), REPLAYED)
def test_action_values(name, settings, environment, values):
    algorithm = replayed(name, environment, 400, {"hidden": [32]}, learningRate=0.02, tau=0.1, **settings)
    obs = algorithm.policy.normalizer({"obs": torch.arange(float(len(values)))[:, None]})
    found = (
        algorithm.policy.best_value(obs) if name == "dqn" else algorithm.critics(obs, torch.zeros(len(values), 1))[0]
    )
    assert found.tolist() == pytest.approx(values, abs=0.25)


@pytest.mark.parametrize(("environment", "values"), REPLAYED)
def test_imagined_values(environment, values):
    rates = {"worldModelLearningRate": 5e-3, "criticLearningRate": 5e-3}
    dreamer = replayed("dreamerv3", environment, 300, {}, size="tiny", sequenceLength=4, horizon=4, **rates)
    state, found = torch.zeros(1, dreamer.policy.state_size), []
    for step in range(len(values)):
        state = dreamer.policy.act({"obs": torch.tensor([[float(step)]])}, state, torch.tensor([not step]), False).state
        found.append(two_hot_mean(dreamer.critic(state[:, : dreamer.policy.size.features])).item())
    assert found == pytest.approx(values, rel=0.15)
