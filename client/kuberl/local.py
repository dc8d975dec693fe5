"""Training and acting on this machine, from Python."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from kuberl import extras
from kuberl_api.errors import refuse
from kuberl_api.job import RLTrainingJob
from kuberl_api.loading import load_job, overridden
from kuberl_api.plan import make_plan
from kuberl_api.report import Report

if TYPE_CHECKING:
    from kuberl_trainer.deploying.acting import TrainedPolicy
    from kuberl_trainer.driving.bulletin import Bulletin


def job_and_code(
    job: RLTrainingJob | Path | str, overrides: Sequence[str], code: Path | str | None
) -> tuple[RLTrainingJob, Path]:
    """Its modules are in `code`, or else beside its file, or else in the working directory."""
    if isinstance(job, RLTrainingJob):
        return overridden(job, overrides), Path(code or ".").resolve()
    return load_job(job, overrides), Path(code).resolve() if code else Path(job).resolve().parent


def prepared(job: RLTrainingJob, code: Path, *, cpu: bool, serial: bool, devices: str | None) -> RLTrainingJob:
    """The job as it will run here. Raises InvalidSpec for whatever shows before it starts."""
    make_plan(job.spec)
    extras.require("training", "trainer", *([] if serial else ["ray"]))
    from kuberl_trainer.local.cards import choose_cards
    from kuberl_trainer.local.checks import check_names
    from kuberl_trainer.local.training import adapted

    job = adapted(job, cpu=cpu, serial=serial)
    make_plan(job.spec)
    check_names(job.spec, str(code))
    choose_cards(job.spec, devices)
    return job


def train(
    job: RLTrainingJob | Path | str,
    output: Path | str,
    *,
    overrides: Sequence[str] = (),
    code: Path | str | None = None,
    cpu: bool = False,
    serial: bool = False,
    devices: str | None = None,
    on_report: Callable[[Report], object] = lambda report: None,
) -> Report:
    """As `kuberl run`. Raises InvalidSpec for bad input; a run that fails says so in its report's `phase`."""
    job, code = job_and_code(job, overrides, code)
    job = prepared(job, code, cpu=cpu, serial=serial, devices=devices)
    from kuberl_trainer.local import training

    def publish(bulletin: "Bulletin") -> None:
        on_report(bulletin.report)

    return training.train(job, Path(output), str(code), serial=serial, publish=publish)


def load_policy(
    directory: Path | str, checkpoint: str | None = None, code: Path | str | None = None
) -> "TrainedPolicy":
    """The run's best evaluated policy, or else its latest. It needs neither Ray nor the environment."""
    extras.require("load_policy", "trainer")
    from kuberl_trainer.deploying.acting import TrainedPolicy
    from kuberl_trainer.local.scoring import open_policy

    return TrainedPolicy(open_policy(directory, checkpoint, str(code) if code else None))


def export_policy(policy: "TrainedPolicy", output: Path | str) -> None:
    """As ONNX (.onnx) or as a torch.export program (.pt2)."""
    path = Path(output)
    if path.suffix not in (".onnx", ".pt2"):
        raise refuse(str(path), "must end in .onnx for ONNX, or .pt2 for torch.export.")
    if path.suffix == ".onnx":
        extras.require(str(path), "onnx")
    from kuberl_trainer.deploying.exporting import export

    export(policy.module, path)
