"""A module's state as arrays, which is how it crosses processes and enters checkpoints."""

import warnings
from collections.abc import Mapping
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from kuberl_trainer.algorithms.base import Algorithm
from kuberl_trainer.algorithms.extra_state import ExtraState
from kuberl_trainer.common.errors import run_error
from kuberl_trainer.common.messages import EXTRA_PREFIX, State
from kuberl_trainer.hardware.devices import to_array

_CHECKED_AT_ONCE = 2**20  # isfinite makes temporaries larger than its input
_MOST_NAMES = 8


def live_state(module: nn.Module | Algorithm[Any]) -> dict[str, Tensor]:
    """Return the tensors of a checkpoint without copying them, so the next update changes them."""
    state = module.state_dict()
    return state | ExtraState(module).state_dict() if isinstance(module, Algorithm) else state


def finite_state(module: nn.Module | Algorithm[Any]) -> dict[str, Tensor]:
    """As `live_state`, but raises if training has diverged."""
    state = live_state(module)
    for key, tensor in state.items():
        if not all(part.isfinite().all() for part in tensor.reshape(-1).split(_CHECKED_AT_ONCE)):
            raise run_error("Diverged", f"{key} holds a NaN or an infinity, so it was not stored.", retryable=True)
    return state


def read_state(module: nn.Module | Algorithm[Any]) -> State:
    return {key: to_array(tensor).copy() for key, tensor in finite_state(module).items()}


@torch.no_grad()
def load_state(module: nn.Module | Algorithm[Any], state: Mapping[str, NDArray[Any] | Tensor]) -> None:
    # torch's own loading only reads. A user's load_state_dict may keep a tensor and write to it later.
    only_reads = type(module).load_state_dict.__module__.startswith(("torch.", "kuberl_trainer."))
    tensors = {key: as_tensor(value, only_reads) for key, value in state.items()}
    held = {key: tensors.pop(key) for key in state if key.startswith(EXTRA_PREFIX)}
    try:
        module.load_state_dict(tensors)
        if isinstance(module, Algorithm) and (unmatched := ExtraState(module).load_state_dict(held)):
            names = ", ".join(unmatched[:_MOST_NAMES]) + (" and more" if unmatched[_MOST_NAMES:] else "")
            module.setup.warn(
                "StateNotRestored",
                f"{type(module).__name__} resumes without the earlier state of {names}. Either the checkpoint does not "
                "hold it, or the algorithm does not create it in __init__. Everything else is restored.",
            )
    except RuntimeError as error:
        raise run_error("IncompatibleCheckpoint", f"The checkpoint does not fit the model. {error}") from None


def as_tensor(value: NDArray[Any] | Tensor, only_read: bool) -> Tensor:
    """Arrays from Ray's object store are read-only. They are copied unless the caller will only read the tensor."""
    if isinstance(value, Tensor):
        return value
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(value if only_read or value.flags.writeable else value.copy())
