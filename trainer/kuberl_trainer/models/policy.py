"""The interface of a policy."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from kuberl_trainer.common.messages import ExplorationContext
from kuberl_trainer.fragment import Batch
from kuberl_trainer.hardware.devices import queue_copy
from kuberl_trainer.hardware.torch_private import times_written


class Act(NamedTuple):
    """A policy's output for one step of B environments."""

    action: Tensor  # [B, A]
    state: Tensor  # [B, S]
    extras: dict[str, Tensor]  # [B, ...]


class Policy(nn.Module, ABC):
    """Chooses actions. It holds only the weights and normalisers that a sampler needs. Implement `act`."""

    state_size = 0
    """The width of the recurrent state."""
    exploration_context = ExplorationContext()
    """The sampler sets this before each fragment."""
    briefing = property(lambda self: self.exploration_context)  # its name in version 0.1.0

    @property
    def remembers(self) -> bool:
        """Whether its recurrent state affects its actions when it does not explore."""
        return self.state_size > 0

    @abstractmethod
    def act(self, obs: dict[str, Tensor], state: Tensor, first: Tensor, explore: bool) -> Act:
        """Choose an action for each row. Where `first` is true an episode starts, and `state` must be ignored."""

    def acting_branches(self) -> tuple[Hashable, ...]:
        """Return the Python values that `act` reads and that can change. A captured step has a graph for each."""
        return ()

    def annotate(self, batch: Batch) -> Batch:
        """Add the extras that are cheaper to compute for a whole fragment than step by step."""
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


def annotate_on_gpu(policy: Policy, batch: Batch, device: torch.device, for_host: bool) -> Batch:
    """Annotate a batch that is on the host. If it is wanted there, only new or changed tensors are copied back."""
    originals: dict[tuple[Tensor, int], Tensor] = {}

    def upload(tensor: Tensor) -> Tensor:
        copy = queue_copy(tensor, device)
        originals[copy, times_written(copy)] = tensor
        return copy

    def download(tensor: Tensor) -> Tensor:
        original = originals.get((tensor, times_written(tensor)))
        return tensor.cpu() if original is None else original

    batch = policy.annotate(batch.map(upload))
    return batch.map(download) if for_host else batch
