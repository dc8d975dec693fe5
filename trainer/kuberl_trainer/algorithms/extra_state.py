"""The torch state that an algorithm holds outside its module attributes.

That is torch.optim optimisers, schedulers, gradient scalers and bare parameters, and any of these or a module inside a
list, a dict or an object of the user's. No built-in algorithm has any, so their checkpoints have none of these keys.
"""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.amp.grad_scaler import GradScaler
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from kuberl_trainer.algorithms.base import Algorithm
from kuberl_trainer.common.messages import EXTRA_PREFIX, EXTRA_SETTINGS
from kuberl_trainer.hardware.devices import HOST

_MOMENTS = f"{EXTRA_PREFIX}moments"
_MAX_DEPTH, _MAX_LENGTH = 6, 1024  # a longer list holds data, and searching it would slow every checkpoint
_LIBRARIES = ("kuberl_api", "kuberl_trainer", "torch", "numpy", "builtins", "logging", "threading")
_CONTAINERS = {"counter": Counter, "dict": dict, "tuple": tuple, "list": list}


class ExtraState:
    """Finds, saves and loads that state. Each item is keyed by its attribute path, such as `optimisers.0`."""

    def __init__(self, algorithm: Algorithm[Any]) -> None:
        self._tensors: dict[str, Tensor] = {}
        self._stateful: dict[str, Optimizer | LRScheduler | GradScaler] = {}
        self._seen = {id(algorithm), *map(id, algorithm.modules().state_dict(keep_vars=True).values())}
        self._search("", vars(algorithm).items(), 0)
        for path, holder in self._stateful.items():
            if isinstance(holder, Optimizer):
                trained = (parameter for group in holder.param_groups for parameter in group["params"])
                self._add_tensors(f"{path}.parameter.", enumerate(trained))

    def _search(self, parent: str, members: Iterable[tuple[Any, Any]], depth: int) -> None:
        for name, value in members:
            path = f"{parent}{name}"
            if isinstance(value, Tensor):
                self._add_tensors(parent, [(name, value)] if isinstance(value, nn.Parameter) else [])
            elif id(value) not in self._seen and depth < _MAX_DEPTH:
                self._seen.add(id(value))
                if isinstance(value, Optimizer | LRScheduler | GradScaler):
                    self._stateful[path] = value
                    continue
                if isinstance(value, nn.Module):
                    self._add_tensors(f"{path}.", value.state_dict(keep_vars=True).items())
                self._search(f"{path}.", _members(value), depth + 1)

    def _add_tensors(self, parent: str, members: Iterable[tuple[Any, Any]]) -> None:
        for name, tensor in members:
            if isinstance(tensor, Tensor) and id(tensor) not in self._seen:
                self._seen.add(id(tensor))
                self._tensors[f"{parent}{name}"] = tensor

    def state_dict(self) -> dict[str, Tensor]:
        tensors = {f"{EXTRA_PREFIX}tensor.{path}": tensor.detach() for path, tensor in self._tensors.items()}
        if self._stateful:
            settings = {path: dict(holder.state_dict()) for path, holder in self._stateful.items()}
            moments = {path: settings[path].pop("state") for path in settings if self._is_optimiser(path)}
            for key, value in ((EXTRA_SETTINGS, settings), (_MOMENTS, moments)):
                text = json.dumps(_encoded(value, key, None if key == EXTRA_SETTINGS else tensors))
                tensors[key] = torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)
        # NumPy has no bfloat16, and loading converts back.
        return {key: each.float() if each.dtype == torch.bfloat16 else each for key, each in tensors.items()}

    def _is_optimiser(self, path: str) -> bool:
        return isinstance(self._stateful[path], Optimizer)

    def load_state_dict(self, state: dict[str, Tensor]) -> list[str]:
        """Return the paths that only one of the algorithm and the checkpoint has."""
        prefix = f"{EXTRA_PREFIX}tensor."
        tensors = {key.removeprefix(prefix): tensor for key, tensor in state.items() if key.startswith(prefix)}
        for path in tensors.keys() & self._tensors.keys():
            if (stored := tensors[path].shape) != (own := self._tensors[path].shape):
                raise RuntimeError(f"{path} has the shape {list(own)}, and {list(stored)} in the checkpoint.")
            self._tensors[path].detach().copy_(tensors[path])
        settings, moments = _stored_json(state, EXTRA_SETTINGS), _stored_json(state, _MOMENTS)
        for path in settings.keys() & self._stateful.keys():
            own_moments = {"state": moments.get(path, {})} if self._is_optimiser(path) else {}
            try:
                self._stateful[path].load_state_dict(settings[path] | own_moments)
            except (ValueError, KeyError) as error:
                raise RuntimeError(f"{path}: {error}") from None
        return [*sorted(settings.keys() ^ self._stateful.keys()), *sorted(tensors.keys() ^ self._tensors.keys())]


def _stored_json(state: dict[str, Tensor], key: str) -> dict[str, Any]:
    return _decoded(json.loads(bytes(state[key].tolist())), state) if key in state else {}


def _members(value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, dict):
        return value.items() if len(value) <= _MAX_LENGTH else ()
    if isinstance(value, list | tuple):
        return enumerate(value) if len(value) <= _MAX_LENGTH else ()
    if isinstance(value, nn.Module):
        return [*value.named_children(), *(each for each in vars(value).items() if each[0] != "_modules")]
    is_users = type(value).__module__.partition(".")[0] not in _LIBRARIES
    return getattr(value, "__dict__", {}).items() if is_users else ()


def _is_data(value: Any) -> bool:
    return value is None or isinstance(value, int | float | str | np.generic | Tensor | Mapping | list | tuple)


def _encoded(value: Any, key: str, tensors: dict[str, Tensor] | None) -> Any:
    """Encode as JSON that keeps tuples and integer keys. Tensors go into `tensors` if given, or else into the JSON.

    A dict's functions and other objects are left out: a scheduler keeps those that it was built with.
    """
    if isinstance(value, Tensor):
        if tensors is None:
            return {"numbers": [value.tolist(), str(value.dtype).removeprefix("torch.")]}
        tensors[key] = value.detach().to_dense()
        return {"tensor": key}
    if isinstance(value, Mapping):
        pairs = [
            [_encoded(name, key, None), _encoded(each, f"{key}.{name}", tensors)]
            for name, each in value.items()
            if _is_data(each)
        ]
        return {"counter" if isinstance(value, Counter) else "dict": pairs}
    if isinstance(value, list | tuple):
        items = [_encoded(each, f"{key}.{index}", tensors) for index, each in enumerate(value)]
        return {"list" if isinstance(value, list) else "tuple": items}
    return value.item() if isinstance(value, np.generic) else value if _is_data(value) else None


def _decoded(value: Any, tensors: dict[str, Tensor]) -> Any:
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "tensor":
        return tensors[content].to(HOST, copy=True)  # the optimiser keeps it and writes to it
    if kind == "numbers":
        return torch.tensor(content[0], dtype=getattr(torch, content[1]))
    if kind in ("counter", "dict"):
        return _CONTAINERS[kind]({_decoded(name, tensors): _decoded(each, tensors) for name, each in content})
    return _CONTAINERS[kind](_decoded(each, tensors) for each in content)
