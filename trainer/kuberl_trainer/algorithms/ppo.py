"""Proximal policy optimisation (Schulman et al., arXiv:1707.06347).

The details that matter: orthogonal initialisation with a near-uniform first policy; bootstrapping at time limits;
advantages standardised over the whole batch and all ranks; values learned in standardised units, without clipping;
one gradient norm for actor and critic; and ratios taken to the probabilities that the sampler really had.
"""

from dataclasses import dataclass
from math import inf

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from kuberl_api.algorithms.ppo import PPOSettings
from kuberl_trainer.algorithms.base import Metrics, Setup
from kuberl_trainer.algorithms.losses import (
    Surrogate,
    clipped_surrogate,
    clipped_surrogate_backward,
    explained_variance,
)
from kuberl_trainer.algorithms.on_policy import ActorCritic, adapted, scheduled
from kuberl_trainer.algorithms.returns import gae
from kuberl_trainer.common.errors import ALGORITHM_ERROR, run_error
from kuberl_trainer.fastpath.ppo import WrittenOutHeads, can_be_written_out
from kuberl_trainer.fragment import Batch, columns
from kuberl_trainer.models.actor_critic import flat
from kuberl_trainer.models.distributions import Distribution
from kuberl_trainer.models.normalizers import standardised
from kuberl_trainer.spaces import MASK


