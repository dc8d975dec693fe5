"""Replays acting and a tensor simulator's step as one compiled graph, if the simulator declares itself capturable."""

from collections.abc import Hashable
from contextlib import nullcontext
from time import perf_counter
from typing import NamedTuple

import torch
from torch import Tensor

from kuberl_trainer.common.errors import ENVIRONMENT_ERROR, blamed_on
from kuberl_trainer.envs.base import BatchedEnv
from kuberl_trainer.hardware.capture import CapturedFunction, is_capturable
from kuberl_trainer.hardware.compile import Compiler, Eager
from kuberl_trainer.hardware.torch_private import foreach_copy, map_tensors, tensors_in
from kuberl_trainer.models.policy import Policy
from kuberl_trainer.rollout.buffer import RolloutBuffer

_NAME = "the simulator's step"


class _Step(NamedTuple):
    """What is recorded of one step, or of several along a time axis."""

    state: Tensor  # before the step
    action: Tensor
    extras: dict[str, Tensor]
    reward: Tensor
    terminated: Tensor
    truncated: Tensor
    final_obs: dict[str, Tensor]
    next_obs: dict[str, Tensor]
    next_first: Tensor


class CapturedSteps:
    """A graph needs memory that never moves. So each step is written to the same tensors, and copied on from there.

    Make a new one after the simulator is reset, since a reset may replace the simulator's tensors.
    """

    def __init__(self, env: BatchedEnv, policy: Policy, compiler: Compiler) -> None:
        self._env, self._policy, self._compiler = env, policy, compiler
        self._act = compiler(policy.act)  # it is compiled alone only if the capture fails
        self._obs = {key: value.clone() for key, value in env.obs.items()}
        self._first = torch.ones(env.count, dtype=torch.bool, device=compiler.device)
        self._state = torch.zeros(env.count, policy.state_size, device=compiler.device)
        self._latest: _Step | None = None
        self._capture()

    def _capture(self) -> None:
        self._captured = CapturedFunction(self._act_and_step, self._compiler, _NAME)
        self._attribute_changes = self._env.attribute_changes

    def record(self, rows: RolloutBuffer, deadline: float) -> int:
        """Fill the buffer, or stop once `perf_counter()` passes the deadline. Return the number of steps taken."""
        if self._attribute_changes != self._env.attribute_changes:  # a graph holds the Python values that it read
            self._capture()
        branches, length = self._policy.acting_branches(), len(rows.reward)
        self._step(branches)
        latest = self._latest
        assert latest is not None
        rows.extras = {key: value.new_empty((length, *value.shape)) for key, value in latest.extras.items()}
        next_obs = {key: rows.obs[key][1:] for key in latest.next_obs}
        final_obs = {key: torch.empty_like(next_obs[key]) for key in latest.final_obs}
        outcomes = rows.reward, rows.terminated, rows.truncated
        columns = _Step(rows.state, rows.action, rows.extras, *outcomes, final_obs, next_obs, rows.first[1:])
        sources = tensors_in(latest)
        for taken, row in enumerate(zip(*(column.unbind() for column in tensors_in(columns)), strict=True), 1):
            foreach_copy(row, sources)
            if taken == length or perf_counter() > deadline:
                break
            self._step(branches)
        # Finding the episodes that ended would wait for the device, so every step keeps a last observation.
        rows.final_at = torch.arange(taken * self._env.count, device=self._compiler.device)
        rows.final_obs = {key: value[:taken].flatten(0, 1) for key, value in final_obs.items()}
        return taken

    def _step(self, branches: Hashable) -> None:
        """A policy that has acted once is unlikely to be at fault, and in a replay nothing tells the two apart."""
        with nullcontext() if self._latest is None else blamed_on(ENVIRONMENT_ERROR, retryable=True):
            self._captured(branches)

    def _act_and_step(self) -> None:
        inputs = {leaf.key: self._obs[leaf.key] for leaf in self._env.spaces.of_policy.observation}
        action, state, extras = self._act(inputs, self._state, self._first, True)
        with blamed_on(ENVIRONMENT_ERROR, retryable=self._latest is not None):
            obs, reward, terminated, truncated, final, _ = self._env.step(action)
        outcomes = reward, terminated, truncated
        step = _Step(self._state, action, extras, *outcomes, final[1] if final else obs, obs, terminated | truncated)
        if self._latest is None:
            latest = self._latest = map_tensors(Tensor.clone, step)
            self._obs, self._first = latest.next_obs, latest.next_first
        else:
            for kept, new in zip(tensors_in(self._latest), tensors_in(step), strict=True):
                kept.copy_(new)
        self._state.copy_(state)


def captured_steps(env: BatchedEnv, policy: Policy, compiler: Eager, has_teacher: bool) -> CapturedSteps | None:
    """Return None if the steps cannot be captured, with a note if the simulator allows it and the job does not."""
    if not (isinstance(compiler, Compiler) and env.spaces.tensors and getattr(env.inner[0], "capturable", False)):
        return None
    own_classes = [type(module).__name__ for module in policy.modules() if not is_capturable(module)]
    obstacle = f"{own_classes[0]} does not set capturable = True" if own_classes else env.obstacle_to_capture()
    if obstacle or has_teacher:
        compiler.warn_not_captured(_NAME, obstacle or "the job has a teacher")
        return None
    return CapturedSteps(env, policy, compiler)
