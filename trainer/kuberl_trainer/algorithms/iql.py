"""Implicit Q-learning (Kostrikov et al., arXiv:2110.06169).

The critics are only ever asked about the dataset's own actions. A value network learns an upper expectile of their
values, and the policy clones each action with a weight that grows with its advantage over that value.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kuberl_api.algorithms.offline import IQLSettings
from kuberl_trainer.algorithms.base import Metrics, Setup
from kuberl_trainer.algorithms.off_policy import frozen_copy, polyak_update
from kuberl_trainer.algorithms.offline import Offline
from kuberl_trainer.algorithms.optimiser import flat_gradients
from kuberl_trainer.models.q_networks import Critics, StateValue
from kuberl_trainer.replay.buffer import Transitions


class Losses(NamedTuple):
    """The losses of one batch, and the means that are reported with them."""

    value_loss: Tensor
    """Of the two critics together."""
    expectile_loss: Tensor
    policy_loss: Tensor
    q_value: Tensor
    advantage_weight: Tensor


class IQL(Offline[IQLSettings]):
    """To change the objective, override `losses`."""

    def __init__(self, settings: IQLSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.critics, self.value = Critics(setup.spaces, setup.model, 2), StateValue(setup.spaces, setup.model)
        self.target_critics = frozen_copy(self.critics)
        self.modules().to(setup.device)
        self.optimiser = self.adam(self.critics, self.value)
        self._losses, self._run_update = setup.compiler(self.losses), self.compiled_update(self._learn)

    def update(self, random: np.random.Generator, metrics: Metrics) -> None:
        batch = self.replay.transitions(self.replay.draw(self.rank_batch, random), 1, self.settings.gamma)
        self._run_update(metrics, self.uploader.nested(batch))

    def _learn(self, metrics: Metrics, batch: Transitions[Tensor]) -> None:
        losses = self._losses(batch)
        # The networks share no weights, so one backward pass serves both optimisers.
        gradients = flat_gradients(
            losses.value_loss + losses.expectile_loss + losses.policy_loss, self.optimiser, self.actor_optimiser
        )
        gradient_norm = self.optimiser.descend(gradients[0])
        self.step_policy(gradients[1])
        polyak_update(self.target_critics, self.critics, self.settings.tau)
        metrics.add(**losses._asdict(), gradient_norm=gradient_norm)

    def losses(self, batch: Transitions[Tensor]) -> Losses:
        settings, normalize = self.settings, self.policy.normalizer.forward
        obs, action = normalize(batch.obs), self._for_critics(batch.action)
        with self.autocast:
            with torch.no_grad():
                target_q = self.target_critics.forward(obs, action).amin(0)
                next_value = self.value.forward(normalize(batch.next_obs))
            q, value = self.critics.forward(obs, action), self.value.forward(obs)
            first = torch.ones_like(batch.reward, dtype=torch.bool)[None]
            distribution = self.policy.predict({key: rows[None] for key, rows in obs.items()}, first)
        advantage = target_q - value
        weight = (settings.inverse_temperature * advantage.detach()).exp().clamp(max=settings.max_weight)
        target = settings.reward_scale * batch.reward + batch.discount * next_value
        return Losses(
            value_loss=(q - target).square().sum(0).mean(),
            expectile_loss=(
                torch.where(advantage > 0, settings.expectile, 1 - settings.expectile) * advantage**2
            ).mean(),
            policy_loss=-(weight * self.log_prob(distribution, batch.action)).mean(),
            q_value=q.detach().mean(),
            advantage_weight=weight.mean(),
        )

    def _for_critics(self, action: Tensor) -> Tensor:
        """Make each discrete choice one-hot."""
        if not (choices := self.setup.spaces.choices):
            return action
        options = (torch.arange(count, device=action.device) for count in choices)
        one_hot = [(action[:, index, None] == each).float() for index, each in enumerate(options)]
        return torch.cat([*one_hot, action[:, len(choices) :]], 1)
