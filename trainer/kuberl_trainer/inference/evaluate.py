"""Evaluates a stored policy, alone or against opponents."""

import logging
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from kuberl_api.base import FACTORY_PATTERN
from kuberl_api.code_digests import digest_files
from kuberl_api.dotted import keys_of
from kuberl_api.errors import refuse
from kuberl_api.job import API_VERSION, KIND, parse_job
from kuberl_api.loading import overridden
from kuberl_api.policies import MAX_OPPONENTS, RANDOM_PLAYER, Player, StoredRun
from kuberl_api.report import EvaluationResult
from kuberl_api.spec import Evaluation, JobSpec
from kuberl_api.text import printable
from kuberl_trainer.common.errors import blamed_on
from kuberl_trainer.common.messages import PlayerWeights
from kuberl_trainer.common.rpc import Slot
from kuberl_trainer.common.seeds import SeedRange
from kuberl_trainer.common.user_code import MissingModule, find_module, make_importable, modules_that_differ
from kuberl_trainer.driver.evaluation import summarise
from kuberl_trainer.inference.load import StoredPolicy, open_policy
from kuberl_trainer.local.checks import check_names
from kuberl_trainer.storage.places import open_location
from kuberl_trainer.storage.run_directory import RunDirectory
from kuberl_trainer.storage.stored_players import kept_player, stored_runs

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EvaluationSetup:
    """A stored policy, and how it is to be evaluated."""

    policy: StoredPolicy
    settings: Evaluation
    players: dict[str, PlayerWeights] = field(default_factory=dict)
    other_runs: Sequence[StoredPolicy] = ()
    """The opponents' runs. Each holds a temporary copy of its code."""
    stand_in: Player | None = None
    """The player that is scored in the policy's place."""

    @property
    def plays_games(self) -> bool:
        return bool(self.settings.opponents or self.policy.checkpoint.metadata.spaces.policies)


def prepare(
    policy: StoredPolicy,
    episodes: int = 1,
    cap: int | None = None,
    opponents: Sequence[str] = (),
    explore: bool | None = None,
    teams: Sequence[str] = (),
    overrides: Sequence[str] = (),
    player: str | None = None,
) -> EvaluationSetup:
    """The arguments replace the job's own evaluation settings. They are written as on the command line."""
    policy = replace(policy, spec=with_overrides(policy.spec, overrides))
    spec, settings = policy.spec, policy.spec.evaluation or Evaluation()
    check_names(spec, policy.code_path, trains=False)
    _note_files_apart_from_code(overrides, policy.code_path)
    if len(opponents) > MAX_OPPONENTS:
        raise refuse("--opponent", f"is given {len(opponents)} times. Give at most {MAX_OPPONENTS}.")
    usual = spec.opponents if explore is None else [_exploring(each, explore) for each in spec.opponents]
    explore = bool(settings.explore) if explore is None else explore
    if teams:
        if len(teams) < 2 or not (opponents or usual):
            raise refuse(
                "--team", "names one side of a game against opponents. Give it twice or more, with --opponent."
            )
        settings = settings.model_copy(update={"teams": [[each.strip() for each in team.split(",")] for team in teams]})
    chosen, players, runs = [parse_player(text, explore, "--opponent") for text in opponents], {}, []
    stand_in = None if player is None else parse_player(player, explore, "--player")
    for wanted in (each.run for each in (*chosen, stand_in) if each and each.run):
        runs.append(other := open_policy(wanted.location))
        make_importable(other.code_path)
        players[wanted.digest] = other.all_policies
    for name, wanted in stored_runs(spec).items():
        if kept := kept_player(RunDirectory(open_location(policy.location)), wanted):
            players.setdefault(wanted.digest, kept)
        elif not (chosen and name.startswith("spec.evaluation")):
            raise refuse(name, f"the run has lost its copy of {wanted.location}. Restore its `players` directory.")
    changes = {"episodes": episodes, "max_episode_steps": cap or settings.max_episode_steps, "explore": explore}
    settings = settings.model_copy(update=changes | {"opponents": chosen or usual})
    setup = EvaluationSetup(policy, settings, players, runs, stand_in)
    if stand_in and stand_in.run and not setup.plays_games:
        same_task = runs[-1].spec.model_copy(update={"environment": spec.environment, "rollout": spec.rollout})
        return EvaluationSetup(replace(runs[-1], spec=same_task), settings, other_runs=[policy])
    return setup


