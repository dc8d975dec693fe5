"""How settings change over a run."""

from math import cos, pi

import torch
from torch import Tensor


def scheduled(value: float, schedule: str, fraction: float) -> float:
    if schedule == "linear":
        return value * (1 - fraction)
    if schedule == "cosine":
        return value * (1 + cos(pi * fraction)) / 2
    return value


def adapted(learning_rate: Tensor, kl: Tensor, target: float) -> Tensor:
    """Rudin et al., arXiv:2109.11978, algorithm 1. It stays on the device."""
    factor = torch.where(kl > 2 * target, 1 / 1.5, torch.where(kl < target / 2, 1.5, 1.0))
    return (learning_rate * factor).clamp(1e-6, 1e-2)
