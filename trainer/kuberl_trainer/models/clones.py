"""The policies of bc and iql. Each has the weights of another algorithm's policy, so that it can start that one."""

from math import log

import torch
from torch import Tensor, nn

from kuberl_api.spec import Model
from kuberl_trainer.fragment import Batch
from kuberl_trainer.models.actor_critic import Actor, flat
from kuberl_trainer.models.distributions import Distribution
from kuberl_trainer.models.normalizers import ObservationNormalizer
from kuberl_trainer.models.policy import Act, Policy
from kuberl_trainer.models.q_networks import Network, require_bounded_actions
from kuberl_trainer.models.squashed import noise_for, squashed_action
from kuberl_trainer.spaces import Spaces


class Clone(Actor):
    """PPO's policy."""

    @property
    def log_std(self) -> Tensor:
        return self.head.log_std

    @torch.no_grad()
    def limit_deviation(self, least: float) -> None:
        self.log_std.clamp_(min=log(least))

    def annotate(self, batch: Batch) -> Batch:
        return Policy.annotate(self, batch)  # cloning needs no log-probabilities from the sampler

    def predict(self, normalized: dict[str, Tensor], first: Tensor) -> Distribution:
        """Return the distributions [T * B] for sequences of observations [T, B, ...] that start with no memory."""
        state = torch.zeros(first.shape[1], self.state_size, device=first.device)
        return self.distribution(self.unroll(normalized, state, first)[0].flatten(0, 1), flat(normalized))


class SquashedClone(Policy):
    """SAC's policy, trained as a Gaussian around its tanh.

    Its deviation is the same in every state: of the outputs that SAC takes it from, only the biases are trained.
    """

    def __init__(self, spaces: Spaces, model: Model) -> None:
        super().__init__()
        require_bounded_actions(spaces, "squash")
        self._width = spaces.continuous
        self.normalizer = ObservationNormalizer(spaces, model.normalize_observations)
        self.actor = Network(spaces, model, 2 * self._width)
        nn.init.zeros_(self.actor.mlp.output.weight[self._width :])
        nn.init.constant_(self.log_std, log(model.initial_std))

    @property
    def log_std(self) -> Tensor:
        return self.actor.mlp.output.bias[self._width :]

    @torch.no_grad()
    def limit_deviation(self, least: float) -> None:
        self.log_std.clamp_(min=log(least))
        self.actor.mlp.output.weight[self._width :].zero_()  # a policy that came from SAC has trained them

    def act(self, obs: dict[str, Tensor], state: Tensor, first: Tensor, explore: bool) -> Act:
        outputs = self.actor.forward(self.normalizer.forward(obs))
        action = squashed_action(outputs, noise_for(outputs)) if explore else outputs[:, : self._width].tanh()
        return Act(action, state, {})

    def predict(self, normalized: dict[str, Tensor], first: Tensor) -> Distribution:
        return Distribution([], self.actor.forward(flat(normalized))[:, : self._width].tanh(), self.log_std)
