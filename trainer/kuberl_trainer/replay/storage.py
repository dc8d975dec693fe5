"""A ring of observations, each stored once and linked to the one that followed it."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from kuberl_trainer.common.messages import State
from kuberl_trainer.fragment import Fragment
from kuberl_trainer.hardware.devices import HOST, to_array
from kuberl_trainer.replay.on_device import DeviceArray
from kuberl_trainer.spaces import Spaces

Array = NDArray[Any]
NOWHERE = -1
_MOST_LOOSE_ENDS = 2**20


def slot_layout(spaces: Spaces) -> dict[str, tuple[tuple[int, ...], str]]:
    """`acted` says whether an action was taken from the observation. If not, it ended an episode or is the newest
    of its environment, and the next three mean nothing."""
    return {
        **{leaf.key: (leaf.shape, leaf.stored_dtype) for leaf in spaces.observation},
        "acted": ((), "bool"),
        "action": ((spaces.action_width,), "float32"),
        "reward": ((), "float32"),
        "terminated": ((), "bool"),
        "next": ((), "int32"),
    }


def slot_bytes(spaces: Spaces) -> int:
    return sum(int(np.prod(shape)) * np.dtype(dtype).itemsize for shape, dtype in slot_layout(spaces).values())


def observation_bytes(spaces: Spaces) -> int:
    return sum(leaf.size * np.dtype(leaf.stored_dtype).itemsize for leaf in spaces.observation)


class RingStorage:
    """A link always leads to a newer slot, so whatever follows a slot outlives it."""

    def __init__(self, spaces: Spaces, capacity: int, device: torch.device = HOST) -> None:
        """`device` holds the observations, which are then read as tensors."""
        self.capacity, self.written = capacity, 0
        self._obs_keys = [leaf.key for leaf in spaces.observation]
        self.arrays: dict[str, Any] = {
            name: DeviceArray((capacity, *shape), dtype, device)
            if device != HOST and name in self._obs_keys
            else np.zeros((capacity, *shape), dtype)
            for name, (shape, dtype) in slot_layout(spaces).items()
        }
        self.acted: Array = self.arrays["acted"]
        self.next: Array = self.arrays["next"]
        self._loose_ends: dict[int, int] = {}  # from a trajectory's end mark to the count at which its last obs came

    def __len__(self) -> int:
        return min(self.written, self.capacity)

    def obs(self, slots: Array) -> dict[str, Array]:
        return {key: self.arrays[key][slots] for key in self._obs_keys}

    def add(self, fragment: Fragment[Array]) -> tuple[Array, Array]:
        """Gives the slots that were taken over, and then those of the fragment's steps [T, B]."""
        done = (fragment.terminated | fragment.truncated).T  # [B, T], as is everything below
        width, length = done.shape
        oldest_to_survive = self.written + done.size + done.sum() + width - self.capacity
        begun = np.array([self._loose_ends.pop(mark, NOWHERE) for mark in fragment.span[0].tolist()])
        continues = begun >= max(oldest_to_survive, 0)

        # Each row of obs takes a slot, unless an earlier fragment brought it; a final observation takes the next.
        sizes = np.ones((width, length + 1), np.int64)
        sizes[:, 0] -= continues
        sizes[:, :-1] += done
        after = self.written + sizes.cumsum().reshape(sizes.shape)
        counts = after - sizes
        counts[continues, 0] = begun[continues]
        slots, finals = counts % self.capacity, (after[:, :-1][done] - 1) % self.capacity
        taken = np.arange(self.written, after[-1, -1]) % self.capacity
        self.written, steps = int(after[-1, -1]), slots[:, :-1]

        self.acted[taken], self.next[taken] = False, NOWHERE
        for key in self._obs_keys:
            self.arrays[key][slots.T], self.arrays[key][finals] = fragment.obs[key], fragment.final_obs[key]
        for name in ("action", "reward", "terminated"):
            self.arrays[name][steps.T] = getattr(fragment, name)
        self.acted[steps], self.next[steps] = True, slots[:, 1:]
        self.next[steps[done]], self.next[finals] = finals, slots[:, 1:][done]
        # An environment that idles has not shown the next episode's start when its last row ends one. That start's
        # slot, which is just after the final observation's, is linked once the next fragment has filled it.
        self.next[(slots[done[:, -1], -1] - 1) % self.capacity] = NOWHERE
        starts = begun[fragment.first[0] & (begun > max(oldest_to_survive, 0))]
        self.next[(starts - 1) % self.capacity] = starts % self.capacity

        self._loose_ends.update(zip(fragment.span[1].tolist(), counts[:, -1].tolist(), strict=True))
        if len(self._loose_ends) > _MOST_LOOSE_ENDS:  # left by workers that have gone
            self._loose_ends = dict(list(self._loose_ends.items())[-_MOST_LOOSE_ENDS // 2 :])
        return taken, steps.T

    def oldest_first(self) -> Array:
        return np.arange(self.written - len(self), self.written) % self.capacity

    def export(self) -> State:
        """Oldest first, with each link as a distance, so that it fits a ring of any size."""
        order = self.oldest_first()
        state = {name: to_array(torch.as_tensor(array[order])) for name, array in self.arrays.items()}
        state["next"] = np.where(state["next"] == NOWHERE, 0, (state["next"] - order) % self.capacity).astype(np.int32)
        return state

    def extend(self, state: State) -> Array:
        """Append the newest of an export that fit. Gives their slots."""
        count = min(len(state["next"]), self.capacity)
        slots = (self.written + np.arange(count)) % self.capacity
        for name, array in self.arrays.items():
            array[slots] = state[name][len(state[name]) - count :]
        distance = self.next[slots]
        self.next[slots] = np.where(distance == 0, NOWHERE, (slots + distance) % self.capacity)
        self.written += count
        return slots
