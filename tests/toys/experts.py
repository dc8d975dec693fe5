"""Players that solve the tasks in puzzles.py, and tasks for teachers and offline RL."""

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from puzzles import MOVES, OBSERVATIONS

BEST_ACTIONS = {
    "discrete from -1": lambda cue: cue - 1,
    "multi-discrete": lambda cue: np.array([cue, cue % 2]),
    "multi-binary": lambda cue: np.eye(4, dtype=np.int8)[cue],
    "bounded box": lambda cue: np.full((1, 2), 150 + 50 * cue),
    "unbounded box": lambda cue: np.full(2, 1.5 * (cue - 1)),
    "integer box": lambda cue: np.array([cue]),
    "tuple": lambda cue: (np.array([(cue - 1) / 2]), cue),
    "dict": lambda cue: {"gear": cue, "arm": {"grip": np.array([cue % 2])}},
}


class Rule:
    def __init__(self, choose):
        self.act = lambda obs, info: choose(obs)


def reader(observation_space, action_space, kind):
    show = OBSERVATIONS[kind][1]
    if kind == "nested":
        return Rule(lambda obs: obs["inner"][1]["cue"])
    return Rule(lambda obs: next(cue for cue in range(MOVES) if np.array_equal(show(cue), obs)))


def actor(observation_space, action_space, kind):
    return Rule(BEST_ACTIONS[kind])


def masked(observation_space, action_space):
    return Rule(lambda obs: 2 * ((obs["cue"] if isinstance(obs, dict) else obs) % 2))


def constant(observation_space, action_space, action):
    return Rule(lambda obs: np.array(action) if isinstance(action, list) else action)


def privileged(observation_space, action_space):
    return Rule(lambda obs: int(obs["secret"][0] > 0))


class Secret(gymnasium.Env):
    """`secret` says which action pays at each of four steps. `hint` shows that only at the first."""

    observation_space = spaces.Dict(hint=spaces.Box(-1, 1, (1,)), secret=spaces.Box(-1, 1, (1,)), name=spaces.Text(4))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign, self.age = self.np_random.choice([-1, 1]), 0
        return self._shown(), {}

    def step(self, action):
        self.age += 1
        return self._shown(), float(action == (self.sign > 0)), self.age == 4, False, {}

    def _shown(self):
        secret = np.array([self.sign], np.float32)
        return {"hint": secret * (self.age == 0), "secret": secret, "name": "a"}


def secrets(num_envs, device, mode):
    return SyncVectorEnv([Secret] * num_envs, autoreset_mode=mode)


class Corridor(gymnasium.Env):
    """Only three steps forward in a row pay, and any other action ends the episode."""

    observation_space = spaces.Discrete(4)

    def __init__(self, continuous=False):
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return 0, {}

    def step(self, action):
        forward = action[0] > 0.3 if np.ndim(action) else action == 2
        self.place += int(forward)
        return self.place, float(self.place == 3), self.place == 3 or not forward, False, {}
