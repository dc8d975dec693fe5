"""Stand-ins for torch.cuda.CUDAGraph, and for torch.compile with the rules by which its CUDA graphs reuse memory.

Nothing is compiled. The rules are those of `CUDAGraphTreeManager` in `torch/_inductor/cudagraph_trees.py`.
"""

from contextlib import contextmanager
from dataclasses import dataclass, field
from types import SimpleNamespace
from unittest import mock

import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.devices.simulated.memory import OVERWRITTEN, home, label_of, tensors_in


class RecordedGraph:
    """A replay repeats the captured operators on the same memory, with the same Python numbers, and no Python code."""

    def __init__(self, machine):
        self._machine, self._calls, self._before = machine, [], {}

    @contextmanager
    def capturing(self, stream, capture_error_mode):
        """CUDA runs nothing while it captures. Here the operators must run, so their effects are undone."""
        machine = self._machine
        generator = machine.generator(machine.resolve())
        random_state, refused, outer = generator.get_state(), machine.refuses_waits, machine.thread.stream
        machine.capture, machine.refuses_waits, machine.thread.stream = self, True, stream
        try:
            yield
        finally:
            machine.capture, machine.refuses_waits, machine.thread.stream = None, refused, outer
            generator.set_state(random_state)
            with _disable_current_modes(), torch._C.DisableTorchFunction():
                for storage, before in self._before.items():
                    storage.copy_(before)

    def record(self, func, args, kwargs, run):
        for tensor in tensors_in((*args, *kwargs.values())):
            if (storage := tensor.untyped_storage()) not in self._before:
                self._before[storage] = storage.clone()
        result = run()
        if not func.is_view:
            self._calls.append((run, tensors_in((result,))))
        return result

    def replay(self):
        self._machine.graph_replays += 1
        with _disable_current_modes(), torch._C.DisableTorchFunction(), torch.no_grad():
            for run, outputs in self._calls:
                for kept, new in zip(outputs, tensors_in((run(),)), strict=True):
                    kept.copy_(new)


@dataclass
class _Generation:
    """The calls whose outputs and saved tensors are alive together."""

    outputs: list = field(default_factory=list)
    overwritten: bool = False


class CudaGraphs:
    def __init__(self, machine):
        self._machine, self._generation = machine, _Generation()
        self._backward_pending = False  # torch has one flag for all calls, which any backward pass clears
        self._steps_are_marked = self._step_began = False

    def mark_step_begin(self):
        self._steps_are_marked = self._step_began = True

    def compile(self, function, *, backend="inductor", mode=None, **options):
        if mode != "reduce-overhead" and not _asks_for_cuda_graphs(backend):
            return function
        return lambda *args, **kwargs: self._replay(function, args, kwargs)

    def _replay(self, function, args, kwargs):
        self._machine.graph_replays += 1
        if self._step_began if self._steps_are_marked else not self._backward_pending:
            self._begin_generation()
        generation = self._generation

        def read_saved(tensor):
            self._backward_pending = False
            if generation.overwritten:
                raise RuntimeError(OVERWRITTEN)
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, read_saved):
            result = tree_map_only(torch.Tensor, torch.Tensor.clone, function(*args, **kwargs))
        outputs = [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor) and home(leaf).type == "cuda"]
        generation.outputs += map(label_of, outputs)
        self._backward_pending |= any(output.requires_grad for output in outputs)
        return result

    def _begin_generation(self):
        for memory in (self._generation, *self._generation.outputs):
            memory.overwritten = True
        self._generation, self._step_began = _Generation(), False


def _asks_for_cuda_graphs(backend):
    """Calls a backend of the caller's own, and sees which settings it passes to Inductor."""
    if not callable(backend):
        return False
    settings = {}
    with mock.patch("torch._dynamo.lookup_backend") as lookup:
        lookup.return_value = lambda graph, inputs, config_patches=(): settings.update(config_patches)
        backend(SimpleNamespace(forward=None), [])
    return settings.get("triton.cudagraphs", False)
