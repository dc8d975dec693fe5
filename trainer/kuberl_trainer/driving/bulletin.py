"""What the driver is told, and what it tells."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from kuberl_api.job import RLTrainingJob
from kuberl_api.report import Report
from kuberl_trainer.driving.bottleneck import Bottleneck
from kuberl_trainer.messages import GpuUse


@dataclass(frozen=True)
class Orders:
    job: RLTrainingJob
    generation: int = 0


@dataclass(frozen=True)
class Bulletin:
    report: Report
    means: Mapping[str, float] = field(default_factory=dict)
    """The latest of each loss and other averaged number."""
    totals: Mapping[str, float] = field(default_factory=dict)
    """Counts and seconds over this attempt."""
    gpus: Mapping[int, GpuUse] = field(default_factory=dict)
    """By rank."""
    bottleneck: Bottleneck | None = None
