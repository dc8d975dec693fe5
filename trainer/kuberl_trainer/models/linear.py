"""Linear layers that use oneDNN on AMD's processors, where MKL, torch's default, leaves AVX-512 unused."""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from kuberl_trainer.hardware.devices import HOST
from kuberl_trainer.hardware.torch_private import onednn_linear

# oneDNN costs more to call, and generates code for each new shape, so it pays only for large products.
_LEAST_ROWS, _LEAST_MULTIPLICATIONS = 128, 2**22


# The compiler fails on torch's own operator for this. It leaves one of KubeRL's alone.
torch.library.define("kuberl::onednn_linear", "(Tensor values, Tensor weight, Tensor? bias) -> Tensor")
torch.library.impl("kuberl::onednn_linear", "cpu", onednn_linear)
torch.library.register_fake(
    "kuberl::onednn_linear", lambda values, weight, bias: values.new_empty(len(values), len(weight))
)


@cache
def onednn_is_faster() -> bool:
    processor: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()  # older versions of torch lack it
    return bool(processor.get("avx512_f") and "AMD" in processor["cpu_name"] and torch.backends.mkldnn.is_available())


def apply_linear(layer: nn.Linear, values: Tensor) -> Tensor:
    """Return what `layer(values)` does, up to rounding."""
    if torch.compiler.is_compiling() or not _suits_onednn(layer, values):
        return layer.forward(values)
    outputs: Tensor = _Linear.apply(values.flatten(0, -2), layer.weight, layer.bias)  # type: ignore[no-untyped-call]
    return outputs if values.dim() == 2 else outputs.unflatten(0, values.shape[:-1])


def _suits_onednn(layer: nn.Linear, values: Tensor) -> bool:
    rows = values.numel() // layer.in_features
    if rows < _LEAST_ROWS or values.numel() * layer.out_features < _LEAST_MULTIPLICATIONS:
        return False
    is_plain = values.device == HOST and values.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return is_plain and onednn_is_faster()


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(values, weight)
        outputs: Tensor = torch.ops.kuberl.onednn_linear.default(values, weight, bias)
        return outputs

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        """It calls itself for each product, so that a gradient penalty can be differentiated too."""
        (values, weight), needed = ctx.saved_tensors, ctx.needs_input_grad
        product: Any = _Linear.apply
        return (
            product(grad, weight.T, None) if needed[0] else None,
            product(grad.T, values.T, None) if needed[1] else None,
            grad.sum(0) if needed[2] else None,
        )
