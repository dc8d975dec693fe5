"""DreamerV3's update: fit the world model to replayed sequences, then the actor and critic to its imagination."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from kuberl_api.algorithms.dreamerv3 import DreamerV3Settings
from kuberl_api.spec import Model
from kuberl_trainer.algorithms.base import Metrics, Setup
from kuberl_trainer.algorithms.dreamer.autoencoder import Decoder
from kuberl_trainer.algorithms.dreamer.layers import Dense
from kuberl_trainer.algorithms.dreamer.maths import (
    BINS,
    balanced_kl,
    lambda_returns,
    middle_range,
    two_hot_loss,
    two_hot_mean,
)
from kuberl_trainer.algorithms.dreamer.policy import DreamerPolicy
from kuberl_trainer.algorithms.off_policy import OffPolicy, frozen_copy, polyak_update
from kuberl_trainer.algorithms.optimiser import FlatAdam
from kuberl_trainer.models.actor_critic import flat
from kuberl_trainer.replay.buffer import Sequences
from kuberl_trainer.spaces import Spaces

_SLOW_CRITIC_SHARE = 0.02
_RANGE_SHARE = 0.01


class ReturnRange(nn.Module):
    spread: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("spread", torch.zeros(1))


class DreamerV3(OffPolicy[DreamerV3Settings]):
    policy: DreamerPolicy
    state_keys_of_setting: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "worldModelLearningRate": ("optimiser.learning_rate",),
        "actorLearningRate": ("actor_optimiser.learning_rate",),
        "criticLearningRate": ("critic_optimiser.learning_rate",),
    }

    def __init__(self, settings: DreamerV3Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        policy = self.policy = self.make_policy(settings, setup.model, setup.spaces)
        size = policy.size
        self.decoder = Decoder(policy.targets.shapes, size)
        self.reward_head = Dense(size.features, size.units, size.layers, BINS, zeroed=True)
        self.continue_head = Dense(size.features, size.units, size.layers, 1)
        self.critic = Dense(size.features, size.units, size.layers, BINS, zeroed=True)
        self.slow_critic, self.return_range = frozen_copy(self.critic), ReturnRange()
        self.modules().to(setup.device)
        world = nn.ModuleList([policy.embedder, policy.rssm, self.decoder, self.reward_head, self.continue_head])
        self.optimiser = FlatAdam(world.parameters(), self.collectives, settings.world_model_learning_rate, 1000)
        self.actor_optimiser = FlatAdam(
            policy.actor.parameters(), self.collectives, settings.actor_learning_rate, 100, 1e-5
        )
        self.critic_optimiser = FlatAdam(
            self.critic.parameters(), self.collectives, settings.critic_learning_rate, 100, 1e-5
        )
        self._observe, self._imagine = setup.compiler(policy.rssm.observe), setup.compiler(policy.rssm.imagine)
        self._through_the_model = not setup.spaces.choices
        """Continuous actions learn by the gradient of the imagined return, and discrete ones by REINFORCE."""

    @classmethod
    def make_policy(cls, settings: DreamerV3Settings, model: Model, spaces: Spaces) -> DreamerPolicy:
        return DreamerPolicy(settings, spaces)

    def update(self, random: np.random.Generator, metrics: Metrics) -> None:
        length = self.settings.sequence_length
        drawn: Sequences[Tensor] = self.uploaded(self.replay.sequences(self.rank_batch // length, length, random))
        self._learn_behaviour(self._learn_world(drawn, metrics), ~drawn.terminated.flatten(), metrics)

    def _learn_world(self, drawn: Sequences[Tensor], metrics: Metrics) -> Tensor:
        """Gives the state after each replayed step."""
        policy, shape = self.policy, drawn.first.shape
        with self.autocast:
            targets = policy.targets.forward(flat(drawn.obs))
            embeddings = policy.embedder.forward(targets).unflatten(0, shape)
            actions = policy.for_model(drawn.action.flatten(0, 1)).unflatten(0, shape)
            state, steps = drawn.reward.new_zeros((shape[1], policy.size.features)), []
            for action, embedding, first in zip(
                actions.unbind(), embeddings.unbind(), drawn.first.unbind(), strict=True
            ):
                state, posterior = self._observe(state, action, embedding, first)
                steps.append((state, posterior))
            states, posteriors = (torch.cat(each) for each in zip(*steps, strict=True))
            kl_loss, kl = balanced_kl(posteriors, policy.rssm.prior(states))
            decoder_loss = self.decoder.loss(states, targets).mean()
            reward_logits, continue_logits = self.reward_head.forward(states), self.continue_head.forward(states)
        # A sequence's first row does not say how it was reached.
        known = (~drawn.first).flatten().float()
        reward_loss = (two_hot_loss(reward_logits, drawn.reward.flatten()) * known).mean()
        continue_loss = binary_cross_entropy_with_logits(
            continue_logits.squeeze(1), (~drawn.terminated).flatten().float()
        )
        loss = decoder_loss + reward_loss + continue_loss + kl_loss.mean()
        metrics.add(
            world_model_loss=loss,
            decoder_loss=decoder_loss,
            reward_loss=reward_loss,
            continue_loss=continue_loss,
            dynamics_kl=kl.mean(),
            gradient_norm=self.optimiser.step(loss),
        )
        return states.detach()

    def _learn_behaviour(self, start: Tensor, alive: Tensor, metrics: Metrics) -> None:
        settings, policy = self.settings, self.policy
        with self.autocast, torch.set_grad_enabled(self._through_the_model):
            states, actions = [start], []
            for _ in range(settings.horizon):
                actions.append(policy.distribution(states[-1].detach()).sample())
                states.append(self._imagine(states[-1], policy.for_model(actions[-1])))
            reached, before = torch.stack(states[1:]), torch.stack(states[:-1]).detach()
            reward = two_hot_mean(self.reward_head.forward(reached))
            discount = settings.gamma * self.continue_head.forward(reached).squeeze(-1).sigmoid()
            next_value = two_hot_mean(self.critic.forward(reached))
            returns = lambda_returns(reward, discount, next_value, settings.return_lambda)
        weight = torch.cat([alive[None].float(), discount[:-1].detach()]).cumprod(0)

        with self.autocast:
            logits, distribution = self.critic.forward(before), policy.distribution(before.flatten(0, 1))
            with torch.no_grad():
                slow_value = two_hot_mean(self.slow_critic.forward(before))
        value = torch.cat([two_hot_mean(logits[:1]), next_value[:-1]]).detach()
        spread = self.return_range.spread.lerp_(
            self.collectives.mean(middle_range(returns).view(1).clone()), _RANGE_SHARE
        )
        gain = (returns - value) / spread.clamp(min=1)
        if not self._through_the_model:
            gain = gain * distribution.log_prob(torch.cat(actions)).view_as(gain)
        entropy = distribution.entropy().view_as(gain)
        policy_loss = -(weight * (gain + settings.entropy_coefficient * entropy)).mean()
        value_loss = (weight * two_hot_loss(logits, returns.detach(), slow_value)).mean()

        self.actor_optimiser.step(policy_loss)
        self.critic_optimiser.step(value_loss)
        polyak_update(self.slow_critic, self.critic, _SLOW_CRITIC_SHARE)
        metrics.add(
            policy_loss=policy_loss, value_loss=value_loss, entropy=entropy.mean(), imagined_return=returns.mean()
        )
