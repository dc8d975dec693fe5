"""Converts Gymnasium spaces to the trainer's `Spaces`."""

from collections.abc import Iterator, Mapping, Sequence
from math import isclose
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from kuberl_api.spec import Model
from kuberl_trainer.common.errors import INVALID_SPEC, UNSUPPORTED_SPACE, RunError, run_error
from kuberl_trainer.envs.inputs import readers
from kuberl_trainer.spaces import MASK, Leaf, Path, Spaces, key_of

_UNBOUNDED_THRESHOLD = 1e30  # some environments write float32's largest value for infinity
_SMALLEST_IMAGE_SIDE = 3
_LONGEST_LIST = 200  # characters
READS_EVERYTHING = Model()

_SUPPORTED = gym.Box | gym.Discrete | gym.MultiDiscrete | gym.MultiBinary


class WithUnreadParts(Model):
    """A model for which environments also give each supported part that no network reads, so that it is recorded."""


def describe(
    observation_space: Any,
    action_space: Any,
    mask_key: str,
    info: Any,
    tensors: bool = False,
    model: Model = READS_EVERYTHING,
) -> Spaces:
    """Return the trainer's description of the spaces. `info` is from the first reset, and may hold an action mask.

    Parts of the observation that no network of `model` reads are left out, so they may be of any kind.
    """
    action = tuple(_action_leaf(path, _supported("action", path, space)) for path, space in parts_of(action_space))
    parts = dict(parts_of(observation_space))
    width = sum(count for leaf in action for count in leaf.choices)
    masked = bool(mask_key and width)
    in_observation = masked and (mask_key,) in parts
    in_info = masked and not in_observation and isinstance(info, Mapping) and mask_key in info
    mask = _supported("obs", (mask_key,), parts.pop((mask_key,))) if in_observation else None
    if mask is not None and (size := int(np.prod(mask.shape))) != width:
        raise _unsupported(
            f"obs.{mask_key} has {size} entries, but there are {width} discrete choices. Give one entry for each, "
            'or set environment.actionMaskKey to "".'
        )
    if mask is not None and mask_key in (*(model.inputs or ()), *((model.critic and model.critic.inputs) or ())):
        message = f"spec.model: {mask_key!r} is the action mask, which is always applied. Remove it from `inputs`."
        raise run_error(INVALID_SPEC, message)
    if not parts or not action:
        raise _unsupported(f"The {'action' if parts else 'observation'} space is empty. Give it at least one entry.")
    wanted = readers(parts, model)
    if isinstance(model, WithUnreadParts):
        wanted = {path: None for path, space in parts.items() if path in wanted or isinstance(space, _SUPPORTED)}
    observation = [
        observation_leaf(path, _supported("obs", path, parts[path])).model_copy(update={"only_for": network})
        for path, network in wanted.items()
    ]
    if in_observation or in_info:
        observation.append(Leaf(key=MASK, path=(mask_key,), kind="mask", shape=(width,), dtype="bool"))
    return Spaces(observation=tuple(observation), action=action, mask_in_info=in_info, tensors=tensors)


def with_images(spaces: Spaces, image_max: Mapping[str, float]) -> Spaces:
    """Return the spaces with each leaf that `environment.imageMax` names marked as an image."""
    boxes = [leaf.key for leaf in spaces.inputs if leaf.kind in ("box", "image") and len(leaf.shape) in (2, 3, 4)]
    if (key := min(image_max.keys() - boxes, default=None)) is not None:
        hint = f"Name one of: {', '.join(boxes)}." if boxes else "No network reads one, so remove the setting."
        message = f"spec.environment.imageMax: {key!r} is not an observed Box with two to four axes. {hint}"
        raise run_error(INVALID_SPEC, message)
    observation = tuple(
        leaf.model_copy(update={"kind": "image", "high": (image_max[leaf.key],)}) if leaf.key in image_max else leaf
        for leaf in spaces.observation
    )
    return spaces.model_copy(update={"observation": observation})


def with_action_bounds(spaces: Spaces, bounds: Sequence[float] | None) -> Spaces:
    """Return the spaces with `environment.actionBounds` in place of each infinite bound of an action."""
    if bounds is None:
        return spaces
    field, action = "spec.environment.actionBounds", []
    if not any(None in leaf.low + leaf.high for leaf in spaces.action):
        advice = "Remove the setting. To narrow finite bounds, change the action space in a wrapper."
        raise run_error(INVALID_SPEC, f"{field}: no action has an infinite bound. {advice}")
    for leaf in spaces.action:
        low, high = (
            tuple(given if own is None else own for own in side)
            for side, given in zip((leaf.low, leaf.high), bounds, strict=True)
        )
        if crossed := next((pair for pair in zip(low, high, strict=True) if pair[0] > pair[1]), None):
            cause = f"with the bound that it declares, {leaf.key} would run from {crossed[0]:g} to {crossed[1]:g}"
            raise run_error(INVALID_SPEC, f"{field}: {cause}. Widen them.")
        action.append(leaf.model_copy(update={"low": low, "high": high}))
    return spaces.model_copy(update={"action": tuple(action)})


def difference(first: Spaces, second: Spaces) -> str | None:
    """Describe how the spaces of two copies of an environment differ, or return None if they match."""
    if second.in_order_of(first) != first:
        detail = ", with other bounds or types" if first.summary() == second.summary() else ""
        return f"{first.summary()}, but also {second.summary()}{detail}"
    if first.observation[-1].kind == "mask" and first.mask_entries() != second.mask_entries():
        return "their actions come in different orders, so their masks do too"
    return None


