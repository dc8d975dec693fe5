"""IMPALA (Espeholt et al., arXiv:1802.01561), and APPO as its extension (Luo et al., arXiv:1912.00167).

Workers sample with weights that are a few batches old, and V-trace corrects for that. APPO passes over each batch
several times. It uses a target policy in V-trace, and as the reference of a clipped loss and a KL penalty.
"""

from collections.abc import Mapping
from dataclasses import replace
from math import log
from typing import ClassVar, NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from kuberl_api.algorithms.impala import APPOSettings, IMPALASettings
from kuberl_trainer.algorithms.base import Metrics, Setup
from kuberl_trainer.algorithms.compiled_update import is_captured
from kuberl_trainer.algorithms.losses import clipped_surrogate, explained_variance
from kuberl_trainer.algorithms.on_policy import ActorCritic
from kuberl_trainer.algorithms.returns import vtrace
from kuberl_trainer.fragment import Batch, columns
from kuberl_trainer.models.actor_critic import Actor, flat
from kuberl_trainer.models.distributions import Distribution
from kuberl_trainer.models.normalizers import standardised

Settings = TypeVar("Settings", bound=IMPALASettings)
_MAX_QUEUED_BATCHES = 2  # with this many waiting, more sampling would only add lag
_MAX_SAMPLER_OVER_TARGET = 2.0  # the rho of APPO's target-worker clipping


class _ForwardPass(NamedTuple):
    log_prob: Tensor
    entropy: Tensor
    prediction: Tensor
    states: Tensor | None
    target_log_prob: Tensor
    kl: Tensor | None


