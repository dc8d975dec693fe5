"""Below autograd: refuses operators whose inputs live apart, and gives results their inputs' device."""

from functools import cache, partial
from typing import NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.devices.simulated.machine import CPU
from tests.devices.simulated.memory import OVERWRITTEN, check_stream, home, label_of, note_copy, settle, tensors_in

_INDEXING = {"index", "index_put", "_index_put_impl"}
_TAKE_HOST_SCALARS = {"fill", "masked_fill", "index_fill", "where", "floor_divide", "_fused_adam", *_INDEXING}
_WAIT = {
    "_local_scalar_dense",
    "equal",
    "nonzero",
    "masked_select",
    "bincount",
    "_unique2",
    "unique_dim",
    "unique_consecutive",
}


class _Traits(NamedTuple):
    name: str
    takes_host_scalars: bool
    random: bool


@cache
def _traits(func):
    name = func.overloadpacket.__name__.rstrip("_")
    in_place_twin = getattr(getattr(torch.ops.aten, name, None), func._overloadname, func)
    pointwise = torch.Tag.pointwise in (*func.tags, *in_place_twin.tags) or name.startswith("_foreach")
    return _Traits(name, pointwise or name in _TAKE_HOST_SCALARS, torch.Tag.nondeterministic_seeded in func.tags)


class Operators(TorchDispatchMode):
    def __init__(self, machine):
        super().__init__()
        self.machine = machine

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # or the first operator imports the compiler, which takes seconds

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, traits = kwargs or {}, _traits(func)
        with torch._C.DisableTorchFunction():
            inputs = tensors_in((*args, *kwargs.values()))
            device = self._place(func, traits, args, inputs) if inputs else self.machine.thread.making_on
            if device == CPU:
                return func(*args, **kwargs)
            run = partial(self._run, func, traits, device, args, kwargs)
            if self.machine.capture is not None:
                result = self.machine.capture.record(func, args, kwargs, run)
            else:
                result = run()
                self.machine.launches[traits.name] += not func.is_view
            outputs = tensors_in((result,))
            for tensor in outputs:
                storage = tensor.untyped_storage()
                if not hasattr(storage, "simulated") and all(storage is not each.untyped_storage() for each in inputs):
                    settle(self.machine, tensor, device)
                self.machine.operators.add((traits.name, tensor.dtype))
            return result

    def _place(self, func, traits, args, inputs):
        machine, labels = self.machine, list(map(label_of, inputs))
        gpus = {label.device for label in labels} - {CPU}
        if not gpus:
            return CPU
        if any(label.overwritten for label in labels):
            raise RuntimeError(OVERWRITTEN)
        if not func.is_view:
            for label in labels:
                if label.side_stream is not None:
                    check_stream(machine, label)
        if traits.name == "copy":
            if args[1].dim() or home(args[1]) != CPU:
                note_copy(machine, args[1], labels[0], non_blocking=len(args) > 2 and args[2])
            return labels[0].device
        on_host = [tensor for tensor, label in zip(inputs, labels, strict=True) if label.device == CPU]
        if traits.name in _INDEXING:
            indices = tensors_in(args[1])
            if any(index.dtype == torch.bool or home(index) == CPU for index in indices):
                machine.wait("indexing by a mask or from the host", inputs[0])
            on_host = [tensor for tensor in on_host if all(tensor is not index for index in indices)]
        if traits.takes_host_scalars:
            written = inputs[0] if func._schema.is_mutable else None
            on_host = [tensor for tensor in on_host if tensor.dim() or tensor is written]
        if torch._C._current_graph_task_id() != -1:
            on_host = []  # autograd makes zeros of its own, which may carry no label
        if len(gpus) > 1 or on_host:
            found = " and ".join(sorted(map(str, gpus | ({CPU} if on_host else set()))))
            raise RuntimeError(f"Expected all tensors to be on the same device: {found} ({func})")
        if traits.name in _WAIT:
            machine.wait(traits.name, inputs[0])
        return gpus.pop()

    def _run(self, func, traits, device, args, kwargs):
        for part, fault in self.machine.faults.items():
            if part in traits.name:
                if isinstance(fault, Exception):
                    raise fault
                return fault(func(*args, **kwargs))
        if not traits.random or kwargs.get("generator") is not None:
            return func(*args, **kwargs)
        host, own = torch.default_generator, self.machine.generator(device)
        saved = host.get_state()
        host.set_state(own.get_state())
        try:
            return func(*args, **kwargs)
        finally:
            own.set_state(host.get_state())
            host.set_state(saved)
