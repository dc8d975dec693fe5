"""Reads and loads the state of an algorithm or a module as arrays, for checkpoints and for other processes."""

import warnings
from collections.abc import Mapping
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from kuberl_trainer.algorithms.base import Algorithm
from kuberl_trainer.algorithms.extra_state import ExtraState
from kuberl_trainer.common.errors import run_error
from kuberl_trainer.common.messages import EXTRA_PREFIX, EXTRA_SETTINGS, RestoreOptions, State, split_shards
from kuberl_trainer.hardware.devices import to_array

_CHECKED_AT_ONCE = 2**20  # isfinite makes temporaries larger than its input
_MOST_NAMES = 8


def live_state(module: nn.Module | Algorithm[Any]) -> dict[str, Tensor]:
    """Return the tensors of a checkpoint without copying them, so the next update changes them."""
    state = module.state_dict()
    return state | ExtraState(module).state_dict() if isinstance(module, Algorithm) else state


def finite_state(module: nn.Module | Algorithm[Any]) -> dict[str, Tensor]:
    """Like `live_state`, but raise if training has diverged."""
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
    extra = {key: tensors.pop(key) for key in state if key.startswith(EXTRA_PREFIX)}
    try:
        module.load_state_dict(tensors)
        if isinstance(module, Algorithm) and (unmatched := ExtraState(module).load_state_dict(extra)):
            names = ", ".join(unmatched[:_MOST_NAMES]) + (" and more" if unmatched[_MOST_NAMES:] else "")
            module.setup.warn(
                "StateNotRestored",
                f"{type(module).__name__} resumes without the earlier state of {names}. Either the checkpoint does not "
                "hold it, or the algorithm does not create it in __init__. Everything else is restored.",
            )
    except RuntimeError as error:
        raise run_error("IncompatibleCheckpoint", f"The checkpoint does not fit the model. {error}") from None


def keys_not_restored(algorithm: Algorithm[Any], options: RestoreOptions) -> set[str]:
    """Return the keys that keep their initial values, because the settings behind them have changed."""
    keys = {key for setting in options.changed_settings for key in algorithm.state_keys_of_setting.get(setting, ())}
    return keys | {EXTRA_SETTINGS} if options.resets_schedulers else keys


def restore(algorithm: Algorithm[Any], state: dict[str, Any], options: RestoreOptions) -> None:
    """Load a whole checkpoint. `state` holds arrays, or the algorithm's own tensors that are already filled."""
    (shared, shards), ranks, keys = split_shards(state), algorithm.collectives, keys_not_restored(algorithm, options)
    initial = {key: tensor for key, tensor in live_state(algorithm).items() if key in keys} if keys else {}
    load_state(algorithm, {**shared, **initial})
    algorithm.load_shards(shards[ranks.rank :: ranks.size])


def as_tensor(value: NDArray[Any] | Tensor, only_read: bool) -> Tensor:
    """Arrays from Ray's object store are read-only. They are copied unless the caller will only read the tensor."""
    if isinstance(value, Tensor):
        return value
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(value if only_read or value.flags.writeable else value.copy())
