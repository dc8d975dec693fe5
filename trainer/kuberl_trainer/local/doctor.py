"""The checks that `kuberl doctor` makes on this machine."""

import platform
import shutil
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from importlib.metadata import PackageNotFoundError, version
from time import perf_counter

import torch

from kuberl_api.algorithms.ppo import PPOSettings
from kuberl_api.algorithms.q_learning import QLearningSettings
from kuberl_api.errors import InvalidSpec
from kuberl_api.findings import Finding
from kuberl_api.policies import DEFAULT_POLICY
from kuberl_api.sizes import counted
from kuberl_api.spec import JobSpec
from kuberl_trainer.algorithms.symmetry import Mirror
from kuberl_trainer.common.errors import INVALID_SPEC, RunError, blamed_on, run_error
from kuberl_trainer.common.messages import ExplorationContext, GameRequest, StoredPlayers
from kuberl_trainer.driver.space_checks import check_held_out, check_mask, check_spaces
from kuberl_trainer.envs.agents import describe_sides, listed_agents
from kuberl_trainer.envs.base import BatchedEnv, Environments
from kuberl_trainer.envs.build import build_for_job
from kuberl_trainer.envs.games import Games
from kuberl_trainer.envs.goals import GoalFunctions
from kuberl_trainer.envs.ranges import relevant_warnings
from kuberl_trainer.fastpath import native
from kuberl_trainer.games.sampler import GameSampler
from kuberl_trainer.games.scoring import try_opponents
from kuberl_trainer.hardware.devices import identify
from kuberl_trainer.hardware.preflight.checks import check_precision, checked_device
from kuberl_trainer.hardware.preflight.smoke_tests import SMOKE_TESTS
from kuberl_trainer.hardware.preflight.versions import driver_cuda_version
from kuberl_trainer.local.baseline import play_games_randomly, play_randomly
from kuberl_trainer.local.slots import LocalSlots, gpus_wanted, usable_cores
from kuberl_trainer.models.encoders import make_encoder
from kuberl_trainer.models.policy import Policy
from kuberl_trainer.registry import make_policy
from kuberl_trainer.rollout.base_actor import BaseActor
from kuberl_trainer.rollout.players import make_teacher
from kuberl_trainer.rollout.sampler import Sampler
from kuberl_trainer.spaces import Spaces
from kuberl_trainer.storage.places import open_local_source
from kuberl_trainer.storage.run_directory import RunDirectory
from kuberl_trainer.storage.stored_players import read_player, stored_runs

_SMALL_SHARED_MEMORY = 256 * 2**20
_STEPS_AT_A_TIME, _MAX_STEPS, _CHECK_SECONDS = 8, 512, 3


def examine_machine() -> Iterator[Finding]:
    yield Finding(
        "ok", "machine", f"{platform.platform()}, {counted(usable_cores(), 'core')}, Python {platform.python_version()}"
    )
    yield Finding("ok", "torch", _describe_build())
    yield _native_kernel()
    try:
        yield Finding("ok", "Ray", version("ray"))
    except PackageNotFoundError:
        yield Finding("warning", "Ray", "It is missing, so only --serial works. Install KubeRL's [trainer] extra.")
    yield from _shared_memory()
    yield from _gpus()


def _describe_build() -> str:
    if torch.version.cuda is None:
        return f"{torch.__version__}, for {f'ROCm {torch.version.hip}' if torch.version.hip else 'the CPU'}"
    driver = driver_cuda_version()
    found = f"the driver supports CUDA {driver[0]}.{driver[1]}" if driver else "there is no driver"
    return f"{torch.__version__}, for CUDA {torch.version.cuda}; {found}"


def _native_kernel() -> Finding:
    instruction_set = torch.backends.cpu.get_cpu_capability()
    if native.kernels() is not None:
        return Finding("ok", "native kernel", f"available, for {instruction_set}")
    if platform.system() != "Linux" or instruction_set not in ("AVX2", "AVX512"):
        return Finding("ok", "native kernel", "not used, since it needs x86-64 Linux with AVX2")
    advice = "It is missing or out of date, so PPO is slower on the CPU. Install gcc, and then install KubeRL again."
    return Finding("warning", "native kernel", advice)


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


def _gpus() -> Iterator[Finding]:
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
        passed = ", ".join(test.name for test in SMOKE_TESTS)
        yield Finding("ok", str(device), f"{model} ({uuid}) passed {passed} and their backward passes")
    yield from (Finding("warning", "libraries", warning) for warning in warnings)


def examine_job(spec: JobSpec, code_path: str) -> Iterator[Finding]:
    """Check the job's GPUs and environment, on the devices that a run would give its first learner and worker."""
    slot_provider, subject = LocalSlots(code_path, 1), "job's GPUs"
    try:
        with blamed_on("StartError"):
            learner = BaseActor(slot_provider.slots("learner", spec)[0])
            sampler = next(map(BaseActor, slot_provider.slots("rollout", spec)), learner)
            yield from (
                Finding("warning", subject, text) for text in check_precision(learner.device, spec.learner.precision)
            )
            if wanted := gpus_wanted(spec):
                yield Finding("ok", subject, f"asks for {wanted}, and sees {torch.cuda.device_count()}")
            subject = "environment"
            spaces = yield from _step_environment(spec, sampler)
            if spec.evaluation and spec.evaluation.environment_kwargs:
                subject = "evaluation"
                with closing(build_for_job(spec.for_evaluation(), 1, spec.seed, sampler.device)) as held_out:
                    check_spaces(spaces, held_out.spaces.in_order_of(spaces))
                yield Finding("ok", subject, "its environment was built with evaluation.environmentKwargs")
            if spec.dataset:
                subject = "dataset"
                yield from _read_dataset(spec, spaces)
    except RunError as error:
        yield Finding("error", subject, "\n".join([str(error), *_where_to_look(error, subject, code_path)]))


