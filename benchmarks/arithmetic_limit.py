"""The speed that the PPO workload would have if all its arithmetic ran as fast as large matrix products do."""

import json
from itertools import pairwise
from time import monotonic

import torch

from kuberl_trainer.hardware.torch_private import onednn_linear

SIZE, SECONDS, EPOCHS = 2048, 3, 4
WEIGHTS = sum(inputs * outputs for last in (2, 1) for inputs, outputs in pairwise((4, 64, 64, last)))
# A weight costs a product and a sum in a forward pass, and twice that in a backward pass. Each step is acted on once.
OPERATIONS_IN_A_STEP = 2 * WEIGHTS * (1 + 3 * EPOCHS)


def operations_per_second(multiply):
    matrix = torch.rand(SIZE, SIZE)
    multiply(matrix, matrix)
    started, products = monotonic(), 0
    while (seconds := monotonic() - started) < SECONDS:
        multiply(matrix, matrix)
        products += 1
    return products * 2 * SIZE**3 / seconds


if __name__ == "__main__":
    # On AMD's processors, MKL leaves AVX-512 unused, and so would understate the limit.
    fastest = max(map(operations_per_second, (torch.mm, lambda left, right: onednn_linear(left, right, None))))
    print(json.dumps({"envStepsPerSecond": fastest / OPERATIONS_IN_A_STEP}))
