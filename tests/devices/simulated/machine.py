"""The simulated host: its GPUs and software, and what was done with them."""

import os
import threading
import uuid
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

CPU = torch.device("cpu")


@dataclass
class Gpu:
    """With the fields of torch's device properties."""

    uuid: uuid.UUID
    name: str = "Simulated GPU"
    major: int = 9
    minor: int = 0
    total_memory: int = 80 * 2**30


def gpu(index, host="", **properties):
    return Gpu(uuid.uuid5(uuid.NAMESPACE_OID, f"{host}/{index}"), **properties)


class Wait(NamedTuple):
    cause: str
    shape: tuple[int, ...]


class Stream(torch.Stream):
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __new__(cls):
        return super().__new__(cls, CPU)  # by default, a CUDA build of torch would ask the real driver for a stream

    def __init__(self):
        self.issued = 0
        self.awaited = {}  # how much of each other stream's work comes before this one's

    def wait_stream(self, other):
        self.awaited[other] = other.issued


class _Thread(threading.local):
    device = 0
    stream = None
    making_on = CPU  # where tensors that are made from nothing belong


@dataclass
class Machine:
    gpus: list[Gpu]
    driver: int | None = 13000
    runtime: str = "13.0"
    architectures: tuple[str, ...] = ("sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120")
    faults: dict = field(default_factory=dict)
    """By part of an operator's name: an error to raise on a GPU, or a function that spoils the result.

    `nccl_start` is a function that runs as NCCL starts."""

    def __post_init__(self):
        self.waits, self.refuses_waits = [], False
        self.graph_replays, self.capture = 0, None
        self.launches = Counter()  # of each operator that ran on a GPU, outside the captured graphs
        self.touched = set()  # the local devices that have held a tensor
        self.operators = set()  # the name and the result's type of each that ran on a GPU
        self.thread, self.default_stream = _Thread(), Stream()
        self._generators = {}

    @property
    def visible(self):
        """As CUDA does, this stops at the first entry that names no GPU."""
        if (text := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
            return self.gpus
        found = []
        for name in text.split(","):
            named = [
                each
                for index, each in enumerate(self.gpus)
                if name == str(index) or (name.startswith("GPU-") and f"GPU-{each.uuid}".startswith(name))
            ]
            if len(named) != 1:
                break
            found += named
        return found

    @property
    def stream(self):
        return self.thread.stream or self.default_stream

    def resolve(self, device=None):
        if device is None or isinstance(device, int):
            device = "cuda" if device is None else f"cuda:{device}"
        device = torch.device(device)
        if device.type != "cuda":
            return device
        index = self.thread.device if device.index is None else device.index
        if index >= len(self.visible):
            raise RuntimeError("CUDA error: invalid device ordinal")
        return torch.device("cuda", index)

    def generator(self, device):
        """Unseeded until it is seeded, so that seeding only the host shows."""
        if device not in self._generators:
            self._generators[device] = torch._C.Generator()
            self._generators[device].seed()
        return self._generators[device]

    def wait(self, cause, tensor):
        if self.refuses_waits:
            raise RuntimeError(f"called a synchronizing CUDA operation ({cause})")
        self.waits.append(Wait(cause, tuple(tensor.shape)))