def _where_to_look(error: RunError, subject: str, code_path: str) -> list[str]:
    """Return the last frames in the user's own modules, or else in the libraries that those use."""
    frames = [frame for frame in error.failure.frames if "kuberl_trainer" not in frame]
    own = [frame for frame in frames if frame.startswith(code_path) and "site-packages" not in frame]
    if not frames and subject == "environment" and "NaN" in str(error):
        return ["To stop there, put a breakpoint() in the environment, and use `kuberl run --serial`."]
    return (own or frames)[-3:]


def _read_dataset(spec: JobSpec, spaces: Spaces) -> Iterator[Finding]:
    from kuberl_trainer.datasets.share import DatasetShare

    summary = DatasetShare(spec, spaces).summary
    yield Finding("ok", "dataset", str(summary))
    yield from (Finding("warning", "dataset", note.removeprefix("note: ")) for note in summary.notes(spec).values())


def _step_environment(spec: JobSpec, actor: BaseActor) -> Generator[Finding, None, Spaces]:
    """Step the environment briefly. This uses a run's own sampler, so it makes the same checks as a run."""
    actor.seed_everything(spec.seed)
    try:
        env = actor.env = build_for_job(spec, spec.rollout.envs_per_worker, spec.seed, actor.device)
        check_mask(spec.environment, env.spaces)
        policies = {name: _policy(each, env, name, actor) for name, each in spec.trained_policies.items()}
        if isinstance(env, Games):
            sample = _game_sampler(env, policies, actor.device)
        else:
            sample = _sampler(spec, env, policies[DEFAULT_POLICY], actor.device)
        steps, deadline = 0, perf_counter() + _CHECK_SECONDS
        while not steps or (steps < _MAX_STEPS and perf_counter() < deadline):
            sample()
            steps += _STEPS_AT_A_TIME
        check_held_out(spec, env.spaces)
        if isinstance(env, Games):
            baseline = list(play_games_randomly(spec, _stored_players(spec), actor.device))
        else:
            baseline = list(play_randomly(env, actor.device, spec.seed))
    finally:
        actor.close()
    summary = f"{env.count} built, and took {steps} steps with the policy on {actor.device}; {env.spaces.summary()}"
    yield Finding("ok", "environment", summary)
    if isinstance(env, Games):
        for each in spec.policies or ():
            yield Finding("ok", "policy", f"{each.name} plays {listed_agents(env.agents_of(each.name))}")
        if spec.self_play:
            yield Finding("ok", "self-play", describe_sides(env.sides))
        if spec.evaluation and spec.evaluation.opponents:
            yield Finding("ok", "opponents", f"each played a game of {describe_sides(env.sides_in(spec.evaluation))}")
    if spec.teacher:
        yield Finding("ok", "teacher", f"{spec.teacher.label} chose an action for each step")
    yield from baseline
    warnings = relevant_warnings(spec.model, env.warnings)
    yield from (Finding("warning", "spaces", message) for message in warnings.values())
    if not warnings:
        yield Finding("ok", "spaces", "every observation lay in its declared space")
    return env.spaces


def _policy(spec: JobSpec, env: Environments, name: str, actor: BaseActor) -> Policy:
    """Build a policy, and the other parts of its algorithm that call the user's code."""
    spaces, settings = env.spaces.of(name), spec.algorithm.settings
    if spaces.critic_has_own_inputs:
        make_encoder(spaces.of_critic, spec.model)
    if isinstance(settings, PPOSettings) and settings.symmetry:
        Mirror(settings.symmetry, spaces, actor.device, env.warnings.setdefault)
    return make_policy(spec, spaces).to(actor.device)


def _sampler(spec: JobSpec, env: BatchedEnv, policy: Policy, device: torch.device) -> Callable[[], object]:
    teacher = make_teacher(spec, env, _stored_players(spec), device)
    sampler, settings = Sampler(env, policy, device, teacher=teacher), spec.algorithm.settings
    if not (isinstance(settings, QLearningSettings) and settings.replay.hindsight):
        return lambda: sampler.sample_all(_STEPS_AT_A_TIME)
    goals = GoalFunctions(lambda: env, device, env.warnings.setdefault)
    return lambda: list(map(goals.check, sampler.sample_all(_STEPS_AT_A_TIME)))


def _stored_players(spec: JobSpec) -> StoredPlayers:
    players = {}
    for field, wanted in stored_runs(spec).items():
        try:
            players[wanted.digest] = read_player(wanted, RunDirectory(open_local_source(wanted)), field).weights
        except InvalidSpec as refusal:
            raise run_error(INVALID_SPEC, str(refusal)) from None
    return players


def _game_sampler(games: Games, policies: dict[str, Policy], device: torch.device) -> Callable[[], object]:
    players = _stored_players(games.spec)
    if games.spec.evaluation and games.spec.evaluation.opponents:
        try_opponents(games, games.spec.evaluation, players, device)
    sampler = GameSampler(games, policies, players, device, for_host=True)
    request = GameRequest(dict.fromkeys(policies, _STEPS_AT_A_TIME), dict.fromkeys(policies, 0), {})
    sampler.prepare(request, ExplorationContext(), lambda key: None)
    return sampler.sample
