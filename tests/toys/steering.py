"""Callbacks and algorithms of a user's own."""

import gymnasium
from gymnasium import spaces

from kuberl_trainer.algorithms.ppo import PPO
from kuberl_trainer.algorithms.sac import SAC


class Wage(gymnasium.Env):
    """Each episode is one step, which pays the `wage` attribute."""

    observation_space, action_space, wage = spaces.Box(0, 1, (1,)), spaces.Discrete(2), 0

    def __init__(self, shown=0.0):
        self.shown = shown

    def reset(self, *, seed=None, options=None):
        return [self.shown], {}

    def step(self, action):
        return [self.shown], self.wage, True, False, {}


def raises(by):
    return lambda progress: {"wage": progress.attributes.get("wage", 0) + by}


def returns(value):
    return lambda progress: value


def divides():
    return lambda progress: 1 / 0


class Frozen(PPO):
    def __init__(self, settings, setup, weight):
        super().__init__(settings, setup)
        self.weight = weight

    def losses(self, batch, chosen):
        loss, numbers = super().losses(batch, chosen)
        return loss * self.weight, numbers | {"own_loss": loss * self.weight}


class Terse(PPO):
    def losses(self, batch, chosen):
        loss, _ = super().losses(batch, chosen)
        return loss, {"own_loss": loss}


class Softer(SAC):
    pass
