from itertools import pairwise

import pytest
import torch
from gymnasium.spaces import Box, Discrete
from torch import distributions
from torchrl.objectives.value.functional import td_lambda_return_estimate

from kuberl_api.algorithms.dreamerv3 import DreamerV3Settings
from kuberl_trainer.algorithms.dreamer import maths
from kuberl_trainer.algorithms.dreamer.autoencoder import Decoder
from kuberl_trainer.algorithms.dreamer.layers import SIZES
from kuberl_trainer.algorithms.dreamer.policy import DreamerPolicy
from kuberl_trainer.envs.spaces import describe
from tests.jobs import sampling_algorithm, small


@pytest.mark.parametrize("value", [0.0, 0.03, -7.0, 12_345.0])
def test_a_head_that_minimises_the_two_hot_loss_predicts_its_target(value):
    logits = torch.zeros(maths.BINS, requires_grad=True)
    (gradient,) = torch.autograd.grad(maths.two_hot_loss(logits, torch.tensor(value)), logits)
    two_hot = (1 / maths.BINS - gradient).where(gradient < 0, 0)
    assert 1 <= two_hot.count_nonzero() <= 2
    assert maths.two_hot_mean(two_hot.log()).item() == pytest.approx(value, rel=1e-4, abs=1e-5)


def test_a_zeroed_head_predicts_exactly_zero():
    assert maths.two_hot_mean(torch.zeros(maths.BINS)) == 0


def test_lambda_returns_agree_with_torchrl():
    reward, value = torch.randn(2, 15, 6)
    ended = torch.rand(15, 6) < 0.2
    theirs = td_lambda_return_estimate(0.97, 0.9, *(each.T[..., None] for each in (value, reward, ended, ended)))
    torch.testing.assert_close(maths.lambda_returns(reward, 0.97 * ~ended, value, 0.9), theirs[..., 0].T)


def test_the_kl_is_balanced_and_has_free_bits():
    posterior_logits, prior_logits = (torch.randn(5, 4, 8, requires_grad=True) for _ in range(2))
    posterior, prior = maths.unimix(posterior_logits * 3, -2), maths.unimix(prior_logits, -2)
    plain = distributions.kl_divergence(*(distributions.Categorical(each.mT) for each in (posterior, prior))).sum(1)
    loss, divergence = maths.balanced_kl(posterior, prior)
    torch.testing.assert_close(divergence, plain)
    ours, theirs = (torch.autograd.grad(each.sum(), [posterior, prior], retain_graph=True) for each in (loss, plain))
    centred = [[each - each.mean(1, keepdim=True) for each in gradients] for gradients in (ours, theirs)]
    torch.testing.assert_close(centred[0], [0.1 * centred[1][0], 0.5 * centred[1][1]], atol=1e-4, rtol=1e-4)
    assert posterior.min() >= 0.01 / 4
    assert not torch.autograd.grad(maths.balanced_kl(prior * 1, prior)[0].sum(), prior_logits)[0].any()


def test_latents_are_one_hot_draws_with_the_gradient_of_their_chances():
    chances = torch.tensor([0.1, 0.2, 0.7]).view(1, 3, 1).expand(4000, 3, 5).requires_grad_()
    drawn = maths.straight_through(chances)
    assert drawn.unique().tolist() == [0, 1]
    assert drawn.mean((0, 2)).tolist() == pytest.approx([0.1, 0.2, 0.7], abs=0.015)
    assert torch.autograd.grad(drawn.sum(), chances)[0].unique().tolist() == [1]


@pytest.mark.parametrize(
    "environment",
    [
        *({"factory": "puzzles:Read", "kwargs": {"kind": kind}} for kind in ("nested", "7x7x3", "3x12x20")),
        *({"factory": "puzzles:Act", "kwargs": {"kind": kind}} for kind in ("tuple", "bounded box", "multi-discrete")),
        {"factory": "puzzles:Masked", "kwargs": {"where": "info"}},
    ],
    ids=lambda environment: str(*environment["kwargs"].values()),
)
def test_an_update_moves_every_network_in_every_kind_of_space(environment):
    dreamer, sampler = sampling_algorithm(environment=environment, algorithm=small("dreamerv3"))
    before = {key: tensor.clone() for key, tensor in dreamer.state_dict().items()}
    dreamer.ingest(sampler.sample(16))
    dreamer.train(3)
    still = [key for key, tensor in dreamer.state_dict().items() if torch.equal(tensor, before[key])]
    assert [key for key in still if "learning_rate" not in key and "slow_critic" not in key] == []


def test_every_size_builds_and_each_is_larger_than_the_last():
    spaces, counts = describe(Box(0, 255, (64, 64, 3), "uint8"), Discrete(6), "", {}), []
    for size in SIZES:
        with torch.device("meta"):
            policy = DreamerPolicy(DreamerV3Settings.model_validate({"size": size}), spaces)
            obs, state = {"obs": torch.zeros(2, 64, 64, 3, dtype=torch.uint8)}, torch.zeros(2, policy.state_size)
            state = policy.act(obs, state, torch.ones(2, dtype=torch.bool), explore=False).state
            decoder = Decoder(policy.targets.shapes, policy.size)
            assert decoder.loss(state[:, : policy.size.features], policy.targets(obs)).shape == (2,)
        counts.append(sum(weights.numel() for network in (policy, decoder) for weights in network.parameters()))
    assert all(larger > 1.8 * smaller for smaller, larger in pairwise(counts))