def mismatch(leaves: Sequence[Leaf], space: Any, of_leaves: str, of_space: str) -> str | None:
    """Describe the first of the leaves that a Gymnasium space lacks or has in another form, or return None.

    `of_leaves` and `of_space` name their owners. The bounds of an observation, and a float's width, may differ.
    """
    parts = dict(parts_of(space))
    for leaf in leaves:
        root = "action" if leaf.key.startswith("action") else "obs"
        if (part := parts.get(leaf.path)) is None:
            known = ", ".join(key_of(root, path) for path in parts)[:_LONGEST_LIST]
            return f"{of_leaves} has {leaf.key}, but {of_space} has only {known}"
        found = type(part).__name__
        if isinstance(part, _SUPPORTED):
            other = (_action_leaf if root == "action" else observation_leaf)(leaf.path, part)
            if _holds_the_same(leaf, other):
                continue
            found = _form(other)
        return f"{leaf.key} is {_form(leaf)} in {of_leaves}, but {found} in {of_space}"
    return None


def _holds_the_same(leaf: Leaf, other: Leaf) -> bool:
    def layout(each: Leaf) -> tuple[Any, ...]:
        is_bytes = each.dtype in ("uint8", "bool") and "image" in (leaf.kind, other.kind)
        return each.shape, each.choices, each.starts, is_bytes

    pairs = zip(leaf.low + leaf.high, other.low + other.high, strict=False) if leaf.low else ()
    return layout(leaf) == layout(other) and all(
        own is None or theirs is None or isclose(own, theirs, rel_tol=1e-6) for own, theirs in pairs
    )


def _form(leaf: Leaf) -> str:
    if leaf.kind == "discrete":
        return f"discrete {list(leaf.choices)}" + (f" from {list(leaf.starts)}" if any(leaf.starts) else "")
    low, high = _bounds_text(leaf.low), _bounds_text(leaf.high)
    return f"{leaf.dtype} {list(leaf.shape)}" + (f" from {low} to {high}" if leaf.low else "")


def _bounds_text(bounds: Sequence[float | None]) -> str:
    texts = ["no bound" if each is None else f"{each:g}" for each in bounds]
    return texts[0] if len(set(texts)) == 1 else f"[{', '.join(texts)[:_LONGEST_LIST]}]"


def _unsupported(message: str) -> RunError:
    return run_error(UNSUPPORTED_SPACE, message)


def parts_of(space: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield the path and the space of each leaf of a possibly nested space."""
    if isinstance(space, gym.Dict) and all(isinstance(name, str) for name in space):
        for name, child in space.items():
            yield from parts_of(child, (*path, name))
    elif isinstance(space, gym.Tuple):
        for index, child in enumerate(space):
            yield from parts_of(child, (*path, index))
    else:
        yield path, space


def _supported(root: str, path: Path, space: Any) -> Any:
    if isinstance(space, _SUPPORTED):
        return space
    kind = f"{type(space).__module__.partition('.')[0]} {type(space).__name__}"
    hint = (
        " If no network needs it, name only the other keys in model.inputs and model.critic.inputs."
        if root == "obs" and path
        else ""
    )
    raise _unsupported(
        f"{key_of(root, path)} is a {kind} space. Wrap the environment so that it uses Gymnasium's Box, Discrete, "
        f"MultiDiscrete or MultiBinary, alone or in a Tuple or a Dict with text keys.{hint}"
    )


def _leaf(root: str, path: Path, space: Any, **fields: Any) -> Leaf:
    return Leaf(key=key_of(root, path), path=path, shape=space.shape, dtype=space.dtype.name, **fields)


def _discrete(root: str, path: Path, space: Any, choices: Any, starts: Any) -> Leaf:
    return _leaf(
        root, path, space, kind="discrete", choices=np.ravel(choices).tolist(), starts=np.ravel(starts).tolist()
    )


def observation_leaf(path: Path, space: Any) -> Leaf:
    if isinstance(space, gym.Discrete | gym.MultiDiscrete):
        return _discrete("obs", path, space, space.n if isinstance(space, gym.Discrete) else space.nvec, space.start)
    if isinstance(space, gym.MultiBinary):
        return _leaf("obs", path, space, kind="binary")
    if (image_max := getattr(space, "image_max", None)) is not None:  # an adapter's camera
        return _leaf("obs", path, space, kind="image", high=(image_max,))
    if _is_image(space):
        return _leaf("obs", path, space, kind="image", high=(float(space.high.max()),))
    return _leaf("obs", path, space, kind="box")


def _is_image(space: gym.Box) -> bool:
    shape, bytes_ = space.shape, space.dtype in (np.uint8, np.bool_)
    if len(shape) == 2:
        return bytes_ and min(shape) >= 8 and space.high.max() > 0
    if len(shape) not in (3, 4) or sorted(shape)[-2] < _SMALLEST_IMAGE_SIDE or space.high.max() <= 0:
        return False
    return bytes_ or bool((space.low == 0).all() and np.isin(space.high, (1, 255)).all())


def _action_leaf(path: Path, space: Any) -> Leaf:
    if isinstance(space, gym.Discrete | gym.MultiDiscrete):
        return _discrete("action", path, space, space.n if isinstance(space, gym.Discrete) else space.nvec, space.start)
    if isinstance(space, gym.MultiBinary):
        return _discrete("action", path, space, np.full(space.shape, 2), np.zeros(space.shape, int))
    low, high = (
        [bound if abs(bound) < _UNBOUNDED_THRESHOLD else None for bound in side.astype(float).ravel().tolist()]
        for side in (space.low, space.high)
    )
    return _leaf("action", path, space, kind="box", low=low, high=high)
