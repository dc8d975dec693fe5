"""Environments that go wrong."""

import ctypes
import os
import queue
import subprocess
import sys
import threading
import time
from pathlib import Path

import gymnasium
import numpy as np
import torch
from gymnasium import spaces


def listen():
    raise ConnectionError("the simulator hung up")


class Faulty(gymnasium.Env):
    """Does `fault` at its `at`th step. With `once`, a path, only the first copy to get there does."""

    observation_space = spaces.Dict(position=spaces.Box(-1, 1, (2,)), door=spaces.Discrete(3))
    action_space = spaces.Discrete(2)

    def __init__(self, fault=None, at=50, once=None, pause=0.0, child=False):
        if fault == "build":
            raise RuntimeError("no licence for the simulator")
        self.simulator = child and subprocess.Popen(["sleep", "3600"])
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
        if fault == "spin":
            sum(range(10**15))  # never lets go of the interpreter's lock
        if fault == "thread":
            threading.Thread(target=listen).start()
            queue.Queue().get()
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


class HangsInEvaluation(Faulty):
    def reset(self, *, seed=None, options=None):
        if seed is not None and seed >= 2**30:
            time.sleep(3600)
        return super().reset()


class SlowToCompile(torch.nn.Module):
    """An encoder whose first pass with gradients goes through torch.compile, with a backend that takes its time."""

    def __init__(self, space, seconds):
        super().__init__()
        self.layer, self.seconds, self.compiled = torch.nn.Linear(2, 4), seconds, []

    def _backend(self, graph, inputs):
        time.sleep(self.seconds)
        return graph

    def forward(self, obs):
        features = self.layer(obs["position"])
        if features.requires_grad and len(features) > 4:
            self.compiled = self.compiled or [torch.compile(lambda values: values.tanh(), backend=self._backend)]
            return self.compiled[0](features)
        return features.tanh()


class SlowToLearn(torch.nn.Module):
    """An encoder that sleeps in each pass with gradients."""

    def __init__(self, space, seconds):
        super().__init__()
        self.layer, self.seconds = torch.nn.Linear(space.shape[0], 16), seconds

    def forward(self, obs):
        features = self.layer(obs)
        time.sleep(self.seconds * features.requires_grad)
        return features.tanh()


class Paced(gymnasium.Wrapper):
    """Leaves the processor idle for most of each step, and pads the observation to `width` numbers."""

    def __init__(self, env, seconds, width=0):
        if width:
            padding, space = np.zeros(width - env.observation_space.shape[0], np.float32), spaces.Box(-9, 9, (width,))
            env = gymnasium.wrappers.TransformObservation(env, lambda obs: np.concatenate([obs, padding]), space)
        super().__init__(env)
        self.seconds = seconds

    def step(self, action):
        time.sleep(self.seconds)
        return self.env.step(action)
