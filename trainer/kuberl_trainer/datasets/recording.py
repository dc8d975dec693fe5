"""Plays episodes with a player, and writes them as a Minari dataset."""

import re
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import minari
import torch
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage
from torch import Tensor

from kuberl_api.policies import Player
from kuberl_trainer.common.errors import ENVIRONMENT_ERROR, blamed_on
from kuberl_trainer.common.messages import StoredPlayers
from kuberl_trainer.datasets.files import DATA_DIRECTORY
from kuberl_trainer.envs.actions import ActionDecoder
from kuberl_trainer.envs.base import BatchedEnv
from kuberl_trainer.hardware.devices import HOST, to_array
from kuberl_trainer.models.encoders import as_space
from kuberl_trainer.models.policy import Act, Policy
from kuberl_trainer.rollout.buffer import RolloutBuffer, concatenate
from kuberl_trainer.rollout.env_runner import EnvRunner
from kuberl_trainer.rollout.players import BatchPlayer, make_player
from kuberl_trainer.spaces import MASK, nest, pick

_BLOCK_STEPS = 25  # steps between checks for finished episodes


class _AsPolicy(Policy):
    def __init__(self, player: BatchPlayer) -> None:
        super().__init__()
        self._player = player

    def act(self, obs: dict[str, Tensor], state: Tensor, first: Tensor, explore: bool) -> Act:
        return Act(self._player.choose(first, obs.get(MASK)), state, {})


class Recorder:
    """Plays episodes on a batch of environments that were built with `WithUnreadParts`."""

    def __init__(self, env: BatchedEnv, stored: StoredPlayers, first_seed: int, cap: int) -> None:
        self._env, self._stored, self._seed, self._cap = env, stored, first_seed, cap
        spaces, self.action_space = env.spaces, env.own_spaces[1]
        self._leaves = spaces.inputs if spaces.mask_in_info else list(spaces.observation)
        self._parts = [pick(env.own_spaces[0], leaf.path) for leaf in self._leaves]
        self.observation_space = as_space(nest([leaf.path for leaf in self._leaves], self._parts))
        self.cut_off = 0

    def episodes(self, player: Player, count: int) -> Iterator[EpisodeBuffer]:
        """Only each column's first episode after a reset is kept. The first to finish would be the short ones."""
        env, policy = self._env, None
        for done in range(0, count, env.count):
            with blamed_on(ENVIRONMENT_ERROR):
                env.reset(self._seed)
            self._seed += env.count
            policy = policy or _AsPolicy(make_player(player, env, self._stored, HOST))
            yield from self._first_episodes(EnvRunner(env, policy, HOST), min(count - done, env.count))
            env.tally.take()

    def _first_episodes(self, runner: EnvRunner, count: int) -> list[EpisodeBuffer]:
        blocks, finished = [], torch.zeros(count, dtype=torch.bool)
        for played in range(0, self._cap, _BLOCK_STEPS):
            blocks.append(runner.record(min(_BLOCK_STEPS, self._cap - played), explore=False))
            finished |= blocks[-1].done[:, :count].any(0)
            if finished.all():
                break
        self.cut_off += int((~finished).sum())
        rows = concatenate(blocks)
        return [self._episode(rows, column) for column in range(count)]

    def _episode(self, rows: RolloutBuffer, column: int) -> EpisodeBuffer:
        ends = rows.done[:, column].nonzero()
        steps = int(ends[0]) + 1 if len(ends) else len(rows.reward)
        obs = {key: to_array(values[: steps + 1, column]).copy() for key, values in rows.obs.items()}
        # An environment that resets at once has put the next episode's first observation in the last row.
        final = (rows.final_at == (steps - 1) * self._env.count + column).nonzero()
        if len(ends) and len(final):
            for key, values in rows.final_obs.items():
                obs[key][-1] = to_array(values[int(final[0])])
        terminated, truncated = (to_array(flags[:steps, column]).copy() for flags in (rows.terminated, rows.truncated))
        truncated[-1] |= not terminated[-1]
        spaces = self._env.spaces
        parts = [
            obs[leaf.key].reshape(-1, *part.shape).astype(part.dtype)
            for leaf, part in zip(self._leaves, self._parts, strict=True)
        ]
        return EpisodeBuffer(
            observations=nest([leaf.path for leaf in self._leaves], parts),
            actions=ActionDecoder(spaces)(to_array(rows.action[:steps, column])),
            rewards=rows.reward[:steps, column].tolist(),
            terminations=terminated.tolist(),
            truncations=truncated.tolist(),
            infos={spaces.observation[-1].path[0]: obs[MASK]} if spaces.mask_in_info else {},
        )


def write_dataset(directory: Path, recorder: Recorder, episodes: Iterator[EpisodeBuffer], player_names: str) -> None:
    """Write to a hidden directory beside it first, so that a recording that was stopped never looks whole."""
    directory.parent.mkdir(parents=True, exist_ok=True)
    name = re.sub(r"[^-\w]", "-", directory.name, flags=re.ASCII)
    with TemporaryDirectory(prefix=f".{name}-", dir=directory.parent.absolute()) as scratch:
        (partial := Path(scratch, "dataset")).mkdir()  # Minari can write only to an absolute path
        spaces = recorder.observation_space, recorder.action_space
        # With JPEG, a policy would be trained on other pixels than it is shown later.
        storage = MinariStorage.new(partial / DATA_DIRECTORY, *spaces, jpeg_encoding=False)
        dataset_id = name if re.search(r"-v\d+$", name) else f"{name}-v0"
        storage.update_metadata(
            {"dataset_id": dataset_id, "minari_version": minari.__version__, "algorithm_name": player_names}
        )
        storage.update_episodes(episodes)
        partial.rename(directory)
