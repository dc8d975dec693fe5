"""Memory: a recurrent cell whose state is cleared wherever an episode starts."""

import torch
from torch import Tensor, nn

from kuberl_api.spec import Recurrent
from kuberl_trainer.models.layers import orthogonal


class Core(nn.Module):
    """Its output is the embedded input beside the cell's own, so that what needs no memory is learned as quickly."""

    def __init__(self, inputs: int, settings: Recurrent) -> None:
        super().__init__()
        self._size, self._lstm = settings.size, settings.type == "lstm"
        self.embedding = orthogonal(nn.Linear(inputs, settings.size), 1.0)
        self.cell = (nn.LSTMCell if self._lstm else nn.GRUCell)(settings.size, settings.size)
        for name, parameter in self.cell.named_parameters():
            for gate in parameter.detach().split(settings.size):
                nn.init.zeros_(gate) if "bias" in name else nn.init.orthogonal_(gate)
        self.state_size = settings.size * (2 if self._lstm else 1)
        self.width = 2 * settings.size

    def forward(self, features: Tensor, state: Tensor, first: Tensor) -> tuple[Tensor, Tensor]:
        """From features [T, B, F], the state before them [B, S] and first [T, B], to each step's output and state."""
        embedded = torch.tanh(self.embedding(features))
        states = []
        for inputs, fresh in zip(embedded.unbind(), first.unsqueeze(-1).unbind(), strict=True):
            state = state.masked_fill(fresh, 0)
            state = torch.cat(self.cell(inputs, state.chunk(2, 1)), 1) if self._lstm else self.cell(inputs, state)
            states.append(state)
        stacked = torch.stack(states).float()
        return torch.cat([embedded, stacked[..., : self._size]], -1), stacked
