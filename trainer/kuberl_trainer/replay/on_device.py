"""Observations that stay on a GPU, behind the indexing of an array. Links and priorities stay on the host."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from kuberl_trainer.hardware.devices import Uploader


class DeviceArray:
    def __init__(self, shape: tuple[int, ...], dtype: str, device: torch.device) -> None:
        self._values, self._uploader = torch.zeros(shape, dtype=getattr(torch, dtype), device=device), Uploader(device)

    def __getitem__(self, slots: NDArray[Any]) -> Tensor:
        with self._uploader.copying() as upload:
            places = upload(slots.astype("int64"))
        return self._values[places]

    def __setitem__(self, slots: NDArray[Any], rows: NDArray[Any]) -> None:
        with self._uploader.copying() as upload:
            places, values = upload(slots.astype("int64")), upload(rows)
        self._values[places] = values
