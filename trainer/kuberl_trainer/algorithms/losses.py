"""Policy-gradient losses, and the numbers that people watch beside them."""

from typing import NamedTuple

import torch
from torch import Tensor


class Surrogate(NamedTuple):
    loss: Tensor
    approx_kl: Tensor
    clipfrac: Tensor


def clipped_surrogate(log_ratio: Tensor, advantage: Tensor, clip_range: float) -> Surrogate:
    """Schulman et al., arXiv:1707.06347, equation 7."""
    assert log_ratio.shape == advantage.shape
    ratio = log_ratio.exp()
    loss = -torch.minimum(ratio * advantage, ratio.clamp(1 - clip_range, 1 + clip_range) * advantage).mean()
    change = ratio.detach() - 1
    return Surrogate(loss, (change - log_ratio.detach()).mean(), (change.abs() > clip_range).float().mean())


def explained_variance(value: Tensor, target: Tensor) -> Tensor:
    return 1 - (target - value).var(correction=0) / (target.var(correction=0) + 1e-8)
