"""An environment's spaces as plain data: what models are built from, and checkpoints remember."""

from collections.abc import Sequence
from math import prod
from typing import Any, Literal

from kuberl_api.base import Document

MASK = "mask"
Path = tuple[str | int, ...]


class Leaf(Document):
    """One array within a possibly nested space. Per-entry fields are flattened."""

    key: str
    path: Path
    kind: Literal["box", "image", "discrete", "binary", "mask"]
    shape: tuple[int, ...]
    dtype: str
    """The environment's own."""
    choices: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()
    low: tuple[float | None, ...] = ()
    high: tuple[float | None, ...] = ()
    """Bounds of actions, None where there is none. An image has one: its brightest value."""

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def stored_dtype(self) -> str:
        if self.kind == "image" and self.dtype in ("uint8", "bool"):
            return "uint8"
        return {"discrete": "int64", "mask": "bool"}.get(self.kind, "float32")


class Spaces(Document):
    """Inside the trainer an observation is a flat mapping from key to array, and an action is one float32 vector:
    each discrete choice counted from 0, then each continuous entry, with -1 and 1 standing for its bounds."""

    observation: tuple[Leaf, ...]
    action: tuple[Leaf, ...]
    mask_in_info: bool = False
    tensors: bool = False
    """Whether the environment works in tensors on a device."""

    @property
    def inputs(self) -> list[Leaf]:
        return [leaf for leaf in self.observation if leaf.kind != "mask"]

    @property
    def only_images(self) -> bool:
        return all(leaf.kind == "image" for leaf in self.inputs)

    @property
    def choices(self) -> list[int]:
        return [count for leaf in self.action for count in leaf.choices]

    @property
    def continuous(self) -> int:
        return sum(leaf.size for leaf in self.action if leaf.kind == "box")

    @property
    def action_width(self) -> int:
        return len(self.choices) + self.continuous

    def summary(self) -> str:
        return ", ".join(f"{leaf.key}: {leaf.kind} {list(leaf.choices or leaf.shape)}" for leaf in self.leaves)

    @property
    def leaves(self) -> tuple[Leaf, ...]:
        return self.observation + self.action

    def in_order_of(self, other: "Spaces | None") -> "Spaces":
        """These spaces with their parts in the other's order, if both have the same parts by name."""
        if other is None or set(self.leaves) != set(other.leaves):
            return self
        return self.model_copy(update={"observation": other.observation, "action": other.action})

    def mask_order_from(self, other: "Spaces") -> list[int]:
        """Where each entry of this mask is in the other's, which has the same actions in its own order."""
        places = {entry: place for place, entry in enumerate(other.mask_entries())}
        return [places[entry] for entry in self.mask_entries()]

    def mask_entries(self) -> list[tuple[str, int]]:
        """The action and the option that each entry of a mask stands for."""
        return [(leaf.key, option) for leaf in self.action for option in range(sum(leaf.choices))]


def key_of(root: str, path: Path) -> str:
    return root + "".join(f".{step}" if str(step).isidentifier() else f"[{step!r}]" for step in path)


def pick(nested: Any, path: Path) -> Any:
    for step in path:
        nested = nested[step]
    return nested


def nest(paths: Sequence[Path], values: Sequence[Any]) -> Any:
    """The inverse of `pick`: dicts for named steps, tuples for numbered ones."""
    if paths[0] == ():
        return values[0]
    branches: dict[str | int, list[tuple[Path, Any]]] = {}
    for path, value in zip(paths, values, strict=True):
        branches.setdefault(path[0], []).append((path[1:], value))
    built = {step: nest(*zip(*branch, strict=True)) for step, branch in branches.items()}
    return tuple(built.values()) if isinstance(paths[0][0], int) else built
