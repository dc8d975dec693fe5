"""Behaviour cloning, which maximises the likelihood of a dataset's actions.

With a teacher it is DAgger (Ross et al., arXiv:1011.0686): the policy acts, and its buffer gathers the teacher's
actions for the states that it reached.
"""

import numpy as np
import torch
from torch import Tensor

from kuberl_api.algorithms.offline import BCSettings
from kuberl_trainer.algorithms.base import Dataset, Metrics, Setup
from kuberl_trainer.algorithms.offline import Offline
from kuberl_trainer.algorithms.optimiser import flat_gradients
from kuberl_trainer.algorithms.prefill import dataset_fragment_length
from kuberl_trainer.hardware.devices import to_array
from kuberl_trainer.replay.buffer import Demonstrations, ReplayBuffer

_UPDATES_BETWEEN_HELD_OUT, _HELD_OUT_BATCHES = 100, 8
_HELD_OUT_BUFFER_SHARE = 1 / 8  # of the training buffer's size


class BC(Offline[BCSettings]):
    """To change the objective, override `loss`."""

    def __init__(self, settings: BCSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self._length = settings.steps_in_a_sample(setup.model.recurrent is not None)
        self._held_out = ReplayBuffer(setup.spaces, int(self.replay.storage.capacity * _HELD_OUT_BUFFER_SHARE))
        self._loss, self._run_update = setup.compiler(self.loss), self.compiled_update(self._learn)

    def load_dataset(self, dataset: Dataset) -> None:
        storage = self._held_out.storage
        for fragment in dataset.held_out(dataset_fragment_length(storage)):
            self._held_out.add(fragment.map(to_array))
            if storage.written >= storage.capacity:
                break
        super().load_dataset(dataset)

    def update(self, random: np.random.Generator, metrics: Metrics) -> None:
        self._run_update(metrics, self._sample(self.replay, random))
        done = self.clock.updates + 1
        if len(self._held_out.storage) and (done % _UPDATES_BETWEEN_HELD_OUT == 0 or done == self.clock.updates_budget):
            metrics.add(held_out_loss=self._held_out_loss())

    def _learn(self, metrics: Metrics, batch: Demonstrations[Tensor]) -> None:
        loss = self._loss(batch)
        metrics.add(policy_loss=loss, gradient_norm=self.step_policy(*flat_gradients(loss, self.actor_optimiser)))

    def loss(self, batch: Demonstrations[Tensor]) -> Tensor:
        """Return the mean negative log-likelihood of the batch's actions."""
        with self.autocast:
            distribution = self.policy.predict(self.policy.normalizer.forward(batch.obs), batch.first)
        in_loss = batch.in_loss.flatten()
        log_prob = self.log_prob(distribution, batch.action.flatten(0, 1))
        return -log_prob.where(in_loss, 0).sum() / in_loss.sum().clamp(min=1)

    @torch.no_grad()
    def _held_out_loss(self) -> Tensor:
        """It takes the same steps every time, so that its curve has no sampling noise."""
        random = self.generator()
        return torch.stack([self.loss(self._sample(self._held_out, random)) for _ in range(_HELD_OUT_BATCHES)]).mean()

    def _sample(self, buffer: ReplayBuffer, random: np.random.Generator) -> Demonstrations[Tensor]:
        burn_in = self.settings.burn_in if self._length > 1 else 0
        batch = buffer.demonstrations(self.rank_batch // self._length, self._length, burn_in, random)
        uploaded: Demonstrations[Tensor] = self.uploader.nested(batch)
        return uploaded
