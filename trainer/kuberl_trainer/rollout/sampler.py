"""The one sampler, for every algorithm and every kind of environment."""

import secrets
from dataclasses import replace
from math import ceil, inf
from time import perf_counter

import torch
from torch import Tensor

from kuberl_trainer.common.errors import ENVIRONMENT_ERROR, run_error
from kuberl_trainer.envs.base import BatchedEnv
from kuberl_trainer.fragment import Batch
from kuberl_trainer.hardware.compile import EAGER, Eager
from kuberl_trainer.models.policy import Policy
from kuberl_trainer.rollout.buffer import (
    RolloutBuffer,
    by_length,
    column_by_column,
    one_after_another,
    packed,
    without_gaps,
)
from kuberl_trainer.rollout.env_runner import EnvRunner
from kuberl_trainer.rollout.episodes import EpisodeCounter


class Sampler:
    """Counts each step that it takes as `sampled_steps` in the environment's tally, and each that it leaves out of
    its fragments as `discarded_steps` too."""

    def __init__(self, env: BatchedEnv, policy: Policy, device: torch.device, compiler: Eager = EAGER) -> None:
        env.compile(compiler)
        self.env, self.policy, self.version, self._device = env, policy, -1, device
        self._runner = EnvRunner(env, policy, device, compiler)
        self._episodes = EpisodeCounter(env.count, self._runner.home)
        self._unfinished: list[RolloutBuffer] = []
        self._unfinished_steps = 0
        self._asked = (0, 0)  # the length and the policy version that `_unfinished` began with
        # The mark of each column's next step. They start far from any other sampler's.
        self._marks = torch.arange(env.count, device=self._runner.home) + secrets.randbits(62)

    def set_weights(self, flat: Tensor, version: int) -> None:
        self.policy.load_flat_weights(flat)
        self.version = version

    def sample(self, length: int, deadline: float = inf) -> Batch | None:
        """`length` steps of each environment, on the policy's device. At the deadline, which is a `perf_counter()`
        time, it gives None instead, and the next call carries on.

        While one environment resets or waits, the others run ahead. Their steps beyond `length` are dropped."""
        if self._asked[0] != length:
            self.drop_unfinished()
        if not self._record(length, deadline, counts_idle=False):
            return None
        started, steps = perf_counter(), self._unfinished_steps
        rows, marks = self._take_rows()
        if not self.env.idles:
            batch = without_gaps(rows, marks)
        elif self.env.packed_width:
            batch = packed(rows, marks, length, self.env.packed_width)
        else:
            batch = column_by_column(rows, marks, length)
        self.env.tally.count("discarded_steps", steps - batch.steps)
        return self._annotated([batch], started)[0]

    def sample_all(self, length: int, deadline: float = inf) -> list[Batch]:
        """Step the environments `length` times, and return every real step, for a replay buffer. Environments that
        reset or waited took fewer, so there is a fragment for each length. At the deadline there are none yet."""
        return self.take_unfinished() if self._record(length, deadline, counts_idle=True) else []

    def take_unfinished(self) -> list[Batch]:
        """Return every step that is in no fragment yet, as `sample_all` does."""
        if not self._unfinished:
            return []
        started, (rows, marks) = perf_counter(), self._take_rows()
        return self._annotated(by_length(rows, marks) if self.env.idles else [without_gaps(rows, marks)], started)

    def drop_unfinished(self) -> None:
        if self._unfinished:
            self.env.tally.count("discarded_steps", self._unfinished_steps)
            self._take_rows()

    def _record(self, length: int, deadline: float, counts_idle: bool) -> bool:
        """Step until the fragment is whole, and return False if the deadline comes first."""
        started, self._runner.environment_seconds, tally = perf_counter(), 0.0, self.env.tally
        if not self._unfinished:
            self._asked = length, self.version
        missing = self._missing(length, counts_idle)
        while missing > 0:
            self._unfinished.append(rows := self._runner.record(missing, explore=True, deadline=deadline))
            steps = rows.idle.numel() - (int(rows.idle.sum()) if self.env.idles else 0)
            self._unfinished_steps += steps
            tally.count("sampled_steps", steps)
            missing = self._missing(length, counts_idle)
            if perf_counter() > deadline:
                break
        if self.env.reader.late_mask:  # training on would learn to take forbidden actions
            raise run_error(ENVIRONMENT_ERROR, self.env.reader.late_mask)
        tally.warnings.update(self.env.warnings)
        tally.count("environment_seconds", self._runner.environment_seconds)
        tally.count("inference_seconds", perf_counter() - started - self._runner.environment_seconds)
        return missing <= 0

    def _missing(self, length: int, counts_idle: bool) -> int:
        """The fewest further rows that could complete the fragment."""
        env, blocks = self.env, self._unfinished
        if counts_idle or not env.idles:
            return length - sum(len(block.idle) for block in blocks)
        if env.packed_width:
            return ceil((length * env.packed_width - self._unfinished_steps) / env.count)
        return length - (int((~torch.cat([block.idle for block in blocks])).sum(0).min()) if blocks else 0)

    def _take_rows(self) -> tuple[RolloutBuffer, Tensor]:
        """Remove the unfinished rows, and return them with the marks of their columns' first steps."""
        rows, marks = one_after_another(self._unfinished), self._marks
        self._unfinished, self._unfinished_steps = [], 0
        self._marks = marks + ((~rows.idle).sum(0) if self.env.idles else len(rows.idle)) * self.env.count
        if not self.env.keeps_score:
            self._episodes.count(rows.reward, rows.done, rows.idle, self.env.tally)
        return rows, marks

    @torch.no_grad()
    def _annotated(self, batches: list[Batch], started: float) -> list[Batch]:
        if self._runner.home != self._device:
            batches = [batch.map(lambda tensor: tensor.to(self._device)) for batch in batches]
        batches = [self.policy.annotate(replace(batch, policy_version=self._asked[1])) for batch in batches]
        self.env.tally.count("inference_seconds", perf_counter() - started)
        return batches
