"""Implements `learner.compile`: torch.compile, with a fallback to the uncompiled code wherever it fails."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, ParamSpec, TypeVar
from weakref import WeakSet

import torch
from torch import Tensor, fx

from kuberl_trainer.hardware.torch_private import (
    compile_forward_and_backward,
    is_compiler_error,
    is_last_compilation,
    map_tensors,
    tensors_in,
)

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Warn = Callable[[str, str], object]  # takes a reason and a message
MOST_GRAPHS = 16  # for one function
_HINT = "Check that a C++ compiler and Python's headers are installed, or unset learner.compile."
_RECOMPILES = (
    "was compiled as often as torch allows, so from now on it may run uncompiled. It is compiled again whenever a "
    "shape or a Python value that it reads changes. Keep such a value in a tensor. TORCH_LOGS=recompiles names it."
)


class Eager:
    """The compiler interface, in the form that compiles nothing. It is used when `learner.compile` is off."""

    def __call__(self, function: Callable[Arguments, Result], *, pure: bool = True) -> Callable[Arguments, Result]:
        """Return the function to call in place of `function`.

        Pass `pure=False` if it keeps tensors from one call to the next, because CUDA graphs would overwrite them.
        Otherwise it must return tensors, which may be nested in tuples, lists and dicts.
        """
        return function

    def number(self, value: float, previous: float | Tensor = 0.0) -> float | Tensor:
        """Wrap a value that changes during the run. If it were passed as a float, each change would recompile.

        Pass the result of the last call as `previous`, so that a captured update finds the value in the same place.
        """
        return value


EAGER = Eager()


class _GraphSteps:
    """Tells CUDA graphs when they may reuse the memory of earlier calls.

    Left to itself, torch reuses it after any backward pass, even if another forward pass still waits for its own, as
    SAC's actor does while the critics are trained (pytorch/pytorch#148439).
    """

    class _Pending:
        """A forward pass that waits for its backward pass. Only its autograd graph keeps this object alive."""

    def __init__(self) -> None:
        self._pending: WeakSet[_GraphSteps._Pending] = WeakSet()

    def before_call(self) -> None:
        if not self._pending:
            torch.compiler.cudagraph_mark_step_begin()

    def keep(self, result: Result) -> Result:
        """Return a copy of a call's result that later calls do not overwrite."""
        result, forward_pass = map_tensors(Tensor.clone, result), self._Pending()
        for tensor in tensors_in(result):
            if tensor.requires_grad:
                self._pending.add(forward_pass)
                tensor.register_hook(lambda gradient: self._pending.discard(forward_pass))
        return result


@dataclass
class Compiler(Eager):
    """Compiles functions with torch.compile. If that fails, it warns and runs the function uncompiled."""

    device: torch.device
    warn: Warn
    backend: str = "inductor"
    _steps: _GraphSteps = field(default_factory=_GraphSteps, init=False)
    _backends: dict[tuple[str, bool], Callable[..., Any]] = field(default_factory=dict, init=False)
    _graphs: dict[str, dict[str, Callable[..., None]]] = field(default_factory=dict, init=False)
    _is_suspended: bool = field(default=False, init=False)

    def __call__(
        self, function: Callable[Arguments, Result], *, pure: bool = True, name: str = ""
    ) -> Callable[Arguments, Result]:
        cuda_graphs, name = pure and self.device.type == "cuda", name or getattr(function, "__qualname__", "a function")
        # torch reuses compiled code only for the same backend object, and a function may be passed here again.
        backend = self._backends.setdefault((name, cuda_graphs), self._new_backend(name, cuda_graphs))
        compiled: Callable[Arguments, Result] | None = torch.compile(function, backend=backend)

        def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            nonlocal compiled
            if compiled is None or self._is_suspended:
                return function(*args, **kwargs)
            if cuda_graphs:
                self._steps.before_call()
            try:
                result = compiled(*args, **kwargs)
            except Exception as error:
                if not pure and not is_compiler_error(error):
                    raise  # the function may have run in part, so it cannot be retried
                # If the function itself is at fault, the uncompiled call raises its real error.
                compiled = None
                result = function(*args, **kwargs)
                self._fall_back(name, error)
            return self._steps.keep(result) if cuda_graphs else result

        return call

    def of_graph(self, graph: fx.GraphModule, name: str) -> Callable[..., None] | None:
        """Compile a traced graph, or return None if `name` has had too many.

        A graph that was traced before, as after each reset of a simulator, is not compiled again.
        """
        known = self._graphs.setdefault(name, {})
        if graph.code not in known and len(known) < MOST_GRAPHS:
            known[graph.code] = self(graph.forward, pure=False, name=name)
        return known.get(graph.code)

    def warn_not_captured(self, name: str, cause: str) -> None:
        message = f"learner.compile: {name} is not captured as one graph, because {cause}."
        self.warn("NotCompiled", f"{message} Only its parts are compiled.")

    def number(self, value: float, previous: float | Tensor = 0.0) -> Tensor:
        return (previous if isinstance(previous, Tensor) else torch.empty((), device=self.device)).fill_(value)

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """Run functions uncompiled within this, as parts of an update that will be compiled whole."""
        self._is_suspended = True
        try:
            yield
        finally:
            self._is_suspended = False

    def _new_backend(self, name: str, cuda_graphs: bool) -> Callable[..., Any]:
        def compile_graph(graph: Any, inputs: list[Tensor]) -> Any:
            if is_last_compilation():
                self.warn("NotCompiled", f"learner.compile: {name} {_RECOMPILES}")
            # With fallback_random, compiled code draws the same random numbers as uncompiled code.
            patches = {"fallback_random": True, "triton.cudagraphs": cuda_graphs}
            options = {"config_patches": patches} if self.backend == "inductor" else {}
            try:
                # The backward pass is compiled now too, while it is still possible to fall back.
                return compile_forward_and_backward(self.backend, graph, inputs, **options)
            except Exception as error:
                self._fall_back(name, error)
                return graph.forward

        return compile_graph

    def _fall_back(self, name: str, error: Exception) -> None:
        cause = f"{type(error).__name__}: {str(error).strip()}".partition("\n")[0][:300].rstrip(".")
        self.warn("NotCompiled", f"learner.compile: {name} runs uncompiled. {cause}. {_HINT}")
