"""What a process does on taking its seat."""

import random
from contextlib import suppress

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
        env = self.env = build_envs(spec.environment, count, seed, self.device)
        vars(env).update(step=PULSE.beating(env.step), reset=PULSE.beating(env.reset))
        return env

    def close(self) -> None:
        env, self.env = self.env, None
        if env is not None:
            with suppress(Exception):  # one that has failed may fail again, and its first error is the one to report
                env.close()
