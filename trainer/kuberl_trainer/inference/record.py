"""`kuberl record`: chooses the environment and the players, and records them."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from minari.data_collector import EpisodeBuffer

from kuberl_api.errors import refuse
from kuberl_api.loading import load_job
from kuberl_api.policies import Player, StoredRun
from kuberl_api.spec import JobSpec
from kuberl_trainer.common.episode_cap import default_cap
from kuberl_trainer.common.errors import blamed_on
from kuberl_trainer.common.messages import DatasetSummary
from kuberl_trainer.common.rpc import Slot
from kuberl_trainer.common.seeds import SeedRange, first_env_seed
from kuberl_trainer.common.user_code import make_importable
from kuberl_trainer.datasets.recording import Recorder, write_dataset
from kuberl_trainer.envs.build import build_envs
from kuberl_trainer.envs.ranges import relevant_warnings
from kuberl_trainer.envs.spaces import WithUnreadParts
from kuberl_trainer.hardware.devices import HOST
from kuberl_trainer.inference.evaluate import parse_player, with_overrides
from kuberl_trainer.inference.load import StoredPolicy, open_policy
from kuberl_trainer.local.checks import check_names
from kuberl_trainer.rollout.base_actor import BaseActor
from kuberl_trainer.rollout.scoring import MOST_ENVS

log = logging.getLogger(__name__)


class Recording(NamedTuple):
    """What to record."""

    spec: JobSpec
    code_path: str | None
    players: list[Player]
    """They share the episodes evenly."""
    policies: dict[str, StoredPolicy]
    """Those of the players that are runs, by `StoredRun.digest`."""
    source: StoredPolicy | None = None
    """The run that gives the environment. A temporary copy of its code lasts as long as this does."""


def prepare_recording(
    source: str,
    player: str | None = None,
    checkpoints: Sequence[str] = (),
    explore: bool = False,
    overrides: Sequence[str] = (),
    code: str | None = None,
) -> Recording:
    """`source` is a job file or a run. The other arguments are written as on the command line."""
    policies: dict[str, StoredPolicy] = {}
    own: StoredPolicy | None = None
    code_path: str | None
    if Path(source).is_file():
        spec, code_path = load_job(source, overrides).spec, code or str(Path(source).resolve().parent)
        if player is None:
            raise refuse("--player", "is needed with a job file. Give `random`, a module:callable, or a run.")
    else:
        own = open_policy(source, None, code)
        spec, code_path = with_overrides(own.spec.model_copy(update={"evaluation": None}), overrides), own.code_path
    check_names(spec, code_path, trains=False)
    chosen = (
        Player(run=StoredRun(path=source, explore=explore))
        if player is None
        else parse_player(player, explore, "--player")
    )
    if chosen.run is None:
        if checkpoints or explore:
            raise refuse("--checkpoint" if checkpoints else "--explore", f"is for a run, but the player is {player}.")
        return Recording(spec, code_path, [chosen], policies, own)
    players = []
    for which in checkpoints or (None,):
        policy = open_policy(chosen.run.location, which, code if player is None else None)
        make_importable(policy.code_path)
        players.append(Player(run=(run := chosen.run.model_copy(update={"checkpoint": policy.path}))))
        policies[run.digest] = policy
    return Recording(spec, code_path, players, policies, own)


def record(
    wanted: Recording,
    output: Path,
    episodes: int,
    seed: int = 0,
    cap: int | None = None,
    on_episode: Callable[[DatasetSummary], object] = lambda so_far: None,
) -> DatasetSummary:
    """Write a new dataset, from episodes that no evaluation plays."""
    if output.exists() and not (output.is_dir() and not any(output.iterdir())):
        raise refuse(str(output), "already exists. Choose another --output, or delete it.")
    if episodes < len(wanted.players):
        raise refuse("--episodes", f"{episodes} cannot be shared among {len(wanted.players)} checkpoints. Raise it.")
    spec, summary = wanted.spec, DatasetSummary()
    first_seed, count = (
        first_env_seed(SeedRange.TRAINING, (seed,)),
        min(episodes, spec.rollout.envs_per_worker, MOST_ENVS),
    )

    def played(recorder: Recorder) -> Iterator[EpisodeBuffer]:
        nonlocal summary
        for index, player in enumerate(wanted.players):
            for episode in recorder.episodes(player, len(range(index, episodes, len(wanted.players)))):
                summary = DatasetSummary.total([summary, DatasetSummary(1, len(episode), sum(episode.rewards))])
                on_episode(summary)
                yield episode

    with blamed_on("RecordingError"), closing(BaseActor(Slot("driver", 0, code_path=wanted.code_path))) as actor:
        actor.seed_everything(seed)
        model = WithUnreadParts.model_validate(spec.model.to_dict())
        env = actor.own(lambda: build_envs(spec.environment, count, first_seed, HOST, model))
        cap = cap or default_cap(env.inner[0])
        recorder = Recorder(env, {key: each.all_policies for key, each in wanted.policies.items()}, first_seed, cap)
        names = ", ".join(wanted.policies[each.run.digest].label if each.run else each.label for each in wanted.players)
        write_dataset(output, recorder, played(recorder), names)
    for reason, message in relevant_warnings(spec.model, env.warnings).items():
        if reason != "PrivilegedInput":  # it is about the job's policy, and a recording holds every part
            log.warning("%s", message)
    if recorder.cut_off:
        advice = "To play longer episodes, raise --max-episode-steps."
        log.warning(
            "note: %d episodes had not ended after %s steps, and are truncated. %s",
            recorder.cut_off,
            f"{cap:,}",
            advice,
        )
    return summary