def _note_files_apart_from_code(overrides: Sequence[str], code_path: str | None) -> None:
    """An environment often looks for a file beside its own module, which may be in the run's copy of the code."""
    for name in (each.partition("=")[2] for each in overrides) if code_path else ():
        if os.path.isfile(name) and not os.path.exists(Path(str(code_path), name)):  # noqa: PTH110, PTH113
            log.warning(
                "note: %s is not in %s, where the modules are read from. To use it, add `--code .`.",
                printable(name),
                printable(str(code_path)),
            )


def with_overrides(spec: JobSpec, overrides: Sequence[str]) -> JobSpec:
    """The overrides apply to the environment that evaluations use, so they win over evaluation.environmentKwargs."""
    for each in overrides:
        if (keys := keys_of(each.partition("=")[0]))[:2] in (
            ["evaluation", "episodes"],
            ["evaluation", "everyEnvSteps"],
        ):
            raise refuse(f"--set {each}", "applies only in training. For the number of episodes, use --episodes.")
        if keys[0] not in ("environment", "evaluation", "spec"):
            advice = "Only paths below environment and evaluation can be set, as in environment.kwargs.data=test.csv."
            raise refuse(f"--set {each}", f"would change the trained policy, or nothing. {advice}")
    if not overrides:
        return spec.for_evaluation()
    job = {
        "apiVersion": API_VERSION,
        "kind": KIND,
        "metadata": {"name": "run"},
        "spec": spec.for_evaluation().to_dict(),
    }
    return overridden(parse_job(job), overrides).spec.for_evaluation()


def _exploring(player: Player, explore: bool) -> Player:
    return Player(run=player.run.model_copy(update={"explore": explore})) if player.run else player


def parse_player(text: str, explore: bool, option: str) -> Player:
    if text == "random":
        return RANDOM_PLAYER
    if text.startswith("s3://") or Path(text).is_dir():
        return Player(run=StoredRun(path=text, explore=explore))
    if not re.fullmatch(FACTORY_PATTERN, text) or len(text) > 256:
        raise refuse(option, f"{text} is not `random`, a module:callable, or the directory of a run.")
    if (file := text.partition(":")[0]).endswith(".py"):
        raise refuse(option, f"names a module, not a file. Write {text.replace(file, file.removesuffix('.py'), 1)}")
    make_importable(str(Path.cwd()))
    try:
        find_module(module := text.partition(":")[0])
    except MissingModule:
        advice = "Put it in the working directory, or beside the job's own modules."
        raise refuse(option, f"there is no module named {module!r}. {advice}") from None
    if other := modules_that_differ(digest_files(Path.cwd(), [f"{module.replace('.', '/')}.py"])):
        cause = f"an import of {module} finds the job's own module, and not {other[0]} in the working directory"
        raise refuse(option, f"{cause}. Rename one of them, or run this command in the job's directory.")
    return Player(factory=text)


def score(setup: EvaluationSetup, seed: int) -> EvaluationResult:
    """Evaluate the policy on seeds that its run cannot have used."""
    from kuberl_trainer.envs.agents import describe_sides
    from kuberl_trainer.envs.games import Games
    from kuberl_trainer.envs.ranges import relevant_warnings
    from kuberl_trainer.rollout.evaluator import Evaluator

    policy, settings, spec = setup.policy, setup.settings, setup.policy.spec
    seeds = SeedRange.SCORING, seed
    returns: Sequence[float]
    with blamed_on("EvaluationError"):
        evaluator = Evaluator(Slot("driver", 0, code_path=policy.code_path))
        try:
            evaluator.seed_everything(seed)
            if setup.plays_games:
                own = policy.all_policies
                returns = evaluator.evaluate_games(
                    spec, settings, own, setup.players, *seeds, policy.name, setup.stand_in
                )
            elif setup.stand_in is not None:
                returns = evaluator.evaluate_player(spec, settings, policy.spaces, setup.stand_in, *seeds)
            else:
                returns = evaluator.evaluate(spec, settings, policy.spaces, policy.weights, *seeds)
            assert evaluator.env is not None
            games, has_default_sides = evaluator.env, settings.opponents and not settings.teams
            if has_default_sides and isinstance(games, Games) and (spec.policies or len(games.policy_of) > 2):
                log.warning(
                    "note: the sides are %s. To change them, use --team.", printable(describe_sides(games.sides))
                )
            for message in relevant_warnings(spec.model, evaluator.env.warnings).values():
                log.warning("%s", message)
        finally:
            evaluator.close()
    metadata = policy.checkpoint.metadata
    updates = metadata.updates if spec.is_offline and setup.stand_in is None else None
    return summarise(returns, metadata.env_steps, settings.opponents or (), updates)
