"""The networks of DQN, DDPG, SAC and IQL. Each has its own encoder.

They are small, and run at every environment step or minibatch. So they call their submodules' `forward` directly, which
is faster but skips hooks.
"""

import torch
from torch import Tensor, nn

from kuberl_api.algorithms.q_learning import Distributional
from kuberl_api.spec import Model
from kuberl_trainer.common.errors import UNSUPPORTED_SPACE, run_error
from kuberl_trainer.models.encoders import make_encoder
from kuberl_trainer.models.layers import MLP
from kuberl_trainer.models.value_heads import make_head
from kuberl_trainer.spaces import Spaces


def _mlp(inputs: int, outputs: int, model: Model, hidden: list[int] | None, default: list[int]) -> MLP:
    return MLP(
        inputs, default if hidden is None else hidden, outputs, model.activation or "relu", None, model.layer_norm
    )


class Network(nn.Module):
    """An encoder and an MLP, which map each observation to `outputs` numbers."""

    def __init__(self, spaces: Spaces, model: Model, outputs: int) -> None:
        super().__init__()
        self.encoder = make_encoder(spaces.of_policy, model)
        self.mlp = _mlp(
            self.encoder.width, outputs, model, model.hidden, [] if spaces.of_policy.only_images else [256, 256]
        )

    def forward(self, obs: dict[str, Tensor]) -> Tensor:
        return self.mlp.forward(self.encoder.forward(obs))


class Critics(nn.Module):
    """Q-networks that share an encoder. They map observations and actions to Q-values [critics, N]."""

    def __init__(self, spaces: Spaces, model: Model, count: int, distributional: Distributional | None = None) -> None:
        super().__init__()
        self.head = make_head(distributional)
        self.encoder = make_encoder(spaces.of_critic, model)
        width = self.encoder.width + sum(spaces.choices) + spaces.continuous  # each discrete choice is one-hot
        self._mlps = [_mlp(width, self.head.width, model, model.critic_hidden, [256, 256]) for _ in range(count)]
        self.mlps = nn.ModuleList(self._mlps)

    def forward(self, obs: dict[str, Tensor], action: Tensor, only_first: bool = False) -> Tensor:
        return self.head.value(self.outputs(obs, action, only_first))

    def outputs(self, obs: dict[str, Tensor], action: Tensor, only_first: bool = False) -> Tensor:
        """Return the networks' outputs [critics, N, width], which `head` interprets."""
        inputs = torch.cat([self.encoder.forward(obs), action], 1)
        return torch.stack([mlp.forward(inputs) for mlp in self._mlps[: 1 if only_first else None]])


class StateValue(nn.Module):
    """Maps what the critics read of each observation to one value."""

    def __init__(self, spaces: Spaces, model: Model) -> None:
        super().__init__()
        self.encoder = make_encoder(spaces.of_critic, model)
        self.mlp = _mlp(self.encoder.width, 1, model, model.critic_hidden, [256, 256])

    def forward(self, obs: dict[str, Tensor]) -> Tensor:
        return self.mlp.forward(self.encoder.forward(obs)).squeeze(1)


def require_bounded_actions(spaces: Spaces, algorithm: str) -> None:
    for leaf in spaces.action:
        if leaf.kind != "box":
            raise run_error(
                UNSUPPORTED_SPACE, f"{algorithm} needs Box actions, and {leaf.key} is discrete. Use ppo or dqn."
            )
        if None in leaf.low + leaf.high:
            cause = f"{algorithm} needs bounded actions, and {leaf.key} has an infinite bound"
            raise run_error(UNSUPPORTED_SPACE, f"{cause}. Set environment.actionBounds, as in [-1, 1], or use ppo.")


def require_one_choice(spaces: Spaces, algorithm: str) -> None:
    if spaces.action_width != 1 or spaces.continuous:
        found = ", ".join(f"{leaf.key}: {leaf.kind} {list(leaf.choices or leaf.shape)}" for leaf in spaces.action)
        raise run_error(
            UNSUPPORTED_SPACE, f"{algorithm} needs one Discrete action, not {found}. Use ppo, or sac or ddpg for a Box."
        )
