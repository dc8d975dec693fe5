"""A PettingZoo game."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Signals(ParallelEnv):
    """Each agent sees a signal and its own kind, and earns 1 for naming the parity of their sum. The two kinds get
    different signals, so each has to learn from its own steps. An agent leaves after its lifetime."""

    metadata = {"name": "signals"}  # noqa: RUF012

    def __init__(self, lifetimes=(6, 2), unequal=False):
        self.lifetimes = {f"agent_{index}": lifetime for index, lifetime in enumerate(lifetimes)}
        self.possible_agents, self.unequal, self.random = list(self.lifetimes), unequal, np.random.default_rng()

    def observation_space(self, agent):
        return spaces.MultiDiscrete([4, 2])

    def action_space(self, agent):
        return spaces.Discrete(3 if self.unequal and agent == "agent_1" else 2)

    def reset(self, seed=None, options=None):
        self.random = self.random if seed is None else np.random.default_rng(seed)
        self.agents, self.steps = list(self.possible_agents), 0
        return self._show(), {agent: {} for agent in self.agents}

    def _show(self):
        kinds = {agent: int(agent != "agent_0") for agent in self.agents}
        self.shown = {agent: np.array([2 * kind + self.random.integers(2), kind]) for agent, kind in kinds.items()}
        return self.shown

    def step(self, actions):
        assert sorted(actions) == self.agents
        self.steps += 1
        rewards = {agent: float(action == self.shown[agent].sum() % 2) for agent, action in actions.items()}
        over = {agent: self.steps == self.lifetimes[agent] for agent in actions}
        obs = self._show()
        self.agents = [agent for agent in self.agents if not over[agent]]
        return obs, rewards, over, dict.fromkeys(actions, False), {agent: {} for agent in actions}
