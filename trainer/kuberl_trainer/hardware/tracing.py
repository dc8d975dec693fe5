"""Records the operators that a function runs, including its backward pass and its optimiser step, as one graph."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from operator import getitem
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, UntypedStorage, fx

from kuberl_trainer.hardware.torch_private import DispatchMode, map_tensors, tensors_in

_aten = torch.ops.aten
_WAITS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_tracing = ContextVar("tracing", default=False)


class Trace(NamedTuple):
    """`graph(*buffers)` repeats what the function did. It returns nothing, and changes the buffers in place."""

    graph: fx.GraphModule
    buffers: list[Tensor]
    """A flat view of each block of memory that the function used and did not allocate, such as the weights."""
    draws: list[Callable[[], object]]
    """Call each before the graph. They fill buffers with random numbers from generators of the function's own."""
    inputs: list[object]
    """The address of each buffer that no draw fills, and the arguments of each draw."""
    obstacle: str
    """Why the graph may not repeat the function, or an empty string."""

    def differs_from(self, other: "Trace") -> bool:
        return self.graph.code != other.graph.code or self.inputs != other.inputs


def is_tracing() -> bool:
    return _tracing.get()


def traced(function: Callable[[], None], device: torch.device) -> Trace:
    """Run the function once, with its usual effects, and return what it did.

    torch's own tracers take each parameter as a separate input. Here, parameters are views of an optimiser's flat
    buffer, and the compiler refuses inputs that overlap and are written to.
    """
    token = _tracing.set(True)
    try:
        with _Tracer(device) as tracer:
            function()
    finally:
        _tracing.reset(token)
    tracer.graph.output(None)
    if others := {str(each.device) for each in (*tracer.buffers, *tracer.placed)} - {str(device)}:
        tracer.obstacle = f"it uses tensors on {min(others)}, as well as on {device}"
    kept = [each.data_ptr() for each in tracer.buffers if each.data_ptr() not in tracer.draws]
    draws, inputs = list(tracer.draws.values()), [*kept, *tracer.draw_arguments]
    return Trace(fx.GraphModule({}, tracer.graph), tracer.buffers, draws, inputs, tracer.obstacle)


@dataclass
class _Memory:
    """The graph's nodes for the tensors that share one block of memory."""

    whole: fx.Node
    dtype: torch.dtype
    views: dict[tuple[Any, ...], fx.Node] = field(default_factory=dict)


def _layout(tensor: Tensor) -> tuple[Any, ...]:
    return tuple(tensor.shape), tensor.stride(), tensor.storage_offset(), tensor.dtype


class _Tracer(DispatchMode):  # type: ignore[misc]
    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.graph, self.obstacle, self._device = fx.Graph(), "", device
        self.buffers: list[Tensor] = []
        self.draws: dict[int, Callable[[], object]] = {}  # by the address that each fills
        self.draw_arguments: list[object] = []
        self.placed: list[Tensor] = []  # an empty tensor on each device that an operator named
        self._memory: WeakKeyDictionary[UntypedStorage, _Memory] = WeakKeyDictionary()

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.obstacle:
            return func(*args, **kwargs)
        if kwargs.get("generator") is not None:
            return self._draw(func, args, kwargs)
        if func is _aten.lift_fresh.default:
            self.obstacle = "it makes a tensor from Python data. Make that tensor once, in __init__"
        recorded_args, recorded_kwargs = map_tensors(self._node_of, (tuple(args), kwargs))
        if _needs_the_host(func, args):
            self.obstacle = f"it reads a tensor's values in Python, or makes a shape from them ({func})"
        result = func(*args, **kwargs)
        if "device" in kwargs:
            recorded_kwargs["device"] = self._device
            self.placed.append(result.new_empty(0))
        self._remember(result, self.graph.call_function(func, recorded_args, recorded_kwargs))
        return result

    def _draw(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """The compiler cannot call a generator, so its numbers are drawn beforehand, and the graph reads them."""
        result, in_place = func(*args, **kwargs), func.overloadpacket.__name__.endswith("_")
        parameters = args[1:] if in_place else args
        if tensors_in((parameters, kwargs)):
            self.obstacle = f"it passes both a tensor and a generator to {func}. Draw with torch.rand or torch.randn"
            return result
        self.draw_arguments.append((func, parameters, kwargs | {"generator": kwargs["generator"].initial_seed()}))
        drawn, call = torch.empty_like(result), self.graph.call_function
        if in_place:
            self.draws[drawn.data_ptr()] = partial(func, drawn, *parameters, **kwargs)
            self._remember(result, call(_aten.copy_.default, (self._node_of(result), self._node_of(drawn))))
        else:
            self.draws[drawn.data_ptr()] = lambda: drawn.copy_(func(*args, **kwargs | {"device": drawn.device}))
            self._remember(result, call(_aten.clone.default, (self._node_of(drawn),)))
        return result

    def _remember(self, result: Any, node: fx.Node) -> None:
        if isinstance(result, Tensor):
            memory = self._memory.setdefault(result.untyped_storage(), _Memory(node, result.dtype))
            memory.views[_layout(result)] = node
        elif isinstance(result, tuple | list):
            for index, item in enumerate(result):
                self._remember(item, self.graph.call_function(getitem, (node, index)))

    def _node_of(self, tensor: Tensor) -> fx.Node:
        memory = self._memory.get(tensor.untyped_storage()) or self._new_buffer(tensor)
        if (layout := _layout(tensor)) in memory.views:
            return memory.views[layout]
        if tensor.dtype != memory.dtype:
            self.obstacle = "it reads the same memory as two types"
        (shape, strides, start, _), call = layout, self.graph.call_function
        if memory.whole.op == "placeholder" and tensor.is_contiguous():  # the compiler optimises slices better
            stretch = call(_aten.slice.Tensor, (memory.whole, 0, start, start + tensor.numel()))
            memory.views[layout] = call(_aten.view.default, (stretch, shape))
        else:
            memory.views[layout] = call(_aten.as_strided.default, (memory.whole, shape, strides, start))
        return memory.views[layout]

    def _new_buffer(self, tensor: Tensor) -> _Memory:
        storage = tensor.untyped_storage()
        with self.graph.inserting_before():  # arguments come first in a graph, so the newest is the first of them
            node = self.graph.placeholder(f"buffer_{len(self.buffers)}")
        self.buffers.insert(0, tensor.detach().as_strided((storage.nbytes() // tensor.element_size(),), (1,), 0))
        self._memory[storage] = _Memory(node, tensor.dtype)
        return self._memory[storage]


def _needs_the_host(func: Any, args: Sequence[Any]) -> bool:
    if func is _aten.index.Tensor:  # its shape depends on values only if an index is a mask
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    return not _WAITS.isdisjoint(func.tags)
