"""Steps as they were recorded, idle ones included, and how they become fragments.

`marks` [B] identify each column's first real step. Each later one's mark is B higher, so a replay buffer can tell which
trajectory continues which.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kuberl_trainer.fragment import Batch, Fragment


@dataclass
class RolloutBuffer:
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


def one_after_another(blocks: Sequence[RolloutBuffer]) -> RolloutBuffer:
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


def without_gaps(rows: RolloutBuffer, marks: Tensor) -> Batch:
    """For environments that never idle."""
    length, width = rows.reward.shape
    final_obs, counts = rows.final_obs, (0,) * width
    if len(rows.final_at):
        done = rows.done
        ends = done.view(-1)[rows.final_at].nonzero().squeeze(1)
        places = rows.final_at[ends]
        order = ends[(places % width * length + places // width).argsort()]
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
        torch.stack([marks, marks + length * width]),
        counts,
        rows.extras,
    )


def by_length(rows: RolloutBuffer, marks: Tensor) -> list[Batch]:
    """Every real step. Columns that took equally many share a fragment."""
    real_rows, lengths = _real_rows_first(rows), (~rows.idle).sum(0)
    batches = []
    for length in sorted(set(lengths.tolist()) - {0}):
        column = (lengths == length).nonzero().squeeze(1)
        batches.append(_gathered(rows, marks, real_rows[:length, column], column.expand(length, -1)))
    return batches


def column_by_column(rows: RolloutBuffer, marks: Tensor, length: int) -> Batch:
    """Each column's first `length` real steps."""
    row = _real_rows_first(rows)[:length]
    return _gathered(rows, marks, row, torch.arange(row.shape[1], device=row.device).expand_as(row))


def _real_rows_first(rows: RolloutBuffer) -> Tensor:
    return rows.idle.to(torch.uint8).argsort(dim=0, stable=True)


def packed(rows: RolloutBuffer, marks: Tensor, length: int, width: int) -> Batch:
    """All columns' real steps end to end, cut into trajectories, so that a short-lived agent's are not lost."""
    column, row = (~rows.idle).T.nonzero()[: length * width].view(width, length, 2).permute(2, 1, 0)
    return _gathered(rows, marks, row, column)


def _gathered(rows: RolloutBuffer, marks: Tensor, row: Tensor, column: Tensor) -> Batch:
    """Trajectories from the steps at [T, B] places. One that passes to another column is truncated there."""
    width = rows.idle.shape[1]
    place = row * width + column

    def take(values: Tensor, places: Tensor = place) -> Tensor:
        return values.flatten(0, 1)[places]

    terminated, truncated = take(rows.terminated), take(rows.truncated)
    truncated[:-1] |= (column[1:] != column[:-1]) & ~terminated[:-1]
    done = terminated | truncated
    with_last = torch.cat([place, place[-1:] + width])
    step_marks = marks + ((~rows.idle).cumsum(0) - 1) * width
    return Fragment(
        obs={key: take(value, with_last) for key, value in rows.obs.items()},
        action=take(rows.action),
        reward=take(rows.reward),
        first=torch.cat([take(rows.first, place[:1]), done]),
        terminated=terminated,
        truncated=truncated,
        final_obs={key: take(value, place.T[done.T] + width) for key, value in rows.obs.items()},
        state0=take(rows.state, place[0]),
        span=torch.stack([take(step_marks, place[0]), take(step_marks, place[-1]) + width]),
        ends=tuple(done.sum(0).tolist()),
        extras={key: take(value) for key, value in rows.extras.items()},
    )
