"""The returns that each algorithm must reach."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    job: str
    """Its name in examples/."""
    algorithm: str
    environment: str
    target: float
    steps: int
    seeds: int = 5
    by_training_mean: bool = False


ROWS = [
    Row("cartpole", "PPO, defaults", "CartPole-v1", 475, 100_000),
    Row("acrobot", "PPO, defaults", "Acrobot-v1", -90, 500_000),
    Row("pendulum", "PPO", "Pendulum-v1", -200, 200_000),
    Row("lunar-lander", "PPO", "LunarLander-v3", 240, 1_000_000),
    Row("hopper", "PPO", "Hopper-v4", 2300, 1_000_000),
    Row("cartpole-lstm", "PPO with LSTM", "CartPole-v1, velocities hidden", 475, 200_000),
    Row("cartpole-impala", "IMPALA, 2 ranks", "CartPole-v1", 450, 1_000_000),
    Row("cartpole-appo", "APPO", "CartPole-v1", 450, 500_000),
    Row("appo-lstm-recall", "APPO with LSTM", "Recall, training mean", 90, 100_000, by_training_mean=True),
    Row("cartpole-dqn", "DQN", "CartPole-v1", 475, 100_000),
    Row("pendulum-sac", "SAC, defaults", "Pendulum-v1", -180, 20_000),
    Row("pendulum-ddpg", "DDPG", "Pendulum-v1", -180, 20_000),
    Row("mountaincar-apex", "Ape-X DDPG", "MountainCarContinuous-v0", 90, 500_000),
    Row("cartpole-dreamer", "DreamerV3, tiny", "CartPole-v1, observations scaled", 450, 100_000),
    Row("cartpole-dreamer-batched", "DreamerV3, tiny", "CartPole-v1, as it comes", 450, 100_000),
    Row("pendulum-dreamer", "DreamerV3, tiny", "Pendulum-v1", -400, 50_000),
    Row("catch-dreamer", "DreamerV3, tiny", "Catch, from 16x16 images: share caught", 0.8, 50_000),
]
