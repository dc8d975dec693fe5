"""What `kuberl doctor` finds on this machine."""

import platform
import shutil
from collections.abc import Iterator
from importlib.metadata import PackageNotFoundError, version
from time import perf_counter

import torch

from kuberl_api.factory import Factory
from kuberl_api.findings import Finding
from kuberl_api.sizes import counted
from kuberl_api.spec import JobSpec
from kuberl_trainer.algorithms.catalogue import make_policy
from kuberl_trainer.devices import identify
from kuberl_trainer.envs.building import build_envs
from kuberl_trainer.failures import RunError, blamed_on
from kuberl_trainer.local.seating import LocalSeating, gpus_wanted, usable_cores
from kuberl_trainer.local.space_check import SpaceCheck, checked
from kuberl_trainer.preflight.checks import check_precision, checked_device
from kuberl_trainer.preflight.exercises import EXERCISES
from kuberl_trainer.preflight.versions import driver_cuda_version
from kuberl_trainer.roles.seated import Seated
from kuberl_trainer.sampling.sampler import Sampler

_SMALL_SHARED_MEMORY = 256 * 2**20
_STEPS, _CHECKED_STEPS, _CHECK_SECONDS = 8, 500, 3


def examine_machine() -> Iterator[Finding]:
    yield Finding(
        "ok", "machine", f"{platform.platform()}, {counted(usable_cores(), 'core')}, Python {platform.python_version()}"
    )
    yield Finding("ok", "torch", _describe_build())
    try:
        yield Finding("ok", "Ray", version("ray"))
    except PackageNotFoundError:
        yield Finding("warning", "Ray", "It is missing, so only --serial works. Install KubeRL's [trainer] extra.")
    yield from _shared_memory()
    yield from _cards()


def _describe_build() -> str:
    if torch.version.cuda is None:
        return f"{torch.__version__}, for {f'ROCm {torch.version.hip}' if torch.version.hip else 'the CPU'}"
    driver = driver_cuda_version()
    found = f"the driver supports CUDA {driver[0]}.{driver[1]}" if driver else "there is no driver"
    return f"{torch.__version__}, for CUDA {torch.version.cuda}; {found}"


def _shared_memory() -> Iterator[Finding]:
    try:
        free = shutil.disk_usage("/dev/shm").free
    except OSError:  # only Linux has it
        return
    if free < _SMALL_SHARED_MEMORY:
        advice = "Ray's object store and NCCL need more. In Docker, pass --shm-size=2g."
        yield Finding("warning", "/dev/shm", f"Only {free // 2**20} MiB are free. {advice}")
    else:
        yield Finding("ok", "/dev/shm", f"{free / 2**30:.1f} GiB free")


def _cards() -> Iterator[Finding]:
    if not (count := torch.cuda.device_count()):
        yield Finding("ok", "GPUs", "none are visible, so jobs with gpusPerPod need --cpu")
    warnings: list[str] = []
    for index in range(count):
        try:
            device, warnings = checked_device(index, count)
        except RunError as error:
            yield Finding("error", f"cuda:{index}", str(error))
            continue
        uuid, model = identify(device)
        passed = ", ".join(exercise.name for exercise in EXERCISES)
        yield Finding("ok", str(device), f"{model} ({uuid}) passed {passed} and their backward passes")
    yield from (Finding("warning", "libraries", warning) for warning in warnings)


def examine_job(spec: JobSpec, code_path: str) -> Iterator[Finding]:
    """Takes the seats of the first rank and the first sampler, as a run would."""
    seating, subject = LocalSeating(code_path, 1), "job's GPUs"
    try:
        with blamed_on("StartError"):
            rank = Seated(seating.seats("learner", spec)[0])
            sampler = next(map(Seated, seating.seats("rollout", spec)), rank)
            yield from (
                Finding("warning", subject, text) for text in check_precision(rank.device, spec.learner.precision)
            )
            if wanted := gpus_wanted(spec):
                yield Finding("ok", subject, f"asks for {wanted}, and sees {torch.cuda.device_count()}")
            subject = "environment"
            yield Finding("ok", subject, _step_environment(spec, sampler))
            yield from _check_spaces(spec, sampler)
    except RunError as error:
        yield Finding(
            "error",
            subject,
            "\n".join([str(error), *[frame for frame in error.failure.frames if "kuberl_trainer" not in frame][-3:]]),
        )


def _step_environment(spec: JobSpec, seated: Seated) -> str:
    seated.seed_everything(spec.seed)
    try:
        env = seated.env = build_envs(spec.environment, spec.rollout.envs_per_worker, spec.seed, seated.device)
        Sampler(env, make_policy(spec, env.spaces).to(seated.device), seated.device).sample(_STEPS)
    finally:
        seated.close()
    return f"{env.count} built, and took {_STEPS} steps with the policy on {seated.device}; {env.spaces.summary()}"


def _check_spaces(spec: JobSpec, seated: Seated) -> Iterator[Finding]:
    if spec.environment.vector_factory:  # a simulator may not survive being built twice
        return
    check = Factory(factory=f"{checked.__module__}:{checked.__name__}")
    settings = spec.environment.model_copy(update={"wrappers": [*spec.environment.wrappers, check]})
    try:
        env = seated.env = build_envs(settings, 1, spec.seed, seated.device)
        sampler = Sampler(env, make_policy(spec, env.spaces).to(seated.device), seated.device)
        sampler.sample(_CHECKED_STEPS, perf_counter() + _CHECK_SECONDS)
    finally:
        seated.close()
    if isinstance(wrapper := env.inner[0], SpaceCheck):
        yield from (Finding("warning", "spaces", complaint) for complaint in wrapper.complaints.values())
        if not wrapper.complaints:
            yield Finding("ok", "spaces", "every observation lay in its declared space")
