"""What a process does on taking its seat."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from kuberl_api.spec import JobSpec
from kuberl_trainer.devices import seed_generators
from kuberl_trainer.envs.batched import BatchedEnv
from kuberl_trainer.envs.building import build_envs
from kuberl_trainer.members import Seat
from kuberl_trainer.preflight.checks import checked_device
from kuberl_trainer.pulse import PULSE
from kuberl_trainer.roles.allocator import keep_freed_memory
from kuberl_trainer.roles.closing import CLOSING, STOP_REQUESTED, Interrupted, close_copies
from kuberl_trainer.user_code import make_importable


class Seated:
    def __init__(self, seat: Seat) -> None:
        self.seat = seat
        self.env: BatchedEnv | None = None
        make_importable(seat.code_path)
        keep_freed_memory()
        torch.set_num_threads(seat.threads)
        self.device, self.warnings = checked_device(seat.gpu, seat.gpus)

    def seed_everything(self, seed: int) -> None:
        """Users' environments often draw from the global generators."""
        random.seed(seed)
        np.random.seed(seed)
        seed_generators(self.device, seed)

    def build_env(self, spec: JobSpec, count: int, seed: int) -> BatchedEnv:
        _check_not_stopping()
        env = self.env = build_envs(spec.environment, count, seed, self.device)
        vars(env).update(step=_supervised(env.step), reset=_supervised(env.reset))
        return env

    def close(self) -> None:
        with CLOSING:
            env, self.env = self.env, None
            if env is not None:
                close_copies([copy for copy in env.inner if hasattr(copy, "close")])


def _check_not_stopping() -> None:
    if STOP_REQUESTED.is_set():
        raise Interrupted


def _supervised(work: Callable[..., Any]) -> Callable[..., Any]:
    """Between two steps, the process is safe to stop, and gives a heartbeat."""

    def checked(*args: Any, **kwargs: Any) -> Any:
        _check_not_stopping()
        return work(*args, **kwargs)

    return PULSE.beating(checked)
