"""Distributions over action vectors: independent categorical choices, then a diagonal Gaussian."""

from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import groupby
from math import log, pi

import torch
from torch import Tensor, nn

from kuberl_trainer.spaces import Spaces

RULED_OUT = -1e9  # finite, so that 0 * log 0 is 0 and an empty mask still gives a distribution
_LOG_SQRT_TAU = log(2 * pi) / 2


@dataclass
class Distribution:
    logits: list[Tensor]  # [N, choices, options], one for each run of choices with equally many options
    mean: Tensor | None  # [N, C]
    log_std: Tensor  # [C] or [N, C]

    @cached_property
    def _log_probabilities(self) -> list[Tensor]:
        """[options, N, choices]: a softmax over a short last axis is several times slower."""
        return [logits.permute(2, 0, 1).log_softmax(0) for logits in self.logits]

    def sample(self) -> Tensor:
        # The Gumbel-max trick.
        parts = [(logits - torch.empty_like(logits).exponential_().log_()).argmax(2).float() for logits in self.logits]
        if self.mean is not None:
            parts.append(torch.addcmul(self.mean, torch.randn_like(self.mean), self.log_std.exp()))
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1)

    def mode(self) -> Tensor:
        parts = [logits.argmax(2).float() for logits in self.logits]
        return torch.cat(parts if self.mean is None else [*parts, self.mean], 1)

    def log_prob(self, action: Tensor) -> Tensor:
        terms, start = [], 0
        for table in self._log_probabilities:
            chosen = action[None, :, start : start + table.shape[2]].long()
            terms.append(table.gather(0, chosen).sum((0, 2)))
            start += table.shape[2]
        if self.mean is not None:
            distance = (action[:, start:] - self.mean) * (-self.log_std).exp()
            terms.append(-0.5 * distance.square().sum(1) - (self.log_std + _LOG_SQRT_TAU).sum(-1))
        return reduce(torch.add, terms)

    def entropy(self) -> Tensor:
        terms = [-(table.exp() * table).sum((0, 2)) for table in self._log_probabilities]
        if self.mean is not None:
            terms.append((self.log_std + (0.5 + _LOG_SQRT_TAU)).sum(-1).expand(len(self.mean)))
        return reduce(torch.add, terms)

    def backward(self, action: Tensor, of_log_prob: Tensor, of_entropy: float) -> tuple[Tensor, Tensor | None]:
        """From the gradients of each row's log-probability [N] and entropy, those of the logits and then the means
        [width, N], and of a `log_std` that all rows share."""
        rows, start, of_log_std = [], 0, None
        for table in self._log_probabilities:
            chosen, start = action[None, :, start : start + table.shape[2]].long(), start + table.shape[2]
            chances, pull = table.exp(), of_log_prob.view(1, -1, 1)
            push = pull + of_entropy * (table - (chances * table).sum(0)) if of_entropy else pull
            slope = chances.mul_(-push).scatter_add_(0, chosen, pull.expand_as(chosen))
            rows.append(slope.permute(2, 0, 1).flatten(0, 1))
        if self.mean is not None:
            sharpness = (-self.log_std).exp()
            distance = (action[:, start:] - self.mean) * sharpness
            rows.append((distance * sharpness).T * of_log_prob)
            of_log_std = of_log_prob @ distance.square_().sub_(1) + of_entropy * len(action)
        return rows[0] if len(rows) == 1 else torch.cat(rows), of_log_std

    def kl(self, other: "Distribution") -> Tensor:
        """KL(self || other)."""
        pairs = zip(self._log_probabilities, other._log_probabilities, strict=True)
        terms = [(own.exp() * (own - theirs)).sum((0, 2)) for own, theirs in pairs]
        if self.mean is not None and other.mean is not None:
            widening = other.log_std - self.log_std
            distance = (self.mean - other.mean) * (-other.log_std).exp()
            terms.append((widening + 0.5 * ((-2 * widening).exp() + distance.square() - 1)).sum(1))
        return reduce(torch.add, terms)


class ActionHead(nn.Module):
    """Reads a network's `width` outputs as a distribution. The Gaussian's spread does not depend on the state."""

    def __init__(self, spaces: Spaces, initial_std: float = 1.0) -> None:
        super().__init__()
        self.runs = [(len(list(run)), options) for options, run in groupby(spaces.choices)]
        self.options, self._continuous = sum(spaces.choices), spaces.continuous
        self.width = self.options + self._continuous
        self.log_std = nn.Parameter(torch.full((self._continuous,), log(initial_std)), self._continuous > 0)

    def noise(self, *shape: int) -> Tensor:
        """[..., width]. Added to outputs, it makes their mode a sample."""
        gumbel = self.log_std.new_empty((*shape, self.options)).uniform_(1e-20, 1).log_().neg_().log_().neg_()
        gaussian = self.log_std.new_empty((*shape, self._continuous)).normal_() * self.log_std.detach().exp()
        return torch.cat([gumbel, gaussian], -1)

    def forward(self, outputs: Tensor, mask: Tensor | None) -> Distribution:
        if not self.runs:
            return Distribution([], outputs, self.log_std)
        mean = outputs[:, self.options :] if self._continuous else None
        logits = outputs[:, : self.options] if self._continuous else outputs
        if mask is not None:
            logits = logits.where(mask, RULED_OUT)
        runs = [logits] if len(self.runs) == 1 else logits.split([count * size for count, size in self.runs], 1)
        return Distribution(
            [run.unflatten(1, shape) for run, shape in zip(runs, self.runs, strict=True)], mean, self.log_std
        )
