"""The NumPy policy and the stacked MLP agree with plain torch."""

import pytest
import torch
from gymnasium import spaces as gym

from kuberl_api.spec import Model
from kuberl_trainer.envs.spaces import describe
from kuberl_trainer.fastpath.numpy_policy import numpy_policy
from kuberl_trainer.hardware.collectives import Collectives
from kuberl_trainer.models.actor_critic import Actor
from kuberl_trainer.models.layers import MLP
from kuberl_trainer.spaces import MASK

BOX = gym.Box(-9, 9, (3,))
MASKED = gym.Dict({"a": BOX, "b": gym.MultiBinary(2), "action_mask": gym.MultiBinary(4)})


@pytest.mark.parametrize(("shape", "hidden", "outputs"), [((200, 4), [16, 8], 2), ((20, 9, 30), [8], 12)])
def test_the_stacked_tanh_network_agrees_with_autograd(shape, hidden, outputs):
    network, values = MLP(shape[-1], hidden, outputs, "tanh", 1.0), torch.randn(shape, requires_grad=True)
    plain = values
    for layer in network.layers[:-1]:
        plain = layer(plain).tanh()
    plain, quick, slope = network.output(plain), network(values), torch.randn(*shape[:-1], outputs)
    assert "_TanhNetwork" in str(quick.grad_fn if len(shape) == 2 else quick.grad_fn.next_functions)
    torch.testing.assert_close(quick, plain)
    leaves = [values, *network.parameters()]
    torch.testing.assert_close(*(torch.autograd.grad(y, leaves, slope) for y in (quick, plain)), atol=1e-4, rtol=1e-4)


def chosen(observation_space, action_space, explore, rows=3, activation="tanh"):
    """Each row of observations is the same. Gives what NumPy did with them, and torch's distribution."""
    spaces = describe(observation_space, action_space, "action_mask", {})
    actor = Actor(spaces, Model(hidden=[8, 8], activation=activation, initialStd=0.5))
    actor.mlp.output.weight.data.normal_()
    row = {leaf.key: 30 * torch.randn(5, *leaf.shape) for leaf in spaces.inputs}
    actor.normalizer.update({key: value[None] / 20 + 1 for key, value in row.items()}, Collectives())
    if observation_space is MASKED:
        row[MASK] = torch.tensor([[True, False, True, False]] * 5)
    with torch.no_grad():
        act = actor.act(row, torch.zeros(5, 0), torch.zeros(5, dtype=torch.bool), explore=False)
    action = torch.zeros(rows, *act.action.shape)
    fast = numpy_policy(actor, {key: x.expand(rows + 1, *x.shape).clone() for key, x in row.items()}, action, explore)
    for t in range(rows):
        fast.act(t)
    return action, fast.extras["outputs"], act


@pytest.mark.parametrize("activation", ["tanh", "relu"])
@pytest.mark.parametrize(
    ("observation_space", "action_space"),
    [(BOX, BOX), (MASKED, gym.Discrete(4)), (BOX, gym.Tuple([BOX, gym.MultiDiscrete([3, 2, 2])]))],
)
def test_acting_in_numpy_agrees_with_torch(observation_space, action_space, activation):
    action, outputs, act = chosen(observation_space, action_space, False, activation=activation)
    torch.testing.assert_close(outputs[-1], act.extras["outputs"], atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(action[-1], act.action, atol=1e-4, rtol=1e-4)


def test_exploring_in_numpy_follows_the_distribution():
    action, outputs, _ = chosen(MASKED, gym.Discrete(4), True, rows=4000)
    assert set(action.unique().tolist()) == {0, 2}
    torch.testing.assert_close(action.mean(0)[:, 0] / 2, outputs[0][:, [0, 2]].softmax(1)[:, 1], atol=0.04, rtol=0)
    action, outputs, _ = chosen(BOX, BOX, True, rows=4000)
    assert ((action - outputs).mean(), (action - outputs).std()) == pytest.approx((0, 0.5), abs=0.02)
