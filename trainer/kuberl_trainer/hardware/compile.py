"""`learner.compile`: torch.compile, and the ordinary code wherever that fails."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Warn = Callable[[str, str], None]  # takes a reason and a message
_WAY_OUT = "Check that a C++ compiler is installed, or unset learner.compile."


class Eager:
    """Leaves everything as it is."""

    def __call__(self, function: Callable[Arguments, Result], *, pure: bool = True) -> Callable[Arguments, Result]:
        """A function that is not `pure` keeps tensors from one call to the next, which CUDA graphs would overwrite."""
        return function

    def number(self, value: float) -> float | Tensor:
        """For a value that changes during the run. As a float, each change would compile again."""
        return value


EAGER = Eager()


@dataclass
class Compiler(Eager):
    device: torch.device
    warn: Warn
    backend: str = "inductor"

    def __call__(self, function: Callable[Arguments, Result], *, pure: bool = True) -> Callable[Arguments, Result]:
        graphs, name = pure and self.device.type == "cuda", getattr(function, "__qualname__", "a function")
        compiled: Callable[Arguments, Result] | None = torch.compile(function, backend=self._backend(name, graphs))

        def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            nonlocal compiled
            if compiled is None:
                return function(*args, **kwargs)
            try:
                result = compiled(*args, **kwargs)
            except Exception as error:
                if not pure and not isinstance(error, torch._dynamo.exc.TorchDynamoException):
                    raise  # it may have run in part, so it cannot be tried again
                # If the function itself is at fault, it now says so in its own words.
                compiled = None
                result = function(*args, **kwargs)
                self._fall_back(name, error)
            return tree_map_only(Tensor, Tensor.clone, result) if graphs else result

        return call

    def number(self, value: float) -> Tensor:
        return torch.full((), value, device=self.device)

    def _backend(self, name: str, graphs: bool) -> Callable[..., Any]:
        def compile_graph(graph: Any, inputs: list[Tensor]) -> Any:
            # The same random numbers as without compiling; and the backward pass now, while a failure is harmless.
            options = {"fallback_random": True, "triton.cudagraphs": graphs}
            try:
                with torch._functorch.config.patch(force_non_lazy_backward_lowering=True):
                    backend = torch._dynamo.lookup_backend(self.backend)
                    return backend(graph, inputs, **{"config_patches": options} if self.backend == "inductor" else {})
            except Exception as error:
                self._fall_back(name, error)
                return graph.forward

        return compile_graph

    def _fall_back(self, name: str, error: Exception) -> None:
        cause = f"{type(error).__name__}: {str(error).strip()}".partition("\n")[0][:300].rstrip(".")
        self.warn("NotCompiled", f"learner.compile: {name} runs uncompiled. {cause}. {_WAY_OUT}")
