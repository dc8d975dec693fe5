"""The driver's side of moving a checkpoint in pieces, from the ranks and back to them."""

from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from kuberl_api.plan import Plan
from kuberl_trainer.driving.ranks import Ranks
from kuberl_trainer.messages import Inheritance, State, shard_owners
from kuberl_trainer.pieces import Outline, Pending, empty_on_disk, outline_of, pieces_of
from kuberl_trainer.spaces import Spaces

_MOST_HELD_BYTES = 32 * 2**20


class Snapshots:
    """Keeps one large snapshot in memory. While an evaluation or a write still needs that one, the next goes to a
    temporary file."""

    def __init__(self) -> None:
        self._in_memory: WeakValueDictionary[int, NDArray[Any]] = WeakValueDictionary()

    @property
    def memory_is_taken(self) -> bool:
        return sum(array.nbytes for array in self._in_memory.values()) > _MOST_HELD_BYTES

    def fetch(self, outline: Outline, ask: Callable[..., Any], on_disk: bool) -> State:
        """`ask` calls a method of the rank that gave the outline."""
        state = {}
        for key, entry in outline.items():
            if not isinstance(entry, Pending):
                state[key] = entry.copy()  # a view would keep the whole reply in Ray's object store
                continue
            array = state[key] = empty_on_disk(entry) if on_disk else np.empty(entry.shape, entry.dtype)
            if array.flags.owndata:
                self._in_memory[id(array)] = array
            for span, piece in pieces_of(array):
                piece[:] = ask("piece", key, span)
        return state


def build(ranks: Ranks, plan: Plan, spaces: Spaces, state: State | None, inheritance: Inheritance) -> None:
    """Have each rank build its algorithm, with `state` if there is one."""
    outline, first = state and outline_of(state), ranks.members[0]
    ranks.all("build", plan, spaces, outline and first.share(outline, len(ranks.members)), inheritance)
    if not state or not (pending := [key for key, entry in (outline or {}).items() if isinstance(entry, Pending)]):
        return
    owners = shard_owners(state, len(ranks.members))
    for key in pending:
        for span, piece in pieces_of(state[key]):
            if key in owners:
                ranks.one(owners[key], "take_piece", key, span, piece)
            else:
                ranks.all("take_piece", key, span, first.share(piece, len(ranks.members)))
    ranks.all("finish_building")
