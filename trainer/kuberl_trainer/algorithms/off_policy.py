"""The base class of algorithms that learn from a replay buffer."""

from abc import abstractmethod
from copy import deepcopy
from dataclasses import replace
from math import ceil
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from kuberl_api.algorithms.off_policy import OffPolicySettings, PrioritizedReplay
from kuberl_trainer.algorithms.base import Algorithm, Dataset, Metrics, Setup
from kuberl_trainer.algorithms.flow_control import ReplayPacer
from kuberl_trainer.algorithms.prefill import fill
from kuberl_trainer.common.errors import run_error
from kuberl_trainer.common.messages import State
from kuberl_trainer.common.seeds import derived_seed
from kuberl_trainer.fragment import Batch, Fragment
from kuberl_trainer.hardware.devices import HOST, Uploader, to_array
from kuberl_trainer.hardware.torch_private import foreach_lerp
from kuberl_trainer.replay.buffer import PRIORITY_BYTES, ReplayBuffer
from kuberl_trainer.replay.storage import Array, gpu_bytes, slot_bytes

Settings = TypeVar("Settings", bound=OffPolicySettings)
Network = TypeVar("Network", bound=torch.nn.Module)
REPLAY_SHARE_OF_MEMORY = 0.8


def learned_rewards(reward: Tensor, settings: OffPolicySettings) -> Tensor:
    return (reward.sign() if settings.clip_rewards else reward) * settings.reward_scale


class OffPolicy(Algorithm[Settings]):
    """Fills `replay` and keeps to the replay ratio. A subclass implements `make_policy` and `update`."""

    ingests_on_host = True
    takes_uneven_fragments = True

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        ranks, replay = self.collectives.size, settings.replay
        device = _replay_device(settings, setup)
        _check_memory(settings, setup, device)
        alpha = replay.alpha if isinstance(replay, PrioritizedReplay) and replay.prioritized else None
        self.replay = ReplayBuffer(setup.spaces, replay.capacity // ranks, alpha, device)
        self.rank_batch = setup.plan.batch_size // ranks
        self._pacer = ReplayPacer(settings.replay_ratio, self.rank_batch, ceil(settings.learning_starts / ranks))
        self._uploader = Uploader(setup.device)
        self._is_prefilling = False

    def ingest(self, fragment: Batch) -> None:
        self.replay.add(self._for_replay(fragment))
        if self._is_prefilling:
            self._pacer.count_restored(fragment.steps)
            return
        self.steps_used += fragment.steps
        self._pacer.count_sampled(fragment.steps)
        self.fragment_length = self.setup.samplers.fragment_length
        self.tally.observe("policy_lag", max(self.version - fragment.policy_version, 0))
        self.tally.note_peak("policy_lag_max", max(self.version - fragment.policy_version, 0))

    def load_dataset(self, dataset: Dataset) -> None:
        """Fill an empty buffer. The steps pass through `ingest`, and count towards learningStarts but not envSteps."""
        storage, self._is_prefilling = self.replay.storage, True
        if not len(storage):
            seed = derived_seed(self.setup.seed, self.collectives.rank)
            fill(storage, dataset, seed, self.ingest)
        self._is_prefilling = False

    def _for_replay(self, fragment: Batch) -> Fragment[Array]:
        """Rewards and episode ends go to the host, which links the steps. The rest may stay on the GPU."""
        reward, storable = learned_rewards(fragment.reward, self.settings), self.replay.storage.storable
        nothing = torch.empty(0)
        return replace(
            replace(fragment, reward=reward, obs={}, final_obs={}, action=nothing, state0=nothing).map(to_array),
            obs={key: storable(rows) for key, rows in fragment.obs.items()},
            final_obs={key: storable(rows) for key, rows in fragment.final_obs.items()},
            action=storable(fragment.action),
        )

    def room(self) -> int:
        return self._pacer.room(self.fragment_length * self.setup.samplers.num_envs)

    def ready(self) -> int:
        return self._pacer.updates_due()

    def train(self, updates: int) -> Metrics:
        metrics = Metrics()
        for _ in range(updates):
            self.reseed()
            self.update(
                np.random.default_rng(derived_seed(self.setup.seed, self.collectives.rank, self.clock.updates, 1)),
                metrics,
            )
            self.clock.updates += 1
            self.version += self.clock.updates % self.settings.publish_every_updates == 0
            self._pacer.count_update()
        return metrics

    @abstractmethod
    def update(self, random: np.random.Generator, metrics: Metrics) -> None:
        """Sample a batch from `replay` with `random`, and run one update on it."""

    def uploaded(self, batch: Any) -> Any:
        """Copy arrays to the device as tensors. They may be nested in dicts and named tuples."""
        return self._uploader.nested(batch)

    def shard(self) -> State:
        return self.replay.export() if self.settings.replay.save_in_checkpoints else {}

    def load_shards(self, shards: list[State]) -> None:
        for shard in shards:
            self.replay.extend(shard)
        if held := int(self.replay.storage.acted.sum()):
            self._pacer.count_restored(held)


def _replay_device(settings: OffPolicySettings, setup: Setup) -> torch.device:
    if not settings.replay.on_device or setup.device == HOST:
        return HOST
    each, ranks = gpu_bytes(setup.spaces), setup.collectives.size
    usable = torch.cuda.mem_get_info(setup.device)[0] // 2  # the rest is for the networks, and for a checkpoint's copy
    if each * (settings.replay.capacity // ranks) <= usable:
        return setup.device
    message = f"replay.onDevice: the buffer stays on the host. A capacity of {usable // each * ranks:,} would fit."
    setup.warn("ReplayOnHost", message)
    return HOST


def _check_memory(settings: OffPolicySettings, setup: Setup, device: torch.device) -> None:
    if setup.memory is None:
        return
    each, ranks = slot_bytes(setup.spaces) + PRIORITY_BYTES * settings.prioritized, setup.collectives.size
    if device != HOST and not settings.replay.save_in_checkpoints:
        each -= gpu_bytes(setup.spaces)
    # A stored buffer is copied as it leaves the rank.
    usable = setup.memory.bytes_for_a_rank * REPLAY_SHARE_OF_MEMORY / (3 if settings.replay.save_in_checkpoints else 1)
    if each * (settings.replay.capacity // ranks) > usable:
        raise run_error(
            "ReplayTooLarge",
            f"replay.capacity {settings.replay.capacity:,} needs {each * settings.replay.capacity / 1e9:.1f} GB, at "
            f"{each:,} bytes a step, and does not fit {setup.memory.source}. A capacity of "
            f"{int(usable / each) * ranks:,} fits. Lower it, or raise learner.resources.limits.memory.",
        )


def frozen_copy(network: Network) -> Network:
    return deepcopy(network).requires_grad_(False)


@torch.no_grad()
def polyak_update(target: torch.nn.Module, trained: torch.nn.Module, tau: float) -> None:
    foreach_lerp(list(target.parameters()), list(trained.parameters()), tau)


move_towards = polyak_update  # its name in version 0.1.0
