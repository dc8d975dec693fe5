"""The preflight, in the order that makes each failure name its own cause."""

from typing import NamedTuple

import torch

from kuberl_trainer.common.errors import INVALID_SPEC, run_error
from kuberl_trainer.hardware.devices import HOST, claim_device, require_gpus
from kuberl_trainer.hardware.preflight import libraries, versions
from kuberl_trainer.hardware.preflight.smoke_tests import smoke_test_problem

PREFLIGHT_FAILED = "PreflightFailed"
_FIRST_WITH_LOW_PRECISION = (8, 0)


class Checked(NamedTuple):
    device: torch.device
    warnings: list[str]


def checked_device(gpu: int | None, wanted: int) -> Checked:
    """Claims the `gpu`th of `wanted` cards once it has proved sound. No failure here is retryable."""
    if gpu is None:
        return Checked(HOST, [])
    runtime = torch.version.cuda  # None in a ROCm build, to which only the count and the exercises apply
    driver = versions.driver_cuda_version() if runtime else None
    if runtime and driver:  # before the count, which an old driver can turn to 0
        _require(versions.driver_problem(driver, runtime))
    require_gpus(wanted)
    if runtime:
        _require(versions.driver_problem(driver, runtime))
        _require_one_stack(runtime)
    try:
        device = claim_device(gpu, wanted)
    except RuntimeError as error:
        cure = "Check the card with nvidia-smi: another process may hold it exclusively, or the driver needs a reload."
        raise run_error(PREFLIGHT_FAILED, f"CUDA cannot start on GPU {gpu}: {str(error)[:400]}\n{cure}") from None
    if not runtime:
        _require(smoke_test_problem(device))
        return Checked(device, [])
    card = torch.cuda.get_device_properties(device)
    _require(versions.capability_problem(card.name, (card.major, card.minor), torch.cuda.get_arch_list()))
    failed = smoke_test_problem(device)
    _require_one_stack(runtime)  # again, since most of cuDNN loads at its first use
    warning = libraries.installed_warning(libraries.installed_packages(), versions.major_of(runtime))
    _require(failed and " ".join(filter(None, [failed, warning])))
    return Checked(device, [warning] if warning else [])


def check_precision(device: torch.device, precision: str) -> list[str]:
    """Gives warnings."""
    if device == HOST or precision == "fp32" or torch.version.cuda is None:
        return []
    card = torch.cuda.get_device_properties(device)
    if (card.major, card.minor) >= _FIRST_WITH_LOW_PRECISION:
        return []
    lack = f"{precision} needs compute capability 8.0, and {card.name} has {card.major}.{card.minor}."
    if precision == "bf16":
        raise run_error(INVALID_SPEC, f"spec.learner.precision: {lack} Use fp32, or newer cards.")
    return [f"learner.precision: {lack} Updates run in fp32."]


def _require_one_stack(runtime: str) -> None:
    _require(libraries.loaded_problem(libraries.loaded_files(), versions.major_of(runtime)))


def _require(problem: str | None) -> None:
    if problem:
        raise run_error(PREFLIGHT_FAILED, problem)
