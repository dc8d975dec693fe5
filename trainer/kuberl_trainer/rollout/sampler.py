"""The sampler, which serves every algorithm and every kind of environment."""

import secrets
from dataclasses import replace
from math import ceil, inf
from time import perf_counter

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kuberl_trainer.common.errors import ENVIRONMENT_ERROR, run_error
from kuberl_trainer.common.metrics import MetricAccumulator
from kuberl_trainer.envs.base import BatchedEnv
from kuberl_trainer.envs.sample_check import SampleCheck
from kuberl_trainer.fragment import Batch
from kuberl_trainer.hardware.compile import EAGER, Eager
from kuberl_trainer.models.policy import Policy, annotate_on_gpu
from kuberl_trainer.rollout.buffer import (
    RolloutBuffer,
    concatenate,
    to_fragment,
    to_fragments_by_length,
    to_packed_fragment,
    to_trimmed_fragment,
)
from kuberl_trainer.rollout.env_runner import EnvRunner
from kuberl_trainer.rollout.players import BatchPlayer


class Sampler:
    """Steps a batch of environments with a policy, and returns the experience as fragments.

    It counts every step as `sampled_steps` in the environment's `tally`. A step that it leaves out of its fragments is
    also counted as `discarded_steps`.
    """

    def __init__(
        self,
        env: BatchedEnv,
        policy: Policy,
        device: torch.device,
        compiler: Eager = EAGER,
        for_host: bool = False,
        teacher: BatchPlayer | None = None,
    ) -> None:
        """Fragments are on the policy's `device`. With `for_host`, those of an environment on the CPU stay there."""
        env.compile(compiler)
        env.start_training()
        self._for_host = for_host
        self.env, self.policy, self.version, self._device = env, policy, -1, device
        self._runner = EnvRunner(env, policy, device, compiler, teacher)
        self._episodes = _EpisodeCounter(env.shortened, self._runner.home)
        self._check = SampleCheck(env.spaces)
        self._unfinished: list[RolloutBuffer] = []
        self._unfinished_steps = 0
        # The fragment length and the policy version that `_unfinished` began with.
        self._unfinished_length, self._unfinished_version = 0, 0
        # The id of each column's next step. A random start keeps the ids apart from those of other samplers.
        self._step_ids = torch.arange(env.count, device=self._runner.home) + secrets.randbits(62)

    def set_weights(self, flat: Tensor, version: int) -> None:
        self.policy.load_flat_weights(flat)
        self.version = version

    def sample(self, length: int, deadline: float = inf) -> Batch | None:
        """Return `length` steps of each environment.

        If the deadline, a `perf_counter()` time, comes first, return None. The next call then continues the fragment.

        While one environment resets or waits, the others run ahead. Their steps beyond `length` are dropped.
        """
        if self._unfinished_length != length:
            self.drop_unfinished()
        if not self._record(length, deadline, counts_idle=False):
            return None
        started, steps = perf_counter(), self._unfinished_steps
        rows, step_ids = self._take_rows()
        if not self.env.idles:
            batch = to_fragment(rows, step_ids)
        elif self.env.packed_width:
            batch = to_packed_fragment(rows, step_ids, length, self.env.packed_width)
        else:
            batch = to_trimmed_fragment(rows, step_ids, length)
        self.env.tally.count("discarded_steps", steps - batch.steps)
        return self._annotated([batch], started)[0]

    def sample_all(self, length: int, deadline: float = inf) -> list[Batch]:
        """Step the environments `length` times, and return every real step, for a replay buffer.

        Environments that reset or waited took fewer steps, so there is one fragment for each length. If the deadline
        comes first, the list is empty, and the next call continues.
        """
        return self.take_unfinished() if self._record(length, deadline, counts_idle=True) else []

    def take_unfinished(self) -> list[Batch]:
        """Return every step that is in no fragment yet, as `sample_all` does."""
        if not self._unfinished:
            return []
        started, (rows, step_ids) = perf_counter(), self._take_rows()
        return self._annotated(
            to_fragments_by_length(rows, step_ids) if self.env.idles else [to_fragment(rows, step_ids)], started
        )

    def drop_unfinished(self) -> None:
        if self._unfinished:
            self.env.tally.count("discarded_steps", self._unfinished_steps)
            self._take_rows()

    def _record(self, length: int, deadline: float, counts_idle: bool) -> bool:
        """Step until the fragment is whole, and return False if the deadline comes first."""
        started, self._runner.environment_seconds, tally = perf_counter(), 0.0, self.env.tally
        if not self._unfinished:
            self._unfinished_length, self._unfinished_version = length, self.version
        missing = self._missing_rows(length, counts_idle)
        while missing > 0:
            self._unfinished.append(rows := self._runner.record(missing, explore=True, deadline=deadline))
            steps = rows.idle.numel() - (int(rows.idle.sum()) if self.env.idles else 0)
            self._unfinished_steps += steps
            tally.count("sampled_steps", steps)
            missing = self._missing_rows(length, counts_idle)
            if perf_counter() > deadline:
                break
        if self.env.reader.late_mask:  # without the mask, the policy would learn to take forbidden actions
            raise run_error(ENVIRONMENT_ERROR, self.env.reader.late_mask)
        tally.warnings.update(self.env.warnings)
        tally.count("environment_seconds", self._runner.environment_seconds)
        tally.count("inference_seconds", perf_counter() - started - self._runner.environment_seconds)
        return missing <= 0

    def _missing_rows(self, length: int, counts_idle: bool) -> int:
        """Return the smallest number of further rows that could complete the fragment."""
        env, blocks = self.env, self._unfinished
        if counts_idle or not env.idles:
            return length - sum(len(block.idle) for block in blocks)
        if env.packed_width:
            return ceil((length * env.packed_width - self._unfinished_steps) / env.count)
        return length - (int((~torch.cat([block.idle for block in blocks])).sum(0).min()) if blocks else 0)

    def _take_rows(self) -> tuple[RolloutBuffer, Tensor]:
        """Remove the unfinished rows, and return them with the id of each column's first step."""
        rows, step_ids, steps = concatenate(self._unfinished), self._step_ids, self._unfinished_steps
        self._unfinished, self._unfinished_steps = [], 0
        self._step_ids = step_ids + ((~rows.idle).sum(0) if self.env.idles else len(rows.idle)) * self.env.count
        self._check.note(rows.obs, rows.action, rows.reward, steps, self.env.tally)
        if not self.env.keeps_score:
            self._episodes.count(rows.reward, rows.done, rows.idle, self.env.tally)
        return rows, step_ids

    @torch.no_grad()
    def _annotated(self, batches: list[Batch], started: float) -> list[Batch]:
        annotate = self.policy.annotate if self._runner.home == self._device else self._annotate_on_gpu
        batches = [annotate(replace(batch, policy_version=self._unfinished_version)) for batch in batches]
        self.env.tally.count("inference_seconds", perf_counter() - started)
        return batches

    def _annotate_on_gpu(self, batch: Batch) -> Batch:
        return annotate_on_gpu(self.policy, batch, self._device, self._for_host)


