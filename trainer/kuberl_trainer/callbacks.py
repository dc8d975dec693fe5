"""What a job's `callbacks` are given."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kuberl_api.job import RLTrainingJob


@dataclass(frozen=True)
class Progress:
    job: RLTrainingJob
    run_directory: str
    env_steps: int
    updates: int
    mean_return: float | None
    metrics: Mapping[str, float]
    """Every number in this report's line of the curve, and `evaluationReturn` when there is a new one."""
    attributes: Mapping[str, Any]
    """What callbacks have set on the environments so far. Checkpoints hold it, so it outlasts a restart."""
