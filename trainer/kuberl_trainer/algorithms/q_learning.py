"""The parts that DQN, DDPG and SAC share: n-step transitions, priorities, target networks and Ape-X's workers."""

from abc import abstractmethod
from collections.abc import Hashable
from dataclasses import replace
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from kuberl_api.algorithms.q_learning import Ladder, QLearningSettings
from kuberl_api.spec import Model
from kuberl_trainer.algorithms.base import Metrics, Setup
from kuberl_trainer.algorithms.hindsight import GoalReplay
from kuberl_trainer.algorithms.off_policy import OffPolicy, learned_rewards
from kuberl_trainer.algorithms.optimiser import FlatAdam
from kuberl_trainer.algorithms.returns import n_step
from kuberl_trainer.common.messages import ExplorationContext, State
from kuberl_trainer.envs.goals import ACHIEVED, DESIRED, GoalFunctions
from kuberl_trainer.fragment import Batch, following
from kuberl_trainer.hardware.capture import on_host
from kuberl_trainer.hardware.devices import to_array
from kuberl_trainer.models.actor_critic import flat
from kuberl_trainer.models.normalizers import ObservationNormalizer
from kuberl_trainer.models.policy import Policy
from kuberl_trainer.models.value_heads import Backup
from kuberl_trainer.replay.buffer import Transitions
from kuberl_trainer.replay.storage import Array
from kuberl_trainer.spaces import Spaces

Settings = TypeVar("Settings", bound=QLearningSettings)
_UPDATES_BETWEEN_PRIORITIES = 8
_UPDATES_BETWEEN_MOMENTS = 8
_UPDATES_BETWEEN_RANGE_CHECKS, _MOST_CLIPPED = 50, 0.2
_TARGETS_OWED, _UNSEEN = "targets_owed", "unseen."


class QPolicy(Policy, Generic[Settings]):
    """The base of the policies of DQN, DDPG and SAC."""

    def __init__(self, settings: Settings, model: Model, spaces: Spaces) -> None:
        super().__init__()
        self.settings = settings
        self._random_steps = 0 if settings.critic_warmup else settings.learning_starts
        self.normalizer = ObservationNormalizer(spaces, model.normalize_observations)
        self._context, self._warming_up = ExplorationContext(), self._random_steps > 0

    @property
    def exploration_context(self) -> ExplorationContext:
        return self._context

    @exploration_context.setter
    def exploration_context(self, context: ExplorationContext) -> None:
        self._context, self._warming_up = context, context.env_steps < self._random_steps
        self._set_exploration_rates()

    def _set_exploration_rates(self) -> None:
        """Work out what `act` needs. If it read the context itself, it would be compiled again for each fragment."""

    def acting_branches(self) -> tuple[Hashable, ...]:
        return (self._warming_up,)

    def rung(self, settings: Ladder) -> float | None:
        """Return this worker's position, from 0 to 1, in Ape-X's range of exploration rates, or None if all workers
        explore alike (Horgan et al., arXiv:1803.00933)."""
        worker, workers, _ = self.exploration_context
        wanted = self.settings.prioritized if settings.ladder is None else settings.ladder
        return min(worker / (workers - 1), 1) if wanted and workers > 1 else None


class PolicyWithCritic(QPolicy[Settings]):
    """A policy that can value actions, so that workers can send each step's n-step error as its first priority."""

    def annotate(self, batch: Batch) -> Batch:
        if not self.settings.prioritized:
            return batch
        obs, final_obs = self.normalizer.forward(flat(batch.obs)), self.normalizer.forward(batch.final_obs)
        value = self.best_value(obs).view(batch.length + 1, batch.width)
        next_value = following(batch, value, self.best_value(final_obs) if sum(batch.ends) else value.new_zeros(0))
        reward, settings = learned_rewards(batch.reward, self.settings), self.settings
        target = n_step(
            reward, next_value, batch.terminated, batch.truncated, gamma=settings.gamma, steps=settings.n_step
        )
        taken = self.value_of({key: rows[: batch.steps] for key, rows in obs.items()}, batch.action.flatten(0, 1))
        return replace(batch, extras={"error": target - taken.view_as(target)})

    @abstractmethod
    def best_value(self, obs: dict[str, Tensor]) -> Tensor: ...

    @abstractmethod
    def value_of(self, obs: dict[str, Tensor], action: Tensor) -> Tensor: ...


