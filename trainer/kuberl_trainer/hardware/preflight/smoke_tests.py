"""Small computations that use each CUDA library. Their results are compared with the CPU's."""

from collections.abc import Callable
from copy import deepcopy
from typing import NamedTuple

import torch
from torch import Tensor, nn

_TOLERANCE = 0.02  # wide enough for tf32


class SmokeTest(NamedTuple):
    """A layer to run forward and backward, the shape of its input, and the library that it tests."""

    name: str
    library: str
    layer: Callable[[], nn.Module]
    shape: tuple[int, ...]


SMOKE_TESTS = (
    SmokeTest("matmul", "cuBLAS", lambda: nn.Linear(32, 32), (8, 32)),
    SmokeTest("convolution", "cuDNN", lambda: nn.Conv2d(3, 8, 3), (2, 3, 8, 8)),
    SmokeTest("layer norm", "torch's own kernels", lambda: nn.LayerNorm(32), (8, 32)),
    SmokeTest("LSTM", "cuDNN", lambda: nn.LSTM(8, 8), (4, 2, 8)),
)


def smoke_test_problem(device: torch.device) -> str | None:
    with torch.random.fork_rng([]):
        for test in SMOKE_TESTS:
            layer, inputs = test.layer(), torch.randn(test.shape)
            expected = _forward(layer, inputs)
            step = test.name
            try:
                moved = deepcopy(layer).to(device)
                _compare(found := _forward(moved, inputs.to(device)), expected)
                step = f"{test.name}'s backward pass"
                _compare(_gradient(found, moved), _gradient(expected, layer))
            except (RuntimeError, OSError) as error:
                return f"A test {step} failed on {device}: {str(error).strip()[:400]}\n{_hint(test, error)}"
    return None


def _forward(layer: nn.Module, inputs: Tensor) -> Tensor:
    outputs = layer(inputs)
    first: Tensor = outputs[0] if isinstance(outputs, tuple) else outputs
    return first


def _gradient(outputs: Tensor, layer: nn.Module) -> Tensor:
    return torch.cat([part.flatten() for part in torch.autograd.grad(outputs.square().sum(), list(layer.parameters()))])


def _compare(found: Tensor, expected: Tensor) -> None:
    error = float((found.detach().cpu() - expected.detach()).norm() / expected.detach().norm())
    if not error <= _TOLERANCE:
        raise RuntimeError(f"its result is {error:.0%} away from the CPU's.")


def _hint(test: SmokeTest, error: Exception) -> str:
    if "out of memory" in str(error) or "ALLOC_FAILED" in str(error):
        return "The GPU's memory is full. See what holds it with nvidia-smi, or use another GPU."
    return (
        f"This uses {test.library}. Reinstall torch in a clean environment, or use the CUDA image. "
        "If it still fails, try another GPU."
    )
