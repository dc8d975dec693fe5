"""Returns and advantages. Everything is time-major, [T, B]; `next_value` is of the final observation at an end."""

import torch
from torch import Tensor


def discounted_sums(terms: Tensor, carry: Tensor) -> Tensor:
    """x[t] = terms[t] + carry[t] * x[t + 1], in log2(T) passes rather than T."""
    assert terms.shape == carry.shape
    sums, carry, reach = terms.clone(), carry.clone(), 1
    while reach < len(sums):
        sums[:-reach] += carry[:-reach] * sums[reach:]
        carry[:-reach] = carry[:-reach] * carry[reach:]
        reach *= 2
    return sums


@torch.no_grad()
def gae(
    reward: Tensor,
    value: Tensor,
    next_value: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    *,
    gamma: float,
    lam: float,
) -> Tensor:
    """Advantages (Schulman et al., arXiv:1506.02438). Truncation ends the sum, but still bootstraps."""
    assert reward.shape == value.shape == next_value.shape == terminated.shape == truncated.shape
    errors = reward + gamma * next_value * ~terminated - value
    return discounted_sums(errors, gamma * lam * ~(terminated | truncated))


@torch.no_grad()
def vtrace(
    log_ratio: Tensor,  # of the policy to be evaluated over the one that sampled
    reward: Tensor,
    value: Tensor,
    next_value: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    *,
    gamma: float,
    lam: float,
    rho_clip: float,
    trace_clip: float,
) -> tuple[Tensor, Tensor]:
    """Value targets and advantages (Espeholt et al., arXiv:1802.01561, section 4, with remark 2's lambda).

    The advantages do not yet carry their own step's importance weight.
    """
    assert log_ratio.shape == reward.shape == value.shape == next_value.shape == terminated.shape == truncated.shape
    ratio, carry = log_ratio.exp(), gamma * lam * ~(terminated | truncated)
    errors = reward + gamma * next_value * ~terminated - value
    corrections = discounted_sums(ratio.clamp(max=rho_clip) * errors, carry * ratio.clamp(max=trace_clip))
    errors[:-1] += carry[:-1] * corrections[1:]
    return value + corrections, errors


@torch.no_grad()
def n_step(
    reward: Tensor, next_value: Tensor, terminated: Tensor, truncated: Tensor, *, gamma: float, steps: int
) -> Tensor:
    """Returns of up to `steps` rewards and a bootstrap. They are shorter before an episode's end, or the last row."""
    assert reward.shape == next_value.shape == terminated.shape == truncated.shape
    done, returns = terminated | truncated, reward + gamma * next_value * ~terminated
    for _ in range(steps - 1):
        returns[:-1] = torch.where(done[:-1], returns[:-1], reward[:-1] + gamma * returns[1:])
    return returns
