"""Implements `learner.compile`: torch.compile, with a fallback to the uncompiled code wherever it fails."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

from kuberl_trainer.hardware.torch_private import clone_tensors, compile_forward_and_backward, is_compiler_error

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Warn = Callable[[str, str], None]  # takes a reason and a message
_HINT = "Check that a C++ compiler is installed, or unset learner.compile."


class Eager:
    """The compiler interface, in the form that compiles nothing. It is used when `learner.compile` is off."""

    def __call__(self, function: Callable[Arguments, Result], *, pure: bool = True) -> Callable[Arguments, Result]:
        """Return the function to call in place of `function`.

        Pass `pure=False` if it keeps tensors from one call to the next, because CUDA graphs would overwrite them.
        """
        return function

    def number(self, value: float) -> float | Tensor:
        """Wrap a value that changes during the run. If it were passed as a float, each change would recompile."""
        return value


EAGER = Eager()


@dataclass
class Compiler(Eager):
    """Compiles functions with torch.compile. If that fails, it warns and runs the function uncompiled."""

    device: torch.device
    warn: Warn
    backend: str = "inductor"

    def __call__(self, function: Callable[Arguments, Result], *, pure: bool = True) -> Callable[Arguments, Result]:
        cuda_graphs, name = pure and self.device.type == "cuda", getattr(function, "__qualname__", "a function")
        compiled: Callable[Arguments, Result] | None = torch.compile(function, backend=self._backend(name, cuda_graphs))

        def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            nonlocal compiled
            if compiled is None:
                return function(*args, **kwargs)
            try:
                result = compiled(*args, **kwargs)
            except Exception as error:
                if not pure and not is_compiler_error(error):
                    raise  # the function may have run in part, so it cannot be retried
                # If the function itself is at fault, the uncompiled call raises its real error.
                compiled = None
                result = function(*args, **kwargs)
                self._fall_back(name, error)
            return clone_tensors(result) if cuda_graphs else result

        return call

    def number(self, value: float) -> Tensor:
        return torch.full((), value, device=self.device)

    def _backend(self, name: str, cuda_graphs: bool) -> Callable[..., Any]:
        def compile_graph(graph: Any, inputs: list[Tensor]) -> Any:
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
