"""A module's state as arrays, which is how it crosses processes and enters checkpoints."""

from typing import Any

import torch
from torch import nn

from kuberl_trainer.algorithms.base import Algorithm
from kuberl_trainer.devices import HOST, to_array, to_tensor
from kuberl_trainer.failures import run_error
from kuberl_trainer.messages import State


def read_state(module: nn.Module | Algorithm[Any]) -> State:
    state = module.state_dict()
    if broken := [key for key, tensor in state.items() if not tensor.isfinite().all()]:
        raise run_error("Diverged", f"{broken[0]} holds a NaN or an infinity, so it was not stored.", retryable=True)
    return {key: to_array(tensor).copy() for key, tensor in state.items()}


@torch.no_grad()
def load_state(module: nn.Module | Algorithm[Any], state: State) -> None:
    try:
        module.load_state_dict({key: to_tensor(array, HOST) for key, array in state.items()})
    except RuntimeError as error:
        raise run_error("IncompatibleCheckpoint", f"The checkpoint does not fit the model. {error}") from None
