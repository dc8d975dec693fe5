"""`kuberl evaluate` and `kuberl export`."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

import click

from kuberl import extras
from kuberl.commands import common
from kuberl.tables import table
from kuberl_api.text import printable

if TYPE_CHECKING:
    from kuberl_api.spec import JobSpec

_RAISE_THE_CAP = "To play longer episodes, raise --max-episode-steps."
_policy_name = click.option(
    "--policy", "name", metavar="NAME", help="Which of the job's `policies`. Default: the first trained one."
)


def _named(checkpoint: str, spec: "JobSpec", policy: str) -> str:
    return f"the policy {policy} of {checkpoint}" if spec.policies else checkpoint


@click.command()
@common.stored_policy
@_policy_name
@click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="PATH=VALUE",
    help="Override a field of the job's environment or evaluation, as in environment.kwargs.data=test.csv.",
)
@click.option(
    "--player",
    metavar="PLAYER",
    help="Score `random`, a module:callable, or the run in a directory in the policy's place, on the same episodes.",
)
@click.option(
    "--opponent",
    "opponents",
    metavar="PLAYER",
    multiple=True,
    help="In a game, play against `random`, a module:callable, or the run in a directory. Repeat it for several. "
    "Default: evaluation.opponents.",
)
@click.option(
    "--team",
    "teams",
    metavar="AGENTS",
    multiple=True,
    help="One side of the game, as glob patterns with commas between them. Repeat it for each side. "
    "Default: evaluation.teams.",
)
@click.option(
    "--explore/--no-explore",
    default=None,
    help="Sample actions instead of taking the best, for a stored opponent too. Default: evaluation.explore.",
)
@click.option("--episodes", type=click.IntRange(1, 100_000), default=20, show_default=True, help="Episodes to play.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="The seed for the episodes.")
@click.option(
    "--max-episode-steps",
    "cap",
    metavar="N",
    type=click.IntRange(1, 10**15),
    help="Cut an episode off after N steps. Default: evaluation.maxEpisodeSteps, or else 10000 (Atari: 27000).",
)
@click.option(
    "--video", metavar="FILE", type=click.Path(path_type=Path), help="Also record one episode, as .mp4 or .gif."
)
@common.as_json
def evaluate(
    directory: str,
    checkpoint: str | None,
    code: str | None,
    name: str | None,
    overrides: tuple[str, ...],
    player: str | None,
    opponents: tuple[str, ...],
    teams: tuple[str, ...],
    explore: bool | None,
    episodes: int,
    seed: int,
    cap: int | None,
    video: Path | None,
    as_json: bool,
) -> None:
    """Score the policy of the run in DIR.

    The policy plays episodes that training never saw. DIR may be an s3:// URI, for which the
    usual AWS_* variables give the credentials and the endpoint.
    """
    from kuberl_api.progress_text import cut_off_text, rates_text

    with common.failures(), redirect_stdout(sys.stderr):  # what an environment prints must not spoil the JSON
        from kuberl_trainer.inference.evaluate import prepare, score
        from kuberl_trainer.inference.load import open_policy

        policy = open_policy(directory, checkpoint, code, name)
        setup = prepare(policy, episodes, cap, opponents, explore, teams, overrides, player)
        if video:
            extras.require("--video", "video")
            from kuberl_trainer.inference.video import record_video

            with common.writing(video, ".mp4", ".gif"):
                frames, cut_off = record_video(setup, video, seed)
            ending = f" Its episode had not ended, and was cut off. {_RAISE_THE_CAP}" if cut_off else ""
            click.echo(printable(f"Wrote {frames} frames to {video}.{ending}"))
        result = score(setup, seed)
    if as_json:
        scored = {"checkpoint": policy.path} if player is None else {"player": player, "envSteps": None}
        click.echo(json.dumps({**result.to_dict(), **scored, "changedFiles": policy.changed_files}))
    else:
        source = f"{_named(policy.path, policy.spec, policy.name)} at {result.progress_text}"
        source = source if player is None else f"the player {printable(player)}"
        click.echo(
            f"Mean return {result.mean_return:.2f} (standard deviation {result.std_return:.2f}) over "
            f"{result.episodes} episodes,\nfrom {source}."
        )
        if (kwargs := setup.policy.spec.environment.kwargs) != policy.spec.environment.kwargs:
            click.echo(printable(f"The environment had other kwargs than in training: {json.dumps(kwargs):.300}"))
        if result.metrics:
            click.echo(table([(f"  {key}", f"{value:.4g}") for key, value in result.metrics.items()]))
        if played := setup.settings.opponents:
            names = "its opponents" if played[1:] else printable(played[0].label)
            click.echo(f"Against {names}, it {rates_text(result)}.")
        for each in result.opponents or ():
            click.echo(f"  {each.name}: mean return {each.mean_return:.2f}; {rates_text(each)}.")
    if result.cut_off:
        click.echo(f"{cut_off_text(result)}\n{_RAISE_THE_CAP}", err=as_json)


@click.command()
@common.stored_policy
@_policy_name
@click.option(
    "--output",
    "-o",
    required=True,
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="The file to write: .onnx or .pt2.",
)
def export(directory: str, checkpoint: str | None, code: str | None, name: str | None, output: Path) -> None:
    """Write the policy of the run in DIR to a file.

    The file takes raw observations and gives the environment's own actions, as ONNX or as a torch.export program.
    """
    from kuberl.local import export_policy, load_policy

    with common.failures(), common.writing(output, ".onnx", ".pt2"):
        from kuberl_trainer.inference.export import signature

        policy = load_policy(directory, checkpoint, code, name)
        export_policy(policy, output)
    click.echo(printable(f"Wrote {_named(policy.checkpoint, policy.spec, policy.name)} to {output}."))
    click.echo(table([list(map(printable, row)) for row in signature(policy.module)]))
    if policy.spec.environment.wrappers or policy.spec.environment.atari:
        click.echo("Its observations and actions are those of the wrapped environment.")
