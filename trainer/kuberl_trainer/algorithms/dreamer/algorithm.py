"""DreamerV3's update. It fits the world model to replayed sequences, then the actor and critic to imagined ones."""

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
    percentile_range,
    two_hot_loss,
    two_hot_mean,
)
from kuberl_trainer.algorithms.dreamer.policy import DreamerPolicy
from kuberl_trainer.algorithms.off_policy import OffPolicy, frozen_copy, polyak_update
from kuberl_trainer.algorithms.optimiser import FlatAdam
from kuberl_trainer.models.actor_critic import flat
from kuberl_trainer.replay.buffer import Sequences
from kuberl_trainer.spaces import Spaces

_SLOW_CRITIC_TAU = 0.02
_RETURN_RANGE_TAU = 0.01


class ReturnRange(nn.Module):
    """A moving average of the range of imagined returns, by which advantages are divided."""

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
        self._run_update = self.compiled_update(self._learn)
        self._through_the_model = not setup.spaces.choices
        """Continuous actions learn by the gradient of the imagined return, and discrete ones by REINFORCE."""

    @classmethod
    def make_policy(cls, settings: DreamerV3Settings, model: Model, spaces: Spaces) -> DreamerPolicy:
        return DreamerPolicy(settings, spaces)

    def update(self, random: np.random.Generator, metrics: Metrics) -> None:
        length = self.settings.sequence_length
        self._run_update(metrics, self.uploaded(self.replay.sequences(self.rank_batch // length, length, random)))

    def _learn(self, metrics: Metrics, batch: Sequences[Tensor]) -> None:
        self._update_actor_critic(self._update_world_model(batch, metrics), ~batch.terminated.flatten(), metrics)

    def _update_world_model(self, batch: Sequences[Tensor], metrics: Metrics) -> Tensor:
        """Take one gradient step on the world model, and return the model's state after each replayed step."""
        policy, shape = self.policy, batch.first.shape
        with self.autocast:
            targets = policy.targets(flat(batch.obs))
            embeddings = policy.embedder(targets).unflatten(0, shape)
            actions = policy.encode_action(batch.action.flatten(0, 1)).unflatten(0, shape)
            state, steps = batch.reward.new_zeros((shape[1], policy.size.features)), []
            for action, embedding, first in zip(
                actions.unbind(), embeddings.unbind(), batch.first.unbind(), strict=True
            ):
                state, posterior = self._observe(state, action, embedding, first)
                steps.append((state, posterior))
            states, posteriors = (torch.cat(each) for each in zip(*steps, strict=True))
            kl_loss, kl = balanced_kl(posteriors, policy.rssm.prior(states))
            decoder_loss = self.decoder.loss(states, targets).mean()
            reward_logits, continue_logits = self.reward_head(states), self.continue_head(states)
        # No known step led to a row that is marked `first`, so it has no reward to predict.
        has_reward = (~batch.first).flatten().float()
        reward_loss = (two_hot_loss(reward_logits, batch.reward.flatten()) * has_reward).mean()
        continue_loss = binary_cross_entropy_with_logits(
            continue_logits.squeeze(1), (~batch.terminated).flatten().float()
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

    def _update_actor_critic(self, start: Tensor, alive: Tensor, metrics: Metrics) -> None:
        """Imagine `horizon` steps from each state in `start`, and update the actor and the critic on them."""
        settings, policy = self.settings, self.policy
        with self.autocast, torch.set_grad_enabled(self._through_the_model):
            states, actions = [start], []
            for _ in range(settings.horizon):
                actions.append(policy.distribution(states[-1].detach()).sample())
                states.append(self._imagine(states[-1], policy.encode_action(actions[-1])))
            next_states, current_states = torch.stack(states[1:]), torch.stack(states[:-1]).detach()
            reward = two_hot_mean(self.reward_head(next_states))
            discount = settings.gamma * self.continue_head(next_states).squeeze(-1).sigmoid()
            next_value = two_hot_mean(self.critic(next_states))
            returns = lambda_returns(reward, discount, next_value, settings.return_lambda)
        weight = torch.cat([alive[None].float(), discount[:-1].detach()]).cumprod(0)

        with self.autocast:
            logits, distribution = self.critic(current_states), policy.distribution(current_states.flatten(0, 1))
            with torch.no_grad():
                slow_value = two_hot_mean(self.slow_critic(current_states))
        value = torch.cat([two_hot_mean(logits[:1]), next_value[:-1]]).detach()
        spread = self.return_range.spread.lerp_(
            self.collectives.mean(percentile_range(returns).view(1).clone()), _RETURN_RANGE_TAU
        )
        advantage = (returns - value) / spread.clamp(min=1)
        if not self._through_the_model:
            advantage = advantage * distribution.log_prob(torch.cat(actions)).view_as(advantage)
        entropy = distribution.entropy().view_as(advantage)
        policy_loss = -(weight * (advantage + settings.entropy_coefficient * entropy)).mean()
        value_loss = (weight * two_hot_loss(logits, returns.detach(), slow_value)).mean()

        self.actor_optimiser.step(policy_loss)
        self.critic_optimiser.step(value_loss)
        polyak_update(self.slow_critic, self.critic, _SLOW_CRITIC_TAU)
        metrics.add(
            policy_loss=policy_loss, value_loss=value_loss, entropy=entropy.mean(), imagined_return=returns.mean()
        )
