"""The inner loop of sampling: act, step the environments, and write into a preallocated buffer."""

from functools import partial
from math import inf
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kuberl_trainer.common.errors import ENVIRONMENT_ERROR, from_exception
from kuberl_trainer.envs.actions import ActionDecoder
from kuberl_trainer.envs.base import BatchedEnv
from kuberl_trainer.envs.observations import BadOutput
from kuberl_trainer.envs.ranges import NotFinite
from kuberl_trainer.fastpath.numpy_policy import numpy_policy
from kuberl_trainer.hardware.compile import EAGER, Eager
from kuberl_trainer.hardware.devices import HOST, queue_copy, to_array
from kuberl_trainer.models.policy import Policy
from kuberl_trainer.rollout.buffer import RolloutBuffer
from kuberl_trainer.rollout.captured_steps import captured_steps
from kuberl_trainer.rollout.nan_origin import nan_origin
from kuberl_trainer.rollout.players import BatchPlayer
from kuberl_trainer.spaces import MASK


class EnvRunner:
    """Steps a batch of environments with a policy. Episodes continue from one call to the next."""

    def __init__(
        self,
        env: BatchedEnv,
        policy: Policy,
        device: torch.device,
        compiler: Eager = EAGER,
        teacher: BatchPlayer | None = None,
    ) -> None:
        """With a teacher, the policy still acts, but each step is recorded with the action that the teacher chose."""
        self._env, self._policy, self._device, self._teacher = env, policy, device, teacher
        self._act = compiler(policy.act) if env.spaces.tensors else policy.act
        # `act` is never given what only the critic may read, so no policy can come to depend on that.
        self._policy_keys = [leaf.key for leaf in env.spaces.of_policy.observation]
        self.home = device if env.spaces.tensors else HOST
        self._obs = {key: self._as_tensor(value).clone() for key, value in env.obs.items()}
        self._first = torch.ones(env.count, dtype=torch.bool, device=self.home)
        self._state = torch.zeros(env.count, policy.state_size, device=device)
        self._episode_steps = self._as_column(torch.zeros(env.count, dtype=torch.int64, device=self.home))
        self._captured = captured_steps(env, policy, compiler, teacher is not None)
        self._has_stepped = False
        self._spare_noise: Tensor | None = None
        self.environment_seconds = 0.0

    def _as_tensor(self, column: Any) -> Tensor:
        return column if isinstance(column, Tensor) else torch.tensor(column)

    def _as_column(self, tensor: Tensor) -> Any:
        """Return a NumPy view, which is far quicker to write to, unless the environment works in tensors."""
        return tensor if self._env.spaces.tensors else tensor.numpy()

    def _allocate(self, length: int) -> RolloutBuffer:
        shape, home, state_size = (length, self._env.count), self.home, self._policy.state_size
        obs = {key: value.new_empty((length + 1, *value.shape)) for key, value in self._obs.items()}
        for key, value in self._obs.items():
            obs[key][0] = value
        first = self._first.expand(length + 1, -1).clone()
        flags = (torch.zeros(shape, dtype=torch.bool, device=home) for _ in range(3))
        return RolloutBuffer(
            obs,
            first,
            torch.empty((*shape, state_size), device=self._device if state_size else home),
            torch.empty((*shape, self._env.spaces.action_width), device=home),
            torch.empty(shape, device=home),
            next(flags),
            next(flags),
            next(flags),
            extras={},
            final_at=torch.zeros(0, dtype=torch.int64, device=home),
            final_obs={key: value[:0] for key, value in self._obs.items()},
        )

    @torch.no_grad()
    def record(self, length: int, explore: bool, deadline: float = inf) -> RolloutBuffer:
        """Take up to `length` steps. It takes at least one, and stops once `perf_counter()` passes the deadline."""
        if self._captured is not None:
            assert explore
            rows, started = self._allocate(length), perf_counter()
            taken = self._captured.record(rows, deadline)
            self.environment_seconds += perf_counter() - started
            return self._finish(rows, taken, [])
        noise = None if self._spare_noise is None else self._spare_noise[:length]
        length = length if noise is None else len(noise)
        env, rows, finals, labels = self._env, self._allocate(length), [], []
        obs = {key: self._as_column(value) for key, value in rows.obs.items()}
        first, action, reward, terminated, truncated, idle = map(
            self._as_column, (rows.first, rows.action, rows.reward, rows.terminated, rows.truncated, rows.idle)
        )
        fast = numpy_policy(self._policy, rows.obs, rows.action, explore, noise) if self._device == HOST else None
        act, rows.extras = fast[:2] if fast else (partial(self._act_in_torch, rows, explore), {})
        for t in range(length):
            try:
                act(t)
                if self._teacher is not None:
                    labels.append(self._teacher.choose(rows.first[t], rows.obs[MASK][t] if MASK in obs else None))
            except Exception:
                self._check(rows, t, {key: value[t] for key, value in rows.obs.items()})
                raise
            acted = perf_counter()
            try:
                step = env.step(action[t])
            except (Exception, SystemExit) as error:
                # The likelier cause, since a NaN observation makes a NaN action.
                self._check(rows, t, {key: value[t] for key, value in rows.obs.items()})
                raise from_exception(error, ENVIRONMENT_ERROR, retryable=self._has_stepped) from error
            self._has_stepped, stepped = True, perf_counter()
            self.environment_seconds += stepped - acted
            for key, column in step.obs.items():
                obs[key][t + 1] = column
            reward[t], terminated[t], truncated[t] = step.reward, step.terminated, step.truncated
            first[t + 1] = step.terminated | step.truncated
            if step.idle is not None:
                idle[t] = step.idle
                first[t + 1] |= step.idle
            if step.final is not None:
                finals.append((step.final[0] + t * env.count, step.final[1]))
            if stepped > deadline:
                break
        # Used by the next call, so that where a deadline falls never changes a seeded run.
        self._spare_noise = fast.noise[t + 1 :] if fast and explore and t + 1 < length else None
        rows = self._finish(rows, t + 1, finals)
        if labels:
            rows.action = torch.stack(labels).to(self.home)
        return rows

    def _act_in_torch(self, rows: RolloutBuffer, explore: bool, t: int) -> None:
        first = self._first
        if self._policy.state_size:
            rows.state[t], first = self._state, queue_copy(rows.first[t], self._device)
        obs = {key: queue_copy(rows.obs[key][t], self._device) for key in self._policy_keys}
        rows.action[t], self._state, extras = self._act(obs, self._state, first, explore)
        for key, value in extras.items():
            if not t:
                rows.extras[key] = value.new_empty((len(rows.action), *value.shape))
            rows.extras[key][t] = value

    def _finish(self, rows: RolloutBuffer, length: int, finals: list[tuple[Any, dict[str, Any]]]) -> RolloutBuffer:
        if length < len(rows.reward):
            rows.obs = {key: value[: length + 1] for key, value in rows.obs.items()}
            rows.extras = {key: value[:length] for key, value in rows.extras.items()}
            rows.first = rows.first[: length + 1]
            for name in ("state", "action", "reward", "terminated", "truncated", "idle"):
                setattr(rows, name, getattr(rows, name)[:length])
        if finals:
            rows.final_at = self._concatenated([places for places, _ in finals])
            rows.final_obs = {key: self._concatenated([obs[key] for _, obs in finals]) for key in rows.obs}
        if self.home != self._device:
            rows.state = rows.state.to(self.home)
            rows.extras = {key: value.to(self.home) for key, value in rows.extras.items()}
        self._check(rows, length, {**rows.obs, "reward": rows.reward})
        self._check(rows, length, rows.final_obs if len(rows.final_at) else {})
        self._count_steps(rows.first)
        self._env.ranges.warn_of_doubtful(rows.obs, rows.idle)
        self._obs, self._first = {key: value[-1] for key, value in rows.obs.items()}, rows.first[-1]
        return rows

    def _concatenated(self, parts: list[Any]) -> Tensor:
        return torch.cat(parts if self._env.spaces.tensors else list(map(torch.from_numpy, parts)))

    def _count_steps(self, first: Tensor) -> None:
        length, first = len(first) - 1, self._as_column(first)
        if self._env.spaces.tensors:
            since_start = first.flip(0).to(torch.uint8).argmax(0)
            self._episode_steps = since_start.where(first.any(0), self._episode_steps + length)
        else:  # NumPy is several times quicker on arrays this small
            self._episode_steps = np.where(first.any(0), np.argmax(np.flip(first, 0), 0), self._episode_steps + length)

    def _check(self, rows: RolloutBuffer, length: int, values: dict[str, Tensor]) -> None:
        try:
            self._env.reader.check_tensors()
            self._env.ranges.refuse_unusable(values)
        except NotFinite as error:
            decode = ActionDecoder(self._env.spaces).each
            origin = nan_origin(rows, length, error.key, self._episode_steps, lambda row: decode(to_array(row)))
            raise from_exception(BadOutput(f"{error} {origin}"), ENVIRONMENT_ERROR, retryable=True) from None
        except BadOutput as error:
            raise from_exception(error, ENVIRONMENT_ERROR, retryable=True) from None
