"""Drones that fly to the origin. Like many robot simulators, this one has a privileged state and no action bounds."""

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv

STEPS = 50


class Drones(VectorEnv):
    """A step pays up to 0.5 for being near the origin, plus a term that only `privileged_state` shows.

    That term changes its sign halfway through an episode. So it adds up to 0, and it disturbs learning but no return.
    """

    capturable = True  # `step` changes its tensors in place, so learner.compile may replay it as a graph

    def __init__(self, num_envs, device, noise=0.0):
        self.num_envs, self.device, self.noise = num_envs, device, noise
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space = spaces.Dict(
            state=spaces.Box(-np.inf, np.inf, (4,)), privileged_state=spaces.Box(-np.inf, np.inf, (2,))
        )
        self.single_action_space = spaces.Box(-np.inf, np.inf, (2,))

    def reset(self, *, seed=None, options=None):
        self.random = torch.Generator(self.device).manual_seed(seed)
        self.position, self.bias = self._draw()
        self.velocity, self.age = torch.zeros_like(self.position), torch.zeros_like(self.bias)
        return self._observation(), {}

    def step(self, thrust):
        extra = self._extra_reward()
        self.velocity.copy_(0.8 * self.velocity + 0.05 * thrust.clamp(-1, 1))
        self.position += self.velocity
        self.age += 1
        reward = 0.5 * (-self.position.norm(dim=1)).exp() + extra
        final_obs, ended = self._observation(), self.age >= STEPS
        position, bias = self._draw()
        self.position.copy_(position.where(ended[:, None], self.position))
        self.bias.copy_(bias.where(ended, self.bias))
        self.velocity *= ~ended[:, None]
        self.age *= ~ended
        return self._observation(), reward, torch.zeros_like(ended), ended, {"final_obs": final_obs}

    def shorten_episodes(self, elapsed):
        self.age = torch.tensor(np.floor(elapsed * STEPS), dtype=torch.float32).to(self.device)

    def _draw(self):
        draws = torch.randn(self.num_envs, 3, generator=self.random, device=self.device)
        return draws[:, :2].clone(), self.noise * draws[:, 2]

    def _extra_reward(self):
        return self.bias.where(self.age < STEPS / 2, -self.bias)

    def _observation(self):
        still_to_come = -self.bias * torch.minimum(self.age, STEPS - self.age)
        return {
            "state": torch.cat([self.position, self.velocity], 1),
            "privileged_state": torch.stack([self._extra_reward(), still_to_come], 1),
        }


def mirror_observations(obs):
    """The task is the same on both sides of the origin."""
    return obs | {"state": -obs["state"]}


def mirror_actions(thrust):
    return -thrust
