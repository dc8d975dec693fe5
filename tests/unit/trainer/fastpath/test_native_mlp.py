"""The native kernel against torch in float64. On a processor without AVX2, these test torch's fallback."""

import platform
import sysconfig
from functools import cache

import pytest
import torch

from kuberl_trainer.fastpath import native
from kuberl_trainer.fastpath.native_mlp import NativeMLP, fastest_stack
from kuberl_trainer.local.doctor import examine_machine
from kuberl_trainer.models.stacked_mlp import StackedMLP

SIZES = 1, 2, 5, 7, 15, 16, 17, 63, 64, 65, 127, 129, 263, 265, 300  # around the edges of registers, panels and tasks
FOUND = torch.backends.cpu.get_cpu_capability()
IS_BUILT = sysconfig.get_platform() == "linux-x86_64"


def pretend_to_have(instruction_set, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: instruction_set)
    monkeypatch.setattr(native, "kernels", cache(native.kernels.__wrapped__))


@pytest.fixture(params=["AVX2", FOUND] if FOUND == "AVX512" else [FOUND])
def _each_instruction_set(request, monkeypatch):
    pretend_to_have(request.param, monkeypatch)


def stack(activation):
    return (NativeMLP if native.kernels() else StackedMLP)([torch.zeros(1, 1, 1), torch.zeros(1, 1)], activation)


def fastest_kind():
    return type(fastest_stack(torch.zeros(1, 2), [torch.zeros(1, 1), torch.zeros(1)], "tanh"))


def laid_out_at_random(*shape):
    """The memory around it holds NaN, which shows in a result if it is read."""
    count, rows, columns = shape
    views = (
        lambda: torch.full((count, rows + 2, columns + 3), torch.nan)[:, 1:-1, 1:-2],
        lambda: torch.full((count, columns + 2, rows + 3), torch.nan)[:, 1:-1, 1:-2].mT,
        lambda: torch.full((count, rows, 2 * columns), torch.nan)[:, :, ::2],
        lambda: torch.empty(1, rows, columns),
    )
    return views[torch.randint(4, ())]().uniform_(-1, 1).expand(shape)


@pytest.mark.parametrize("instruction_set", ["AVX2", "AVX512"])
def test_both_kernels_are_built_and_only_the_faster_takes_stacks(instruction_set, monkeypatch):
    pretend_to_have(instruction_set, monkeypatch)
    assert bool(native.kernels()) == IS_BUILT, "Install gcc, and run `make install` again."
    assert fastest_kind() is (NativeMLP if IS_BUILT and instruction_set == "AVX512" else StackedMLP)


@pytest.mark.parametrize(("instruction_set", "checksum"), [("DEFAULT", native.CHECKSUM), ("AVX512", 0)])
def test_on_an_older_processor_or_after_an_edit_torch_does_the_work(instruction_set, checksum, monkeypatch):
    pretend_to_have(instruction_set, monkeypatch)
    monkeypatch.setattr(native, "CHECKSUM", checksum)
    assert (native.kernels(), fastest_kind()) == (None, StackedMLP)
    finding = next(each for each in examine_machine() if "native kernel" in each)
    assert ("install KubeRL again" in finding[2]) == (instruction_set == "AVX512" and platform.system() == "Linux")


@pytest.mark.usefixtures("_each_instruction_set")
@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_any_shape_and_layout_gives_the_right_numbers(activation):
    torch.manual_seed(0)
    mlp = stack(activation)
    for _ in range(100):
        count, (rows, depth, columns) = (
            int(torch.randint(1, 4, ())),
            (SIZES[i] for i in torch.randint(len(SIZES), (3,))),
        )
        left, right = laid_out_at_random(count, rows, depth), laid_out_at_random(count, depth, columns)
        bias, outputs = laid_out_at_random(count, 1, columns), laid_out_at_random(count, rows, columns)
        sums = left.double() @ right.double()
        slope = 1 - outputs.double().square() if activation == "tanh" else outputs > 0
        found = mlp.product(left, right), mlp.layer(left, right, bias), mlp.layer_backward(left, right, outputs)
        expected = sums, getattr(torch, activation)(sums + bias), sums * slope
        torch.testing.assert_close(found, expected, check_dtype=False, rtol=1e-5, atol=3e-5)


@pytest.mark.usefixtures("_each_instruction_set")
@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_an_activation_is_accurate_everywhere_and_keeps_a_nan(activation):
    values = torch.cat([torch.linspace(-25, 25, 100_001), torch.tensor([torch.nan, torch.inf, -torch.inf, 1e30])])
    found = stack(activation).layer(values.view(1, -1, 1), torch.ones(1, 1, 1), torch.zeros(1, 1, 1)).view(-1)
    torch.testing.assert_close(found, getattr(torch, activation)(values), rtol=0, atol=4e-7, equal_nan=True)
