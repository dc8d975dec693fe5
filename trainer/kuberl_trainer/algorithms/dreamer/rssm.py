"""DreamerV3's recurrent state-space model (RSSM)."""

import torch
from torch import Tensor, nn

from kuberl_trainer.algorithms.dreamer.layers import NORM_EPSILON, Dense, Size, linear
from kuberl_trainer.algorithms.dreamer.maths import straight_through, unimix
from kuberl_trainer.models.linear import apply_linear


class RSSM(nn.Module):
    """The world model's dynamics. A state is the GRU's deterministic state, then the flattened one-hot latents."""

    def __init__(self, size: Size, action_width: int, embedding_width: int) -> None:
        super().__init__()
        self._size, latent_width = size, size.latents * size.classes
        self.inputs = Dense(latent_width + action_width, size.units, 1)
        self.gates = linear(size.units + size.deterministic, 3 * size.deterministic, bias=False)
        self.gate_norm = nn.LayerNorm(3 * size.deterministic, NORM_EPSILON)
        self.prior_logits = Dense(size.deterministic, size.units, 1, latent_width)
        self.posterior_logits = Dense(size.deterministic + embedding_width, size.units, 1, latent_width)

    def _gru_step(self, state: Tensor, action: Tensor) -> Tensor:
        """Return the next deterministic state. The GRU has layer norm, and is biased towards keeping its state."""
        deterministic, latent = state[:, : self._size.deterministic], state[:, self._size.deterministic :]
        inputs = self.inputs(torch.cat([latent, action], 1))
        gates = apply_linear(self.gates, torch.cat([inputs, deterministic], 1))
        reset, candidate, update = self.gate_norm(gates).float().chunk(3, 1)
        return torch.lerp(deterministic, (reset.sigmoid() * candidate).tanh(), (update - 1).sigmoid())

    def _probs(self, logits: Tensor) -> Tensor:
        """Return probabilities as [..., classes, latents]. A softmax over a short last axis is several times slower."""
        return unimix(logits.unflatten(-1, (self._size.classes, self._size.latents)), -2)

    def prior(self, states: Tensor) -> Tensor:
        return self._probs(self.prior_logits(states[..., : self._size.deterministic]))

    def observe(
        self, state: Tensor, action: Tensor, embedding: Tensor, first: Tensor, explore: bool = True
    ) -> tuple[Tensor, Tensor]:
        """Return the next state, given an observation's embedding, and the posterior of its latents."""
        starts_episode = first[:, None]
        deterministic = self._gru_step(state.masked_fill(starts_episode, 0), action.masked_fill(starts_episode, 0))
        posterior = self._probs(self.posterior_logits(torch.cat([deterministic, embedding], 1)))
        return torch.cat([deterministic, straight_through(posterior, explore).flatten(1)], 1), posterior

    def imagine(self, state: Tensor, action: Tensor) -> Tensor:
        """Return the next state with no observation, by drawing its latents from the prior."""
        deterministic = self._gru_step(state, action)
        return torch.cat([deterministic, straight_through(self.prior(deterministic)).flatten(1)], 1)
