"""Tests the ranks' first all-reduce for a correct sum, and measures its speed."""

from time import perf_counter

import torch

from kuberl_trainer.common.errors import RunError, run_error
from kuberl_trainer.hardware.collectives import Collectives
from kuberl_trainer.hardware.preflight.checks import PREFLIGHT_FAILED

_BYTES = {"nccl": 2**25, "gloo": 2**20}  # enough to outweigh latency, and no more
_ROUNDS = 3
_HINTS = {
    "nccl": "Set NCCL_DEBUG=INFO in learner.podTemplate to see why. NCCL_SOCKET_IFNAME picks the network, "
    "NCCL_P2P_DISABLE=1 and NCCL_IB_DISABLE=1 rule out a transport, and /dev/shm must have room.",
    "gloo": "Learner pods must reach one another on every TCP port.",
}


def with_network_hint(error: RunError, backend: str) -> RunError:
    """Add a hint to the error of a first collective. It stays retryable, since a pod may just have been lost."""
    message = f"The ranks could not all-reduce over {backend}: {error.failure.message[:600]}\n{_HINTS[backend]}"
    return run_error(error.reason, message, retryable=error.retryable, frames=error.failure.frames)


def measure_all_reduce(collectives: Collectives, device: torch.device) -> float:
    """Return how many bytes of gradient the ranks can sum in a second."""
    size, backend, seconds = collectives.size, collectives.backend, []
    values = torch.empty(_BYTES[backend] // 4, device=device)
    for _ in range(1 + _ROUNDS):
        values.fill_(collectives.rank + 1)
        started = perf_counter()
        collectives.sum(values)[0].item()  # reading one value waits for the whole all-reduce
        seconds.append(perf_counter() - started)
        if not (values == size * (size + 1) // 2).all():
            raise run_error(PREFLIGHT_FAILED, f"A test all-reduce over {backend} gave a wrong sum. {_HINTS[backend]}")
    return _BYTES[backend] / min(seconds[1:])  # the first round also makes the connections
