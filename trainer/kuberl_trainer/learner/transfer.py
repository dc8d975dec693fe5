"""A rank's side of moving a checkpoint in pieces: out of its live tensors, and back into them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kuberl_trainer.algorithms.state import as_tensor
from kuberl_trainer.common.pieces import Outline, Pending, pending_keys
from kuberl_trainer.hardware.devices import to_array

Values = NDArray[Any] | Tensor


def _described(values: Values) -> Pending:
    dtype = to_array(values.new_empty(0)).dtype if isinstance(values, Tensor) else values.dtype
    return Pending(tuple(values.shape), dtype.str)


def _copied(values: Values) -> NDArray[Any]:
    return (to_array(values) if isinstance(values, Tensor) else values).copy()


class Outgoing:
    """A state that is being sent. No update may run until every piece is fetched, and each can be fetched once."""

    def __init__(self, state: Mapping[str, Values]) -> None:
        pending = pending_keys({key: values.nbytes for key, values in state.items()})
        self.outline: Outline = {key: (_described if key in pending else _copied)(each) for key, each in state.items()}
        self._flat = {key: state[key].reshape(-1) for key in pending}

    def piece(self, key: str, span: slice) -> NDArray[Any]:
        flat = self._flat[key] if span.stop < len(self._flat[key]) else self._flat.pop(key)
        return _copied(flat[span])


class Incoming:
    """Pieces go straight into the tensors of `live` that match. `finish` gets the whole state afterwards."""

    def __init__(self, outline: Outline, live: Mapping[str, Tensor], finish: Callable[[dict[str, Any]], None]) -> None:
        self._finish, self._state = finish, dict[str, Values]()
        for key, entry in outline.items():
            if not isinstance(entry, Pending):
                self._state[key] = entry.copy()
            elif key in live and live[key].is_contiguous() and _described(live[key]) == entry:
                self._state[key] = live[key].detach()
            else:  # it takes no memory until it is written, and another rank's shard never is
                self._state[key] = np.empty(entry.shape, entry.dtype)

    def take(self, key: str, span: slice, piece: NDArray[Any]) -> None:
        flat = self._state[key].reshape(-1)
        if isinstance(flat, torch.Tensor):
            flat[span] = as_tensor(piece, only_read=True)
        else:
            flat[span] = piece

    def finish(self) -> None:
        self._finish(self._state)
