"""The tanh of a Gaussian (Haarnoja et al., arXiv:1812.05905, appendix C).

`outputs` are means and then log standard deviations [..., 2A], and `noise` is standard normal [..., A].
"""

from math import log, pi

import torch
from torch import Tensor
from torch.nn.functional import softplus

_LOG_STD_RANGE = -20, 2


def _drawn(outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    mean, log_std = outputs.chunk(2, -1)
    log_std = log_std.clamp(*_LOG_STD_RANGE)
    return torch.addcmul(mean, noise, log_std.exp()), log_std


def noise_for(outputs: Tensor) -> Tensor:
    return torch.randn((*outputs.shape[:-1], outputs.shape[-1] // 2), dtype=outputs.dtype, device=outputs.device)


def squashed_action(outputs: Tensor, noise: Tensor) -> Tensor:
    return _drawn(outputs, noise)[0].tanh()


def squashed(outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """The action and its log-density."""
    drawn, log_std = _drawn(outputs, noise)
    log_slope = 2 * (log(2) - drawn - softplus(-2 * drawn))  # log(1 - tanh^2), finite where tanh rounds to 1
    return drawn.tanh(), -(0.5 * noise.square() + 0.5 * log(2 * pi) + log_std + log_slope).sum(-1)


def squashed_backward(outputs: Tensor, noise: Tensor, action: Tensor, of_action: Tensor, of_log_prob: Tensor) -> Tensor:
    """The gradient of `outputs`, from those of what `squashed` gave. That of the log-density is one number."""
    free = outputs.chunk(2, -1)[1]
    log_std = free.clamp(*_LOG_STD_RANGE)
    of_drawn = torch.ops.aten.tanh_backward.default(of_action, action).addcmul_(action, of_log_prob, value=2)
    of_log_std = (of_drawn * noise).mul_(log_std.exp()).sub_(of_log_prob).mul_(log_std == free)
    return torch.cat([of_drawn, of_log_std], -1)
