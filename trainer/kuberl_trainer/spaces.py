"""An environment's spaces as plain data. Models are built from them, and checkpoints store them."""

from collections.abc import Sequence
from math import inf, prod
from typing import Any, Literal

from kuberl_api.base import Document

MASK = "mask"
GLOBAL_STATE = "global_state"
Path = tuple[str | int, ...]


class Leaf(Document):
    """One array within a possibly nested space. Per-entry fields are flattened."""

    key: str
    path: Path
    kind: Literal["box", "image", "discrete", "binary", "mask"]
    shape: tuple[int, ...]
    dtype: str
    """The type that the environment declares. The trainer holds the leaf as `stored_dtype`."""
    choices: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()
    low: tuple[float | None, ...] = ()
    high: tuple[float | None, ...] = ()
    """The bounds of an action, with None for unbounded. For an image, `high` holds only its largest value."""
    only_for: Literal["policy", "critic"] | None = None
    """The network that reads this part of an observation, unless both do."""

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def stored_dtype(self) -> str:
        if self.kind == "image" and self.dtype in ("uint8", "bool"):
            return "uint8"
        return {"discrete": "int64", "mask": "bool"}.get(self.kind, "float32")


class Spaces(Document):
    """The observation and action spaces, each as a flat sequence of leaves.

    Inside the trainer, an observation is a flat mapping from key to array. An action is one float32 vector: first each
    discrete choice, counted from 0, then each continuous entry, scaled so that its bounds are -1 and 1.
    """

    observation: tuple[Leaf, ...]
    action: tuple[Leaf, ...]
    mask_in_info: bool = False
    tensors: bool = False
    """Whether the environment works in tensors on a device."""
    policies: "dict[str, Spaces] | None" = None
    """For a game that the `games` package plays, each trained policy's spaces. The fields above repeat the first's."""

    @classmethod
    def of_game(cls, policies: "dict[str, Spaces]") -> "Spaces":
        return next(iter(policies.values())).model_copy(update={"policies": policies})

    @property
    def of_each_policy(self) -> "list[Spaces]":
        return [self] if self.policies is None else list(self.policies.values())

    def of(self, policy: str) -> "Spaces":
        return self if self.policies is None else self.policies[policy]

    @property
    def inputs(self) -> list[Leaf]:
        return [leaf for leaf in self.observation if leaf.kind != "mask"]

    @property
    def of_policy(self) -> "Spaces":
        """These spaces, without the parts of the observation that only the critic reads."""
        return self._without("critic")

    @property
    def of_critic(self) -> "Spaces":
        """These spaces, without the parts of the observation that only the policy reads."""
        return self._without("policy")

    def _without(self, network: str) -> "Spaces":
        kept = tuple(leaf for leaf in self.observation if leaf.only_for != network)
        return self.model_copy(update={"observation": kept})

    @property
    def critic_has_own_inputs(self) -> bool:
        return any(leaf.only_for for leaf in self.observation)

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
    def has_bounded_actions(self) -> bool:
        """Whether every action is continuous, with finite bounds."""
        return all(leaf.kind == "box" and None not in leaf.low + leaf.high for leaf in self.action)

    @property
    def action_width(self) -> int:
        return len(self.choices) + self.continuous

    def action_limits(self) -> tuple[list[float], list[float]]:
        """Return the lowest and the highest value of each entry of an action vector."""
        pairs = [(0.0, count - 1.0) for count in self.choices]
        for low, high in (pair for leaf in self.action for pair in zip(leaf.low, leaf.high, strict=True)):
            is_scaled = low is not None and high is not None
            pairs.append((-1.0, 1.0) if is_scaled else (-inf if low is None else low, inf if high is None else high))
        return [low for low, _ in pairs], [high for _, high in pairs]

    def summary(self) -> str:
        if self.policies and len(self.policies) > 1:
            return "; ".join(f"{each.summary()} for {name}" for name, each in self.policies.items())
        return ", ".join(
            f"{leaf.key}: {leaf.kind} {list(leaf.choices or leaf.shape)}"
            + (f" ({leaf.only_for} only)" if leaf.only_for else "")
            for leaf in self.leaves
        )

    @property
    def leaves(self) -> tuple[Leaf, ...]:
        return self.observation + self.action

    def in_order_of(self, other: "Spaces | None") -> "Spaces":
        """Return these spaces with their leaves in the order of `other`, or unchanged if their leaves differ."""
        if other is not None and self.policies is not None:
            known = other.policies or dict.fromkeys(self.policies, other)
            return Spaces.of_game({name: each.in_order_of(known.get(name)) for name, each in self.policies.items()})
        if other is None or set(self.leaves) != set(other.leaves):
            return self
        return self.model_copy(update={"observation": other.observation, "action": other.action})

    def mask_order_from(self, other: "Spaces") -> list[int]:
        """Return the index of each mask entry in the mask of `other`, which has the same actions in another order."""
        indices = {entry: index for index, entry in enumerate(other.mask_entries())}
        return [indices[entry] for entry in self.mask_entries()]

    def mask_entries(self) -> list[tuple[str, int]]:
        """Return the action's key and the option that each entry of a mask stands for."""
        return [(leaf.key, option) for leaf in self.action for option in range(sum(leaf.choices))]


def key_of(root: str, path: Path) -> str:
    return root + "".join(f".{step}" if str(step).isidentifier() else f"[{step!r}]" for step in path)


def pick(nested: Any, path: Path) -> Any:
    for step in path:
        nested = nested[step]
    return nested


def nest(paths: Sequence[Path], values: Sequence[Any]) -> Any:
    """Build a nested value from its leaves, as the inverse of `pick`. Names make dicts, and indices make tuples."""
    if paths[0] == ():
        return values[0]
    branches: dict[str | int, list[tuple[Path, Any]]] = {}
    for path, value in zip(paths, values, strict=True):
        branches.setdefault(path[0], []).append((path[1:], value))
    built = {step: nest(*zip(*branch, strict=True)) for step, branch in branches.items()}
    return tuple(built.values()) if isinstance(paths[0][0], int) else built
