"""Runs a stacked MLP's products in `products.c`, if that was compiled at installation and the processor has AVX-512."""

import ctypes
import struct
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from zlib import crc32

import torch
from torch import Tensor

from kuberl_trainer.algorithms.base import Setup
from kuberl_trainer.hardware.compile import EAGER
from kuberl_trainer.models.stacked_mlp import StackedMLP, stacked_tensors

_SOURCE = Path(__file__).with_name("products.c")
# hatch_build.py names the library after its source, so one that was built before an edit is never loaded.
LIBRARY = _SOURCE.with_name(f"products-{crc32(_SOURCE.read_bytes()):08x}.so")
NOTHING, TANH, RELU, THROUGH_TANH, THROUGH_RELU = range(5)
_PRODUCT = struct.Struct("6q" + 4 * "P3q")  # the layout of `Product` in products.c


@cache
def native_multiply() -> Callable[[bytes], None] | None:
    if torch.backends.cpu.get_cpu_capability() != "AVX512":
        return None
    try:
        return ctypes.CFUNCTYPE(None, ctypes.c_char_p)(("multiply", ctypes.CDLL(str(LIBRARY))))
    except OSError:  # it was not built, or was built for another system
        return None


def prefers_fast_path(setup: Setup) -> bool:
    """With the kernel, a manual backward pass is faster than a compiled update. Without it, it is slower."""
    return (replace(setup, compiler=EAGER) if native_multiply() else setup).plain_cpu


def fastest_stack(rows: Tensor, like: list[Tensor], activation: str) -> StackedMLP:
    """Return a stack whose weights are views of `rows`."""
    kind = NativeMLP if native_multiply() and rows.dtype == torch.float32 else StackedMLP
    return kind(stacked_tensors(rows, like), activation)


class NativeMLP(StackedMLP):
    def product(self, left: Tensor, right: Tensor) -> Tensor:
        return _multiply(left, right, NOTHING)

    def layer(self, values: Tensor, transposed_weight: Tensor, bias: Tensor) -> Tensor:
        return _multiply(values, transposed_weight, TANH if self.tanh else RELU, bias.expand(-1, values.shape[1], -1))

    def layer_backward(self, grad: Tensor, weight: Tensor, layer_input: Tensor) -> Tensor:
        return _multiply(grad, weight, THROUGH_TANH if self.tanh else THROUGH_RELU, layer_input)


def _multiply(left: Tensor, right: Tensor, finish: int, extra: Tensor | None = None) -> Tensor:
    """Multiply [G, M, K] by [G, K, N]. The kernel trusts its arguments, so they are all checked here."""
    (count, rows, depth), columns, multiply = left.shape, right.shape[2], native_multiply()
    result = left.new_empty(count, rows, columns)
    extra = result if extra is None else extra
    if multiply is None or not depth or right.shape != (count, depth, columns) or extra.shape != result.shape:
        raise ValueError(f"The native kernel cannot multiply {tuple(left.shape)} by {tuple(right.shape)}.")
    right = right if 1 in right.stride()[1:] else right.contiguous()
    extra = extra if extra.stride(2) == 1 else extra.contiguous()
    fields = [count, rows, columns, depth, finish, torch.get_num_threads()]
    for tensor in (left, right, extra, result):
        if not tensor.is_cpu or tensor.dtype != torch.float32:
            raise TypeError(f"The native kernel needs float32 on the CPU, not {tensor.dtype} on {tensor.device}.")
        fields += tensor.data_ptr(), *tensor.stride()
    multiply(_PRODUCT.pack(*fields))
    return result