class QLearning(OffPolicy[Settings]):
    """Samples transitions from replay, normalises them, and passes them to `learn`."""

    policy: QPolicy[Settings]

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self._box_keys = [
            leaf.key for leaf in setup.spaces.inputs if leaf.kind == "box" and setup.model.normalize_observations
        ]
        # Observations that the normaliser has not yet been updated with. Tensors are those that never left the GPU.
        self._unseen: list[dict[str, Array | Tensor]] = []
        self._errors: list[tuple[Array, Tensor]] = []
        self._target_period = self._period()
        self._hindsight: GoalReplay | None = None
        if settings.replay.hindsight:
            assert setup.environment is not None
            self._hindsight = GoalReplay(self.replay, GoalFunctions(setup.environment, setup.device, setup.warn))
        self._clipped_share, self._checks_range = torch.zeros((), device=setup.device), False
        self._run_update = self.compiled_update(self._normalize_and_learn)

    @property
    def warms_up_critic(self) -> bool:
        return self.clock.env_steps < (self.settings.critic_warmup or 0)

    def adam(self, network: nn.Module) -> FlatAdam:
        return FlatAdam(
            network.parameters(), self.collectives, self.settings.learning_rate, self.settings.max_gradient_norm
        )

    def ingest(self, fragment: Batch) -> None:
        self.store_priorities()  # while their slots still hold the same steps
        super().ingest(fragment)
        self._warn_of_narrow_range()
        obs = {key: fragment.obs[key][:-1].flatten(0, 1) for key in self._box_keys}
        if self._hindsight is not None:
            self._hindsight.functions.check(fragment)
            if DESIRED in obs:  # a goal that never varies would make every substitute look like an outlier
                obs[DESIRED] = torch.cat([obs[DESIRED], fragment.obs[ACHIEVED][:-1].flatten(0, 1)])
        if obs:
            self._unseen.append({key: self.replay.storage.storable(rows) for key, rows in obs.items()})

    def update(self, random: np.random.Generator, metrics: Metrics) -> None:
        settings = self.settings
        if self._box_keys and self.clock.updates % _UPDATES_BETWEEN_MOMENTS == 0:
            self._update_normalizer()
        slots = self.replay.draw(self.rank_batch, random)
        if self._hindsight is None:
            batch: Transitions[Tensor] = self.uploaded(self.replay.transitions(slots, settings.n_step, settings.gamma))
        else:
            batch = self.uploaded(self._hindsight.transitions(slots, settings, random))
        weights = self.uploaded(self._weights(slots)) if settings.prioritized else None
        if (errors := self._run_update(metrics, batch, weights)) is not None:
            self._errors.append((slots, errors))
            self.store_priorities(at_least=_UPDATES_BETWEEN_PRIORITIES)

    def _normalize_and_learn(
        self, metrics: Metrics, batch: Transitions[Tensor], weights: Tensor | None
    ) -> Tensor | None:
        """Return the TD errors, if priorities need them."""
        normalize = self.policy.normalizer.forward
        errors = self.learn(
            batch._replace(obs=normalize(batch.obs), next_obs=normalize(batch.next_obs)), weights, metrics
        )
        return errors.detach() if self.settings.prioritized else None

    def branches(self) -> tuple[Hashable, ...]:
        return self.warms_up_critic, self._targets_are_due

    def _update_normalizer(self) -> None:
        unseen = {key: self._all_unseen(key) for key in self._box_keys}
        self.policy.normalizer.update(self.uploaded(unseen), self.collectives, keeps_policy=self.warms_up_critic)
        self._unseen = []

    def _all_unseen(self, key: str) -> Array | Tensor:
        parts = [part[key] for part in self._unseen]
        if any(isinstance(part, Tensor) for part in parts):
            return torch.cat([self.uploaded(part) for part in parts])
        leaf = next(leaf for leaf in self.setup.spaces.inputs if leaf.key == key)
        return np.concatenate([np.zeros((0, *leaf.shape), leaf.stored_dtype), *parts])

    def _weights(self, slots: Array) -> Array:
        """Return the importance weights, scaled by the largest on any rank.

        That scaling cancels the buffer's size and the number of ranks, so only this rank's probabilities are needed.
        """
        weights = self.replay.probs(slots) ** -self.settings.replay.beta
        (largest,) = self.collectives.gather([float(weights.max())])
        scaled: Array = (weights / max(largest)).astype(np.float32)
        return scaled

    def store_priorities(self, at_least: int = 1) -> None:
        """Write pending TD errors to the buffer. They are batched, since reading them waits for the device."""
        if len(self._errors) >= at_least:
            slots, errors = zip(*self._errors, strict=True)
            self.replay.set_errors(np.concatenate(slots), to_array(torch.cat(errors)))
            self._errors = []

    @abstractmethod
    def learn(self, batch: Transitions[Tensor], weights: Tensor | None, metrics: Metrics) -> Tensor:
        """Take one step of each optimiser, and return each transition's TD error. Observations are normalised."""

    def report_critics(self, backup: Backup, loss: Tensor, gradient_norm: Tensor, metrics: Metrics) -> None:
        metrics.add(value_loss=loss, q_value=backup.values.mean(), gradient_norm=gradient_norm)
        if backup.clipped is not None:
            metrics.add(target_clipped=backup.clipped)
            self._clipped_share.copy_(backup.clipped)  # reading it here would make the update wait for the device
            on_host(self._plan_range_check)

    def _plan_range_check(self) -> None:
        self._checks_range |= (self.clock.updates + 1) % _UPDATES_BETWEEN_RANGE_CHECKS == 0

    def _warn_of_narrow_range(self) -> None:
        is_due, self._checks_range = self._checks_range, False
        if is_due and (share := float(self._clipped_share)) > _MOST_CLIPPED:
            cause = f"{share:.0%} of the critic's targets lie outside distributional.min and max, so they are clipped"
            self.setup.warn(
                "ValueRangeTooNarrow", f"{cause}. Start a new run with a wider range, or a lower rewardScale."
            )

    def _period(self) -> int:
        return self.clock.env_steps // (self.settings.target_update_every_env_steps or 1)

    def targets_due(self) -> bool:
        """Return whether the target networks should be updated now. Call it once in an update."""
        are_due = self._targets_are_due
        on_host(self._start_target_period)
        return are_due

    @property
    def _targets_are_due(self) -> bool:
        return self.settings.target_update_every_env_steps is None or self._target_period != self._period()

    def _start_target_period(self) -> None:
        self._target_period = self._period()

    def state_dict(self) -> dict[str, Tensor]:
        owed = torch.tensor(self._target_period != self._period(), device=self.setup.device)
        return super().state_dict() | {_TARGETS_OWED: owed}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        super().load_state_dict({key: tensor for key, tensor in state.items() if key != _TARGETS_OWED})
        self._target_period = self._period() - int(state.get(_TARGETS_OWED, 0))

    def shard(self) -> State:
        if not (replay := super().shard()):
            return {}
        return replay | {_UNSEEN + key: to_array(torch.as_tensor(self._all_unseen(key))) for key in self._box_keys}

    def load_shards(self, shards: list[State]) -> None:
        super().load_shards([{key: own[key] for key in own if not key.startswith(_UNSEEN)} for own in shards])
        self._unseen = [{key: own[_UNSEEN + key] for key in self._box_keys} for own in shards if self._box_keys]


def weighted_mean(losses: Tensor, weights: Tensor | None) -> Tensor:
    return (losses if weights is None else losses * weights).mean()
