"""PufferLib's trainer on Gymnasium's batched CartPole. Its own CartPole, in C, is not CartPole-v1."""

import sys

import torch
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from pufferlib import PufferEnv
from pufferlib.pufferl import PuffeRL, load_config
from torch.nn import Linear, Module, Sequential, Tanh


class Batched(PufferEnv):
    def __init__(self):
        self.num_agents, self.envs = 64, CartPoleVectorEnv(64)
        self.single_observation_space = self.envs.single_observation_space
        self.single_action_space = self.envs.single_action_space
        super().__init__()

    def reset(self, seed=None):
        self.observations[:] = self.envs.reset(seed=seed)[0]
        return self.observations, []

    def step(self, actions):
        self.observations[:], self.rewards[:], terminated, truncated, _ = self.envs.step(actions)
        self.terminals[:] = terminated | truncated  # the trainer ignores truncations
        return self.observations, self.rewards, self.terminals, self.truncations, []


class Policy(Module):
    def __init__(self):
        super().__init__()
        self.actor, self.critic = (
            Sequential(Linear(4, 64), Tanh(), Linear(64, 64), Tanh(), Linear(64, outputs)) for outputs in (2, 1)
        )

    def forward(self, obs, state):
        return self.actor(obs), self.critic(obs)

    forward_eval = forward


def build(workload, workers, seed):
    torch.manual_seed(seed)
    del sys.argv[1:]  # load_config() would parse them
    config = load_config("default")["train"]
    config.update(env="CartPole-v1", device="cpu", use_rnn=False, seed=seed, total_timesteps=10**12)
    config.update(batch_size=8192, bptt_horizon=128, minibatch_size=2048, update_epochs=4, prio_alpha=0)
    config.update(optimizer="adam", learning_rate=3e-4, anneal_lr=False, gamma=0.99, gae_lambda=0.95)
    trainer = PuffeRL(config, Batched(), Policy())
    # Redrawing the dashboard four times a second is no part of the work, and its thread would keep the process alive.
    trainer.print_dashboard = lambda: None
    trainer.utilization.stop()

    def advance():
        trainer.evaluate()
        trainer.train()
        return trainer.global_step, None

    return advance
