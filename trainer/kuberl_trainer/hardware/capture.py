"""Replays a function, such as a whole update, as one compiled graph. On a GPU, that is one CUDA graph.

Its arguments are copied into buffers that never move. For each shape of the arguments, the calls go like this:

1. The first runs as usual, and may allocate what later calls reuse.
2. The next two are traced. They must run the same operators on the same memory.
3. From then on, the compiled trace runs in place of the function's Python code.
"""

import gc
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from functools import partial
from typing import Any
from weakref import ref

import torch
from torch import Tensor

from kuberl_trainer.hardware.compile import MOST_GRAPHS, Compiler
from kuberl_trainer.hardware.devices import HOST
from kuberl_trainer.hardware.torch_private import map_tensors, tensors_in, times_written
from kuberl_trainer.hardware.tracing import Trace, traced

_host_actions: ContextVar[list[Callable[[], None]]] = ContextVar("host_actions")


def on_host(action: Callable[[], None]) -> None:
    """Call `action` now. Within a captured update, also call it after each replay, which runs no other Python code."""
    _host_actions.get([]).append(action)
    action()


def is_capturable(part: object) -> bool:
    """A user's class must say that it is, since Python code of its own would not run in a replay."""
    return bool(getattr(part, "capturable", type(part).__module__.startswith(("kuberl_trainer.", "torch."))))


class CapturedFunction:
    """Calls `function`, which returns a tensor or None. If it cannot be captured, it warns and calls it as it is."""

    def __init__(self, function: Callable[..., Tensor | None], compiler: Compiler, name: str = "the update") -> None:
        self._function, self._compiler, self._name = function, compiler, name
        self._variants: dict[Hashable, _Variant] = {}
        self._gave_up = False

    def __call__(self, branches: Hashable, *args: Any) -> Tensor | None:
        """`branches` holds the Python values that decide which operators the function runs."""
        if self._gave_up:
            return self._function(*args)
        key = branches, args and repr(map_tensors(lambda tensor: (tensor.shape, tensor.dtype), args))
        if key not in self._variants:
            self._variants[key] = _Variant(self._function, args, self._compiler, self._name)
        result = self._variants[key].run(args)
        if len(self._variants) > MOST_GRAPHS:
            self._give_up(f"its shapes and branches() came in more than {MOST_GRAPHS} forms")
        elif obstacle := self._variants[key].obstacle:
            self._give_up(obstacle)
        return result

    def _give_up(self, cause: str) -> None:
        self._gave_up, self._variants = True, {}
        self._compiler.warn_not_captured(self._name, cause)


class _Variant:
    """The function for one shape of its arguments, and one value of its branches."""

    def __init__(self, function: Callable[..., Tensor | None], args: Any, compiler: Compiler, name: str) -> None:
        self._function, self._compiler, self._name = function, compiler, name
        self._args = map_tensors(partial(torch.empty_like, memory_format=torch.contiguous_format), args)
        self._inputs = [_Input(buffer) for buffer in tensors_in(self._args)]
        self._result: Tensor | None = None
        self._has_run = False
        self._first_trace: Trace | None = None
        self._replay: Callable[[], None] | None = None
        self._host_actions: list[Callable[[], None]] = []
        self._draws: list[Callable[[], object]] = []
        self.obstacle = ""

    def run(self, args: Any) -> Tensor | None:
        for each, source in zip(self._inputs, tensors_in(args) if args else (), strict=True):
            each.fill(source)
        if self._replay is not None:
            for draw in self._draws:
                draw()
            self._replay()
            for action in self._host_actions:
                action()
        elif self._has_run:
            self._trace()
        else:
            self._run_in_python()
        return None if self._result is None else self._result.clone()

    def _run_in_python(self) -> None:
        self._has_run, self._host_actions = True, []
        with self._compiler.suspended():
            token = _host_actions.set(self._host_actions)
            try:
                result = self._function(*self._args)
            finally:
                _host_actions.reset(token)
        if result is not None:
            self._result = result.detach().clone() if self._result is None else self._result.copy_(result.detach())

    def _trace(self) -> None:
        trace = traced(self._run_in_python, device := self._compiler.device)
        if trace.obstacle:
            self.obstacle = trace.obstacle
        elif self._first_trace is None:
            self._first_trace = trace
        elif trace.differs_from(self._first_trace):
            self.obstacle = "two calls differed. Keep each value that changes in a tensor, and change it in place"
        elif (compiled := self._compiler.of_graph(trace.graph, self._name)) is None:
            self.obstacle = (
                f"it was compiled {MOST_GRAPHS} times, as values that it reads changed. Keep them in tensors"
            )
        else:
            self._draws = trace.draws
            replay = torch.no_grad()(partial(compiled, *trace.buffers))
            self._replay = replay if device == HOST else _CudaGraph(replay, self._compiler, self._name)


class _Input:
    """An argument's buffer. A batch that serves several updates is copied into it only once."""

    def __init__(self, buffer: Tensor) -> None:
        self._buffer = buffer
        self._source: Callable[[], Tensor | None] = lambda: None
        self._source_writes, self._own_writes = 0, times_written(buffer)
        self._function_writes_to_it = False  # learned from the first call, since a replay's writes are not counted

    def fill(self, source: Tensor) -> None:
        self._function_writes_to_it |= times_written(self._buffer) != self._own_writes
        if self._function_writes_to_it or self._source() is not source or self._source_writes != times_written(source):
            self._buffer.copy_(source)
            self._source, self._source_writes = ref(source), times_written(source)
            self._own_writes = times_written(self._buffer)


class _CudaGraph:
    """Its first call compiles and tunes the kernels, which a capture forbids. It then captures them."""

    def __init__(self, launch: Callable[[], None], compiler: Compiler, name: str) -> None:
        self._launch, self._compiler, self._name = launch, compiler, name
        self._next_call: Callable[[], None] = self._launch_and_capture

    def __call__(self) -> None:
        self._next_call()

    def _launch_and_capture(self) -> None:
        device = self._compiler.device
        stream, main_stream = torch.cuda.Stream(device), torch.cuda.current_stream(device)
        stream.wait_stream(main_stream)
        with torch.cuda.stream(stream):
            self._launch()
        main_stream.wait_stream(stream)
        gc.collect()  # an older graph that was freed during the capture would spoil it
        graph = torch.cuda.CUDAGraph()
        try:
            # Capturing runs nothing. Other threads may use the GPU meanwhile, as one does to copy a checkpoint.
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                self._launch()
        except RuntimeError as error:
            self._next_call, cause = self._launch, str(error).partition("\n")[0][:300]
            self._compiler.warn("NotCompiled", f"learner.compile: {self._name} runs without a CUDA graph. {cause}")
        else:
            self._next_call = graph.replay
