"""Gathers from sampled steps the facts that the driver's diagnostics need."""

import torch
from torch import Tensor

from kuberl_trainer.common.metrics import MetricAccumulator
from kuberl_trainer.spaces import Spaces

_BLOCKS_BETWEEN_ACTION_CHECKS = 16


class SampleCheck:
    """Once it has seen a reward and two different observations, it costs almost nothing."""

    def __init__(self, spaces: Spaces) -> None:
        self._keys = [leaf.key for leaf in spaces.of_policy.inputs]
        bounds = [
            pair for leaf in spaces.action if leaf.kind == "box" for pair in zip(leaf.low, leaf.high, strict=True)
        ]
        self._all_bounded = bool(bounds) and all(None not in pair for pair in bounds)
        self._choices = len(spaces.choices)
        self._first: dict[str, Tensor] | None = None
        self._has_reward = self._observations_vary = False
        self._blocks = 0

    def note(
        self, obs: dict[str, Tensor], action: Tensor, reward: Tensor, steps: int, tally: MetricAccumulator
    ) -> None:
        """`obs` is [T + 1, B, ...], `action` is [T, B, A] and `reward` is [T, B]. `steps` leaves out idle ones."""
        tally.checked_steps += steps
        if not self._observations_vary:
            first = self._first = self._first or {key: obs[key][0, 0].clone() for key in self._keys}
            self._observations_vary = any(bool((obs[key] != first[key]).any()) for key in self._keys)
        self._has_reward = self._has_reward or bool(torch.any(reward != 0))
        tally.observations_vary |= self._observations_vary
        tally.has_reward |= self._has_reward
        if self._all_bounded and self._blocks % _BLOCKS_BETWEEN_ACTION_CHECKS == 0:
            continuous = action[..., self._choices :]
            tally.observe("action_saturation", int((continuous.abs() >= 0.99).sum()), continuous.numel())
        self._blocks += 1
