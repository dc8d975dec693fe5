import pytest
import torch
from gymnasium import spaces as gym
from torch import distributions

from kuberl_api.spec import Model
from kuberl_trainer.algorithms.optimiser import FlatAdam
from kuberl_trainer.common.errors import RunError
from kuberl_trainer.envs.spaces import describe
from kuberl_trainer.hardware.collectives import Collectives
from kuberl_trainer.models.actor_critic import Actor, Critic
from kuberl_trainer.models.distributions import ActionHead
from kuberl_trainer.models.layers import MLP
from kuberl_trainer.models.normalizers import Moments

BOX = gym.Box(-1, 1, (2,))
MIXED = describe(BOX, gym.Tuple([BOX, gym.MultiDiscrete([3, 2, 2])]), "", {})


def reference(outputs, log_std):
    choices = [distributions.Categorical(logits=part) for part in outputs[:, :7].split([3, 2, 2], 1)]
    return [*choices, distributions.Independent(distributions.Normal(outputs[:, 7:], log_std.exp()), 1)]


def test_distributions_agree_with_torch():
    head, other_head = ActionHead(MIXED, 0.5), ActionHead(MIXED, 1.3)
    outputs, other_outputs = torch.randn(2, 50, head.width)
    ours, theirs = head(outputs, None), reference(outputs, head.log_std)
    action = ours.sample()
    parts = [*action[:, :3].unbind(1), action[:, 3:]]
    torch.testing.assert_close(ours.log_prob(action), sum(d.log_prob(x) for d, x in zip(theirs, parts, strict=True)))
    torch.testing.assert_close(ours.entropy(), sum(d.entropy() for d in theirs))
    kl = sum(map(distributions.kl_divergence, theirs, reference(other_outputs, other_head.log_std)))
    torch.testing.assert_close(ours.kl(other_head(other_outputs, None)), kl)


@torch.no_grad()
def test_samples_follow_the_distribution_and_the_mask():
    outputs = torch.tensor([[0.0, 1.0, 9.0, 0.0, 0.0, 0.0, 0.0, 3.0, -3.0]]).expand(20_000, -1)
    mask = torch.tensor([[1, 1, 0, 1, 1, 0, 1]], dtype=torch.bool)
    distribution = ActionHead(MIXED, 0.5)(outputs, mask)
    action = distribution.sample()
    torch.testing.assert_close(action.mean(0), torch.tensor([0.731, 0.5, 1, 3, -3]), atol=0.02, rtol=0)
    torch.testing.assert_close(action[:, 3:].std(0), torch.tensor([0.5, 0.5]), atol=0.02, rtol=0)
    assert action[:, 0].max() == 1
    assert distribution.mode()[0].tolist() == [1, 0, 1, 3, -3]


def test_flat_adam_takes_the_steps_of_torch_adam():
    ours, theirs = MLP(3, [5], 2, "tanh", 1), MLP(3, [5], 2, "tanh", 1)
    theirs.load_state_dict(ours.state_dict())
    flat, plain = FlatAdam(ours.parameters(), Collectives(), 0.01, 0.5), torch.optim.Adam(theirs.parameters(), 0.01)
    for inputs in torch.randn(20, 8, 3):
        flat.step(ours(inputs).square().mean())
        plain.zero_grad()
        theirs(inputs).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        plain.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_the_quick_tanh_is_tanh():
    """On a CPU, a large batch takes tanh from a sigmoid. This network is that activation and nothing else."""
    network, values = MLP(1, [1], 1, "tanh", 1), torch.linspace(-100, 100, 100_001)[:, None].requires_grad_()
    for name, parameter in network.named_parameters():
        parameter.data.fill_(name.endswith("weight"))
    ours, theirs = network(values), values.tanh()
    assert not torch.equal(ours, theirs), "the network used torch's own tanh, so this test would compare it with itself"
    torch.testing.assert_close(ours, theirs, atol=3e-7, rtol=0)
    torch.testing.assert_close(
        *(torch.autograd.grad(result.sum(), values) for result in (ours, theirs)), atol=1e-6, rtol=0
    )


def test_moments_are_those_of_everything_seen():
    moments, batches = Moments((2,)), [1e4 + torch.randn(rows, 3, 2) for rows in (1, 50, 7)]
    for batch in batches:
        moments.update(batch, Collectives())
    everything = torch.cat(batches).flatten(0, 1).double()
    torch.testing.assert_close(moments.mean, everything.mean(0))
    torch.testing.assert_close(moments.variance, everything.var(0, correction=0), rtol=1e-6, atol=0)


def test_new_units_leave_the_critics_values_as_they_were():
    critic, features = Critic(2, MIXED, Model()), torch.randn(10, 2)
    critic.adapt_units(torch.randn(100), Collectives())
    before = critic.value(features)
    critic.adapt_units(50 + 20 * torch.randn(100), Collectives())
    assert critic.units.mean > 20
    torch.testing.assert_close(critic.value(features), before, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("shape", "kind", "channels", "features"),
    [
        ((84, 84, 4), "auto", 4, 512),
        ((4, 84, 84), "nature", 4, 512),
        ((4, 40, 50, 3), "auto", 12, 512),
        ((7, 7, 3), "resnet", 3, 256),
        ((3, 3, 3), "auto", 3, 128),
    ],
)
def test_the_encoder_follows_the_image(shape, kind, channels, features):
    spaces = describe(gym.Box(0, 255, shape, "uint8"), BOX, "", {})
    actor = Actor(spaces, Model.model_validate({"imageEncoder": kind}))
    assert actor.encoder.parts[0].convolutions[0].in_channels == channels
    assert actor.encoder({"obs": torch.zeros(2, *shape, dtype=torch.uint8)}).shape == (2, features)


def test_an_image_too_small_for_the_named_encoder_is_refused():
    with pytest.raises(RunError, match=r"imageEncoder: nature needs 36 pixels a side, and obs has 7\. Use auto"):
        Actor(
            describe(gym.Box(0, 255, (7, 7, 3), "uint8"), BOX, "", {}), Model.model_validate({"imageEncoder": "nature"})
        )
