"""Looks up a Gymnasium id. This module does not import torch, so that a job can be checked quickly."""

from importlib import import_module

import gymnasium
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id

from kuberl_api.errors import nearest
from kuberl_trainer.common.user_code import load_module


class UnknownEnvironment(LookupError):
    """The id does not name a registered environment."""


def find_spec(environment_id: str) -> EnvSpec:
    module, _, name = environment_id.rpartition(":")
    if module:
        load_module(module)
    if name.startswith("ALE/") or "NoFrameskip-" in name:
        try:
            import_module("ale_py")  # which registers the games
        except ModuleNotFoundError:
            raise UnknownEnvironment(f"{name} needs ale-py. Install KubeRL's [atari] extra.") from None
    try:
        namespace, base, version = parse_env_id(name)
    except gymnasium.error.Error:
        raise UnknownEnvironment(f"{name} is not of the form Name-v0 or Namespace/Name-v0.") from None
    full = get_env_id(namespace, base, find_highest_version(namespace, base) if version is None else version)
    if full in gymnasium.registry:
        return gymnasium.registry[full]
    guess = nearest(name, gymnasium.registry)
    raise UnknownEnvironment(
        f"no environment is registered as {name}.{f' Did you mean {guess}?' if guess else ''}"
        + ("" if module else f" If a module of yours registers it, write module:{name}.")
    )
