"""The recurrent state-space model. A state is its memory beside its flattened one-hot latents."""

import torch
from torch import Tensor, nn

from kuberl_trainer.algorithms.dreamer.layers import NORM_EPSILON, Dense, Size, linear
from kuberl_trainer.algorithms.dreamer.maths import straight_through, unimix


class RSSM(nn.Module):
    def __init__(self, size: Size, action_width: int, embedding_width: int) -> None:
        super().__init__()
        self._size, latent_width = size, size.latents * size.classes
        self.inputs = Dense(latent_width + action_width, size.units, 1)
        self.gates = linear(size.units + size.memory, 3 * size.memory, bias=False)
        self.gate_norm = nn.LayerNorm(3 * size.memory, NORM_EPSILON)
        self.prior_logits = Dense(size.memory, size.units, 1, latent_width)
        self.posterior_logits = Dense(size.memory + embedding_width, size.units, 1, latent_width)

    def _remember(self, state: Tensor, action: Tensor) -> Tensor:
        """A GRU with layer norm, whose update gate leans towards keeping."""
        memory, latent = state[:, : self._size.memory], state[:, self._size.memory :]
        inputs = self.inputs.forward(torch.cat([latent, action], 1))
        reset, candidate, update = (
            self.gate_norm.forward(self.gates.forward(torch.cat([inputs, memory], 1))).float().chunk(3, 1)
        )
        return torch.lerp(memory, (reset.sigmoid() * candidate).tanh(), (update - 1).sigmoid())

    def _chances(self, logits: Tensor) -> Tensor:
        """[..., classes, latents]: a softmax over a short last axis is several times slower."""
        return unimix(logits.unflatten(-1, (self._size.classes, self._size.latents)), -2)

    def prior(self, states: Tensor) -> Tensor:
        return self._chances(self.prior_logits.forward(states[..., : self._size.memory]))

    def observe(
        self, state: Tensor, action: Tensor, embedding: Tensor, first: Tensor, explore: bool = True
    ) -> tuple[Tensor, Tensor]:
        """The next state, given what was seen, and the chances that its latents were drawn with."""
        fresh = first[:, None]
        memory = self._remember(state.masked_fill(fresh, 0), action.masked_fill(fresh, 0))
        posterior = self._chances(self.posterior_logits.forward(torch.cat([memory, embedding], 1)))
        return torch.cat([memory, straight_through(posterior, explore).flatten(1)], 1), posterior

    def imagine(self, state: Tensor, action: Tensor) -> Tensor:
        memory = self._remember(state, action)
        return torch.cat([memory, straight_through(self.prior(memory)).flatten(1)], 1)
