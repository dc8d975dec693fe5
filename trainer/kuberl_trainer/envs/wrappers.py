"""Looking through the layers of a wrapped environment."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any

import gymnasium

from kuberl_trainer.spaces import MASK, Spaces

_OTHER_MASK_KEYS = ("action_masks", "avail_actions", "available_actions")


def layers_of(env: Any) -> list[Any]:
    """From the outermost wrapper to the environment itself."""
    layers = [env]
    while (below := getattr(layers[-1], "env", None)) is not None and below is not layers[-1]:
        layers.append(below)
    return layers


def set_attribute(env: Any, name: str, value: Any) -> None:
    """On the layer that has it, since wrappers pass on reads at most."""
    layers = layers_of(env)
    if copies := getattr(layers[-1], "envs", None):  # a SyncVectorEnv
        for each in copies:
            set_attribute(each, name, deepcopy(value))
    elif holder := next((layer for layer in reversed(layers) if hasattr(layer, name)), None):
        setattr(holder, name, value)
    else:
        kind = type(layers[-1]).__name__
        raise AttributeError(f"A callback sets {name}, which {kind} does not have. Define it in its __init__.")


def records_episodes(env: Any) -> bool:
    return any(isinstance(layer, gymnasium.wrappers.RecordEpisodeStatistics) for layer in layers_of(env))


def setup_warnings(env: Any, spaces: Spaces, mask_key: str, info: Any) -> Iterator[tuple[str, str]]:
    """The reason and message for each part of the environment that looks as if it works here, and does not."""
    layers = own = layers_of(env)
    if isinstance(copies := getattr(layers[-1], "envs", None), list) and copies:
        layers = own + layers_of(copies[0])
    for layer in layers:
        state, name = getattr(layer, "__dict__", {}), type(layer).__name__
        if not state.get("_update_running_mean", True):
            continue
        # Gymnasium's wrappers keep their statistics under these names, as do those that were modelled on them.
        if "obs_rms" in state:
            yield (
                "NormalizingWrapper",
                f"The wrapper {name} keeps running statistics that no checkpoint holds, so evaluation, a resumed run "
                "and an exported policy each see other observations than training did. Remove it: "
                "model.normalizeObservations does the same, is on by default, and is stored.",
            )
        if "return_rms" in state and not (layer in own and records_episodes(layer)):
            yield (
                "NormalizedReturns",
                f"The wrapper {name} rescales rewards by running statistics, so the reported returns are not the "
                "task's, and evaluation's differ from training's. Remove it, and use the algorithm's normalizeValues "
                "or rewardScale.",
            )
    if mask_key and spaces.choices and all(leaf.key != MASK for leaf in spaces.observation):
        yield from (("UnusedActionMask", message) for message in _unused_masks(layers, spaces, mask_key, info))


def _unused_masks(layers: list[Any], spaces: Spaces, mask_key: str, info: Any) -> Iterator[str]:
    advice = f"To apply it, give it as info[{mask_key!r}] from reset() and step()."
    for leaf in spaces.observation:
        if leaf.path[-1:] and leaf.path[-1] in (mask_key, *_OTHER_MASK_KEYS):
            way = f"To apply it, set environment.actionMaskKey: {leaf.path[0]}." if len(leaf.path) == 1 else advice
            yield f"{leaf.key} is read as an observation, not as an action mask. {way}"
    for key in _OTHER_MASK_KEYS:
        if isinstance(info, Mapping) and key in info:
            yield f"info[{key!r}] is not used as an action mask. To apply it, set environment.actionMaskKey: {key}."
    if any(callable(getattr(type(layer), "action_masks", None)) for layer in layers):
        yield f"The environment's action_masks() is never called, so no action is masked. {advice}"
