"""What can play a seat: a random choice, the user's own code, or a network."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces as gym
from numpy.typing import NDArray

from kuberl_api.policies import Player, StoredRun
from kuberl_api.run_metadata import listed
from kuberl_api.spec import JobSpec
from kuberl_trainer.algorithms.state import load_state
from kuberl_trainer.common.errors import INVALID_SPEC, blamed_on, run_error
from kuberl_trainer.common.messages import END_OF_TRAINING, PlayerWeights, StoredPlayers, policy_part, state_prefix
from kuberl_trainer.common.user_code import modules_that_differ
from kuberl_trainer.envs.actions import ActionDecoder
from kuberl_trainer.envs.agents import is_selected
from kuberl_trainer.envs.bots import Bot, action_mask
from kuberl_trainer.envs.games import Converter, Games
from kuberl_trainer.envs.observations import BadOutput
from kuberl_trainer.envs.ranges import NotFinite
from kuberl_trainer.envs.spaces import describe, with_action_bounds
from kuberl_trainer.envs.turns import Agent
from kuberl_trainer.games.runner import Seat, SeatPlayer
from kuberl_trainer.hardware.devices import queue_copy, to_array
from kuberl_trainer.models.policy import Policy
from kuberl_trainer.registry import make_policy

Array = NDArray[Any]


class RandomPlayer(SeatPlayer):
    """Chooses uniformly among the allowed actions. An action without bounds lies between -1 and 1."""

    def __init__(self, games: Games, agent: Agent, random: np.random.Generator) -> None:
        settings, spaces = games.spec.environment, describe(gym.Discrete(1), games.inner[0].action_space(agent), "", {})
        if any(None in leaf.low + leaf.high for leaf in spaces.action):
            spaces = with_action_bounds(spaces, settings.action_bounds)
        self._choices, self._continuous, self._decode = spaces.choices, spaces.continuous, ActionDecoder(spaces)
        self._mask_key, self._random = settings.action_mask_key if spaces.choices else "", random

    def act(self, seats: list[Seat]) -> Sequence[Any]:
        scores = self._random.random((len(seats), sum(self._choices)))
        for row, seat in zip(scores, seats, strict=True):
            if (mask := action_mask(seat.turn.obs, seat.turn.info, self._mask_key)) is not None:
                row += mask  # the scores are below 1, so an allowed action now has the highest
        options = np.split(scores, np.cumsum(self._choices), 1)[:-1]
        continuous = self._random.uniform(-1, 1, (len(seats), self._continuous))
        actions: Sequence[Any] = self._decode.each(np.column_stack([*(each.argmax(1) for each in options), continuous]))
        return actions


class ScriptedPlayer(SeatPlayer):
    """Plays one agent with the user's objects. Each copy of the game has its own, so they may keep a state."""

    def __init__(self, games: Games, agent: Agent, player: Player) -> None:
        mask_key = games.spec.environment.action_mask_key
        self._bots = [
            Bot(player, env.observation_space(agent), env.action_space(agent), mask_key) for env in games.inner
        ]

    def act(self, seats: list[Seat]) -> Sequence[Any]:
        return [self._bots[seat.copy].act(seat.turn.obs, seat.turn.info, not seat.steps, seat.agent) for seat in seats]


class NetworkPlayer(SeatPlayer):
    """Acts with a policy, in one forward pass for all of its seats. A seat's memory is its recurrent state."""

    def __init__(self, games: Games, converter: Converter, policy: Policy, device: torch.device, explore: bool) -> None:
        self.converter, self.policy = converter, policy
        self._games, self._device, self._explore = games, device, explore
        # `act` is never given what only the critic may read, so no policy can come to depend on that.
        self._keys = [leaf.key for leaf in converter.spaces.of_policy.observation]
        self._empty_state = np.zeros(policy.state_size, np.float32)

    def observe(self, seat: Seat) -> None:
        if not seat.turn.ended:
            seat.obs = self.converter.read(seat.turn, self._games.copies[seat.copy])

    def act(self, seats: list[Seat]) -> Sequence[Any]:
        obs = {key: torch.from_numpy(np.array([seat.obs[key] for seat in seats])) for key in self._keys}
        try:
            self.converter.ranges.refuse_unusable(obs)
        except NotFinite as error:
            seat = next(seat for seat in seats if not np.isfinite(seat.obs[error.key]).all())
            raise BadOutput(f"{error} {seat.origin}") from None
        states = np.array([seat.memory if seat.steps else self._empty_state for seat in seats])
        state, first = torch.from_numpy(states), torch.from_numpy(np.array([not seat.steps for seat in seats]))
        with blamed_on("ModelError"):
            obs = {key: queue_copy(value, self._device) for key, value in obs.items()}
            chosen = self.policy.act(
                obs, queue_copy(state, self._device), queue_copy(first, self._device), self._explore
            )
        actions = to_array(chosen.action)
        for seat, memory in zip(seats, to_array(chosen.state) if states.size else states, strict=True):
            seat.memory = memory
        self._acted(seats, actions, states, chosen.extras)
        decoded: Sequence[Any] = self.converter.decode.each(actions)
        return decoded

    def _acted(self, seats: list[Seat], actions: Array, states: Array, extras: dict[str, torch.Tensor]) -> None:
        """Called with what the policy chose, and the recurrent states that it chose from."""


