"""Proximal policy optimisation (Schulman et al., arXiv:1707.06347).

The details that matter: orthogonal initialisation with a near-uniform first policy; bootstrapping at time limits;
advantages standardised over the whole batch and all ranks; values learned in standardised units; one gradient
norm for actor and critic; and ratios that use the log-probabilities that the sampler recorded.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import inf

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from kuberl_api.algorithms.ppo import PPOSettings
from kuberl_trainer.algorithms.base import Metrics, Setup
from kuberl_trainer.algorithms.flow_control import SyncBatcher
from kuberl_trainer.algorithms.losses import (
    Surrogate,
    bounds_loss,
    clipped_surrogate,
    clipped_value_loss,
    explained_variance,
)
from kuberl_trainer.algorithms.on_policy import ActorCritic, adapt_learning_rate, scheduled
from kuberl_trainer.algorithms.returns import gae
from kuberl_trainer.algorithms.symmetry import Mirror
from kuberl_trainer.common.errors import ALGORITHM_ERROR, run_error
from kuberl_trainer.fragment import Batch, columns
from kuberl_trainer.models.actor_critic import flat
from kuberl_trainer.models.distributions import Distribution
from kuberl_trainer.models.normalizers import standardised


@dataclass
class PreparedBatch:
    """A batch with its advantages, as [T, B, ...]. Without a recurrent layer it is flattened to [1, T * B, ...]."""

    obs: dict[str, Tensor]
    first: Tensor
    state0: Tensor
    action: Tensor
    numbers: Tensor  # [3, T, B]: the sampler's log-probability, the advantage and the value target
    old_value: Tensor | None = None  # [T, B]: the critic's prediction before any update, if values are clipped
    mirrored: "PreparedBatch | None" = None  # the same steps' mirror images, if there is a symmetry

    def as_one_row(self) -> "PreparedBatch":
        """Flatten the batch to [1, T * B, ...], so that a minibatch may hold any of its steps."""
        return PreparedBatch(
            {key: rows[None] for key, rows in flat(self.obs).items()},
            self.first.reshape(1, -1),
            self.state0,
            self.action.flatten(0, 1)[None],
            self.numbers.view(3, 1, -1),
            None if self.old_value is None else self.old_value.reshape(1, -1),
        )

    def numbers_of(self, indices: Tensor) -> Tensor:
        """Return the log-probabilities, advantages and value targets of those columns, as [3, N]."""
        return self.numbers.flatten(0, 1).index_select(1, indices).view(3, -1)

    def steps_of(self, indices: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """Return the observations and actions of those columns, as [N, ...], in the order of `numbers_of`."""

        def select(rows: Tensor) -> Tensor:
            return rows[0].index_select(0, indices) if len(rows) == 1 else rows[:, indices].flatten(0, 1)

        return {key: select(rows) for key, rows in self.obs.items()}, select(self.action)


class PPO(ActorCritic[PPOSettings]):
    """To change the objective, override `rewards`, `surrogate` or `losses`."""

    def __init__(self, settings: PPOSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self._minibatches = setup.plan.batch_size // setup.plan.minibatch_size
        self._clip_range: float | Tensor = settings.clip_range
        self._mirror = Mirror(settings.symmetry, setup.spaces, setup.device, setup.warn) if settings.symmetry else None
        self._losses, self._run_update = setup.compiler(self.losses), self.compiled_update(self._update_minibatch)
        self._batcher = SyncBatcher(self, settings.overlap)
        self._updates_left = 0
        self.orders_ahead = inf if settings.overlap else self.orders_ahead

    def train(self, updates: int) -> Metrics:
        self._metrics = Metrics()
        if not self._batcher.training:
            self._updates = self._train_on(self._batcher.start_batch())
            next(self._updates)
        for _ in range(updates):
            next(self._updates, None)
        return self._metrics

    def _train_on(self, batch: Batch) -> Iterator[None]:
        """Run every update of one batch. It pauses before each, so that the training loop can stop between any two."""
        self._updates_left = self.settings.epochs * self._minibatches
        self.begin_batch(batch)
        prepared = self._with_mirror_images(batch, self._mirror) if self._mirror else self._prepare(batch)
        del batch  # its observations are as large as the normalised ones
        for _ in range(self.settings.epochs):
            self.reseed()
            shuffled = torch.randperm(prepared.first.shape[1], device=self.setup.device)
            kls = []
            for indices in reversed(shuffled.chunk(self._minibatches)):  # any order works, but seeded runs rely on it
                yield
                if (kl := self._run_update(self._metrics, prepared, indices)) is not None:
                    kls.append(kl)
                self.clock.updates += 1
                self._updates_left -= 1
            if self.settings.target_kl is not None and self._apply_kl_target(kls, self.settings.target_kl):
                break
        self._updates_left = 0
        self.version += 1
        self._batcher.finish_batch()

    @torch.no_grad()
    def _prepare(self, batch: Batch) -> PreparedBatch:
        """Compute advantages and value targets."""
        settings = self.settings
        clip_range = scheduled(settings.clip_range, settings.clip_range_schedule, self.clock.fraction)
        self._clip_range = self.setup.compiler.number(clip_range, self._clip_range)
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
        self._metrics.add(
            explained_variance=explained_variance(value, target), learning_rate=self.optimiser.learning_rate
        )
        # Until the value normaliser, `units`, has seen a target, `value` is 0 and not the critic's own prediction. With
        # the target as the old value, nothing is clipped.
        old_value = torch.where(self.critic.units.count > 0, value, target) if settings.normalize_values else value
        if settings.normalize_values:
            self.critic.adapt_units(target, self.collectives)
        if settings.normalize_advantages:
            advantage = standardised(advantage, self.collectives)
        numbers = torch.stack([batch.extras["log_prob"], advantage, self.critic.units.forward(target)])
        prepared = PreparedBatch(
            {key: rows[:-1] for key, rows in obs.items()},
            batch.first[:-1],
            batch.state0,
            batch.action,
            numbers,
            self.critic.units.forward(old_value) if settings.value_clip_range else None,
        )
        return prepared if self.policy.core is not None else prepared.as_one_row()

    @torch.no_grad()
    def _with_mirror_images(self, batch: Batch, mirror: Mirror) -> PreparedBatch:
        """Prepare a batch together with its mirror image. The observation normaliser learns from both."""
        obs = mirror.observations(flat({key: rows[:-1] for key, rows in batch.obs.items()}))
        self.update_normalizer(obs)
        prepared = self._prepare(batch)
        obs = {key: rows[None] for key, rows in self.policy.normalizer.forward(obs).items()}
        mirrored = replace(prepared, obs=obs, action=mirror.actions(prepared.action[0])[None])
        return replace(prepared, mirrored=mirrored)

    def _values(self, batch: Batch, obs: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Return the value before and after each step."""
        # Images go a minibatch at a time: their activations for a whole batch might not fit.
        no_images = all(leaf.kind != "image" for leaf in self.setup.spaces.inputs)
        width = batch.width if no_images else max(batch.width // self._minibatches, 1)
        values, next_values = [], []
        for start in range(0, batch.width, width):
            part = columns(batch, start, start + width)
            with self.autocast:
                part_obs = {key: rows[:, start : start + width] for key, rows in obs.items()}
                features, states = self.policy.unroll(part_obs, part.state0, part.first)
                value = self.critic.value(self.critic_input(features, part_obs))
                next_values.append(self.next_values(part, value, states))
            values.append(value[:-1])
        return torch.cat(values, 1), torch.cat(next_values, 1)

    def _update_minibatch(self, metrics: Metrics, batch: PreparedBatch, indices: Tensor) -> Tensor | None:
        """Return the KL divergence, if there is a target for it."""
        with self.updating():
            terms = self._step(batch, indices)
        metrics.add(**terms)
        return None if self.settings.target_kl is None else self._approx_kl(terms)

    def _step(self, batch: PreparedBatch, indices: Tensor) -> dict[str, Tensor]:
        """Take one optimiser step on a minibatch, and return the numbers to report."""
        loss, terms = self._losses(batch, indices)
        return {**terms, "gradient_norm": self.optimiser.step(loss)}

    def losses(self, batch: PreparedBatch, indices: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the loss of those columns, and its terms. Every term but `clipfrac` carries a gradient."""
        distribution, value, action = self._forward(batch, indices)
        loss, terms = self._objective(batch, indices, distribution, value, action)
        symmetry = self.settings.symmetry
        if symmetry and self._mirror and batch.mirrored:
            # A mirror image keeps the advantage and the sampler's probability of its original (Mittal et al.,
            # arXiv:2403.04359). Its terms are not reported, since its ratio does not measure the size of an update.
            mirrored = self._forward(batch.mirrored, indices)
            if symmetry.augment:
                loss = (loss + self._objective(batch.mirrored, indices, *mirrored)[0]) / 2
            if symmetry.loss_coefficient:
                terms["symmetry_loss"] = self._mirror.loss(distribution, mirrored[0])
                loss = loss + symmetry.loss_coefficient * terms["symmetry_loss"]
        return loss, terms

    def _forward(self, batch: PreparedBatch, indices: Tensor) -> tuple[Distribution, Tensor, Tensor]:
        """Return the policy's distribution, the critic's prediction, and the action taken, for each step."""
        with self.autocast:
            if self.policy.core is None:
                obs, action = batch.steps_of(indices)
                features = self.policy.encoder.forward(obs)
            else:
                obs = {key: rows[:, indices] for key, rows in batch.obs.items()}
                features = self.policy.unroll(obs, batch.state0[indices], batch.first[:, indices])[0].flatten(0, 1)
                obs, action = flat(obs), batch.action[:, indices].flatten(0, 1)
            distribution = self.policy.distribution(features, obs)
            return distribution, self.critic.forward(self.critic_input(features, obs)), action

    def _objective(
        self, batch: PreparedBatch, indices: Tensor, distribution: Distribution, value: Tensor, action: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        settings, (old_log_prob, advantage, target) = self.settings, batch.numbers_of(indices)
        terms = self._terms(distribution, distribution.log_prob(action) - old_log_prob, advantage, value, target)
        if settings.value_clip_range and batch.old_value is not None:
            old_value = batch.old_value[:, indices].flatten()
            terms["value_loss"] = clipped_value_loss(value, old_value, target, settings.value_clip_range)
        loss = terms["policy_loss"] + settings.value_coefficient * terms["value_loss"]
        if settings.bounds_coefficient and distribution.mean is not None:
            terms["bounds_loss"] = bounds_loss(distribution.mean)
            loss = loss + settings.bounds_coefficient * terms["bounds_loss"]
        if isinstance(self.entropy_weight, Tensor) or self.entropy_weight:  # a weight of 0 saves a backward pass
            loss = loss - self.entropy_weight * terms["entropy"]
        return loss, terms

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
        """Return the policy loss. `log_ratio` is the new log-probability of each action minus the sampler's."""
        return clipped_surrogate(log_ratio, advantage, self._clip_range)

    def _approx_kl(self, terms: dict[str, Tensor]) -> Tensor:
        if "approx_kl" not in terms:
            cause = f"{type(self).__name__}.losses reports no approx_kl. Return it, or unset targetKl."
            raise run_error(ALGORITHM_ERROR, f"spec.algorithm.ppo.targetKl: {cause}")
        return terms["approx_kl"].detach()

    def _apply_kl_target(self, kls: list[Tensor], target: float) -> bool:
        """After an epoch, adapt the learning rate, or else return whether the batch should stop early."""
        if self.warms_up_critic:
            return False
        kl = self.collectives.mean(torch.stack(kls).mean(0, keepdim=True))[0]
        if self.settings.learning_rate_schedule == "adaptive":
            self.optimiser.learning_rate.copy_(adapt_learning_rate(self.optimiser.learning_rate, kl, target))
            return False
        return bool(kl > 1.5 * target)  # the only wait for the device within a batch

    # The batcher decides when to sample and when to train.

    def room(self) -> int:
        return self._batcher.room()

    def ingest(self, fragment: Batch) -> None:
        self._batcher.add(fragment)

    def ready(self) -> int:
        if self._updates_left:
            return self._updates_left
        return self.settings.epochs * self._minibatches if self._batcher.has_batch else 0

    @property
    def between_batches(self) -> bool:
        return not self._batcher.training

    @property
    def sampling_version(self) -> int:
        return frozen.version if (frozen := self._batcher.frozen_policy) else self.version

    def sampling_weights(self) -> Tensor:
        return frozen.weights if (frozen := self._batcher.frozen_policy) else super().sampling_weights()
