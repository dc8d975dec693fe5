"""Environments that count their own steps, or that return something other than they declare."""

import os
from collections import Counter
from functools import partial
from itertools import cycle

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from pettingzoo import ParallelEnv

TAKEN = Counter()  # real steps in this process, by the name of the test's environment


class Numbered(gymnasium.Env):
    """Shows which copy it is, its episode and its step, so every observation is unique. Episodes take `lengths` in
    turn. With `log`, a path, each step also adds a byte to that file."""

    observation_space = spaces.Box(0, np.inf, (3,))

    def __init__(self, lengths, name="", continuous=False, log=None):
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)
        TAKEN["copies"] += 1
        self.name, self.log, self.copy, self.episode = name, log, TAKEN["copies"], 0
        turn = self.copy % len(lengths)
        self.lengths = cycle(lengths[turn:] + lengths[:turn])

    def reset(self, *, seed=None, options=None):
        self.episode, self.steps, self.length = self.episode + 1, 0, next(self.lengths)
        return np.float32([self.copy, self.episode, 0]), {}

    def step(self, action):
        TAKEN[self.name] += 1
        if self.log:
            with open(self.log, "ab") as file:  # noqa: PTH123
                file.write(b".")
        self.steps += 1
        over, odd = self.steps == self.length, self.episode % 2 == 1
        return np.float32([self.copy, self.episode, self.steps]), 1.0, over and odd, over and not odd, {}


def numbered(num_envs, device, mode, **kwargs):
    return SyncVectorEnv([partial(Numbered, **kwargs)] * num_envs, autoreset_mode=mode)


class NumberedGame(ParallelEnv):
    """Three `Numbered` agents. Each leaves as its episode ends, and the game ends with the last."""

    def __init__(self, **kwargs):
        self.players = {name: Numbered(**kwargs) for name in "abc"}
        self.possible_agents = list(self.players)

    def observation_space(self, agent):
        return self.players[agent].observation_space

    def action_space(self, agent):
        return self.players[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.players)
        return {name: player.reset()[0] for name, player in self.players.items()}, {name: {} for name in self.agents}

    def step(self, actions):
        results = {name: self.players[name].step(action) for name, action in actions.items()}
        self.agents = [name for name, result in results.items() if not any(result[2:4])]
        return tuple({name: result[part] for name, result in results.items()} for part in range(5))


class Scaled(gymnasium.Wrapper):
    """With `silent_steps`, it pays nothing at first."""

    def __init__(self, env, rewards=1.0, observations=1.0, silent_steps=0):
        super().__init__(env)
        self.observation_space = spaces.Box(-np.inf, np.inf, env.observation_space.shape)
        self.rewards, self.observations, self.silent_steps = rewards, observations, silent_steps

    def reset(self, **options):
        obs, info = self.env.reset(**options)
        return obs * self.observations, info

    def step(self, action):
        obs, reward, *rest = self.env.step(action)
        self.silent_steps -= 1
        return obs * self.observations, reward * self.rewards * (self.silent_steps < 0), *rest


class Deviant(gymnasium.Env):
    """Keeps to its spaces until its `at`th step, from which on `changes` replace parts of what it returns."""

    action_space = spaces.Discrete(3)
    changes = {}  # noqa: RUF012 - a test sets them

    def __init__(self, at=3, masked=False):
        self.observation_space = spaces.Dict(
            level=spaces.Box(0, 1, (2,)),
            door=spaces.Discrete(3),
            bits=spaces.MultiBinary(2),
            view=spaces.Box(0, 255, (8, 8), np.uint8),
        )
        self.at, self.masked, self.steps = at, masked, 0

    def reset(self, *, seed=None, options=None):
        obs = {"level": np.zeros(2), "door": 0, "bits": np.ones(2, np.int8), "view": np.full((8, 8), 200, np.uint8)}
        return obs, {"action_mask": np.ones(3, np.int8)} if self.masked else {}

    def step(self, action):
        self.steps += 1
        obs, info = self.reset()
        rest = {"reward": 1.0, "terminated": False, "truncated": self.steps % 50 == 0, "info": info}
        for key, value in self.changes.items() if self.steps >= self.at else ():
            (rest if key in rest else obs)[key] = value
        return obs, *rest.values()


