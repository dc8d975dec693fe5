"""Measures a rank's GPU."""

import logging
from importlib import import_module
from typing import Any

import torch

from kuberl_trainer.common.messages import GpuUse
from kuberl_trainer.hardware.devices import identify

log = logging.getLogger(__name__)


class GpuMeter:
    """Reads a GPU's utilisation and memory use, without waiting for any kernel."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._handle: Any = None
        try:
            self._nvml = import_module("pynvml")
            self._nvml.nvmlInit()
            # By UUID, since NVML numbers the GPUs without regard to CUDA_VISIBLE_DEVICES.
            self._handle = self._nvml.nvmlDeviceGetHandleByUUID(identify(device)[0])
        except Exception as error:  # a missing metric must not end a run
            log.warning("GPU utilisation is not reported, since NVML cannot read %s: %s", device, error)

    def read(self) -> GpuUse:
        free, total = torch.cuda.mem_get_info(self._device)
        return GpuUse(self._utilization(), torch.cuda.memory_reserved(self._device), total - free, total)

    def _utilization(self) -> float | None:
        if self._handle is None:
            return None
        try:
            return float(self._nvml.nvmlDeviceGetUtilizationRates(self._handle).gpu) / 100
        except self._nvml.NVMLError:
            return None
