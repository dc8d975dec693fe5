"""The private interfaces of torch that KubeRL uses. Check this module whenever torch is upgraded.

`runtime/watchdog.py` cannot import torch, and separately knows the paths of the compiler's source files.
"""

from collections.abc import Callable, Sequence
from dataclasses import fields, is_dataclass, replace
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

ADAM_BETAS = 0.9, 0.999
DispatchMode: Any = TorchDispatchMode
"""Within an instance, its `__torch_dispatch__` runs in place of each operator, in backward passes too."""


def fused_adam(
    weights: Sequence[Tensor],
    gradients: Sequence[Tensor],
    first_moments: Sequence[Tensor],
    second_moments: Sequence[Tensor],
    steps: Tensor,
    learning_rate: Tensor,
    epsilon: float,
) -> None:
    """Take one Adam step in place, in a single kernel. `steps` must already count this step."""
    torch._fused_adam_(
        list(weights),
        list(gradients),
        list(first_moments),
        list(second_moments),
        [],
        [steps] * len(weights),
        lr=learning_rate,
        beta1=ADAM_BETAS[0],
        beta2=ADAM_BETAS[1],
        weight_decay=0.0,
        eps=epsilon,
        amsgrad=False,
        maximize=False,
    )


def foreach_lerp(tensors: list[Tensor], ends: list[Tensor], weight: float) -> None:
    """Move each tensor, in place, the fraction `weight` of the way to its counterpart in `ends`."""
    torch._foreach_lerp_(tensors, ends, weight)


def foreach_copy(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    torch._foreach_copy_(tuple(targets), tuple(sources))


def onednn_linear(values: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Like `torch.nn.functional.linear` on a CPU, but by oneDNN, and with no gradient."""
    if not weight.T.is_contiguous():  # a weight with gaps between its rows would be hundreds of times slower
        weight = weight.contiguous()
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise(values, weight, bias, "none", [], "")
    return outputs


def gloo_options(address: str, timeout: timedelta) -> Any:
    """Return the options for a `ProcessGroupGloo` that binds `address` and uses one thread."""
    gloo: Any = dist.ProcessGroupGloo
    options = gloo._Options()
    options._devices, options._timeout, options._threads = [gloo.create_device(hostname=address)], timeout, 1
    return options


def map_tensors(change: Callable[[Tensor], Any], nested: Any) -> Any:
    """Return a copy of nested tuples, lists, dicts and dataclasses in which every tensor is changed."""

    def changed(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return change(leaf)
        holder: Any = leaf
        return replace(holder, **map_tensors(change, vars(holder))) if is_dataclass(type(leaf)) else leaf

    return tree_map(changed, nested)


def tensors_in(nested: Any) -> list[Tensor]:
    """Return the tensors in nested tuples, lists, dicts and dataclasses."""
    found = [leaf for leaf in tree_leaves(nested) if isinstance(leaf, Tensor)]
    for holder in filter(is_dataclass, tree_leaves(nested)):
        found += tensors_in([getattr(holder, field.name) for field in fields(holder)])
    return found


def times_written(tensor: Tensor) -> int:
    """Return a count that rises whenever the tensor, or a view of it, is changed in place."""
    return tensor._version


def take_new_cache_entries() -> bytes | None:
    """Return what the compiler has cached since the last call, for `torch.compiler.load_cache_artifacts`."""
    if (saved := torch.compiler.save_cache_artifacts()) is None:
        return None
    torch.compiler._cache.CacheArtifactManager.clear()
    return saved[0]


def is_last_compilation() -> bool:
    """Within a backend, return whether torch will refuse to compile the current function once more."""
    current = torch._guards.CompileContext.current_compile_id()
    return current is not None and (current.frame_compile_id or 0) + 1 >= torch._dynamo.config.recompile_limit


def is_compiler_error(error: Exception) -> bool:
    """Return whether torch.compile itself raised the error, and not the code that it compiled."""
    return isinstance(error, torch._dynamo.exc.TorchDynamoException)


def compile_forward_and_backward(backend: str, graph: Any, inputs: list[Tensor], **options: Any) -> Callable[..., Any]:
    """Compile a captured graph with the named backend, including the backward pass, which torch would put off."""
    with torch._functorch.config.patch(force_non_lazy_backward_lowering=True):
        return torch._dynamo.lookup_backend(backend)(graph, inputs, **options)
