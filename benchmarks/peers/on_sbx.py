"""SBX is Stable-Baselines3 with its networks and updates in JAX. It steps Gymnasium's environments."""

from sbx import PPO, SAC

from benchmarks.peers import on_sb3


def build(workload, workers, seed):
    return on_sb3.build(workload, workers, seed, PPO, SAC)
