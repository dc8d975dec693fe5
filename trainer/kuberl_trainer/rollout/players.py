"""Players for a batch of single-agent environments: a teacher, or the one that `kuberl record` follows."""

from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from kuberl_api.policies import Player, StoredRun
from kuberl_api.spec import JobSpec
from kuberl_trainer.common.errors import INVALID_SPEC, PLAYER_ERROR, UNSUPPORTED_SPACE, blamed_on, run_error
from kuberl_trainer.common.messages import PlayerWeights, StoredPlayers
from kuberl_trainer.envs.actions import encode_actions, encoding_fault
from kuberl_trainer.envs.base import ONLY_ONE_AGENT, BatchedEnv, Environments
from kuberl_trainer.envs.observations import Observation, ObservationReader, empty_observation
from kuberl_trainer.envs.spaces import mismatch
from kuberl_trainer.games.players import code_warnings, trained_policy
from kuberl_trainer.hardware.devices import queue_copy, to_array
from kuberl_trainer.models.random_policy import RandomPolicy
from kuberl_trainer.spaces import MASK, Spaces, nest


class BatchPlayer(Protocol):
    """It watches the environments itself, so it may read parts of an observation that their `spaces` leave out."""

    def choose(self, first: Tensor, mask: Tensor | None) -> Tensor:
        """Return an action vector [B, A] for each column's latest observation. Call it once before each step."""


def make_player(player: Player, env: Environments, stored: StoredPlayers, device: torch.device) -> BatchPlayer:
    """Call it after a reset, and before any step."""
    if not isinstance(env, BatchedEnv) or env.packed_width:
        raise run_error(UNSUPPORTED_SPACE, ONLY_ONE_AGENT)
    if player.run is not None:
        return _Network(player.run, stored[player.run.digest], env, device)
    return _Random(env.spaces) if player.factory is None else _Scripted(player, env)


def make_teacher(spec: JobSpec, env: Environments, stored: StoredPlayers, device: torch.device) -> BatchPlayer | None:
    return make_player(spec.teacher, env, stored, device) if spec.teacher else None


class _Random:
    def __init__(self, spaces: Spaces) -> None:
        self._policy = RandomPolicy(spaces)

    def choose(self, first: Tensor, mask: Tensor | None) -> Tensor:
        no_state = first.new_zeros((len(first), 0))
        return self._policy.act({} if mask is None else {MASK: mask}, no_state, first, explore=True).action


class _Scripted:
    def __init__(self, player: Player, env: BatchedEnv) -> None:
        self._name, self._env, self._bots = player.label, env, env.make_bots(player)
        leaves = env.spaces.action
        # They are floats, so that a fraction in a discrete action is refused and not cut off.
        self._blank = nest([leaf.path for leaf in leaves], [np.zeros((env.count, *leaf.shape)) for leaf in leaves])
        env.show_to(self._bots)

    def choose(self, first: Tensor, mask: Tensor | None) -> Tensor:
        spaces, idle = self._env.spaces, self._env.resetting
        vectors, clipped = encode_actions(spaces, self._bots.act_batch(idle, like=self._blank))
        vectors[idle] = 0
        if clipped[~idle].any():
            message = f"note: {self._name} chose actions outside their bounds, and they are clipped to them."
            self._env.warnings.setdefault("PlayerActionsClipped", message)
        if fault := encoding_fault(spaces, vectors[~idle], None if mask is None else to_array(mask)[~idle]):
            raise run_error(PLAYER_ERROR, f"{self._name} chose an action that {fault[1]}.")
        return torch.from_numpy(vectors)


class _Network:
    def __init__(self, run: StoredRun, weights: PlayerWeights, env: BatchedEnv, device: torch.device) -> None:
        name = run.policy or next(iter(weights.spec.trained_policies))
        spaces = weights.spaces.of(name).of_policy
        if cause := _why_it_cannot_play(spaces, env):
            advice = "Name a run of the same environment, with the same wrappers."
            raise run_error(INVALID_SPEC, f"The player {run.location} does not fit: {cause}. {advice}")
        env.warnings |= code_warnings(run, weights, name)
        self._policy, self._explore, self._device = trained_policy(weights, name, device), run.explore, device
        self._state = torch.zeros(env.count, self._policy.state_size, device=device)
        self._leaves, self._count = spaces.inputs, env.count
        without_mask = spaces.model_copy(update={"observation": tuple(spaces.inputs), "mask_in_info": False})
        self._reader = ObservationReader(env.own_spaces[0], without_mask, "", env.warnings)
        self._obs: Observation = empty_observation(without_mask, env.count)
        env.show_to(self)

    def show(self, column: int, obs: Any, info: Any, is_first: bool) -> None:
        self._reader.put(self._obs, column, obs, info)

    def show_batch(self, obs: Any, info: Any, is_first: Any, only_first: bool = False) -> None:
        self._obs = self._reader.read(obs, info, (self._count,))

    def choose(self, first: Tensor, mask: Tensor | None) -> Tensor:
        obs = {leaf.key: _as_tensor(self._obs[leaf.key], leaf.stored_dtype) for leaf in self._leaves}
        obs = {
            key: queue_copy(rows, self._device) for key, rows in (obs if mask is None else obs | {MASK: mask}).items()
        }
        with blamed_on("ModelError"):
            action, self._state, _ = self._policy.act(obs, self._state, queue_copy(first, self._device), self._explore)
        return action


def _as_tensor(column: Any, dtype: str) -> Tensor:
    return column.to(getattr(torch, dtype)) if isinstance(column, Tensor) else torch.from_numpy(column.astype(dtype))


def _why_it_cannot_play(spaces: Spaces, env: BatchedEnv) -> str | None:
    (observation_space, action_space), owners = env.own_spaces, ("its policy", "the environment")
    if cause := mismatch(spaces.inputs, observation_space, *owners) or mismatch(spaces.action, action_space, *owners):
        return cause
    if spaces.action != env.spaces.action:
        return "its actions have other parts, bounds or types than the environment's, or another order"
    is_masked, has_mask = (each.observation[-1].key == MASK for each in (spaces, env.spaces))
    return "it was trained with an action mask, and the environment gives none" if is_masked and not has_mask else None