class _EpisodeCounter:
    """Computes the returns and lengths of episodes, from a whole block of steps at a time."""

    def __init__(self, skipped: NDArray[np.bool_], device: torch.device) -> None:
        """`skipped` [B] is true for each column whose first episode is not recorded."""
        self._so_far = torch.zeros(len(skipped), 2, dtype=torch.float64, device=device)
        self._skipped = torch.tensor(skipped).to(device) if skipped.any() else None

    def count(self, reward: Tensor, done: Tensor, idle: Tensor, tally: MetricAccumulator) -> None:
        """Record in `tally` each episode that ends in this block. All three tensors are [R, B]."""
        totals = torch.stack([reward.masked_fill(idle, 0), ~idle], 2).cumsum(0, dtype=torch.float64) + self._so_far
        if not done.any():
            self._so_far = totals[-1]
            return
        column, row = done.T.nonzero().unbind(1)
        reached = totals[row, column]
        episodes = reached.clone()
        episodes[1:] -= reached[:-1] * (column[1:] == column[:-1]).unsqueeze(1)
        self._so_far = totals[-1].index_add(0, column, episodes, alpha=-1)
        if self._skipped is not None:
            is_first = done.cumsum(0)[row, column] == 1
            kept = ~(is_first & self._skipped[column])
            episodes, row, self._skipped = episodes[kept], row[kept], self._skipped & ~done.any(0)
        tally.finish_episodes(*episodes[row.argsort(stable=True)].T.tolist())
