"""Checks an episode as Minari stores it, and converts it to the trainer's arrays and fragments."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from kuberl_trainer.common.messages import DatasetSummary
from kuberl_trainer.envs.actions import encode_actions, encoding_fault
from kuberl_trainer.fragment import Batch, Fragment
from kuberl_trainer.replay.storage import Array
from kuberl_trainer.spaces import MASK, Leaf, Spaces, key_of, pick


class BadEpisode(ValueError):
    """Its message goes on from "episode 3"."""


class Episode(NamedTuple):
    """An episode of T steps."""

    obs: dict[str, Array]  # [T + 1, ...]
    action: Array  # [T, A]
    reward: Array  # [T]
    terminated: bool
    """If not, it was truncated, or its log just stops."""
    clipped: int
    """The number of its actions that lay outside their bounds."""

    @property
    def summary(self) -> DatasetSummary:
        reward, size = (float(each.sum(dtype=np.float64)) for each in (self.reward, np.abs(self.action)))
        return DatasetSummary(1, len(self.reward), reward, self.clipped, action_size=size)


def read_episode(stored: Mapping[str, Any], spaces: Spaces) -> Episode:
    reward = np.asarray(stored["rewards"]).reshape(-1)
    if not (steps := len(reward)):
        raise BadEpisode("has no steps")
    terminated, truncated = (
        _numbers(name, np.reshape(stored[name], -1), (steps,)).astype(bool) for name in ("terminations", "truncations")
    )
    if len(early := np.flatnonzero((terminated | truncated)[:-1])):
        raise BadEpisode(f"ends at step {early[0]}, but goes on for {steps} steps. Split it there")
    obs = {leaf.key: _observation(leaf, stored, spaces, steps) for leaf in spaces.observation}
    for leaf in spaces.action:
        _numbers(leaf.key, pick(stored["actions"], leaf.path), (steps, *leaf.shape))
    action, clipped = encode_actions(spaces, stored["actions"])
    if fault := encoding_fault(spaces, action, obs[MASK][:-1] if MASK in obs else None):
        raise BadEpisode(f"has an action at step {fault[0]} that {fault[1]}")
    reward = _numbers("rewards", reward, (steps,)).astype(np.float32)
    return Episode(obs, action, reward, bool(terminated[-1]), int(clipped.sum()))


def _observation(leaf: Leaf, stored: Mapping[str, Any], spaces: Spaces, steps: int) -> Array:
    if leaf.kind == "mask":
        return _mask(leaf, stored, spaces, steps)
    values = _numbers(leaf.key, pick(stored["observations"], leaf.path), (steps + 1, *leaf.shape))
    if leaf.kind == "discrete":
        choices = values.reshape(steps + 1, -1) - leaf.starts
        if not (valid := ((choices >= 0) & (choices < leaf.choices) & (choices % 1 == 0)).all(1)).all():
            raise BadEpisode(f"has a value of {leaf.key} at step {valid.argmin()} that is not one of its space's")
    return values.astype(leaf.stored_dtype)


def _mask(leaf: Leaf, stored: Mapping[str, Any], spaces: Spaces, steps: int) -> Array:
    group = "infos" if spaces.mask_in_info else "observations"
    name, holder = key_of(group, leaf.path), stored[group]
    if not isinstance(holder, Mapping) or leaf.path[0] not in holder:
        advice = 'Store the masks, or set environment.actionMaskKey to ""'
        raise BadEpisode(f"has no {name}, but the environment gives an action mask. {advice}")
    values = np.asarray(holder[leaf.path[0]])
    return _numbers(name, values.reshape(len(values), -1), (steps + 1, *leaf.shape)).astype(bool)


def _numbers(name: str, values: Any, shape: tuple[int, ...]) -> Array:
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise BadEpisode(f"has {name} of type {array.dtype}, but needs numbers")
    if array.shape != shape:
        cause, only_length = (
            f"has {name} of shape {list(array.shape)}, but needs {list(shape)}",
            array.shape[1:] == shape[1:],
        )
        raise BadEpisode(f"{cause}. An episode has one more observation than it has rewards" if only_length else cause)
    if array.dtype.kind == "f":
        fits = (np.abs(array) <= np.finfo(np.float32).max).reshape(len(array), -1)
        if not fits.all():
            step = int(fits.all(1).argmin())
            value = array[step].reshape(-1)[fits[step].argmin()]
            raise BadEpisode(f"has {value} in {name} at step {step}. Correct or remove that episode")
    return array


def fragments_of(episode: Episode, length: int, first_step_id: int) -> Iterator[Batch]:
    """Cut an episode into fragments of one trajectory, with at most `length` steps each."""
    steps = len(episode.reward)
    for start in range(0, steps, length):
        stop = min(start + length, steps)
        done = (np.arange(start, stop) == steps - 1)[:, None]
        ends = int(stop == steps)
        # After the end, the last row of `obs` only holds the place of the next episode's first observation.
        yield Fragment(
            obs={key: rows[start : stop + 1, None] for key, rows in episode.obs.items()},
            action=episode.action[start:stop, None],
            reward=episode.reward[start:stop, None],
            first=np.concatenate([[[start == 0]], done]),
            terminated=done & episode.terminated,
            truncated=done & (not episode.terminated),
            final_obs={key: rows[stop : stop + ends] for key, rows in episode.obs.items()},
            state0=np.zeros((1, 0), np.float32),
            span=np.array([[start], [stop]]) + first_step_id,
            ends=(ends,),
        ).map(torch.from_numpy)
