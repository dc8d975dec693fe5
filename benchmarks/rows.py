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
]