class Doors(gymnasium.Env):
    """Pays 1 for an open door. Its last observation comes with no mask, or with `last_info`."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(4)

    def __init__(self, key="action_mask", as_list=False, last_info=()):
        self.key, self.as_list, self.last_info = key, as_list, dict(last_info)

    def _show(self):
        self.open = self.np_random.permutation([True, False, False, False])
        return np.zeros(1, np.float32), {self.key: self.open.tolist() if self.as_list else self.open}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.np_random.integers(1, 6)
        return self._show()

    def step(self, action):
        reward, self.left = float(self.open[action]), self.left - 1
        obs, info = self._show()
        return obs, reward, False, not self.left, info if self.left else self.last_info


def doors(num_envs, device, mode, **kwargs):
    return SyncVectorEnv([partial(Doors, **kwargs)] * num_envs, autoreset_mode=mode)


def normalized_in_processes(num_envs, device):
    return gymnasium.make_vec("CartPole-v1", num_envs, "async", wrappers=[gymnasium.wrappers.NormalizeObservation])


class OwnNormalizer(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.seen = gymnasium.wrappers.utils.RunningMeanStd(shape=env.observation_space.shape)

    def observation(self, observation):
        self.seen.update(observation[None])
        return observation - self.seen.mean


class Settings(dict):
    __getattr__ = dict.__getitem__


class Endless:
    """Like a proxy for a remote object, it has every attribute."""

    def __getattr__(self, name):
        return Endless()


class Holding(Numbered):
    """Holds, as `env`, something that it does not wrap."""

    def __init__(self, held):
        super().__init__([4])
        recording = gymnasium.wrappers.RecordEpisodeStatistics(Numbered([9]))
        self.env = {"settings": Settings(), "proxy": Endless(), "recording": recording, "itself": self}[held]


class UntidyGame(NumberedGame):
    """Its agents have different bounds, and one that has ended stays in `agents`."""

    def observation_space(self, agent):
        return spaces.Box(0, np.float32([np.inf, np.inf, {"a": 2, "b": 9, "c": 9}[agent]]))

    def reset(self, seed=None, options=None):
        self.steps, self.agents = 0, list("abc")
        return dict.fromkeys("abc", np.zeros(3)), {}

    def step(self, actions):
        self.steps += 1
        ended = {"a": self.steps >= 2, "b": self.steps >= 9, "c": self.steps >= 9}
        obs = {agent: np.full(3, min(self.steps, 2 if agent == "a" else 9)) for agent in "abc"}
        return obs, dict.fromkeys("abc", 1.0), ended, dict.fromkeys("abc", False), {}


def undeclared_same_step(num_envs, device):
    env = numbered(num_envs, device, "SameStep", lengths=[3])
    env.metadata = {}
    return env


class Camera(gymnasium.Env):
    """Its pixels are all `value`."""

    action_space = spaces.Discrete(2)

    def __init__(self, shape, dtype, high, value):
        self.observation_space = spaces.Dict(camera=spaces.Box(0 if high else -np.inf, high or np.inf, shape, dtype))
        self.obs = {"camera": np.full(shape, value, dtype)}

    def reset(self, *, seed=None, options=None):
        return self.obs, {}

    def step(self, action):
        return self.obs, 0.0, False, False, {}


class TensorCamera:
    """Declares bytes, and gives tensors of floats."""

    metadata = {"autoreset_mode": "SameStep"}  # noqa: RUF012
    single_observation_space, single_action_space = spaces.Box(0, 255, (8, 8), np.uint8), spaces.Discrete(2)

    def __init__(self, num_envs, device, value):
        self.obs, self.no = torch.full((num_envs, 8, 8), 200.0), torch.zeros(num_envs, dtype=torch.bool)
        self.obs[-1, 3, 4] = value

    def reset(self, seed):
        return self.obs, {}

    def step(self, action):
        return self.obs, self.no.float(), self.no, self.no, {}


class Shuffled(gymnasium.Env):
    """Pays 1 for each action part that is the one which its mask allows, and for echoing the sign of `signal`. The
    parts of its spaces come in reverse if KUBERL_TEST_REVERSED is set, or for a worker whose first seed is odd."""

    def __init__(self):
        self._declare(bool(os.environ.get("KUBERL_TEST_REVERSED")))

    def _declare(self, reverse):
        order = slice(None, None, -1 if reverse else 1)
        self.observation_space = spaces.Dict([("signal", spaces.Box(-1, 1)), ("noise", spaces.Box(-1, 1))][order])
        parts = [("wide", spaces.Discrete(3)), ("narrow", spaces.Discrete(2)), ("echo", spaces.Discrete(2))]
        self.action_space = spaces.Dict(parts[order])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None and os.environ.get("KUBERL_TEST_REVERSED") == "by seed":
            self._declare(seed % 2 == 1)
        self.signal = self.np_random.choice([-1, 1])
        self.allowed = {"wide": self.np_random.integers(3), "narrow": self.np_random.integers(2)}
        mask = [
            np.arange(space.n) == self.allowed[name] if name in self.allowed else [True, True]
            for name, space in self.action_space.items()
        ]
        obs = {"signal": np.float32([self.signal]), "noise": np.float32([self.np_random.uniform(-1, 1)])}
        return obs, {"action_mask": np.concatenate(mask)}

    def step(self, action):
        reward = sum(action[name] == option for name, option in self.allowed.items())
        reward += action["echo"] == (self.signal > 0)
        return self.reset()[0], float(reward), True, False, {}


class Leased(Doors):
    """Fails to build once `most` copies are open, and fails again as it closes."""

    def __init__(self, most):
        super().__init__()
        if TAKEN["leases"] == most:
            raise RuntimeError("no licence is left")
        TAKEN["leases"] += 1

    def close(self):
        TAKEN["leases"] -= 1
        raise ConnectionError("the licence server hung up")
