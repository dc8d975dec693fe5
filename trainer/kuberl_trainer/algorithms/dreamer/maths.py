"""DreamerV3's transforms and targets."""

import torch
from torch import Tensor

from kuberl_trainer.models.layers import clamped

BINS = 255
_LARGEST_BIN = 20.0
_UNIMIX = 0.01


def symlog(values: Tensor) -> Tensor:
    return values.sign() * values.abs().log1p()


def symexp(values: Tensor) -> Tensor:
    # With sign() * expm1(abs()), the gradient would be 0 at exactly 0, which is where zeroed heads start.
    sign = torch.where(values >= 0, 1, -1)
    return sign * (sign * values).expm1()


def two_hot_loss(logits: Tensor, *targets: Tensor) -> Tensor:
    """Return the cross-entropy of logits [..., BINS] with each target's two-hot encoding, summed over the targets.

    The encoding splits its weight between the two bins around symlog(target), with more on the nearer one.
    """
    position = (symlog(torch.stack(targets, -1)) + _LARGEST_BIN) * ((BINS - 1) / (2 * _LARGEST_BIN))
    position = position.clamp(0, BINS - 1)
    below = position.nan_to_num(0).floor().clamp(max=BINS - 2)
    lower, upper = logits.log_softmax(-1).gather(-1, torch.cat([below, below + 1], -1).long()).chunk(2, -1)
    return -torch.lerp(lower, upper, position - below).sum(-1)


def two_hot_mean(logits: Tensor) -> Tensor:
    """Return the predicted value. Opposite bins are paired, so that a symmetric prediction is exactly 0."""
    probs, half = logits.softmax(-1), BINS // 2
    bins = torch.arange(1, half + 1, device=logits.device) * (_LARGEST_BIN / half)
    return symexp(((probs[..., half + 1 :] - probs[..., :half].flip(-1)) * bins).sum(-1))


def unimix(logits: Tensor, dim: int = -1) -> Tensor:
    """Return the softmax mixed with 1% of a uniform distribution, which keeps KL divergences bounded."""
    return logits.softmax(dim) * (1 - _UNIMIX) + _UNIMIX / logits.shape[dim]


def straight_through(probs: Tensor, explore: bool = True) -> Tensor:
    """Return a one-hot sample from `probs` [..., classes, latents], whose gradient passes straight to `probs`."""
    scores = probs.detach()
    if explore:  # the divisors are exponential. On a CPU, `exponential_` itself is several times slower
        scores = scores / torch.empty_like(scores, dtype=torch.float32).uniform_().log_().neg_()
    one_hot = torch.zeros_like(probs).scatter_(-2, scores.max(-2, keepdim=True).indices, 1.0)
    return one_hot + (probs - probs.detach()) if probs.requires_grad else one_hot


def balanced_kl(posterior: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
    """Return the KL loss and the divergence, from probabilities [..., classes, latents] (equations 4 and 5).

    The term that trains the prior weighs five times as much as the term that trains the posterior. Neither has a
    gradient below one nat.
    """

    def divergence(p: Tensor, q: Tensor) -> Tensor:
        return (p * (p.log() - q.log())).sum((-2, -1))

    dynamics, representation = divergence(posterior.detach(), prior), divergence(posterior, prior.detach())
    return 0.5 * clamped(dynamics, 1) + 0.1 * clamped(representation, 1), dynamics.detach()


def lambda_returns(reward: Tensor, discount: Tensor, value: Tensor, lam: float) -> Tensor:
    """Return the lambda-return [H, N] of the state before each step (equation 7).

    Each input is [H, N], and describes the state after the step.
    """
    assert reward.shape == discount.shape == value.shape
    returns = [value[-1]]
    for step_reward, step_discount, step_value in reversed(list(zip(reward, discount, value, strict=True))):
        returns.append(step_reward + step_discount * torch.lerp(step_value, returns[-1], lam))
    return torch.stack(returns[:0:-1])


def percentile_range(values: Tensor) -> Tensor:
    """Return the distance from the 5th percentile to the 95th."""
    ordered = values.detach().flatten().sort().values
    return ordered[round(0.95 * (len(ordered) - 1))] - ordered[round(0.05 * (len(ordered) - 1))]
