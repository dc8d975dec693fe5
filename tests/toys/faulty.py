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
    """Does `fault` at its `at`th step, or in the reset after it. With `once`, a path, only the first copy to take
    that step does, and it writes there the id of its child process."""

    observation_space = spaces.Dict(position=spaces.Box(-1, 1, (2,)), door=spaces.Discrete(3))
    action_space = spaces.Discrete(2)

    def __init__(self, fault=None, at=50, once=None, pause=0.0, child=False):
        if fault == "build":
            raise RuntimeError("no licence for the simulator")
        self.simulator = child and subprocess.Popen(["sleep", "3600"])
        self.fault, self.at, self.once, self.pause, self.steps = fault, at, once, pause, 0

    def _observe(self):
        return {"position": np.zeros(2, np.float32), "door": 0}

    def reset(self, *, seed=None, options=None):
        fault = self.fault if self.steps == self.at else None
        if fault == "hang_in_reset":
            time.sleep(3600)
        return self._observe() | ({"position": np.array([0, np.inf])} if fault == "infinite_reset" else {}), {}

    def _is_first(self):
        try:
            if self.once is not None:
                with Path(self.once).open("x") as file:
                    file.write(str(self.simulator.pid) if self.simulator else "")
        except FileExistsError:
            return False
        return True

    def step(self, action):
        self.steps += 1
        time.sleep(self.pause)
        obs, reward = self._observe(), 1.0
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
            "infinite": {"position": np.array([0, -np.inf])},
            "beyond_float32": {"position": np.array([0, 1e39])},
            "shape": {"position": np.zeros(1)},
            "outside": {"door": 3},
        }.get(fault, {})
        if fault == "missing":
            del obs["door"]
        reward = {"infinite_reward": np.inf, "vector_reward": np.ones(2)}.get(fault, reward)
        return obs, reward, self.steps % 10 == 0, False, {}


class Wordy(Faulty):
    observation_space = spaces.Dict(mission=spaces.Text(10))


class Unbounded(Faulty):
    observation_space = spaces.Dict(position=spaces.Box(-np.inf, np.inf, (2,), np.float64), door=spaces.Discrete(3))


def _threads_used(matrix):
    """By a matrix product: the processor time of the whole process, over that of this thread."""
    process, thread = time.process_time(), time.thread_time()
    while time.thread_time() - thread < 0.3:
        matrix @ matrix
    return round((time.process_time() - process) / (time.thread_time() - thread))


class CountsThreads(Faulty):
    """Prints at its first step how many threads torch is set to, and how many torch and NumPy really use."""

    def step(self, action):
        if not self.steps:
            used = [_threads_used(library.ones((1024, 1024))) for library in (torch, np)]
            print(f"Threads: {torch.get_num_threads()} set, {used[0]} used by torch, {used[1]} used by NumPy.")
        return super().step(action)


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
