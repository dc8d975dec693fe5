"""`kuberl evaluate`."""

import json
import sys
from contextlib import redirect_stdout

import click

from kuberl.commands import common


@click.command()
@click.argument("directory", metavar="DIR", type=click.Path())
@click.option("--episodes", type=click.IntRange(1, 100_000), default=20, show_default=True)
@click.option("--checkpoint", metavar="NAME", help="best, latest, or one such as 1-3. Default: best, or else latest.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="Picks the episodes.")
@click.option(
    "--code",
    type=click.Path(exists=True, file_okay=False, resolve_path=True),
    help="Where your modules are, if they have moved since the run.",
)
@common.as_json
def evaluate(directory: str, episodes: int, checkpoint: str | None, seed: int, code: str | None, as_json: bool) -> None:
    """Score the policy of the run in DIR, without exploration, on episodes that training never saw.

    DIR may be an s3:// URI. The usual AWS_* variables give the credentials and the endpoint.
    """
    common.require_trainer("evaluate")
    from kuberl_trainer.failures import RunError
    from kuberl_trainer.local.scoring import open_policy, score

    try:
        with common.refusals(), redirect_stdout(sys.stderr):  # what an environment prints must not spoil the JSON
            policy = open_policy(directory, checkpoint, code)
            result = score(policy, episodes, seed)
    except RunError as error:
        common.fail(error.reason, str(error), error.failure)
    if as_json:
        click.echo(json.dumps({**result.to_dict(), "checkpoint": policy.path}))
    else:
        click.echo(
            f"Mean return {result.mean_return:.2f} (standard deviation {result.std_return:.2f}) over "
            f"{result.episodes} episodes, from {policy.path} at {result.env_steps:,} steps."
        )
