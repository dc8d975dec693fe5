"""The standard Atari preprocessing (Mnih et al. 2015). An episode is a whole game, so returns are true scores."""

from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from kuberl_api.spec import Atari


def is_atari(spec: EnvSpec) -> bool:
    return "ale_py" in str(spec.entry_point)


def make_atari(spec: EnvSpec, settings: Atari, kwargs: dict[str, Any]) -> Any:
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
