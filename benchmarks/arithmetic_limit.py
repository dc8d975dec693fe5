"""The speed that the PPO workload would have if all its arithmetic ran as fast as large matrix products do."""

import json
from itertools import pairwise
from time import monotonic

import torch

SIZE, SECONDS, EPOCHS = 2048, 3, 4
WEIGHTS = sum(inputs * outputs for last in (2, 1) for inputs, outputs in pairwise((4, 64, 64, last)))
# A weight costs a product and a sum in a forward pass, and twice that in a backward pass. Each step is acted on once.
OPERATIONS_IN_A_STEP = 2 * WEIGHTS * (1 + 3 * EPOCHS)

if __name__ == "__main__":
    matrix, result = torch.rand(SIZE, SIZE), torch.empty(SIZE, SIZE)
    torch.mm(matrix, matrix, out=result)
    started, products = monotonic(), 0
    while (seconds := monotonic() - started) < SECONDS:
        torch.mm(matrix, matrix, out=result)
        products += 1
    print(json.dumps({"envStepsPerSecond": products * 2 * SIZE**3 / seconds / OPERATIONS_IN_A_STEP}))
