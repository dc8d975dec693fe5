"""The Python functions that train, load and export a policy on this machine."""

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
    """Return the job and its modules' directory: `code`, or else the job file's directory, or else the working one."""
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
    """Check the job, choose its GPUs, and return it as it will run on this machine. Raises InvalidSpec."""
    make_plan(job.spec)
    try:
        str(code).encode()
    except UnicodeEncodeError:
        raise refuse(str(code), "is not a UTF-8 path, so a run cannot record it. Rename it, or move the job.") from None
    extras.require("training", "trainer", *([] if serial else ["ray"]))
    if job.spec.dataset:
        extras.require("spec.dataset", "datasets")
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
    """Train a job on this machine, as `kuberl run` does, and return its final report.

    Bad input raises InvalidSpec. A run that fails does not raise: its report's `phase` is "Failed".
    """
    job, code = job_and_code(job, overrides, code)

    def publish(status: "StatusSnapshot") -> None:
        on_report(status.report)

    with process_restored(), modules_forgotten(code):
        # CUDA reads CUDA_VISIBLE_DEVICES once, so GPUs hidden from a serial run would stay hidden from the caller.
        job = prepared(job, code, cpu=cpu, serial=serial, devices=devices, hide_gpus=not serial)
        from kuberl_trainer.local import train as training

        with torch_restored() if serial else nullcontext():
            return training.train(job, Path(output), str(code), serial=serial, publish=publish)


def load_policy(
    directory: Path | str, checkpoint: str | None = None, code: Path | str | None = None, policy: str | None = None
) -> "TrainedPolicy":
    """Load a run's policy: by default its best evaluated one, or else its latest. Needs no Ray and no environment.

    `policy` names one of the job's `policies`. The default is the first trained one.
    """
    extras.require("load_policy", "trainer")
    with process_restored():
        from kuberl_trainer.inference.load import open_policy
        from kuberl_trainer.inference.policy import TrainedPolicy

        with torch_restored():
            return TrainedPolicy(open_policy(directory, checkpoint, str(code) if code else None, policy))


def export_policy(policy: "TrainedPolicy", output: Path | str) -> None:
    """Write a policy to a file, as ONNX (.onnx) or as a torch.export program (.pt2)."""
    path = Path(output)
    if path.suffix not in (".onnx", ".pt2"):
        raise refuse(str(path), "must end in .onnx for ONNX, or .pt2 for torch.export.")
    if path.suffix == ".onnx":
        extras.require(str(path), "onnx")
    with process_restored(), torch_restored():
        from kuberl_trainer.inference.export import export

        export(policy.module, path)
