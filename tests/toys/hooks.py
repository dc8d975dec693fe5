"""Algorithms that use each hook of docs/guides/own-algorithm.md, and a task on which its effect shows."""

from pathlib import Path

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

from kuberl_trainer.algorithms.base import Algorithm, Metrics
from kuberl_trainer.algorithms.ddpg import DDPG, NoisyPolicy
from kuberl_trainer.algorithms.dqn import DQN, GreedyPolicy
from kuberl_trainer.algorithms.impala import APPO, IMPALA
from kuberl_trainer.algorithms.optimiser import FlatAdam
from kuberl_trainer.algorithms.ppo import PPO
from kuberl_trainer.algorithms.sac import SAC, SquashedPolicy
from kuberl_trainer.models.actor_critic import Actor
from kuberl_trainer.models.layers import MLP
from kuberl_trainer.models.policy import Act, Policy


class Lever(gymnasium.Env):
    """Each episode is one step, which pays the action: 0 or 1, or from -1 to 1. Actions are appended to `log`."""

    observation_space = spaces.Box(0, 1, (1,))

    def __init__(self, continuous=False, log=None):
        self.action_space, self.log = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2), log

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        reward = float(np.sum(action))
        if self.log:
            with Path(self.log).open("a") as file:
                print(reward, file=file)
        return np.ones(1, np.float32), reward, True, False, {}


class _NegatesRewards:
    def rewards(self, batch):
        return -super().rewards(batch)


class _LearnsNegatedRewards:
    def learn(self, drawn, weights, metrics):
        metrics.add(replayed_reward=drawn.reward.mean())
        return super().learn(drawn._replace(reward=-drawn.reward), weights, metrics)


def contrary(parent):
    hook = _NegatesRewards if hasattr(parent, "rewards") else _LearnsNegatedRewards
    return type(f"Contrary{parent.__name__}", (hook, parent), {})


ContraryPPO, ContraryIMPALA, ContraryAPPO = map(contrary, (PPO, IMPALA, APPO))
ContraryDQN, ContraryDDPG, ContrarySAC = map(contrary, (DQN, DDPG, SAC))


class FixedErrors(DQN):
    def learn(self, drawn, weights, metrics):
        metrics.add(largest_weight=weights.max())
        return torch.full_like(super().learn(drawn, weights, metrics), 7.0)


def pulling(parent, policy_class):
    """A subclass of `parent` whose policy always takes action 1, and which needs a keyword argument."""

    class PullingPolicy(policy_class):
        def act(self, obs, state, first, explore):
            act = super().act(obs, state, first, explore)
            return act._replace(action=torch.ones_like(act.action))

    class Pulling(parent):
        def __init__(self, settings, setup, only_for_ranks):
            super().__init__(settings, setup)

        @classmethod
        def make_policy(cls, settings, model, spaces):
            return PullingPolicy(spaces, model) if policy_class is Actor else PullingPolicy(settings, model, spaces)

    return Pulling


PullingPPO, PullingIMPALA, PullingAPPO = (pulling(parent, Actor) for parent in (PPO, IMPALA, APPO))
PullingDQN, PullingDDPG, PullingSAC = map(pulling, (DQN, DDPG, SAC), (GreedyPolicy, NoisyPolicy, SquashedPolicy))


class Softmax(Policy):
    def __init__(self, spaces):
        super().__init__()
        self.logits = MLP(spaces.inputs[0].size, [], spaces.choices[0], "tanh", 0.01)

    def act(self, obs, state, first, explore):
        logits = self.logits(obs["obs"])
        action = logits.softmax(1).multinomial(1) if explore else logits.argmax(1, keepdim=True)
        return Act(action.float(), state, {})


class Reinforce(Algorithm):
    """REINFORCE for episodes of one step, with only the five methods that an Algorithm must have."""

    def __init__(self, settings, setup, rate):
        super().__init__(settings, setup)
        self.policy = self.make_policy(settings, setup.model, setup.spaces).to(setup.device)
        self.optimiser = FlatAdam(self.policy.parameters(), self.collectives, rate, 10.0)
        self.waiting = []

    @classmethod
    def make_policy(cls, settings, model, spaces):
        return Softmax(spaces)

    def room(self):
        return 0 if self.waiting else 1

    def ingest(self, fragment):
        self.waiting.append(fragment)

    def ready(self):
        return len(self.waiting)

    def train(self, updates):
        metrics = Metrics()
        for _ in range(updates):
            fragment = self.waiting.pop(0)
            log_probs = self.policy.logits(fragment.obs["obs"][:-1]).log_softmax(2)
            taken = log_probs.gather(2, fragment.action.long()).squeeze(2)
            loss = -(taken * (fragment.reward - fragment.reward.mean())).mean()
            self.optimiser.step(loss)
            metrics.add(reinforce_loss=loss)
            self.steps_used += fragment.steps
            self.clock.updates += 1
            self.version += 1
        return metrics


class ContrarySurrogate(PPO):
    def surrogate(self, log_ratio, advantage):
        return super().surrogate(log_ratio, -advantage)


class _LogsShapes:
    def __init__(self, settings, setup, log):
        super().__init__(settings, setup)
        self.log = Path(log)

    def ingest(self, fragment):
        with self.log.open("a") as file:
            print(fragment.length, fragment.width, file=file)
        super().ingest(fragment)


class LoggingDQN(_LogsShapes, DQN):
    pass


class LoggingPPO(_LogsShapes, PPO):
    pass


class KnowsItsRank(PPO):
    def __init__(self, settings, setup):
        super().__init__(settings, setup)
        self.mark = torch.nn.Parameter(torch.zeros(1))

    def train(self, updates):
        self.mark.data.fill_(10 + self.collectives.rank)
        return super().train(updates)
