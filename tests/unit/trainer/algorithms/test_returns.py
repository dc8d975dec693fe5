import gymnasium
import numpy as np
import pytest
import torch
from stable_baselines3.common.buffers import RolloutBuffer
from torchrl.objectives.value.functional import generalized_advantage_estimate, vtrace_advantage_estimate

from kuberl_trainer.algorithms.returns import gae, vtrace

SHAPES = [(1, 3), (7, 4), (100, 5)]


def random_steps(length, width):
    """Reward, value, next value, terminated and truncated. Where an episode ends, the next value is its own."""
    generator = torch.Generator().manual_seed(length)
    reward, final = torch.randn(2, length, width, generator=generator)
    value = torch.randn(length + 1, width, generator=generator)
    terminated, truncated = torch.rand(2, length, width, generator=generator) < 0.15
    return reward, value[:-1], torch.where(terminated | truncated, final, value[1:]), terminated, truncated


def as_torchrl(tensor):
    return tensor.T.unsqueeze(-1)


@pytest.mark.parametrize(
    ("terminated", "truncated", "target"), [(False, True, 10.9), (True, False, 1), (True, True, 1)]
)
def test_only_a_time_limit_bootstraps(terminated, truncated, target):
    steps = (torch.tensor([[value]]) for value in (1.0, 0.0, 10.0, terminated, truncated))
    assert gae(*steps, gamma=0.99, lam=0.95).item() == pytest.approx(target)


@pytest.mark.parametrize(("length", "width"), SHAPES)
def test_gae_agrees_with_stable_baselines3(length, width):
    reward, value, next_value, terminated, truncated = steps = random_steps(length, width)
    done = (terminated | truncated).numpy()
    space = gymnasium.spaces.Discrete(2)
    buffer = RolloutBuffer(length, space, space, "cpu", gae_lambda=0.9, gamma=0.97, n_envs=width)
    # That library adds a time limit's bootstrap to the reward as it samples.
    buffer.rewards[:] = (reward + 0.97 * next_value * (truncated & ~terminated)).numpy()
    buffer.values[:], buffer.episode_starts[1:] = value.numpy(), done[:-1]
    buffer.compute_returns_and_advantage(next_value[-1], done[-1])
    np.testing.assert_allclose(gae(*steps, gamma=0.97, lam=0.9), buffer.advantages, atol=1e-5)


@pytest.mark.parametrize(("length", "width"), SHAPES)
def test_gae_agrees_with_torchrl(length, width):
    reward, value, next_value, terminated, truncated = steps = random_steps(length, width)
    arguments = map(as_torchrl, (value, next_value, reward, terminated | truncated, terminated))
    torch.testing.assert_close(
        as_torchrl(gae(*steps, gamma=0.97, lam=0.9)), generalized_advantage_estimate(0.97, 0.9, *arguments)[0]
    )


@pytest.mark.parametrize(("length", "width"), SHAPES)
@pytest.mark.parametrize(("rho_clip", "trace_clip"), [(1.0, 1.0), (2.0, 0.7)])
def test_vtrace_agrees_with_torchrl(length, width, rho_clip, trace_clip):
    reward, value, next_value, terminated, truncated = steps = random_steps(length, width)
    log_ratio = torch.randn(length, width, generator=torch.Generator().manual_seed(1))
    target, advantage = vtrace(log_ratio, *steps, gamma=0.97, lam=1, rho_clip=rho_clip, trace_clip=trace_clip)

    done = terminated | truncated
    arguments = map(as_torchrl, (log_ratio, torch.zeros_like(log_ratio), value, next_value, reward, done, terminated))
    their_advantage, their_target = vtrace_advantage_estimate(
        0.97, *arguments, rho_thresh=rho_clip, c_thresh=trace_clip
    )
    torch.testing.assert_close(as_torchrl(target), their_target)
    torch.testing.assert_close(as_torchrl(advantage * log_ratio.exp().clamp(max=rho_clip)), their_advantage)


@pytest.mark.parametrize(("length", "width"), SHAPES)
def test_on_policy_vtrace_is_gae(length, width):
    steps = random_steps(length, width)
    target, advantage = vtrace(torch.zeros(length, width), *steps, gamma=0.97, lam=0.9, rho_clip=1, trace_clip=1)
    torch.testing.assert_close(advantage, gae(*steps, gamma=0.97, lam=0.9))
    torch.testing.assert_close(target, advantage + steps[1])
