"""Builds a batch of environments from a job's `environment` settings."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from inspect import signature
from typing import Any

import gymnasium
import torch
from gymnasium.envs.registration import EnvSpec, load_env_creator

from kuberl_api.spec import Atari, Environment, JobSpec, Model
from kuberl_trainer.common.errors import ENVIRONMENT_ERROR, INVALID_SPEC, UNSUPPORTED_SPACE, blamed_on, run_error
from kuberl_trainer.common.user_code import load_callable
from kuberl_trainer.envs.base import ONLY_ONE_AGENT, BatchedEnv, close_all
from kuberl_trainer.envs.games import Games
from kuberl_trainer.envs.pettingzoo import ParallelGames
from kuberl_trainer.envs.registry import find_spec
from kuberl_trainer.envs.serial import SerialEnvs
from kuberl_trainer.envs.spaces import READS_EVERYTHING
from kuberl_trainer.envs.turns import has_agents, takes_turns
from kuberl_trainer.envs.vector import VectorEnvs
from kuberl_trainer.hardware.devices import HOST

_MIN_ENVS_TO_VECTORISE = 4  # below this, a loop is quicker than array arithmetic


def build_for_job(spec: JobSpec, count: int, seed: int, device: torch.device) -> BatchedEnv | Games:
    """Build and reset the environments that a job trains on."""
    with _closed_on_failure() as made:
        is_vector = _make_copies(made, spec.environment, count, device)
        # A column of a batch can carry a recurrent state through training only if its agent acts at every step.
        is_recurrent = spec.model.recurrent is not None and spec.algorithm.custom is None
        is_game = not is_vector and has_agents(made[0])
        if is_game and (spec.dataset or spec.teacher):
            raise run_error(UNSUPPORTED_SPACE, ONLY_ONE_AGENT)
        if (field := spec.multi_agent_field()) or (is_game and (is_recurrent or takes_turns(made[0]))):
            return _as_games(made, spec, count, seed, f"spec.{field}")
        return _as_batch(made, is_vector, spec.environment, spec.model, count, seed, device)


def build_games(spec: JobSpec, count: int, seed: int) -> Games:
    """Build the games of a job, whichever way it samples them in training."""
    with _closed_on_failure() as made:
        _make_copies(made, spec.environment, count, HOST)
        return _as_games(made, spec, count, seed, "An opponent")


def build_envs(
    settings: Environment, count: int, seed: int, device: torch.device, model: Model = READS_EVERYTHING
) -> BatchedEnv:
    """Build and reset environments that one policy steps as a batch."""
    with _closed_on_failure() as made:
        return _as_batch(made, _make_copies(made, settings, count, device), settings, model, count, seed, device)


@contextmanager
def _closed_on_failure() -> Iterator[list[Any]]:
    """Yield a list for the environments that are made. A failure here would happen again, so it is not retryable."""
    made: list[Any] = []
    with blamed_on(ENVIRONMENT_ERROR):
        try:
            yield made
        except BaseException:
            with suppress(Exception):  # the first error is the one to report
                close_all(made)
            raise


def _make_copies(made: list[Any], settings: Environment, count: int, device: torch.device) -> bool:
    """Add each environment's outermost wrapper to `made`, and return whether that is one vector environment."""

    def add(env: Any) -> None:
        made.append(env)
        for wrapper in settings.wrappers:
            made[-1] = load_callable(wrapper.factory)(made[-1], **deepcopy(wrapper.kwargs))

    if settings.vector_factory is not None:
        add(load_callable(settings.vector_factory)(num_envs=count, device=device, **deepcopy(settings.kwargs)))
    elif count >= _MIN_ENVS_TO_VECTORISE and (native := _native_vector(settings, count)) is not None:
        add(native)
    if made:
        return True
    add(_make_single(settings))
    copies = max(count // len(made[0].possible_agents), 1) if has_agents(made[0]) else count
    for _ in range(copies - 1):
        add(_make_single(settings))
    return False


def _as_batch(
    made: list[Any], is_vector: bool, settings: Environment, model: Model, count: int, seed: int, device: torch.device
) -> BatchedEnv:
    if is_vector:
        return VectorEnvs(made[0], count, settings, model, seed, device)
    if not has_agents(made[0]):
        return SerialEnvs(made, settings, model, seed)
    if takes_turns(made[0]):
        raise run_error(UNSUPPORTED_SPACE, "This is a turn-based (AEC) game, but the policy was not trained on one.")
    return ParallelGames(made, count, settings, model, seed)


def _as_games(made: list[Any], spec: JobSpec, count: int, seed: int, needed_by: str) -> Games:
    if not has_agents(made[0]):
        cause = f"needs a multi-agent game, but the environment is a {type(made[0]).__name__} with no possible_agents"
        raise run_error(INVALID_SPEC, f"{needed_by} {cause}. Name a PettingZoo game in environment.factory.")
    return Games(made, count, spec, seed)


def _make_single(settings: Environment) -> Any:
    kwargs = deepcopy(settings.kwargs)
    if settings.factory is not None:
        env = load_callable(settings.factory)(**kwargs)
        if not hasattr(env, "step") or hasattr(env, "single_action_space"):
            hint = "Name it as vectorFactory." if hasattr(env, "step") else "It must return a gymnasium.Env."
            raise TypeError(f"environment.factory {settings.factory} returned a {type(env).__name__}. {hint}")
        return env
    assert settings.id is not None
    spec, kwargs = find_spec(settings.id), {"disable_env_checker": True, **kwargs}
    if settings.atari is not None and not _is_atari(spec):
        raise ValueError(f"environment.atari is set, but {settings.id} is not an ale-py game. Remove it.")
    if _is_atari(spec):
        return _make_atari(spec, settings.atari or Atari(), kwargs)
    return gymnasium.make(spec.id, **kwargs)


def _native_vector(settings: Environment, count: int) -> Any:
    """Return the vector environment that is registered for the id, or None unless it runs exactly the same task."""
    if settings.id is None or settings.wrappers or settings.atari or settings.random_first_episode_length:
        return None
    spec = find_spec(settings.id)
    # ale-py's vector entry point has a preprocessing of its own.
    if spec.vector_entry_point is None or spec.additional_wrappers or _is_atari(spec):
        return None
    entry = spec.vector_entry_point
    creator = entry if callable(entry) else load_env_creator(entry)
    try:
        signature(creator).bind_partial(**settings.kwargs)
    except TypeError:
        return None
    return gymnasium.make_vec(spec.id, count, "vector_entry_point", **deepcopy(settings.kwargs))


def _is_atari(spec: EnvSpec) -> bool:
    return "ale_py" in str(spec.entry_point)


def _make_atari(spec: EnvSpec, settings: Atari, kwargs: dict[str, Any]) -> Any:
    """Make a game with the standard Atari preprocessing (Mnih et al. 2015).

    An episode is a whole game, so its return is the true score.
    """
    if not settings.preprocess or {**spec.kwargs, **kwargs}.get("obs_type") == "ram":
        return gymnasium.make(spec.id, **kwargs)
    if "frameskip" in kwargs:
        raise ValueError("The preprocessing skips the frames. Set environment.atari.frameSkip, not kwargs.frameskip.")
    env = gymnasium.make(spec.id, frameskip=1, **kwargs)
    try:
        env = gymnasium.wrappers.AtariPreprocessing(env, settings.noop_max, settings.frame_skip, settings.screen_size)
    except gymnasium.error.DependencyNotInstalled:
        raise ModuleNotFoundError("Atari's preprocessing needs OpenCV. Install KubeRL's [atari] extra.") from None
    return gymnasium.wrappers.FrameStackObservation(env, settings.frame_stack)
