"""DreamerV3's transforms and targets."""

import torch
from torch import Tensor

BINS = 255
_LARGEST_BIN = 20.0
_UNIMIX = 0.01


def symlog(values: Tensor) -> Tensor:
    return values.sign() * values.abs().log1p()


def symexp(values: Tensor) -> Tensor:
    # With sign() * expm1(abs()) the slope at exactly 0 would be 0, which is where zeroed heads start.
    return torch.where(values >= 0, values.clamp(min=0).expm1(), -(-values).clamp(min=0).expm1())


def two_hot_loss(logits: Tensor, *targets: Tensor) -> Tensor:
    """The cross-entropy of logits [..., BINS] with the two bins around symlog(target), weighted by nearness, and
    summed over the targets."""
    place = (symlog(torch.stack(targets, -1)) + _LARGEST_BIN) * ((BINS - 1) / (2 * _LARGEST_BIN))
    place = place.clamp(0, BINS - 1)
    below = place.nan_to_num(0).floor().clamp(max=BINS - 2)
    lower, upper = logits.log_softmax(-1).gather(-1, torch.cat([below, below + 1], -1).long()).chunk(2, -1)
    return -torch.lerp(lower, upper, place - below).sum(-1)


def two_hot_mean(logits: Tensor) -> Tensor:
    """Opposite bins are paired, so that a symmetric prediction is exactly 0."""
    chances, half = logits.softmax(-1), BINS // 2
    bins = torch.arange(1, half + 1, device=logits.device) * (_LARGEST_BIN / half)
    return symexp(((chances[..., half + 1 :] - chances[..., :half].flip(-1)) * bins).sum(-1))


def unimix(logits: Tensor, dim: int = -1) -> Tensor:
    """Probabilities that are 1% uniform, so that no KL divergence between two of them is large."""
    return logits.softmax(dim) * (1 - _UNIMIX) + _UNIMIX / logits.shape[dim]


def straight_through(chances: Tensor, explore: bool = True) -> Tensor:
    """A one-hot draw from chances [..., classes, latents], with the gradient of the chances."""
    scores = chances.detach() / torch.empty_like(chances).exponential_() if explore else chances.detach()
    drawn = torch.zeros_like(scores).scatter_(-2, scores.max(-2, keepdim=True).indices, 1.0)
    return drawn + (chances - chances.detach()) if chances.requires_grad else drawn


def balanced_kl(posterior: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
    """The loss and the divergence, from chances [..., classes, latents]. The prior learns five times as fast as the
    posterior gives way, and neither does below one nat (equations 4 and 5)."""

    def divergence(own: Tensor, other: Tensor) -> Tensor:
        return (own * (own.log() - other.log())).sum((-2, -1))

    dynamics, representation = divergence(posterior.detach(), prior), divergence(posterior, prior.detach())
    return 0.5 * dynamics.clamp(min=1) + 0.1 * representation.clamp(min=1), dynamics.detach()


def lambda_returns(reward: Tensor, discount: Tensor, value: Tensor, lam: float) -> Tensor:
    """Equation 7. Each input [H, N] is of the state that a step leads to; the result is of the state before it."""
    assert reward.shape == discount.shape == value.shape
    returns = [value[-1]]
    for step_reward, step_discount, step_value in reversed(list(zip(reward, discount, value, strict=True))):
        returns.append(step_reward + step_discount * torch.lerp(step_value, returns[-1], lam))
    return torch.stack(returns[:0:-1])


def middle_range(values: Tensor) -> Tensor:
    """From the 5th percentile to the 95th."""
    ordered = values.detach().flatten().sort().values
    return ordered[round(0.95 * (len(ordered) - 1))] - ordered[round(0.05 * (len(ordered) - 1))]
