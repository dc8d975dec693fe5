"""DreamerV3's policy."""

from itertools import accumulate

import torch
from torch import Tensor

from kuberl_api.algorithms.dreamerv3 import DreamerV3Settings
from kuberl_trainer.algorithms.dreamer.autoencoder import Embedder, Targets
from kuberl_trainer.algorithms.dreamer.layers import SIZES, Dense
from kuberl_trainer.algorithms.dreamer.maths import unimix
from kuberl_trainer.algorithms.dreamer.rssm import RSSM
from kuberl_trainer.models.distributions import Distribution
from kuberl_trainer.models.policy import Act, Policy
from kuberl_trainer.models.q_networks import require_bounded_actions
from kuberl_trainer.spaces import MASK, Spaces

_SMALLEST_STD, _LARGEST_STD = 0.1, 1.0


class DreamerPolicy(Policy):
    """The encoder and the RSSM, which track the model's state, and the actor, which acts on that state."""

    offsets: Tensor

    def __init__(self, settings: DreamerV3Settings, spaces: Spaces) -> None:
        super().__init__()
        boxes = tuple(leaf for leaf in spaces.action if leaf.kind == "box")
        require_bounded_actions(spaces.model_copy(update={"action": boxes}), "dreamerv3")
        self.size, self._choices, self._continuous = SIZES[settings.size], spaces.choices, spaces.continuous
        *firsts, self._options = accumulate(self._choices, initial=0)
        self.register_buffer("offsets", torch.tensor(firsts, dtype=torch.int64), persistent=False)
        self.targets = Targets(spaces)
        self.embedder = Embedder(self.targets.shapes, self.size)
        self.rssm = RSSM(self.size, self._options + self._continuous, self.embedder.width)
        self.actor = Dense(self.size.features, self.size.units, self.size.layers, self._options + 2 * self._continuous)
        self.state_size = self.size.features + self._options + self._continuous

    def distribution(self, features: Tensor, mask: Tensor | None = None) -> Distribution:
        logits, mean, raw_std = self.actor(features).split([self._options, self._continuous, self._continuous], 1)
        parts = [unimix(part).log() for part in logits.split(self._choices, 1)] if self._choices else []
        if mask is not None:
            parts = [
                part.where(allowed, -1e9) for part, allowed in zip(parts, mask.split(self._choices, 1), strict=True)
            ]
        log_std = (_SMALLEST_STD + (_LARGEST_STD - _SMALLEST_STD) * (raw_std + 2).sigmoid()).log()
        return Distribution([part[:, None] for part in parts], mean.tanh() if self._continuous else None, log_std)

    def encode_action(self, action: Tensor) -> Tensor:
        """Convert actions [N, A] to the world model's input: one-hot choices, then clipped continuous entries."""
        indices, continuous = action[:, : len(self._choices)], action[:, len(self._choices) :]
        one_hot = action.new_zeros((action.shape[0], self._options)).scatter_(1, indices.long() + self.offsets, 1.0)
        # The gradient passes straight through the clip, so that an action beyond a bound can move back inside.
        return torch.cat([one_hot, continuous + (continuous.clamp(-1, 1) - continuous).detach()], 1)

    def act(self, obs: dict[str, Tensor], state: Tensor, first: Tensor, explore: bool) -> Act:
        embedding = self.embedder(self.targets(obs))
        model_state, last_action = state[:, : self.size.features], state[:, self.size.features :]
        features, _ = self.rssm.observe(model_state, last_action, embedding, first, explore)
        distribution = self.distribution(features, obs.get(MASK))
        action = distribution.sample() if explore else distribution.mode()
        return Act(action, torch.cat([features, self.encode_action(action)], 1), {})
