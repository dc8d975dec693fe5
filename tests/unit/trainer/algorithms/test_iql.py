"""IQL's losses and their gradients, against TorchRL's."""

import pytest
import torch
from gymnasium.spaces import Box
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch import nn
from torch.distributions import Independent, Normal
from torchrl.modules import ProbabilisticActor
from torchrl.objectives import IQLLoss

from kuberl_trainer.envs.spaces import describe
from kuberl_trainer.replay.buffer import Transitions
from tests.jobs import build_algorithm, job

ROWS, OBS, ACTIONS = 64, 5, 2


class Gaussian(Independent):
    def __init__(self, loc, scale):
        super().__init__(Normal(loc, scale), 1)


def plain_copy(mlp):
    hidden, output = (nn.Linear(layer.in_features, layer.out_features) for layer in mlp.layers)
    for own, layer in zip((hidden, output), mlp.layers, strict=True):
        own.load_state_dict(layer.state_dict())
    return nn.Sequential(hidden, nn.ReLU(), output)


class Actor(nn.Module):
    def __init__(self, mlp):
        super().__init__()
        self.network = plain_copy(mlp)

    def forward(self, obs):
        mean, log_std = self.network(obs).chunk(2, -1)
        return mean.tanh(), log_std.exp()


class Critic(nn.Module):
    def __init__(self, mlp):
        super().__init__()
        self.network = plain_copy(mlp)

    def forward(self, obs, action):
        return self.network(torch.cat([obs, action], -1))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.filterwarnings("ignore:No target network updater")
def test_the_losses_and_gradients_agree_with_torchrl(seed):
    torch.manual_seed(seed)
    settings = {"expectile": 0.8, "inverseTemperature": 40, "gamma": 0.9, "rewardScale": 2}
    spec = job(dataset={"path": "d"}, algorithm={"iql": settings}, model={"hidden": [16], "initialStd": 0.5}).spec
    iql = build_algorithm(spec, describe(Box(-9, 9, (OBS,)), Box(-1, 1, (ACTIONS,)), "", {}))
    obs, next_obs, action = torch.randn(ROWS, OBS), torch.randn(ROWS, OBS), 2 * torch.rand(ROWS, ACTIONS) - 1
    reward, done = torch.randn(ROWS), torch.rand(ROWS) < 0.3
    with torch.no_grad():  # so that the advantages have both signs
        iql.value.mlp.output.bias += (iql.critics({"obs": obs}, action).amin(0) - iql.value({"obs": obs})).mean()

    policy = TensorDictModule(Actor(iql.policy.actor.mlp), ["observation"], ["loc", "scale"])
    oracle = IQLLoss(
        ProbabilisticActor(policy, ["loc", "scale"], distribution_class=Gaussian),
        [TensorDictModule(Critic(mlp), ["observation", "action"], ["state_action_value"]) for mlp in iql.critics.mlps],
        TensorDictModule(plain_copy(iql.value.mlp), ["observation"], ["state_value"]),
        loss_function="l2",
        temperature=40,
        expectile=0.8,
    )
    oracle.make_value_estimator(gamma=0.9)
    with torch.no_grad():  # so that it shows if a loss reads the wrong one of a critic and its target
        iql.critics.mlps[0].output.bias += 0.5
        oracle.qvalue_network_params["module", "network", "2", "bias"][0] += 0.5
    following = {
        "observation": next_obs,
        "reward": 2 * reward[:, None],
        "done": done[:, None],
        "terminated": done[:, None],
    }
    theirs = oracle(TensorDict({"observation": obs, "action": action, "next": following}, [ROWS]))
    ours = iql.losses(Transitions({"obs": obs}, action, reward, 0.9 * ~done, {"obs": next_obs}))

    for own, name in ((ours.value_loss, "qvalue"), (ours.expectile_loss, "value"), (ours.policy_loss, "actor")):
        torch.testing.assert_close(own, theirs[f"loss_{name}"], rtol=1e-4, atol=1e-6)
    (ours.value_loss + ours.expectile_loss + ours.policy_loss).backward()
    (theirs["loss_qvalue"] + theirs["loss_value"] + theirs["loss_actor"]).backward()
    pairs = [
        (iql.value.mlp.hidden[0].weight.grad, oracle.value_network_params["module", "0", "weight"].grad),
        (
            iql.critics.mlps[1].hidden[0].weight.grad,
            oracle.qvalue_network_params["module", "network", "0", "weight"].grad[1],
        ),
        (
            iql.policy.actor.mlp.output.bias.grad,
            oracle.actor_network_params["module", "0", "module", "network", "2", "bias"].grad,
        ),
    ]
    for own, other in pairs:
        torch.testing.assert_close(own, other, rtol=1e-3, atol=1e-5)
