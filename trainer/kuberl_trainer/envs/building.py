"""From a job's `environment` to a batch of environments."""

from copy import deepcopy
from inspect import signature
from typing import Any

import gymnasium
import torch
from gymnasium.envs.registration import load_env_creator

from kuberl_api.spec import Atari, Environment
from kuberl_trainer.envs.agents import ParallelGames, has_agents
from kuberl_trainer.envs.atari import is_atari, make_atari
from kuberl_trainer.envs.batched import BatchedEnv
from kuberl_trainer.envs.registry import find_spec
from kuberl_trainer.envs.serial import SerialEnvs
from kuberl_trainer.envs.vector import VectorEnvs
from kuberl_trainer.failures import ENVIRONMENT_ERROR, blamed_on
from kuberl_trainer.user_code import load_callable

_FEWEST_TO_VECTORISE = 4  # below this, a loop is quicker than array arithmetic


def build_envs(settings: Environment, count: int, seed: int, device: torch.device) -> BatchedEnv:
    """Built and reset. A failure here would happen again, so it is not retryable."""
    with blamed_on(ENVIRONMENT_ERROR):
        if settings.vector_factory is not None:
            env = load_callable(settings.vector_factory)(num_envs=count, device=device, **deepcopy(settings.kwargs))
            return VectorEnvs(_wrapped(env, settings), count, settings, seed, device)
        if count >= _FEWEST_TO_VECTORISE and (native := _native_vector(settings, count)) is not None:
            return VectorEnvs(native, count, settings, seed, device)
        first = _wrapped(_single(settings), settings)
        copies = max(count // len(first.possible_agents), 1) if has_agents(first) else count
        envs = [first, *(_wrapped(_single(settings), settings) for _ in range(copies - 1))]
        return ParallelGames(envs, count, settings, seed) if has_agents(first) else SerialEnvs(envs, settings, seed)


def _single(settings: Environment) -> Any:
    kwargs = deepcopy(settings.kwargs)
    if settings.factory is not None:
        env = load_callable(settings.factory)(**kwargs)
        if not hasattr(env, "step") or hasattr(env, "single_action_space"):
            advice = "Name it as vectorFactory." if hasattr(env, "step") else "It must return a gymnasium.Env."
            raise TypeError(f"environment.factory {settings.factory} returned a {type(env).__name__}. {advice}")
        return env
    assert settings.id is not None
    spec, kwargs = find_spec(settings.id), {"disable_env_checker": True, **kwargs}
    if settings.atari is not None and not is_atari(spec):
        raise ValueError(f"environment.atari is set, but {settings.id} is not an ale-py game. Remove it.")
    if is_atari(spec):
        return make_atari(spec, settings.atari or Atari(), kwargs)
    return gymnasium.make(spec.id, **kwargs)


def _wrapped(env: Any, settings: Environment) -> Any:
    for wrapper in settings.wrappers:
        env = load_callable(wrapper.factory)(env, **deepcopy(wrapper.kwargs))
    return env


def _native_vector(settings: Environment, count: int) -> Any:
    """The id's own vector environment, if it has one that is the same task."""
    if settings.id is None or settings.wrappers or settings.atari:
        return None
    spec = find_spec(settings.id)
    # ale-py's vector entry point has a preprocessing of its own.
    if spec.vector_entry_point is None or spec.additional_wrappers or is_atari(spec):
        return None
    entry = spec.vector_entry_point
    creator = entry if callable(entry) else load_env_creator(entry)
    try:
        signature(creator).bind_partial(**settings.kwargs)
    except TypeError:
        return None
    return gymnasium.make_vec(spec.id, count, "vector_entry_point", **deepcopy(settings.kwargs))
