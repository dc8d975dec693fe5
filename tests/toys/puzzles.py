"""One-step tasks that can be solved only by reading, or acting in, a particular kind of space. The best return is 1."""

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

MOVES = 3


def _image(shape):
    def show(cue):
        image = np.zeros(shape, np.uint8)
        view = image if len(shape) == 2 or shape[-1] <= shape[-3] else np.moveaxis(image, -3, -1)
        view = view[-1] if len(shape) == 4 else view
        third = len(view) // MOVES
        view[cue * third : (cue + 1) * third] = 255
        return image

    return spaces.Box(0, 255, shape, np.uint8), show


_NOISE = spaces.Box(-1, 1, (2,))
OBSERVATIONS = {
    "float64 far from zero": (spaces.Box(0, 2e4, (), np.float64), lambda cue: np.float64(1e4 + 100 * cue)),
    "int16 matrix": (spaces.Box(0, 2, (2, 2), np.int16), lambda cue: np.array([[0, 0], [cue, 0]], np.int16)),
    "discrete from -1": (spaces.Discrete(3, start=-1), lambda cue: cue - 1),
    "multi-discrete": (spaces.MultiDiscrete([2, 3], start=[5, 1]), lambda cue: np.array([5, cue + 1])),
    "multi-binary": (spaces.MultiBinary(3), lambda cue: np.eye(3, dtype=np.int8)[cue]),
    "nested": (
        spaces.Dict(noise=_NOISE, inner=spaces.Tuple([spaces.MultiBinary(1), spaces.Dict(cue=spaces.Discrete(3))])),
        lambda cue: {"noise": np.random.uniform(-1, 1, 2), "inner": ([0], {"cue": cue})},
    ),
    "7x7x3": _image((7, 7, 3)),
    "16x16x3": _image((16, 16, 3)),
    "3x12x20": _image((3, 12, 20)),
    "grey 9x9": _image((9, 9)),
    "2x9x9x3": _image((2, 9, 9, 3)),
    "4x36x36": _image((4, 36, 36)),
}


class Puzzle(gymnasium.Env):
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(MOVES))
        return self.show(), self.info()

    def step(self, action):
        assert self.action_space.contains(action), f"{action!r} is outside {self.action_space}"
        return self.show(), float(self.pay(action)), True, False, {}

    def info(self):
        return {}


class Read(Puzzle):
    action_space = spaces.Discrete(MOVES)

    def __init__(self, kind):
        self.observation_space, self._show = OBSERVATIONS[kind]

    def show(self):
        return self._show(self.cue)

    def pay(self, action):
        return action == self.cue


def _near(value, wanted, tolerance):
    return np.exp(-np.square((np.asarray(value) - wanted) / tolerance).mean())


ACTIONS = {
    "discrete from -1": (spaces.Discrete(3, start=-1), lambda action, cue: action == cue - 1),
    "multi-discrete": (spaces.MultiDiscrete([3, 2]), lambda action, cue: np.mean(action == [cue, cue % 2])),
    "multi-binary": (spaces.MultiBinary(4), lambda action, cue: np.mean(action == np.eye(4)[cue])),
    "bounded box": (spaces.Box(100, 300, (1, 2)), lambda action, cue: _near(action, 150 + 50 * cue, 60)),
    "unbounded box": (spaces.Box(-np.inf, np.inf, (2,)), lambda action, cue: _near(action, 1.5 * (cue - 1), 1.5)),
    "integer box": (spaces.Box(0, 2, (1,), np.int32), lambda action, cue: action[0] == cue),
    "tuple": (
        spaces.Tuple([spaces.Box(-1, 1, (1,)), spaces.Discrete(3)]),
        lambda action, cue: (_near(action[0], (cue - 1) / 2, 0.6) + (action[1] == cue)) / 2,
    ),
    "dict": (
        spaces.Dict(gear=spaces.Discrete(3), arm=spaces.Dict(grip=spaces.MultiBinary(1))),
        lambda action, cue: (int(action["gear"] == cue) + int(action["arm"]["grip"][0] == cue % 2)) / 2,
    ),
}


class Act(Puzzle):
    observation_space = spaces.Discrete(MOVES)

    def __init__(self, kind):
        self.action_space, self._pay = ACTIONS[kind]

    def show(self):
        return self.cue

    def pay(self, action):
        return self._pay(action, self.cue)


class Masked(Puzzle):
    """Only moves 0 and 2 are allowed, and the cue says which of them pays."""

    action_space = spaces.Discrete(4)
    MASK = np.array([1, 0, 1, 0], np.int8)

    def __init__(self, where):
        self.where, cue = where, spaces.Discrete(MOVES)
        self.observation_space = cue if where == "info" else spaces.Dict(cue=cue, action_mask=spaces.MultiBinary(4))

    def show(self):
        return self.cue if self.where == "info" else {"cue": self.cue, "action_mask": self.MASK}

    def info(self):
        return {"action_mask": self.MASK} if self.where == "info" else {}

    def pay(self, action):
        assert self.MASK[action], f"move {action} is masked"
        return action == 2 * (self.cue % 2)


class CueEncoder(torch.nn.Module):
    """For the nested observation."""

    def __init__(self, observation_space, width):
        super().__init__()
        self.table = torch.nn.Embedding(int(observation_space["inner"][1]["cue"].n), width)

    def forward(self, obs):
        return self.table(obs["inner"][1]["cue"])
