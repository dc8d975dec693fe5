"""Chooses a process's device, and moves data to it. All other code is given its `torch.device` from here."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kuberl_api.sizes import counted
from kuberl_trainer.common.errors import run_error

HOST = torch.device("cpu")
GPU_UNAVAILABLE = "GPUUnavailable"


def claim_device(gpu: int | None, wanted: int) -> torch.device:
    """Select and return GPU number `gpu` of the `wanted` that should be visible, or the CPU if `gpu` is None."""
    if gpu is None:
        return HOST
    require_gpus(wanted)
    device = torch.device("cuda", gpu)
    torch.cuda.set_device(device)
    return device


def require_gpus(wanted: int) -> None:
    if (visible := torch.cuda.device_count()) < wanted:
        raise run_error(
            GPU_UNAVAILABLE, f"The job asks for {counted(wanted, 'GPU')} here, but {_explain_shortage(visible)}"
        )


def _explain_shortage(visible: int) -> str:
    if visible:
        return (
            f"sees only {visible}. Lower gpusPerPod. Time-sliced replicas of one GPU, and MIG slices, "
            "count as one in a container: use more pods with one each."
        )
    if torch.version.cuda is None and torch.version.hip is None:
        return f"torch {torch.__version__} is a CPU build. Use the CUDA image or build, or run with --cpu."
    return "sees none. Check the driver, the device plugin and the pod's runtimeClassName, or run with --cpu."


def identify(device: torch.device) -> tuple[str | None, str | None]:
    """Return the GPU's UUID and model name, or two Nones for the CPU."""
    if device == HOST:
        return None, None
    properties = torch.cuda.get_device_properties(device)
    return f"GPU-{properties.uuid}", properties.name


def seed_generators(device: torch.device, seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    if device != HOST:
        torch.cuda.manual_seed(seed)


def use_precision(precision: str) -> None:
    # By default, cuDNN would run convolutions in tf32.
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision != "fp32"


def to_array(tensor: Tensor) -> NDArray[Any]:
    return tensor.detach().cpu().numpy()


def to_tensor(array: NDArray[Any], device: torch.device) -> Tensor:
    """Return the array as a tensor. A read-only array, as from Ray's object store, is copied first."""
    return torch.from_numpy(array if array.flags.writeable else np.array(array)).to(device)


def queue_copy(tensor: Tensor, device: torch.device) -> Tensor:
    """Return the tensor on `device`. A copy to a GPU goes through pinned memory, so that the host does not wait."""
    if device == HOST or tensor.device != HOST:
        return tensor.to(device)
    return tensor.contiguous().pin_memory().to(device, non_blocking=True)


class Uploader:
    """Copies arrays to a GPU from pinned memory, on a stream of its own, while earlier updates still compute."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = None if device == HOST else torch.cuda.Stream(device)

    @contextmanager
    def copying(self) -> Iterator[Callable[[NDArray[Any]], Tensor]]:
        if self._stream is None:
            yield lambda array: to_tensor(array, HOST)
            return
        compute_stream = torch.cuda.current_stream(self._device)

        def upload(array: NDArray[Any]) -> Tensor:
            pinned = torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), pin_memory=True)
            pinned.numpy()[...] = array
            tensor = pinned.to(self._device, non_blocking=True)
            tensor.record_stream(compute_stream)
            return tensor

        with torch.cuda.stream(self._stream):
            yield upload
        compute_stream.wait_stream(self._stream)

    def nested(self, batch: Any) -> Any:
        """Copy arrays to the device as tensors. They may be nested in dicts and named tuples."""

        def send(value: Any, upload: Callable[[NDArray[Any]], Tensor]) -> Any:
            if isinstance(value, tuple):
                return type(value)(*(send(item, upload) for item in value))
            if isinstance(value, dict):
                return {key: send(item, upload) for key, item in value.items()}
            return value if isinstance(value, Tensor) else upload(value)

        with self.copying() as upload:
            return send(batch, upload)
