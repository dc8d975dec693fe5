"""With their defaults, on-policy algorithms learn the same from rewards and observations of any size."""

import pytest
import torch

from kuberl_trainer.learner.collectors import LocalCollector
from kuberl_trainer.learner.loop import TrainingLoop
from tests.jobs import ON_POLICY, sampling_algorithm, small


def policy_change(name, **scales):
    environment = {"id": "CartPole-v1", "wrappers": [{"factory": "contracts:Scaled", "kwargs": scales}]}
    algorithm, sampler = sampling_algorithm(environment=environment, algorithm=small(name), model={"hidden": [8]})
    before = torch.nn.utils.parameters_to_vector(algorithm.policy.parameters()).detach()
    TrainingLoop(algorithm).advance(LocalCollector(algorithm, sampler.env, None), 60, 6 * 128)
    return torch.nn.utils.parameters_to_vector(algorithm.policy.parameters()).detach() - before


@pytest.mark.parametrize("silent_steps", [0, 40], ids=["dense", "nothing at first"])
@pytest.mark.parametrize("name", ON_POLICY)
def test_the_size_of_rewards_does_not_change_what_is_learned(name, silent_steps):
    usual = policy_change(name, silent_steps=silent_steps)
    for factor in (1e-9, 1e-4, 1e9):
        scaled = policy_change(name, rewards=factor, silent_steps=silent_steps)
        assert (scaled - usual).norm() < 0.01 * usual.norm(), factor


@pytest.mark.parametrize("factor", [1e-9, 1e-5, 1e9])
def test_observations_of_any_size_are_standardised(factor):
    environment = {
        "id": "CartPole-v1",
        "wrappers": [{"factory": "contracts:Scaled", "kwargs": {"observations": factor}}],
    }
    algorithm, sampler = sampling_algorithm(environment=environment)
    obs, normalizer = sampler.sample(32).obs, algorithm.policy.normalizer
    normalizer.update(obs, algorithm.collectives)
    torch.testing.assert_close(normalizer(obs)["obs"].std((0, 1), correction=0), torch.ones(4), atol=1e-3, rtol=0)
