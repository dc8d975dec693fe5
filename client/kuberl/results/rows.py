"""One line about a job, an experiment or a kept run, for `kuberl list` and the table of `kuberl ui`."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic.alias_generators import to_camel

from kuberl.results.curves import is_number
from kuberl_api.dotted import value_at
from kuberl_api.progress_text import duration, score
from kuberl_api.short_names import algorithm_name, environment_name


@dataclass(frozen=True)
class Row:
    kind: Literal["Job", "Experiment", "Claim"]
    name: str
    namespace: str
    """For a stored run, the directory that holds it."""
    environment: str = ""
    algorithm: str = ""
    phase: str = ""
    reason: str = ""
    env_steps: int = 0
    progress: float | None = None
    """The share of its budget, or of its trials, that it has used."""
    mean_return: float | None = None
    """For an experiment, its best trial's score."""
    gpus: int = 0
    created: datetime | None = None
    experiment: str | None = None
    """The experiment that it is a trial of."""
    diagnostics: list[str] = field(default_factory=list)
    """Their reasons."""

    @property
    def progress_text(self) -> str:
        return "-" if self.progress is None else f"{self.progress:.0%}"

    @property
    def return_text(self) -> str:
        """An experiment's score is marked, since it need not be a training return, as its trials' are."""
        if self.mean_return is None:
            return "-"
        return f"{score(self.mean_return)} (score)" if self.kind == "Experiment" else score(self.mean_return)

    @property
    def age_text(self) -> str:
        return duration(max((datetime.now(UTC) - self.created).total_seconds(), 0)) if self.created else "-"

    def to_dict(self) -> dict[str, Any]:
        created = {"created": self.created and self.created.isoformat()}
        return {to_camel(name): value for name, value in (vars(self) | created).items()}


def job_row(name: str, namespace: str, spec: Any, status: dict[str, Any], **more: Any) -> Row:
    """Nothing is validated, so that hundreds of rows are quick, and a damaged one is still shown."""
    budgets = ((_number(status, key), _number(spec, f"stop.{key}")) for key in ("envSteps", "updates", "seconds"))
    found = status.get("diagnostics")
    return Row(
        "Job",
        name,
        namespace,
        environment_name(spec),
        algorithm_name(spec),
        str(status.get("phase", "Pending")),
        str(status.get("reason", "")),
        int(_number(status, "envSteps") or 0),
        max((min((used or 0) / budget, 1) for used, budget in budgets if budget), default=None),
        _number(status, "meanReturn"),
        _gpus(spec),
        diagnostics=[str(value_at(each, "reason")) for each in found] if isinstance(found, list) else [],
        **more,
    )


def experiment_row(
    name: str, namespace: str, spec: Any, status: dict[str, Any], trials: int | None, **more: Any
) -> Row:
    job = value_at(spec, "template.spec")
    ended = sum(_number(status, f"trials.{state}") or 0 for state in ("succeeded", "pruned", "failed"))
    return Row(
        "Experiment",
        name,
        namespace,
        environment_name(job),
        algorithm_name(job),
        str(status.get("phase", "Pending")),
        str(status.get("reason", "")),
        int(_number(status, "envSteps") or 0),
        min(ended / trials, 1) if trials else None,
        _number(status, "best.value"),
        _gpus(job) * int(_number(status, "activeJobs") or 0),
        **more,
    )


def _gpus(spec: Any) -> int:
    counts = (
        ((_number(spec, f"{role}.gpusPerPod") or 0), _number(spec, f"{role}.replicas"))
        for role in ("learner", "rollout")
    )
    return int(sum(each * (1 if pods is None else pods) for each, pods in counts))


def _number(document: Any, path: str) -> float | None:
    return value if is_number(value := value_at(document, path)) else None
