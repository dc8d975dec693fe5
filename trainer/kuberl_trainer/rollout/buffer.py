"""Holds steps as they were recorded, including idle ones, and turns them into fragments.

`step_ids` [B] holds an id for each column's first real step, meaning its first step that is not idle. Each later step's
id is B higher, so that a replay buffer can tell which trajectory continues which.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kuberl_trainer.fragment import Batch, Fragment


@dataclass
class RolloutBuffer:
    """R consecutive steps (rows) of B environments (columns), with the last observations of N episodes."""

    obs: dict[str, Tensor]  # [R + 1, B, ...]
    first: Tensor  # [R + 1, B]
    state: Tensor  # [R, B, S], before each step
    action: Tensor  # [R, B, A]
    reward: Tensor  # [R, B], as are the next three
    terminated: Tensor
    truncated: Tensor
    idle: Tensor
    extras: dict[str, Tensor]  # [R, B, ...]
    final_at: Tensor  # [N]: row * B + column
    final_obs: dict[str, Tensor]  # [N, ...]

    @property
    def done(self) -> Tensor:
        return (self.terminated | self.truncated) & ~self.idle


def concatenate(blocks: Sequence[RolloutBuffer]) -> RolloutBuffer:
    """Join consecutive buffers along the time axis."""
    if len(blocks) == 1:
        return blocks[0]

    def cat(parts: list[Any], overlap: bool) -> Any:
        if isinstance(parts[0], dict):
            return {key: cat([part[key] for part in parts], overlap) for key in parts[0]}
        return torch.cat([parts[0], *(part[1:] if overlap else part for part in parts[1:])])

    joined = {name: cat([vars(block)[name] for block in blocks], name in ("obs", "first")) for name in vars(blocks[0])}
    starts = [sum(block.idle.numel() for block in blocks[:index]) for index in range(len(blocks))]
    joined["final_at"] = torch.cat([block.final_at + start for block, start in zip(blocks, starts, strict=True)])
    return RolloutBuffer(**joined)


def to_fragment(rows: RolloutBuffer, step_ids: Tensor) -> Batch:
    """Return every step as one fragment. Use it only for environments that never idle."""
    length, width = rows.reward.shape
    final_obs, counts = rows.final_obs, (0,) * width
    if len(rows.final_at):
        done = rows.done
        ends = done.view(-1)[rows.final_at].nonzero().squeeze(1)
        indices = rows.final_at[ends]
        order = ends[(indices % width * length + indices // width).argsort()]
        final_obs, counts = {key: value[order] for key, value in final_obs.items()}, tuple(done.sum(0).tolist())
    return Fragment(
        rows.obs,
        rows.action,
        rows.reward,
        rows.first,
        rows.terminated,
        rows.truncated,
        final_obs,
        rows.state[0],
        torch.stack([step_ids, step_ids + length * width]),
        counts,
        rows.extras,
    )


def to_fragments_by_length(rows: RolloutBuffer, step_ids: Tensor) -> list[Batch]:
    """Return every real step. Columns with the same number of real steps share a fragment."""
    real_rows, lengths = _real_rows_first(rows), (~rows.idle).sum(0)
    batches = []
    for length in sorted(set(lengths.tolist()) - {0}):
        column = (lengths == length).nonzero().squeeze(1)
        batches.append(_gather_fragment(rows, step_ids, real_rows[:length, column], column.expand(length, -1)))
    return batches


def to_trimmed_fragment(rows: RolloutBuffer, step_ids: Tensor, length: int) -> Batch:
    """Return a fragment of each column's first `length` real steps."""
    row = _real_rows_first(rows)[:length]
    return _gather_fragment(rows, step_ids, row, torch.arange(row.shape[1], device=row.device).expand_as(row))


def _real_rows_first(rows: RolloutBuffer) -> Tensor:
    return rows.idle.to(torch.uint8).argsort(dim=0, stable=True)


def to_packed_fragment(rows: RolloutBuffer, step_ids: Tensor, length: int, width: int) -> Batch:
    """Lay all columns' real steps end to end, and cut them into `width` trajectories of `length` steps.

    This keeps the steps of agents that leave a game early.
    """
    column, row = (~rows.idle).T.nonzero()[: length * width].view(width, length, 2).permute(2, 1, 0)
    return _gather_fragment(rows, step_ids, row, column)


def _gather_fragment(rows: RolloutBuffer, step_ids: Tensor, row: Tensor, column: Tensor) -> Batch:
    """Build a fragment from the steps at `row` and `column`, both [T, B].

    A trajectory is marked as truncated wherever it moves to another column.
    """
    width = rows.idle.shape[1]
    index = row * width + column

    def take(values: Tensor, indices: Tensor = index) -> Tensor:
        return values.flatten(0, 1)[indices]

    terminated, truncated = take(rows.terminated), take(rows.truncated)
    truncated[:-1] |= (column[1:] != column[:-1]) & ~terminated[:-1]
    done = terminated | truncated
    with_last = torch.cat([index, index[-1:] + width])
    all_step_ids = step_ids + ((~rows.idle).cumsum(0) - 1) * width
    return Fragment(
        obs={key: take(value, with_last) for key, value in rows.obs.items()},
        action=take(rows.action),
        reward=take(rows.reward),
        first=torch.cat([take(rows.first, index[:1]), done]),
        terminated=terminated,
        truncated=truncated,
        final_obs={key: take(value, index.T[done.T] + width) for key, value in rows.obs.items()},
        state0=take(rows.state, index[0]),
        span=torch.stack([take(all_step_ids, index[0]), take(all_step_ids, index[-1]) + width]),
        ends=tuple(done.sum(0).tolist()),
        extras={key: take(value) for key, value in rows.extras.items()},
    )
