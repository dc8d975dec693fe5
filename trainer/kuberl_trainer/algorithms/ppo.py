"""Proximal policy optimisation (Schulman et al., arXiv:1707.06347).

The details that matter: orthogonal initialisation with a near-uniform first policy; bootstrapping at time limits;
advantages standardised over the whole batch and all ranks; values learned in standardised units, without clipping;
one gradient norm for actor and critic; and ratios taken to the probabilities that the sampler really had.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from kuberl_api.algorithms.ppo import PPOSettings
from kuberl_trainer.algorithms.base import Metrics, Setup
from kuberl_trainer.algorithms.losses import clipped_surrogate, explained_variance
from kuberl_trainer.algorithms.on_policy import ActorCritic
from kuberl_trainer.algorithms.returns import gae
from kuberl_trainer.algorithms.schedules import adapted, scheduled
from kuberl_trainer.fragment import Batch, columns
from kuberl_trainer.models.actor_critic import flat
from kuberl_trainer.models.normalizers import standardised


@dataclass
class _Prepared:
    """A batch as [T, B, ...]. Without memory each step stands alone, and T is 1."""

    obs: dict[str, Tensor]
    first: Tensor
    state0: Tensor
    action: Tensor
    numbers: Tensor  # [3, T, B]: the sampler's log-probability, the advantage and the value target


class PPO(ActorCritic[PPOSettings]):
    def __init__(self, settings: PPOSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self._minibatches = setup.plan.batch_size // setup.plan.minibatch_size
        self._clip_range = settings.clip_range
        self._batch: _Prepared | None = None
        self._updates_left = 0
        self._epoch: list[Tensor] = []  # the columns of each minibatch still to come
        self._epoch_kl: list[Tensor] = []

    def ingest(self, fragment: Batch) -> None:
        if self.room() and (fragment.policy_version, fragment.length) == (self.version, self.fragment_length):
            self.queue.put(fragment)
        else:
            self.tally.count("discarded_steps", fragment.steps)

    def room(self) -> int:
        return max(self.rank_batch - self.queue.steps, 0) if self.between_batches else 0

    def ready(self) -> int:
        return self._updates_left or (0 if self.room() else self.settings.epochs * self._minibatches)

    @property
    def between_batches(self) -> bool:
        return self._batch is None

    def train(self, updates: int) -> Metrics:
        metrics = Metrics()
        if self._batch is None:
            self._updates_left = self.ready()
            self._batch = self._prepare(self.next_batch(), metrics)
        while updates and self._updates_left:
            if not self._epoch:
                self.reseed()
                order = torch.randperm(self._batch.first.shape[1], device=self.setup.device)
                self._epoch, self._epoch_kl = list(order.chunk(self._minibatches)), []
            self._update(self._batch, self._epoch.pop(), metrics)
            updates, self._updates_left = updates - 1, self._updates_left - 1
            if not self._epoch:
                self._heed_kl()
        if not self._updates_left:
            self._batch, self.version, self.fragment_length = None, self.version + 1, self.planned_length
            self.tally.count("discarded_steps", self.queue.discard(lambda _: True))
        return metrics

    @torch.no_grad()
    def _prepare(self, batch: Batch, metrics: Metrics) -> _Prepared:
        settings = self.settings
        self._clip_range = scheduled(settings.clip_range, settings.clip_range_schedule, self.clock.fraction)
        obs = self.policy.normalizer.forward(batch.obs)
        value, next_value = self._values(batch, obs)
        advantage = gae(
            self.rewards(batch),
            value,
            next_value,
            batch.terminated,
            batch.truncated,
            gamma=settings.gamma,
            lam=settings.gae_lambda,
        )
        target = value + advantage
        metrics.add(explained_variance=explained_variance(value, target), learning_rate=self.optimiser.learning_rate)
        if settings.normalize_values:
            self.critic.adapt_units(target, self.collectives)
        if settings.normalize_advantages:
            advantage = standardised(advantage, self.collectives)
        numbers = torch.stack([batch.extras["log_prob"], advantage, self.critic.units.forward(target)])
        obs, first = {key: rows[:-1] for key, rows in obs.items()}, batch.first[:-1]
        if self.policy.core is not None:
            return _Prepared(obs, first, batch.state0, batch.action, numbers)
        steps = {key: rows[None] for key, rows in flat(obs).items()}
        return _Prepared(
            steps, first.reshape(1, -1), batch.state0, batch.action.flatten(0, 1)[None], numbers.view(3, 1, -1)
        )

    def _values(self, batch: Batch, obs: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        # Images go a minibatch at a time: their activations for a whole batch might not fit.
        small = all(leaf.kind != "image" for leaf in self.setup.spaces.inputs)
        width = batch.width if small else max(batch.width // self._minibatches, 1)
        values, next_values = [], []
        for start in range(0, batch.width, width):
            part = columns(batch, start, start + width)
            with self.autocast:
                part_obs = {key: rows[:, start : start + width] for key, rows in obs.items()}
                features, states = self.policy.unroll(part_obs, part.state0, part.first)
                value = self.critic.value(features)
                next_values.append(self.next_values(part, value, states))
            values.append(value[:-1])
        return torch.cat(values, 1), torch.cat(next_values, 1)

    def _update(self, batch: _Prepared, chosen: Tensor, metrics: Metrics) -> None:
        old_log_prob, advantage, target = batch.numbers.index_select(2, chosen).flatten(1)
        with self.autocast:
            if self.policy.core is None:
                obs = {key: rows[0].index_select(0, chosen) for key, rows in batch.obs.items()}
                features, action = self.policy.encoder.forward(obs), batch.action[0].index_select(0, chosen)
            else:
                obs = {key: rows[:, chosen] for key, rows in batch.obs.items()}
                features = self.policy.unroll(obs, batch.state0[chosen], batch.first[:, chosen])[0].flatten(0, 1)
                obs, action = flat(obs), batch.action[:, chosen].flatten(0, 1)
            distribution, value = self.policy.distribution(features, obs), self.critic.forward(features)

        surrogate = clipped_surrogate(distribution.log_prob(action) - old_log_prob, advantage, self._clip_range)
        value_loss = mse_loss(value, target)
        with torch.set_grad_enabled(self.entropy_weight > 0):
            entropy = distribution.entropy().mean()
        loss = surrogate.loss + self.settings.value_coefficient * value_loss - self.entropy_weight * entropy

        gradient_norm = self.optimiser.step(loss)
        self.clock.updates += 1
        self._epoch_kl.append(surrogate.approx_kl)
        metrics.add(
            policy_loss=surrogate.loss,
            value_loss=value_loss,
            entropy=entropy,
            approx_kl=surrogate.approx_kl,
            clipfrac=surrogate.clipfrac,
            gradient_norm=gradient_norm,
        )

    def _heed_kl(self) -> None:
        if (target := self.settings.target_kl) is None:
            return
        kl = self.collectives.mean(torch.stack(self._epoch_kl).mean(0, keepdim=True))[0]
        if self.settings.learning_rate_schedule == "adaptive":
            self.optimiser.learning_rate.copy_(adapted(self.optimiser.learning_rate, kl, target))
        elif kl > 1.5 * target:  # the one wait for the device within a batch, and only if asked for
            self._updates_left = 0
