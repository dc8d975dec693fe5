"""Entering the simulation."""

import ctypes
import sys
import threading
from contextlib import ExitStack, contextmanager
from unittest import mock

import torch
import torch.distributed as dist

from tests.devices.simulated import libraries
from tests.devices.simulated.calls import Calls
from tests.devices.simulated.graphs import CudaGraphs, RecordedGraph
from tests.devices.simulated.machine import Machine, Stream, gpu
from tests.devices.simulated.operators import Operators

RESERVED_BYTES, USED_BYTES = 2**28, 2**30
_is_autocast_enabled = torch.is_autocast_enabled


@contextmanager
def simulated_cuda(gpus, **software):
    """For this thread and those that start meanwhile. `gpus` is a count or a list. Gives the Machine."""
    machine = Machine([gpu(index) for index in range(gpus)] if isinstance(gpus, int) else gpus, **software)
    nccl, graphs, run_thread = libraries.Nccl(machine), CudaGraphs(machine), threading.Thread._bootstrap_inner

    def run_simulated(thread):
        with Calls(machine), Operators(machine):
            run_thread(thread)

    with ExitStack() as stack:
        for patch in (
            mock.patch.multiple(torch.cuda, **_cuda_functions(machine)),
            mock.patch.multiple(
                torch, Generator=_generator_class(machine), autocast=_HostAutocast, compile=graphs.compile
            ),
            mock.patch.object(torch, "is_autocast_enabled", _is_host_autocast_enabled),
            mock.patch.object(torch.compiler, "cudagraph_mark_step_begin", graphs.mark_step_begin),
            mock.patch.object(torch.nn.RNNBase, "flatten_parameters", libraries.flatten_parameters),
            mock.patch.multiple(dist, init_process_group=nccl.init_process_group, all_reduce=nccl.all_reduce),
            mock.patch.object(torch.version, "cuda", machine.runtime),
            mock.patch.object(torch.backends.cudnn, "is_acceptable", return_value=False),
            mock.patch.object(ctypes, "CDLL", libraries.library_loader(machine)),
            mock.patch.object(threading.Thread, "_bootstrap_inner", run_simulated),
            _standing_in("pynvml", libraries.nvml(machine)),
            Calls(machine),
            Operators(machine),
        ):
            stack.enter_context(patch)
        yield machine


@contextmanager
def _standing_in(name, module):
    real, sys.modules[name] = sys.modules.get(name), module
    try:
        yield
    finally:
        del sys.modules[name]
        if real is not None:
            sys.modules[name] = real


def _cuda_functions(machine):
    def set_device(device):
        machine.thread.device = machine.resolve(device).index

    def properties(device=None):
        return machine.visible[machine.resolve(device).index]

    def seed_all(seed):
        for index in range(len(machine.visible)):
            machine.generator(machine.resolve(index)).manual_seed(seed)

    @contextmanager
    def on_stream(stream):
        outer, machine.thread.stream = machine.thread.stream, stream
        try:
            yield
        finally:
            machine.thread.stream = outer

    return {
        "_lazy_init": lambda: None,
        "device_count": lambda: len(machine.visible),
        "current_device": lambda: machine.thread.device,
        "set_device": set_device,
        "get_device_properties": properties,
        "get_arch_list": lambda: list(machine.architectures),
        "manual_seed": lambda seed: machine.generator(machine.resolve()).manual_seed(seed),
        "manual_seed_all": seed_all,
        "Stream": lambda device=None: Stream(),
        "current_stream": lambda device=None: machine.stream,
        "stream": on_stream,
        "CUDAGraph": lambda: RecordedGraph(machine),
        "graph": RecordedGraph.capturing,
        "synchronize": lambda device=None: machine.wait("synchronize", torch.empty(0)),
        "set_sync_debug_mode": lambda mode: setattr(machine, "refuses_waits", mode == "error"),
        "memory_reserved": lambda device=None: RESERVED_BYTES,
        "mem_get_info": lambda device=None: ((total := properties(device).total_memory) - USED_BYTES, total),
    }


def _generator_class(machine):
    class Generator(torch._C.Generator):
        def __new__(cls, device="cpu"):
            generator = super().__new__(cls)
            generator.place = machine.resolve(device)
            return generator

        @property
        def device(self):
            return self.place

    return Generator


def _is_host_autocast_enabled(device_type="cuda"):
    return _is_autocast_enabled("cpu")


class _HostAutocast(torch.autocast):
    """The host's lists of operators stand in for CUDA's, which differ a little."""

    def __init__(self, device_type, *args, **kwargs):
        super().__init__("cpu", *args, **kwargs)
