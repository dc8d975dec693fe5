"""Normalisers with running means and variances, which are the same on every rank."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from kuberl_trainer.hardware.collectives import Collectives
from kuberl_trainer.spaces import Spaces

CLIP = 10.0
_RELATIVE_FLOOR = 1e-8  # a floor on the variance, so that rounding errors are not magnified into a signal
_NEGLIGIBLE = 1e-50  # a smaller mean square counts as 0, because its scale would overflow float32


class Moments(nn.Module):
    """A running mean and variance. Calling the module standardises values with them."""

    count: Tensor
    mean: Tensor
    variance: Tensor
    scale: Tensor
    shift: Tensor

    def __init__(self, shape: tuple[int, ...] = (), largest_floor: float = _RELATIVE_FLOOR) -> None:
        """The floor on the variance is proportional to the largest entry's mean square, up to `largest_floor`.

        That limit keeps a large entry from hiding the variation in a small one.
        """
        super().__init__()
        self._largest_floor = largest_floor
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(shape, dtype=torch.float64))
        self.register_buffer("scale", torch.ones(shape))
        self.register_buffer("shift", torch.zeros(shape))

    def forward(self, values: Tensor) -> Tensor:
        return torch.addcmul(self.shift, values, self.scale)

    def restore(self, standardised: Tensor) -> Tensor:
        return (standardised - self.shift) / self.scale

    def mean_square(self) -> Tensor:
        """Return the largest mean square of any entry."""
        largest = (self.variance + self.mean.square()).max()
        return largest * (largest > _NEGLIGIBLE)

    @torch.no_grad()
    def update(self, values: Tensor, collectives: Collectives) -> None:
        """Update the statistics with every rank's values [..., *shape].

        The sums are taken around the old mean, which all ranks share.
        """
        offsets = values.reshape(-1, self.mean.numel()).double() - self.mean.view(-1)
        count = torch.full_like(self.count, len(offsets)).view(1)
        sums = collectives.sum(torch.cat([count, offsets.sum(0), offsets.square_().sum(0)]))
        total = self.count + sums[0]
        mean_change, mean_square_offset = (sums[1:] / total).view(2, *self.mean.shape)
        self.variance.mul_(self.count / total).add_(mean_square_offset - mean_change.square()).clamp_(min=0)
        self.mean.add_(mean_change)
        self.count.copy_(total)
        size = self.mean_square()
        floor = (size * _RELATIVE_FLOOR).clamp(max=self._largest_floor)
        scale = torch.where(size > 0, (self.variance + floor).rsqrt(), 1.0)
        self.scale.copy_(scale)
        self.shift.copy_(-self.mean * scale)


class ObservationNormalizer(nn.Module):
    """Standardises and clips each Box leaf of an observation. Other leaves pass through unchanged."""

    def __init__(self, spaces: Spaces, enabled: bool) -> None:
        super().__init__()
        self.moments = nn.ModuleList()
        self._critic_keys = {leaf.key for leaf in spaces.observation if leaf.only_for == "critic"}
        self._by_key: dict[str, Moments] = {}
        for leaf in spaces.observation:
            if enabled and leaf.kind == "box":
                self._by_key[leaf.key] = Moments(leaf.shape)
                self.moments.append(self._by_key[leaf.key])

    def forward(self, obs: dict[str, Tensor]) -> dict[str, Tensor]:
        # This runs at every environment step, so it calls `forward` directly, which is faster but skips hooks.
        known = self._by_key
        return {
            key: known[key].forward(rows).clamp_(-CLIP, CLIP) if key in known else rows for key, rows in obs.items()
        }

    @property
    def has_statistics(self) -> bool:
        """Reading it waits for the device."""
        return all(moments.count > 0 for moments in self._by_key.values())

    def as_arrays(self, key: str) -> tuple[NDArray[Any], NDArray[Any]] | None:
        """Return the leaf's flat scale and shift, or None if it is not normalised. The module must be on the CPU."""
        moments = self._by_key.get(key)
        return None if moments is None else (moments.scale.view(-1).numpy(), moments.shift.view(-1).numpy())

    def update(self, obs: dict[str, Tensor], collectives: Collectives, keeps_policy: bool = False) -> None:
        """With `keeps_policy`, only the leaves that the policy does not read are updated."""
        for key, moments in self._by_key.items():
            if not keeps_policy or key in self._critic_keys:
                moments.update(obs[key], collectives)


def standardised(values: Tensor, collectives: Collectives) -> Tensor:
    """Return the values with mean 0 and variance 1 over all ranks. Every rank must pass the same number of values."""
    doubles = values.double()
    mean, square = collectives.mean(torch.stack([doubles.mean(), doubles.square().mean()]))
    deviation: Tensor = (square - mean.square()).clamp(min=0).sqrt()
    return doubles.sub(mean).div(deviation + _RELATIVE_FLOOR * square.sqrt() + _NEGLIGIBLE).float()
