"""A batch of cart-poles in torch, with CartPole-v1's constants. A step never waits for the device."""

from math import radians

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv

GRAVITY, CART_MASS, POLE_MASS, HALF_POLE, PUSH, STEP_SECONDS = 9.8, 1.0, 0.1, 0.5, 10.0, 0.02
TRACK_END, FALLEN = 2.4, radians(12)


class TensorCartPole(VectorEnv):
    capturable = True  # `step` changes its tensors in place, so learner.compile may replay it as a graph

    def __init__(self, num_envs, device, max_steps=500):
        self.num_envs, self.device, self.max_steps = num_envs, device, max_steps
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space = spaces.Box(-np.inf, np.inf, (4,), np.float32)
        self.single_action_space = spaces.Discrete(2)
        self.generator = torch.Generator(device)

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.generator.manual_seed(seed)
        self.state = self._starts()
        self.age = torch.zeros(self.num_envs, dtype=torch.int64, device=self.device)
        return self.state, {}

    def step(self, action):
        reached = self.state + STEP_SECONDS * self._rates(PUSH * (2 * action - 1))
        self.age += 1
        terminated = (reached[:, 0].abs() > TRACK_END) | (reached[:, 2].abs() > FALLEN)
        truncated = self.age >= self.max_steps
        # Picking out the carts that ended would wait for the device, so every cart draws a start.
        ended, starts = terminated | truncated, self._starts()
        self.state.copy_(torch.where(ended[:, None], starts, reached))
        self.age.masked_fill_(ended, 0)
        reward = torch.ones(self.num_envs, device=self.device)
        return self.state, reward, terminated, truncated, {"final_obs": reached}

    def _starts(self):
        return torch.empty(self.num_envs, 4, device=self.device).uniform_(-0.05, 0.05, generator=self.generator)

    def _rates(self, force):
        _, speed, angle, spin = self.state.unbind(1)
        sin, cos, share = angle.sin(), angle.cos(), POLE_MASS / (CART_MASS + POLE_MASS)
        drive = force / (CART_MASS + POLE_MASS) + share * HALF_POLE * spin.square() * sin
        spin_rate = (GRAVITY * sin - drive * cos) / (HALF_POLE * (4 / 3 - share * cos.square()))
        return torch.stack([speed, drive - share * HALF_POLE * spin_rate * cos, spin, spin_rate], 1)
