"""What the driver, ranks and workers say to one another: arrays and plain numbers, never tensors."""

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from kuberl_api.spec import JobSpec
from kuberl_trainer.failures import RunError
from kuberl_trainer.members import Member
from kuberl_trainer.tally import Tally

State = dict[str, NDArray[Any]]
POLICY_PREFIX = "policy."


def policy_part(state: State) -> State:
    return {key.removeprefix(POLICY_PREFIX): value for key, value in state.items() if key.startswith(POLICY_PREFIX)}


@dataclass(frozen=True)
class Goal:
    """One short stretch of training. The ranks end it together, at whichever limit comes first."""

    spec: JobSpec
    seconds: float
    env_steps: int | None
    fragment_length: int
    workers: dict[int, Member] | None
    """This rank's, by a key that is new for each replacement. None leaves them as they were."""
    samples_itself: bool


@dataclass
class WorkerFault:
    key: int | None
    """None for a rank's own sampler."""
    error: RunError


@dataclass(frozen=True)
class GpuUse:
    utilization: float | None
    reserved_bytes: int
    """By this rank's torch. The other numbers are the whole card's."""
    used_bytes: int
    total_bytes: int


@dataclass
class Advance:
    env_steps: int
    updates: int
    between_batches: bool
    tally: Tally
    faults: list[WorkerFault] = field(default_factory=list)
    gpu: GpuUse | None = None
