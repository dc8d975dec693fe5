"""Adapts Isaac Lab's DirectRLEnv and ManagerBasedRLEnv, which reset an environment within the step that ends it."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

import gymnasium
import torch
from gymnasium.vector import AutoresetMode, VectorEnv


def make(
    num_envs: int, device: torch.device, task: str, module: str = "isaaclab_tasks", group: str = "policy", **app: Any
) -> "IsaacLabVector":
    """Launch Isaac Lab and make the task. Name this function as `environment.vectorFactory`.

    `module` is imported to register the task, and any other keyword goes to AppLauncher.
    """
    # Most of Isaac Lab can be imported only once its application runs.
    launcher = import_module("isaaclab.app").AppLauncher(**{"headless": True, **app, "device": str(device)})
    import_module(module)
    settings = import_module("isaaclab_tasks.utils").parse_env_cfg(task, device=str(device), num_envs=num_envs)
    if hasattr(settings, "compute_final_obs"):
        settings.compute_final_obs = True
    env = IsaacLabVector(gymnasium.make(task, cfg=settings), group)
    env.launcher = launcher
    return env


class IsaacLabVector(VectorEnv[Any, Any, Any]):
    """One observation group of an Isaac Lab task, as a vector environment. It also works in `environment.wrappers`."""

    launcher: Any = None
    """Held so that the application outlives the environment. Closing it could end the process."""

    def __init__(self, env: Any, group: str = "policy") -> None:
        self._env, self._group = env, group
        simulator = env.unwrapped
        groups = simulator.single_observation_space.spaces
        if group not in groups:
            raise ValueError(f"The task has no observation group {group!r}. Set `group` to one of {', '.join(groups)}.")
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.num_envs = simulator.num_envs
        self.single_observation_space, self.single_action_space = groups[group], simulator.single_action_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        groups, _ = self._env.reset(seed=seed)
        self._last_obs = _copied(groups[self._group])
        return self._last_obs, {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        # Isaac Lab takes [envs, 1] even for a Discrete space.
        groups, reward, terminated, truncated, extras = self._env.step(
            actions[:, None] if isinstance(self.single_action_space, gymnasium.spaces.Discrete) else actions
        )
        before, self._last_obs = self._last_obs, _copied(groups[self._group])
        # Older versions never return an episode's last observation, so the previous one stands in for it.
        final = extras["final_obs"][self._group] if "final_obs" in extras else before
        return self._last_obs, reward, terminated, truncated, {**extras.get("log", {}), "final_obs": final}

    def close_extras(self, **kwargs: Any) -> None:
        self._env.close()


def _copied(obs: Any) -> Any:
    return {key: _copied(part) for key, part in obs.items()} if isinstance(obs, Mapping) else obs.clone()