def make_players(
    player: Player,
    agents: Sequence[Agent],
    games: Games,
    stored: StoredPlayers,
    device: torch.device,
    random: np.random.Generator,
) -> dict[Agent, SeatPlayer]:
    """Return what plays each of the agents, for a player that a job names."""
    if player.run is not None:
        return _stored_players(player.run, stored[player.run.digest], agents, games, device)
    if player.factory is not None:
        return {agent: ScriptedPlayer(games, agent, player) for agent in agents}
    return {agent: RandomPlayer(games, agent, random) for agent in agents}


def fixed_players(
    games: Games, stored: StoredPlayers, device: torch.device, random: np.random.Generator
) -> dict[Agent, SeatPlayer]:
    """Return what plays each agent of the job's fixed policies."""
    players: dict[Agent, SeatPlayer] = {}
    for policy in games.spec.all_policies:
        if policy.fixed is not None:
            players |= make_players(policy.fixed, games.agents_of(policy.name), games, stored, device, random)
    return players


def trained_policy(weights: PlayerWeights, name: str, device: torch.device) -> Policy:
    with blamed_on("ModelError"), torch.random.fork_rng([]):  # training may draw from the same generator
        policy = make_policy(weights.spec.trained_policies[name], weights.spaces.of(name))
    load_state(policy, policy_part(weights.state, state_prefix(weights.spaces, name)))
    policy.to(device).exploration_context = END_OF_TRAINING
    return policy


def code_warnings(run: StoredRun, weights: PlayerWeights, name: str) -> dict[str, str]:
    spec = weights.spec.trained_policies[name]
    if not (spec.model.encoder or spec.algorithm.custom) or not (changed := modules_that_differ(weights.code_digests)):
        return {}
    message = (
        f"The player {run.location} was trained with another version of {listed(changed)}. If its network uses that "
        "code, it now plays differently. To keep two versions of a network, put them in separate modules."
    )
    return {"PlayerCodeChanged": message}


def _stored_players(
    run: StoredRun, weights: PlayerWeights, agents: Sequence[Agent], games: Games, device: torch.device
) -> dict[Agent, SeatPlayer]:
    groups: dict[str, list[Agent]] = {}
    for agent in agents:
        groups.setdefault(run.policy or _usual_policy(run, weights.spec, agent, games.warnings), []).append(agent)
    players: dict[Agent, SeatPlayer] = {}
    for name, group in groups.items():
        games.warnings |= code_warnings(run, weights, name)
        converter = _stored_converter(run, weights, name, group, games)
        player = NetworkPlayer(games, converter, trained_policy(weights, name, device), device, run.explore)
        players |= dict.fromkeys(group, player)
    return players


def _usual_policy(run: StoredRun, spec: JobSpec, agent: Agent, warnings: dict[str, str]) -> str:
    trained = [each for each in spec.all_policies if each.fixed is None]
    if own := [each.name for each in trained if is_selected(agent, each.agents)]:
        return own[0]
    warnings["PlayerNewToAgent"] = (
        f"The player {run.location} trained no policy for the agent {agent}, so its policy {trained[0].name} plays it. "
        "In a job, `run.policy` chooses the policy."
    )
    return trained[0].name


def _stored_converter(
    run: StoredRun, weights: PlayerWeights, name: str, agents: list[Agent], games: Games
) -> Converter:
    """A player only acts, so the game has to give it only what its policy reads, and nothing for its critic."""
    spec, wanted = weights.spec.trained_policies[name], weights.spaces.of(name).of_policy
    without_critic = spec.model_copy(update={"model": spec.model.model_copy(update={"critic": None})})
    leaves = tuple(leaf.model_copy(update={"only_for": None}) for leaf in wanted.observation)
    wanted, converter = wanted.model_copy(update={"observation": leaves}), Converter(games, agents, without_critic)
    converter.arrange_like(wanted)
    if converter.spaces.leaves != wanted.leaves:
        cause = f"is for {wanted.summary()}, but {agents[0]} has {converter.spaces.summary()}"
        advice = "Name a run of this game, or another of its policies."
        raise run_error(INVALID_SPEC, f"The policy {name} of the player {run.location} {cause}. {advice}")
    return converter