class IMPALA(ActorCritic[Settings]):
    """To change the objective, override `rewards` or `policy_loss`."""

    epochs = 1

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self._minibatches = setup.plan.batch_size // setup.plan.minibatch_size
        self._pending: list[Batch] = []
        self._compiled_forward, self._vtrace = setup.compiler(self._forward), setup.compiler(vtrace)
        self._run_update, self._final_rows = self.compiled_update(self._update), 1

    def ingest(self, fragment: Batch) -> None:
        if self._stale(fragment):
            self.tally.count("discarded_steps", fragment.steps)
        else:
            self.queue.put(fragment)

    def _stale(self, fragment: Batch) -> bool:
        return self.version - fragment.policy_version > self.settings.max_policy_lag

    def room(self) -> int:
        held = self.queue.steps
        if held >= _MAX_QUEUED_BATCHES * self.rank_batch:
            return 0
        return max(self.settings.steps_in_flight(self.rank_batch) - held, 0)

    def ready(self) -> int:
        return len(self._pending) or (self.epochs * self._minibatches if self.queue.steps >= self.rank_batch else 0)

    @property
    def between_batches(self) -> bool:
        return not self._pending

    def train(self, updates: int) -> Metrics:
        metrics = Metrics()
        if not self._pending:
            self.begin_batch(batch := self.queue.take(self.rank_batch // self.fragment_length))
            width = batch.width // self._minibatches
            self._pending = [
                columns(batch, start, start + width) for start in range(0, batch.width, width)
            ] * self.epochs
            self.reseed()
        for _ in range(min(updates, len(self._pending))):
            self._run_update(metrics, self._with_static_shapes(self._pending.pop()))
            self.clock.updates += 1
        if not self._pending:
            self.version += 1
            self.tally.count("discarded_steps", self.queue.discard(self._stale))
            self.finish_batch()
        return metrics

    def _with_static_shapes(self, batch: Batch) -> Batch:
        """For a captured update, pad the final observations, whose number varies. `following` ignores the padding."""
        if not is_captured(self._run_update):
            return batch
        while self._final_rows < max(sum(batch.ends), batch.width):
            self._final_rows *= 2
        missing = self._final_rows - sum(batch.ends)
        padded = {
            key: torch.cat([rows, rows.new_zeros(missing, *rows.shape[1:])]) for key, rows in batch.final_obs.items()
        }
        return replace(batch, final_obs=padded, ends=(self._final_rows,), policy_version=0)

    def _forward(self, obs: dict[str, Tensor], state0: Tensor, first: Tensor, action: Tensor) -> _ForwardPass:
        """The forward pass. Its shapes are static, so it can be compiled."""
        obs, action = self.policy.normalizer.forward(obs), action.flatten(0, 1)
        with self.autocast:
            features, states = self.policy.unroll(obs, state0, first)
            distribution = _distribution(self.policy, features, obs)
            prediction = self.critic.forward(self.critic_input(features, obs))
            target = self.anchor(obs, state0, first)
        log_prob, entropy = distribution.log_prob(action), distribution.entropy().mean()
        if target is None:
            return _ForwardPass(log_prob, entropy, prediction, states, log_prob.detach(), None)
        return _ForwardPass(
            log_prob, entropy, prediction, states, target.log_prob(action), target.kl(distribution).mean()
        )

    def _update(self, metrics: Metrics, batch: Batch) -> None:
        settings, shape = self.settings, batch.reward.shape
        outputs = self._compiled_forward(batch.obs, batch.state0, batch.first, batch.action)
        log_prob, entropy, prediction, states, target_log_prob, kl = outputs
        value = self.critic.restore(prediction.detach())
        with self.autocast:
            next_value = self.next_values(batch, value, states)
        log_ratio = target_log_prob.detach().view(shape) - batch.extras["log_prob"]
        target, advantage = self._vtrace(
            log_ratio,
            self.rewards(batch),
            value[:-1],
            next_value,
            batch.terminated,
            batch.truncated,
            gamma=settings.gamma,
            lam=settings.vtrace_lambda,
            rho_clip=settings.rho_clip,
            trace_clip=settings.trace_clip,
        )
        if settings.normalize_advantages:
            advantage = standardised(advantage, self.collectives)

        policy_loss = self.policy_loss(
            log_prob - target_log_prob.detach(), log_ratio.flatten(), advantage.flatten(), kl, metrics
        )
        value_target = self.critic.units.forward(target) * self.critic.has_units
        value_loss = mse_loss(prediction[:-1], value_target) * self.critic.has_units
        loss = policy_loss + settings.value_coefficient * value_loss - self.entropy_weight * entropy

        with self.updating():
            gradient_norm = self.optimiser.step(loss)
        if settings.normalize_values:
            self.critic.adapt_units(target, self.collectives)
        metrics.add(
            policy_loss=policy_loss,
            value_loss=value_loss,
            entropy=entropy,
            approx_kl=(log_ratio.expm1() - log_ratio).mean(),
            explained_variance=explained_variance(value[:-1], target),
            gradient_norm=gradient_norm,
            learning_rate=self.optimiser.learning_rate,
        )

    def anchor(self, obs: dict[str, Tensor], state0: Tensor, first: Tensor) -> Distribution | None:
        """Return the target policy's distribution, or None if V-trace evaluates the policy being trained."""
        return None

    def policy_loss(
        self, log_step: Tensor, log_ratio: Tensor, advantage: Tensor, kl: Tensor | None, metrics: Metrics
    ) -> Tensor:
        """`log_step` is log(policy / target policy), and `log_ratio` is log(target policy / sampler's policy)."""
        return -(log_step.exp() * log_ratio.exp().clamp(max=self.settings.rho_clip) * advantage).mean()

    def finish_batch(self) -> None:
        """Runs on every rank after the last update of a batch."""


class _TargetPolicy(nn.Module):
    kl_weight: Tensor

    def __init__(self, target: Actor, kl_weight: float) -> None:
        super().__init__()
        self.target = target.requires_grad_(False)
        self.register_buffer("kl_weight", torch.tensor(kl_weight))


class APPO(IMPALA[APPOSettings]):
    """IMPALA with a target policy, a clipped loss and several epochs."""

    state_keys_of_setting: ClassVar[Mapping[str, tuple[str, ...]]] = {
        **IMPALA.state_keys_of_setting,
        "klCoefficient": ("anchoring.kl_weight",),
    }

    def __init__(self, settings: APPOSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.epochs = settings.epochs
        target = self.make_policy(settings, setup.model, setup.spaces)
        self.anchoring = _TargetPolicy(target, settings.kl_coefficient).to(setup.device)
        self.anchoring.target.load_flat_weights(self.policy.flat_weights())
        self._last_kl = self.anchoring.kl_weight.new_zeros(())

    @torch.no_grad()
    def anchor(self, obs: dict[str, Tensor], state0: Tensor, first: Tensor) -> Distribution:
        target = self.anchoring.target
        return _distribution(target, target.unroll(obs, state0, first)[0], obs)

    def policy_loss(
        self, log_step: Tensor, log_ratio: Tensor, advantage: Tensor, kl: Tensor | None, metrics: Metrics
    ) -> Tensor:
        assert kl is not None
        # The paper's ratio is policy / max(target policy, sampler's policy / rho), so an action that the target policy
        # finds very unlikely cannot make it huge. Its advantage carries V-trace's importance weight.
        log_step = log_step + (log_ratio + log(_MAX_SAMPLER_OVER_TARGET)).clamp(max=0)
        weight = log_ratio.exp().clamp(max=self.settings.rho_clip)
        surrogate = clipped_surrogate(log_step, weight * advantage, self.settings.clip_range)
        metrics.add(clipfrac=surrogate.clipfrac, target_network_kl=kl)
        self._last_kl.copy_(kl.detach())
        return surrogate.loss + self.anchoring.kl_weight * kl

    def finish_batch(self) -> None:
        # Counted by updates, which a checkpoint holds, so that a resumed run keeps the schedule.
        if self.clock.updates // (self.epochs * self._minibatches) % self.settings.target_update_every_batches:
            return
        self.anchoring.target.load_flat_weights(self.policy.flat_weights())
        if (wanted := self.settings.target_kl) is not None and not self.warms_up_critic:
            kl = self.collectives.mean(self._last_kl.view(1).clone())[0]
            factor = torch.where(kl > 1.5 * wanted, 2.0, torch.where(kl < wanted / 1.5, 0.5, 1.0))
            self.anchoring.kl_weight.mul_(factor).clamp_(1e-4, 1e3)


def _distribution(actor: Actor, features: Tensor, obs: dict[str, Tensor]) -> Distribution:
    """For the T steps taken, from features and observations of T + 1 rows."""
    return actor.distribution(features[:-1].flatten(0, 1), flat({key: rows[:-1] for key, rows in obs.items()}))
