"""Training and acting on this machine, from Python."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from kuberl import extras
from kuberl.caller import modules_forgotten, process_restored, torch_restored
from kuberl_api.errors import refuse
from kuberl_api.job import RLTrainingJob
from kuberl_api.loading import load_job, overridden
from kuberl_api.plan import make_plan
from kuberl_api.report import Report

if TYPE_CHECKING:
    from kuberl_trainer.driver.status import StatusSnapshot
    from kuberl_trainer.inference.policy import TrainedPolicy


def job_and_code(
    job: RLTrainingJob | Path | str, overrides: Sequence[str], code: Path | str | None
) -> tuple[RLTrainingJob, Path]:
    """Its modules are in `code`, or else beside its file, or else in the working directory."""
    if isinstance(job, RLTrainingJob):
        return overridden(job, overrides), Path(code or ".").resolve()
    return load_job(job, overrides), Path(code).resolve() if code else Path(job).resolve().parent


def prepared(
    job: RLTrainingJob,
    code: Path,
    *,
    cpu: bool,
    serial: bool,
    devices: str | None,
    hide_gpus: bool = True,
    trains_here: bool = True,
) -> RLTrainingJob:
    """The job as it will run here. Raises InvalidSpec for whatever shows before it starts."""
    make_plan(job.spec)
    try:
        str(code).encode()
    except UnicodeEncodeError:
        raise refuse(str(code), "is not a UTF-8 path, so a run cannot record it. Rename it, or move the job.") from None
    extras.require("training", "trainer", *([] if serial else ["ray"]))
    from kuberl_trainer.hardware.memory import check_machine
    from kuberl_trainer.local.checks import check_names
    from kuberl_trainer.local.gpus import choose_gpus
    from kuberl_trainer.local.train import adapted

    job = adapted(job, cpu=cpu, serial=serial)
    make_plan(job.spec)
    if trains_here:
        check_machine(job.spec, serial)
    check_names(job.spec, str(code))
    choose_gpus(job.spec, devices, hide_gpus)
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

    def publish(status: "StatusSnapshot") -> None:
        on_report(status.report)

    with process_restored(), modules_forgotten(code):
        # CUDA reads its variable once, so GPUs that are hidden from torch in this process would stay hidden.
        job = prepared(job, code, cpu=cpu, serial=serial, devices=devices, hide_gpus=not serial)
        from kuberl_trainer.local import train as training

        with torch_restored() if serial else nullcontext():
            return training.train(job, Path(output), str(code), serial=serial, publish=publish)


def load_policy(
    directory: Path | str, checkpoint: str | None = None, code: Path | str | None = None
) -> "TrainedPolicy":
    """The run's best evaluated policy, or else its latest. It needs neither Ray nor the environment."""
    extras.require("load_policy", "trainer")
    with process_restored():
        from kuberl_trainer.inference.load import open_policy
        from kuberl_trainer.inference.policy import TrainedPolicy

        with torch_restored():
            return TrainedPolicy(open_policy(directory, checkpoint, str(code) if code else None))


def export_policy(policy: "TrainedPolicy", output: Path | str) -> None:
    """As ONNX (.onnx) or as a torch.export program (.pt2)."""
    path = Path(output)
    if path.suffix not in (".onnx", ".pt2"):
        raise refuse(str(path), "must end in .onnx for ONNX, or .pt2 for torch.export.")
    if path.suffix == ".onnx":
        extras.require(str(path), "onnx")
    with process_restored(), torch_restored():
        from kuberl_trainer.inference.export import export

        export(policy.module, path)
