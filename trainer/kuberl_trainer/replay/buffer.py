"""Samples n-step transitions and sequences from a rank's shard of the replay buffer."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch

from kuberl_trainer.common.messages import State
from kuberl_trainer.fragment import Fragment
from kuberl_trainer.hardware.devices import HOST, queue_copy
from kuberl_trainer.replay.priorities import SumTree
from kuberl_trainer.replay.storage import NO_SLOT, Array, RingStorage
from kuberl_trainer.spaces import Spaces

Data = TypeVar("Data")
Outcome = Callable[[Array], tuple[Array, Array]]
"""Returns the reward of the step in each slot, and whether that step terminates its episode."""
PRIORITY_BYTES = 5
_SMALLEST_ERROR = 1e-6


class Transitions(NamedTuple, Generic[Data]):
    """A batch of N transitions, each of up to n steps."""

    obs: dict[str, Data]  # [N, ...], as are the rest
    action: Data
    reward: Data  # the discounted sum
    discount: Data  # multiplies the value of next_obs; 0 after a termination
    next_obs: dict[str, Data]


class Sequences(NamedTuple, Generic[Data]):
    """N sequences of L steps. Each row holds an observation, with the action and reward that led to it."""

    obs: dict[str, Data]  # [L, N, ...], as are the rest
    action: Data
    reward: Data
    terminated: Data
    first: Data  # whether the row starts a sequence or an episode, so that no known step led to it


class Demonstrations(NamedTuple, Generic[Data]):
    """N sequences of L steps. Each row holds an observation, with the action that was taken from it."""

    obs: dict[str, Data]  # [L, N, ...], as are the rest
    action: Data
    first: Data  # whether the row starts a sequence or an episode
    in_loss: Data  # whether it has an action, and enough steps before it


class ReplayBuffer:
    """One rank's replay buffer. Sampling is prioritised if `alpha` is given, and uniform otherwise."""

    def __init__(self, spaces: Spaces, capacity: int, alpha: float | None = None, device: torch.device = HOST) -> None:
        self.storage, self._alpha = RingStorage(spaces, capacity, device), alpha or 0.0
        self.tree = None if alpha is None else SumTree(capacity)
        self._largest_error = 1.0

    def add(self, fragment: Fragment[Array]) -> None:
        """Store a fragment. Steps that come with no TD error get the largest so far, so that they are replayed soon."""
        overwritten, steps = self.storage.add(fragment)
        if self.tree is not None:
            self.tree.set(overwritten, 0)
            self.set_errors(
                steps.ravel(), fragment.extras.get("error", np.full(steps.shape, self._largest_error)).ravel()
            )

    def set_errors(self, slots: Array, errors: Array) -> None:
        assert self.tree is not None
        errors = np.nan_to_num(np.abs(errors), nan=1.0, posinf=1.0)  # a diverged run ends at its next report
        self._largest_error = max(self._largest_error, float(errors.max()))
        self.tree.set(slots, (errors + _SMALLEST_ERROR) ** self._alpha)

    def draw(self, count: int, random: np.random.Generator) -> Array:
        """Sample `count` slots from among those in which an action was taken."""
        if self.tree is not None:
            return self.tree.find((np.arange(count) + random.random(count)) / count)
        slots = random.integers(len(self.storage), size=count)
        while len(misses := np.flatnonzero(~self.storage.acted[slots])):  # at least a third of all slots are hits
            slots[misses] = random.integers(len(self.storage), size=len(misses))
        return slots

    def probs(self, slots: Array) -> Array:
        """Return the probability with which prioritised sampling picks each slot."""
        assert self.tree is not None
        return self.tree.leaves[slots].astype(np.float64) / self.tree.total

    def transitions(self, slots: Array, steps: int, gamma: float, outcome: Outcome | None = None) -> Transitions[Array]:
        """Return the n-step transitions that start at `slots`.

        A transition has fewer than `steps` steps if its episode ends, or if its later steps have not arrived yet.
        `outcome` replaces the stored rewards and terminations.
        """
        storage, arrays = self.storage, self.storage.arrays
        reward, discount, reached = np.zeros(len(slots), np.float32), np.ones(len(slots), np.float32), slots
        for _ in range(steps):
            continuing = storage.acted[reached]
            earned, terminated = (outcome or self.stored_outcome)(reached)
            reward += continuing * discount * earned
            discount = np.where(continuing, discount * np.float32(gamma) * ~terminated, discount)
            reached = np.where(continuing, storage.next[reached], reached)
        return Transitions(storage.obs(slots), arrays["action"][slots], reward, discount, storage.obs(reached))

    def stored_outcome(self, slots: Array) -> tuple[Array, Array]:
        return self.storage.arrays["reward"][slots], self.storage.arrays["terminated"][slots]

    def later_slots(self, slots: Array, most_steps: int, random: np.random.Generator) -> Array:
        """For each step, sample one of the next `most_steps` observations that are stored of its episode."""
        storage, path = self.storage, [self.storage.next[slots]]
        while len(path) < most_steps and (continuing := storage.acted[path[-1]]).any():
            path.append(np.where(continuing, storage.next[path[-1]], path[-1]))
        visited = np.stack(path)
        lengths = 1 + (visited[1:] != visited[:-1]).sum(0)
        chosen: Array = visited[random.integers(lengths), np.arange(len(slots))]
        return chosen

    def sequences(self, count: int, length: int, random: np.random.Generator) -> Sequences[Array]:
        """Sample sequences, which may cross episodes. One that runs out of stored steps jumps to a random slot."""
        storage, arrays = self.storage, self.storage.arrays
        slots, first = self._consecutive_slots(count, length, random)
        before = np.roll(slots, 1, 0)
        action, has_action, reward = arrays["action"][before], ~first[..., None], arrays["reward"][before] * ~first
        action *= has_action if storage.device == HOST else queue_copy(torch.from_numpy(has_action), storage.device)
        return Sequences(storage.obs(slots), action, reward, arrays["terminated"][before] & ~first, first)

    def demonstrations(
        self, count: int, length: int, burn_in: int, random: np.random.Generator
    ) -> Demonstrations[Array]:
        """Sample sequences as `sequences` does. After a start in mid-episode, `burn_in` steps do not count."""
        storage = self.storage
        slots, first = self._consecutive_slots(count, length, random)
        in_loss = storage.acted[slots]
        if burn_in:
            jumped = np.concatenate([first[:1], storage.next[slots[:-1]] == NO_SLOT])
            rows = np.arange(length)[:, None]
            began_at = np.maximum.accumulate(rows * first)
            in_loss &= ~np.take_along_axis(jumped, began_at, 0) | (rows - began_at >= burn_in)
        return Demonstrations(storage.obs(slots), storage.arrays["action"][slots], first, in_loss)

    def _consecutive_slots(self, count: int, length: int, random: np.random.Generator) -> tuple[Array, Array]:
        """Return the slots of sequences [L, N], and where no known step led to one."""
        slots = self.draw(count * length, random).reshape(length, count)
        first = np.ones((length, count), bool)
        for row in range(1, length):
            following = self.storage.next[slots[row - 1]]
            slots[row] = np.where(following == NO_SLOT, slots[row], following)
            first[row] = ~self.storage.acted[slots[row - 1]]
        return slots, first

    def export(self) -> State:
        priorities = {} if self.tree is None else {"priority": self.tree.leaves[self.storage.oldest_first()]}
        return self.storage.export() | priorities

    def extend(self, state: State) -> None:
        slots = self.storage.extend(state)
        if self.tree is not None:
            self.tree.set(slots, state["priority"][len(state["priority"]) - len(slots) :])
