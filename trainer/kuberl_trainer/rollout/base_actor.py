"""What a process does on taking its slot."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from kuberl_api.spec import JobSpec
from kuberl_trainer.common.heartbeat import HEARTBEAT
from kuberl_trainer.common.rpc import Slot
from kuberl_trainer.common.user_code import make_importable
from kuberl_trainer.envs.base import BatchedEnv
from kuberl_trainer.envs.build import build_envs
from kuberl_trainer.envs.closing import CLOSING, STOP_REQUESTED, Interrupted, close_copies
from kuberl_trainer.hardware.allocator import keep_freed_memory
from kuberl_trainer.hardware.devices import seed_generators
from kuberl_trainer.hardware.preflight.checks import checked_device


class BaseActor:
    def __init__(self, slot: Slot) -> None:
        self.slot = slot
        self.env: BatchedEnv | None = None
        make_importable(slot.code_path)
        keep_freed_memory()
        torch.set_num_threads(slot.threads)
        self.device, self.warnings = checked_device(slot.gpu, slot.gpus)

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

    return HEARTBEAT.wrap(checked)