@dataclass
class _Prepared:
    """A batch as [T, B, ...]. Without memory each step stands alone, and T is 1."""

    obs: dict[str, Tensor]
    first: Tensor
    state0: Tensor
    action: Tensor
    numbers: Tensor  # [3, T, B]: the sampler's log-probability, the advantage and the value target

    def numbers_of(self, chosen: Tensor) -> Tensor:
        return self.numbers.flatten(0, 1).index_select(1, chosen).view(3, -1)

    def steps_of(self, chosen: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """Observations and actions, where T is 1."""
        obs = {key: rows[0].index_select(0, chosen) for key, rows in self.obs.items()}
        return obs, self.action[0].index_select(0, chosen)


class PPO(ActorCritic[PPOSettings]):
    def __init__(self, settings: PPOSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self._minibatches = setup.plan.batch_size // setup.plan.minibatch_size
        self._clip_range: float | Tensor = settings.clip_range
        self._batch: _Prepared | None = None
        self._updates_left = 0
        self._epoch: list[Tensor] = []  # the columns of each minibatch still to come
        self._epoch_kl: list[Tensor] = []
        self._gathered: Batch | None = None  # whole, and next to be trained on
        self._ahead: tuple[int, Tensor] | None = None  # with overlap, the version and weights for the batch after it
        self.orders_ahead = inf if settings.overlap else self.orders_ahead
        self._losses = setup.compiler(self.losses)
        plain = type(self) is PPO and setup.plain_cpu and can_be_written_out(self.policy)
        self._written_out = WrittenOutHeads(self.policy, self.critic, self.optimiser.weights) if plain else None

    @property
    def sampling_version(self) -> int:
        return self._ahead[0] if self._ahead else self.version

    def sampling_weights(self) -> Tensor:
        return self._ahead[1] if self._ahead else super().sampling_weights()

    def ingest(self, fragment: Batch) -> None:
        if self.room() and (fragment.policy_version, fragment.length) == (self.sampling_version, self.fragment_length):
            self.queue.put(fragment)
            self._gather()
        else:
            self.tally.count("discarded_steps", fragment.steps)

    def _gather(self) -> None:
        """Between batches, sets a whole one aside. With overlap, that opens the queue for the next."""
        if self._gathered is None and self.between_batches and self.queue.steps >= self.rank_batch:
            self._gathered = self.queue.take(self.rank_batch // self.fragment_length)
            self.tally.count("discarded_steps", self.queue.discard(lambda _: True))
            overlaps = self.settings.overlap and self.fed_by_workers
            self._ahead = (self.version, self.policy.flat_weights()) if overlaps else None
            self.fragment_length = self.planned_length

    def room(self) -> int:
        is_open = self._ahead is not None or (self._gathered is None and self.between_batches)
        return max(self.rank_batch - self.queue.steps, 0) if is_open else 0

    def ready(self) -> int:
        return self._updates_left or (0 if self._gathered is None else self.settings.epochs * self._minibatches)

    @property
    def between_batches(self) -> bool:
        return self._batch is None

    def train(self, updates: int) -> Metrics:
        metrics = Metrics()
        if self._batch is None:
            assert self._gathered is not None
            self._updates_left, gathered, self._gathered = self.ready(), self._gathered, None
            self.begin_batch(gathered)
            self._batch = self._prepare(gathered, metrics)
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
            self._batch, self.version = None, self.version + 1
            self.fragment_length = self.fragment_length if self._ahead else self.planned_length
            self._gather()
        return metrics

    @torch.no_grad()
    def _prepare(self, batch: Batch, metrics: Metrics) -> _Prepared:
        settings = self.settings
        clip_range = scheduled(settings.clip_range, settings.clip_range_schedule, self.clock.fraction)
        self._clip_range = self.setup.compiler.number(clip_range)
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
        if self._written_out:
            gradient, numbers = self._gradient(self._written_out, batch, chosen)
            metrics.add(**numbers, gradient_norm=self.optimiser.descend(gradient))
        else:
            loss, numbers = self._losses(batch, chosen)
            metrics.add(**numbers, gradient_norm=self.optimiser.step(loss))
        self.clock.updates += 1
        if self.settings.target_kl is not None:
            if "approx_kl" not in numbers:
                cause = f"{type(self).__name__}.losses reports no approx_kl. Return it, or unset targetKl."
                raise run_error(ALGORITHM_ERROR, f"spec.algorithm.ppo.targetKl: {cause}")
            self._epoch_kl.append(numbers["approx_kl"].detach())

    def losses(self, batch: _Prepared, chosen: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss of those columns, and the numbers to report. All but `clipfrac` carry their gradients."""
        old_log_prob, advantage, target = batch.numbers_of(chosen)
        with self.autocast:
            if self.policy.core is None:
                obs, action = batch.steps_of(chosen)
                features = self.policy.encoder.forward(obs)
            else:
                obs = {key: rows[:, chosen] for key, rows in batch.obs.items()}
                features = self.policy.unroll(obs, batch.state0[chosen], batch.first[:, chosen])[0].flatten(0, 1)
                obs, action = flat(obs), batch.action[:, chosen].flatten(0, 1)
            distribution, value = self.policy.distribution(features, obs), self.critic.forward(features)

        terms = self._terms(distribution, distribution.log_prob(action) - old_log_prob, advantage, value, target)
        loss = terms["policy_loss"] + self.settings.value_coefficient * terms["value_loss"]
        if isinstance(self.entropy_weight, Tensor) or self.entropy_weight:  # a weight of 0 saves a backward pass
            loss = loss - self.entropy_weight * terms["entropy"]
        return loss, terms

    @torch.no_grad()
    def _gradient(self, heads: WrittenOutHeads, batch: _Prepared, chosen: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """That of `losses`, without autograd."""
        (old_log_prob, advantage, target), (obs, action) = batch.numbers_of(chosen), batch.steps_of(chosen)
        distribution, value = heads.forward(self.policy.encoder.forward(obs), obs.get(MASK))
        log_ratio, count = distribution.log_prob(action) - old_log_prob, len(action)
        gradient = heads.backward(
            action,
            of_log_prob=clipped_surrogate_backward(log_ratio, advantage, float(self._clip_range)),
            of_entropy=-float(self.entropy_weight) / count,
            of_value=(value - target).mul_(2 * self.settings.value_coefficient / count),
        )
        return gradient, self._terms(distribution, log_ratio, advantage, value, target)

    def _terms(
        self, distribution: Distribution, log_ratio: Tensor, advantage: Tensor, value: Tensor, target: Tensor
    ) -> dict[str, Tensor]:
        surrogate = self.surrogate(log_ratio, advantage)
        return {
            "policy_loss": surrogate.loss,
            "value_loss": mse_loss(value, target),
            "entropy": distribution.entropy().mean(),
            "approx_kl": surrogate.approx_kl,
            "clipfrac": surrogate.clipfrac,
        }

    def surrogate(self, log_ratio: Tensor, advantage: Tensor) -> Surrogate:
        return clipped_surrogate(log_ratio, advantage, self._clip_range)

    def _heed_kl(self) -> None:
        if (target := self.settings.target_kl) is None:
            return
        kl = self.collectives.mean(torch.stack(self._epoch_kl).mean(0, keepdim=True))[0]
        if self.settings.learning_rate_schedule == "adaptive":
            self.optimiser.learning_rate.copy_(adapted(self.optimiser.learning_rate, kl, target))
        elif kl > 1.5 * target:  # the one wait for the device within a batch, and only if asked for
            self._updates_left = 0
