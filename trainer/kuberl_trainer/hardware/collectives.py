"""What ranks do together. Every call has a deadline, and all ranks must make the same calls in the same order."""

import os
import socket
from collections.abc import Sequence
from datetime import timedelta
from tempfile import TemporaryDirectory
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import FileStore, PrefixStore, Store, TCPStore

from kuberl_trainer.common import SCRATCH_VARIABLE
from kuberl_trainer.common.errors import COLLECTIVE_FAILED, blamed_on
from kuberl_trainer.common.heartbeat import HEARTBEAT, Timeout


class Collectives:
    """A rank that is alone."""

    rank, size, backend = 0, 1, "none"

    def sum(self, tensor: Tensor) -> Tensor:
        """In place."""
        return tensor

    def mean(self, tensor: Tensor) -> Tensor:
        """In place."""
        return self.sum(tensor).div_(self.size) if self.size > 1 else tensor

    def broadcast(self, tensor: Tensor) -> None:
        if self.size > 1:
            tensor.copy_(self.sum(tensor.clone() if self.rank == 0 else torch.zeros_like(tensor)))

    def gather(self, numbers: Sequence[float]) -> list[list[float]]:
        """Each number as every rank has it. This runs between the hosts, and never waits for a device."""
        HEARTBEAT.beat()
        return [[number] for number in numbers]


class Rendezvous:
    """Where ranks find one another. Its host keeps it, and each rank passes its `place` to `join_rendezvous`."""

    def __init__(self, address: str, seconds: float, one_machine: bool) -> None:
        self.place: tuple[str, int] | str
        if one_machine:  # a TCPStore looks each client's address up in DNS, even a loopback one
            self._directory = TemporaryDirectory(dir=os.environ.get(SCRATCH_VARIABLE))
            self.place = f"{self._directory.name}/meeting"
            return
        # Left to itself, the store would listen on every interface.
        listener = socket.create_server((address, 0), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
        self.place = address, port = address, listener.getsockname()[1]
        deadline, handle = timedelta(seconds=seconds), listener.detach()
        self._server = TCPStore(address, port, None, True, deadline, wait_for_workers=False, master_listen_fd=handle)


def join_rendezvous(place: tuple[str, int] | str, seconds: float) -> Store:
    deadline = timedelta(seconds=seconds)
    with blamed_on(COLLECTIVE_FAILED, retryable=True):
        store = FileStore(place, -1) if isinstance(place, str) else TCPStore(*place, timeout=deadline)
    store.set_timeout(deadline)
    return store


class ProcessGroup(Collectives):
    """Several ranks. Tensors go over NCCL if `nccl_device` is given, and otherwise over gloo, by way of the host."""

    def __init__(
        self,
        store: Store,
        rank: int,
        size: int,
        address: str,
        seconds: float,
        nccl_device: torch.device | None = None,
    ) -> None:
        self.rank, self.size, self.backend = rank, size, "gloo" if nccl_device is None else "nccl"
        deadline = timedelta(seconds=seconds)
        gloo: Any = dist.ProcessGroupGloo
        options = gloo._Options()
        # By default gloo binds whatever the host's name resolves to, which need not be the pod's address.
        options._devices, options._timeout, options._threads = [gloo.create_device(hostname=address)], deadline, 1
        with blamed_on(COLLECTIVE_FAILED, retryable=True):
            self._hosts = gloo(PrefixStore("hosts", store), rank, size, options)
            if nccl_device is not None:
                own = PrefixStore("devices", store)
                dist.init_process_group(
                    "nccl", store=own, rank=rank, world_size=size, timeout=deadline, device_id=nccl_device
                )

    def sum(self, tensor: Tensor) -> Tensor:
        # A rank that waits here is not the one that hangs, and the wait has a deadline of its own.
        with blamed_on(COLLECTIVE_FAILED, retryable=True), HEARTBEAT.within(Timeout()):
            if tensor.device.type == "cpu":
                self._hosts.allreduce([tensor]).wait()
            elif self.backend == "nccl":
                dist.all_reduce(tensor)
            else:
                tensor.copy_(self.sum(tensor.cpu()))
        return tensor

    def gather(self, numbers: Sequence[float]) -> list[list[float]]:
        table = torch.zeros(len(numbers), self.size, dtype=torch.float64)
        table[:, self.rank] = torch.tensor(numbers, dtype=torch.float64)
        return self.sum(table).tolist()
