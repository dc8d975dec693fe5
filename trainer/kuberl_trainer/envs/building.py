"""From a job's `environment` to a batch of environments."""

from copy import deepcopy
from inspect import signature
from typing import Any

import gymnasium
import torch
from gymnasium.envs.registration import load_env_creator

from kuberl_api.spec import Environment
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
        return SerialEnvs([_wrapped(_single(settings), settings) for _ in range(count)], settings, seed)


def _single(settings: Environment) -> Any:
    if settings.factory is not None:
        return load_callable(settings.factory)(**deepcopy(settings.kwargs))
    assert settings.id is not None
    return gymnasium.make(find_spec(settings.id).id, **{"disable_env_checker": True, **deepcopy(settings.kwargs)})


def _wrapped(env: Any, settings: Environment) -> Any:
    for wrapper in settings.wrappers:
        env = load_callable(wrapper.factory)(env, **deepcopy(wrapper.kwargs))
    return env


def _native_vector(settings: Environment, count: int) -> Any:
    """The id's own vector environment, if it has one that is the same task."""
    if settings.id is None or settings.wrappers:
        return None
    spec = find_spec(settings.id)
    # ale-py's vector entry point preprocesses its frames, which its single environment does not.
    if spec.vector_entry_point is None or spec.additional_wrappers or "ale_py" in str(spec.entry_point):
        return None
    entry = spec.vector_entry_point
    creator = entry if callable(entry) else load_env_creator(entry)
    try:
        signature(creator).bind_partial(**settings.kwargs)
    except TypeError:
        return None
    return gymnasium.make_vec(spec.id, count, "vector_entry_point", **deepcopy(settings.kwargs))
