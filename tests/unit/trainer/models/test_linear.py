"""oneDNN's linear layers against torch's own, on any processor."""

import pytest
import torch
from torch import nn

from kuberl_trainer.models import linear

LAYOUTS = {
    "plain": lambda: torch.randn(170, 130),
    "transposed": lambda: torch.randn(130, 170).T,
    "a slice of sequences": lambda: torch.randn(10, 17, 150)[..., :130],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_values_gradients_and_second_gradients_are_torchs(layout, monkeypatch):
    monkeypatch.setattr(linear, "onednn_is_faster", torch.backends.mkldnn.is_available)
    torch.manual_seed(0)
    layer, values = nn.Linear(130, 200), LAYOUTS[layout]()
    inputs, found = (values.requires_grad_(), layer.weight, layer.bias), []
    for outputs in (linear.apply_linear(layer, values), layer(values)):
        gradients = torch.autograd.grad(outputs.sin().sum(), inputs, create_graph=True)
        penalty = torch.autograd.grad(gradients[0].square().sum() + outputs.sum(), inputs)
        found.append((outputs, *gradients, *penalty))
    assert (
        "_LinearBackward" in str((node := found[0][0].grad_fn, node.next_functions))
    ) == torch.backends.mkldnn.is_available()
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-3)
