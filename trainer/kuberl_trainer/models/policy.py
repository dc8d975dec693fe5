"""What acts: the weights and normalisers that a sampler needs, and no more."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from kuberl_trainer.common.messages import ExplorationContext
from kuberl_trainer.fragment import Batch


class Act(NamedTuple):
    action: Tensor  # [B, A]
    state: Tensor  # [B, S]
    extras: dict[str, Tensor]  # [B, ...]


class NumpyPolicy(NamedTuple):
    choose: Callable[[int], None]
    """Reads that row of the observations, and writes that row of the actions and extras."""
    extras: dict[str, Tensor]  # [R, B, ...]
    noise: Tensor  # [R, B, ...], drawn beforehand


class Policy(nn.Module, ABC):
    state_size = 0
    briefing = ExplorationContext()

    @property
    def remembers(self) -> bool:
        """Whether its state bears on what it does without exploration."""
        return self.state_size > 0

    @abstractmethod
    def act(self, obs: dict[str, Tensor], state: Tensor, first: Tensor, explore: bool) -> Act:
        """`state` is ignored wherever `first` is true."""

    def chooser(
        self, obs: dict[str, Tensor], action: Tensor, explore: bool, noise: Tensor | None = None
    ) -> NumpyPolicy | None:
        """A quicker way than `act` to fill rows on the host, if this policy has one."""
        return None

    def annotate(self, batch: Batch) -> Batch:
        """Work out the extras that are cheaper for a whole fragment than step by step."""
        return batch

    def _weights(self) -> list[Tensor]:
        # The float64 moments behind a normaliser's float32 shift and scale are needed only for learning.
        return [tensor.detach() for tensor in (*self.parameters(), *self.buffers()) if tensor.dtype == torch.float32]

    def flat_weights(self) -> Tensor:
        return torch.cat([tensor.reshape(-1) for tensor in self._weights()])

    def load_flat_weights(self, flat: Tensor) -> None:
        weights = self._weights()
        for tensor, part in zip(weights, flat.split([tensor.numel() for tensor in weights]), strict=True):
            tensor.copy_(part.view_as(tensor))
