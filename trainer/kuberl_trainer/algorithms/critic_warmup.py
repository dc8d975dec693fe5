"""Freezes a trained policy while a new critic learns, since that critic's first estimates would wreck it."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn


@contextmanager
def frozen(*modules: nn.Module) -> Iterator[None]:
    """Undo any change to the modules' parameters.

    Their optimiser still sees the gradients, so Adam knows their scale by the time that the parameters may move.
    """
    parameters = [each for module in modules for each in module.parameters()]
    before = [each.detach().clone() for each in parameters]
    yield
    with torch.no_grad():
        for parameter, values in zip(parameters, before, strict=True):
            parameter.copy_(values)


def learning_rate_factor(env_steps: int, warmup: int) -> float:
    """Return the factor on the learning rate. After the warm-up, it rises from near 0 to 1 over as many steps."""
    return 1.0 if env_steps < warmup or not warmup else min(max(env_steps / warmup - 1, 0.01), 1.0)
