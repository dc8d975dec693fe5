"""Runs a stacked MLP's products in `products.c`, where that is faster than torch."""

import struct
from dataclasses import replace

import torch
from torch import Tensor

from kuberl_trainer.algorithms.base import Setup
from kuberl_trainer.fastpath import native
from kuberl_trainer.hardware.compile import EAGER
from kuberl_trainer.models.stacked_mlp import StackedMLP, stacked_tensors

NOTHING, TANH, RELU, THROUGH_TANH, THROUGH_RELU = range(5)
_PRODUCT = struct.Struct("6q" + 4 * "P3q")  # the layout of `Product` in products.h


def _kernel_beats_torch() -> bool:
    """With only AVX2, torch's own products are already near the processor's limit."""
    return bool(native.kernels()) and torch.backends.cpu.get_cpu_capability() == "AVX512"


def suits_fast_path(setup: Setup) -> bool:
    return replace(setup, compiler=EAGER).plain_cpu


def prefers_stack(setup: Setup) -> bool:
    """In the kernel, a stack's manual backward pass is faster than a compiled update. In torch, it is slower."""
    return setup.compiler is EAGER or _kernel_beats_torch()


def fastest_stack(rows: Tensor, like: list[Tensor], activation: str) -> StackedMLP:
    """Return a stack whose weights are views of `rows`."""
    kind = NativeMLP if _kernel_beats_torch() else StackedMLP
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
    (count, rows, depth), columns, library = left.shape, right.shape[2], native.kernels()
    result = left.new_empty(count, rows, columns)
    extra = result if extra is None else extra
    if library is None or not depth or right.shape != (count, depth, columns) or extra.shape != result.shape:
        raise ValueError(f"The native kernel cannot multiply {tuple(left.shape)} by {tuple(right.shape)}.")
    right = right if 1 in right.stride()[1:] else right.contiguous()
    extra = extra if extra.stride(2) == 1 else extra.contiguous()
    fields = [count, rows, columns, depth, finish, torch.get_num_threads()]
    for tensor in (left, right, extra, result):
        fields += native.address(tensor), *tensor.stride()
    library.multiply(_PRODUCT.pack(*fields))
    return result
