"""Environments that go wrong."""

import ctypes
import os
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


class Faulty(gymnasium.Env):
    """Does `fault` at its `at`th step. With `once`, a path, only the first copy to get there does."""

    observation_space = spaces.Dict(position=spaces.Box(-1, 1, (2,)), door=spaces.Discrete(3))
    action_space = spaces.Discrete(2)

    def __init__(self, fault=None, at=50, once=None, pause=0.0):
        if fault == "build":
            raise RuntimeError("no licence for the simulator")
        self.fault, self.at, self.once, self.pause, self.steps = fault, at, once, pause, 0

    def reset(self, *, seed=None, options=None):
        return {"position": np.zeros(2, np.float32), "door": 0}, {}

    def _is_first(self):
        try:
            return self.once is None or not Path(self.once).touch(exist_ok=False)
        except FileExistsError:
            return False

    def step(self, action):
        self.steps += 1
        time.sleep(self.pause)
        obs, reward = self.reset()[0], 1.0
        if self.fault == "print":
            print("x" * 1_000_000)
        fault = self.fault if self.steps == self.at and self._is_first() else None
        if fault == "raise":
            raise RuntimeError(f"the arm fell off in {os.getpid()}")
        if fault == "exit":
            sys.exit(0)
        if fault == "segfault":
            ctypes.string_at(0)
        if fault == "hang":
            time.sleep(3600)
        if fault == "old_api":
            return obs, reward, False, {}
        obs |= {
            "nan": {"position": np.array([0, np.nan])},
            "shape": {"position": np.zeros(1)},
            "outside": {"door": 3},
        }.get(fault, {})
        if fault == "missing":
            del obs["door"]
        reward = {"infinite_reward": np.inf, "vector_reward": np.ones(2)}.get(fault, reward)
        return obs, reward, self.steps % 10 == 0, False, {}


class Wordy(Faulty):
    observation_space = spaces.Dict(mission=spaces.Text(10))
