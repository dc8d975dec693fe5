"""The one place that names a device. Everything else is handed the `torch.device` that this module gives."""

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
    """The `gpu`th of the `wanted` cards that this process should see, whatever the host calls them."""
    if gpu is None:
        return HOST
    require_gpus(wanted)
    device = torch.device("cuda", gpu)
    torch.cuda.set_device(device)
    return device


def require_gpus(wanted: int) -> None:
    if (visible := torch.cuda.device_count()) < wanted:
        raise run_error(GPU_UNAVAILABLE, f"The job asks for {counted(wanted, 'GPU')} here, but {_shortage(visible)}")


def _shortage(visible: int) -> str:
    if visible:
        return (
            f"sees only {visible}. Lower gpusPerPod. Time-sliced replicas of one card, and MIG slices, "
            "count as one in a container: use more pods with one each."
        )
    if torch.version.cuda is None and torch.version.hip is None:
        return f"torch {torch.__version__} is a CPU build. Use the CUDA image or build, or run with --cpu."
    return "sees none. Check the driver, the device plugin and the pod's runtimeClassName, or run with --cpu."


def identify(device: torch.device) -> tuple[str | None, str | None]:
    """The card's UUID and model."""
    if device == HOST:
        return None, None
    card = torch.cuda.get_device_properties(device)
    return f"GPU-{card.uuid}", card.name


def seed_generators(device: torch.device, seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    if device != HOST:
        torch.cuda.manual_seed(seed)


def use_precision(precision: str) -> None:
    # cuDNN would otherwise run convolutions in tf32 unasked.
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision != "fp32"


def to_array(tensor: Tensor) -> NDArray[Any]:
    return tensor.detach().cpu().numpy()


def to_tensor(array: NDArray[Any], device: torch.device) -> Tensor:
    """Arrays from Ray's object store are read-only, which tensors cannot be."""
    return torch.from_numpy(array if array.flags.writeable else np.array(array)).to(device)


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
        computing = torch.cuda.current_stream(self._device)

        def upload(array: NDArray[Any]) -> Tensor:
            pinned = torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), pin_memory=True)
            pinned.numpy()[...] = array
            tensor = pinned.to(self._device, non_blocking=True)
            tensor.record_stream(computing)
            return tensor

        with torch.cuda.stream(self._stream):
            yield upload
        computing.wait_stream(self._stream)
