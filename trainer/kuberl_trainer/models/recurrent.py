"""The recurrent layer of a policy."""

import torch
from torch import Tensor, nn

from kuberl_api.spec import Recurrent
from kuberl_trainer.models.layers import orthogonal


class Core(nn.Module):
    """An LSTM or GRU whose state is cleared wherever an episode starts.

    Its output joins the embedded input to the cell's output, so that it does not slow down the learning of whatever
    needs no memory.
    """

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
        """Return each step's output and state, from `features` [T, B, F], `state` [B, S] and `first` [T, B]."""
        embedded = torch.tanh(self.embedding(features))
        states = []
        for inputs, starts_episode in zip(embedded.unbind(), first.unsqueeze(-1).unbind(), strict=True):
            state = state.masked_fill(starts_episode, 0)
            state = torch.cat(self.cell(inputs, state.chunk(2, 1)), 1) if self._lstm else self.cell(inputs, state)
            states.append(state)
        stacked = torch.stack(states).float()
        return torch.cat([embedded, stacked[..., : self._size]], -1), stacked
