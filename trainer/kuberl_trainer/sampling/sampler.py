"""The one sampler, for every algorithm and every kind of environment."""

import secrets
from dataclasses import replace
from math import ceil, inf
from time import perf_counter

import torch
from torch import Tensor

from kuberl_trainer.compiling import EAGER, Eager
from kuberl_trainer.envs.batched import BatchedEnv
from kuberl_trainer.fragment import Batch
from kuberl_trainer.models.policy import Policy
from kuberl_trainer.sampling.episodes import EpisodeCounter
from kuberl_trainer.sampling.recorder import Recorder
from kuberl_trainer.sampling.rows import Rows, column_by_column, one_after_another, packed, without_gaps


class Sampler:
    def __init__(self, env: BatchedEnv, policy: Policy, device: torch.device, compiler: Eager = EAGER) -> None:
        env.compile(compiler)
        self.env, self.policy, self.version, self._device = env, policy, -1, device
        self._recorder = Recorder(env, policy, device, compiler)
        self._episodes = EpisodeCounter(env.count, self._recorder.home)
        self._unfinished: list[Rows] = []
        self._mark = secrets.randbits(62)  # far from any other sampler's
        self._asked = (0, 0)  # the length and the policy version that `_unfinished` began with

    def set_weights(self, flat: Tensor, version: int) -> None:
        self.policy.load_flat_weights(flat)
        self.version = version

    def sample(self, length: int, deadline: float = inf) -> Batch | None:
        """`length` steps of each environment, on the policy's device. At the deadline, which is a `perf_counter()`
        time, it gives None instead, and the next call carries on."""
        started, self._recorder.environment_seconds = perf_counter(), 0.0
        with torch.no_grad():
            batch = self._sample(length, deadline)
        self.env.tally.count("environment_seconds", self._recorder.environment_seconds)
        self.env.tally.count("inference_seconds", perf_counter() - started - self._recorder.environment_seconds)
        return batch

    def _sample(self, length: int, deadline: float) -> Batch | None:
        if not self._unfinished or self._asked[0] != length:
            self._mark += sum(block.reward.numel() for block in self._unfinished)
            self._unfinished, self._asked = [], (length, self.version)
        missing = self._missing(length)
        while missing > 0:
            self._unfinished.append(self._recorder.record(missing, explore=True, deadline=deadline))
            if (missing := self._missing(length)) > 0 and perf_counter() > deadline:
                return None
        rows, self._unfinished = one_after_another(self._unfinished), []
        if not self.env.keeps_score:
            self._episodes.count(rows.reward, rows.done, rows.idle, self.env.tally)
        if self.env.idles:
            batch = (
                packed(rows, self._mark, length, self.env.packed_width)
                if self.env.packed_width
                else column_by_column(rows, self._mark, length)
            )
        else:
            batch = without_gaps(rows, self._mark)
        self._mark += rows.reward.numel()
        if self._recorder.home != self._device:
            batch = batch.map(lambda tensor: tensor.to(self._device))
        return self.policy.annotate(replace(batch, policy_version=self._asked[1]))

    def _missing(self, length: int) -> int:
        """The fewest further rows that could complete the fragment."""
        env, blocks = self.env, self._unfinished
        if not env.idles:
            return length - sum(len(block.idle) for block in blocks)
        real = (~torch.cat([block.idle for block in blocks])).sum(0) if blocks else torch.zeros(1)
        if env.packed_width:
            return ceil((length * env.packed_width - int(real.sum())) / env.count)
        return length - int(real.min())
