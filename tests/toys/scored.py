"""Environments whose evaluations are known in advance, and a callback that records what it is told."""

import json
from pathlib import Path

import gymnasium
import numpy as np


class Year(gymnasium.Env):
    """Every policy scores 100, at the last step."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, length):
        self.length = length

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        over = self.steps == self.length
        return np.zeros(1, np.float32), 100.0 * over, over, False, {}


class Scripted(Year):
    """Pays the next of `scores` after each seeded reset: there is one as it is built, and one at each evaluation."""

    def __init__(self, scores):
        super().__init__(1)
        self.scores, self.score = iter(scores), 0

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.score = next(self.scores, self.score)
        return super().reset()

    def step(self, action):
        return np.zeros(1, np.float32), self.score, True, False, {}


def records(path):
    def callback(progress):
        with Path(path).open("a") as file:
            print(json.dumps(dict(progress.metrics)), file=file)

    return callback
