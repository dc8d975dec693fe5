"""`kuberl record`."""

import signal
import sys
from contextlib import redirect_stdout
from pathlib import Path

import click

from kuberl import extras
from kuberl.commands import common
from kuberl_api.text import printable


@click.command()
@click.argument("source", type=click.Path())
@click.option("--output", "-o", required=True, metavar="DATASET", help="The new dataset's directory.")
@click.option("--episodes", type=click.IntRange(1, 10_000_000), required=True, help="Episodes to record.")
@click.option(
    "--player",
    metavar="PLAYER",
    help="Record `random`, a module:callable, or the run in a directory. Default: the policy of the run in SOURCE.",
)
@click.option(
    "--checkpoint",
    "checkpoints",
    metavar="NAME",
    multiple=True,
    help="The player's checkpoint: best, latest, or a name such as milestones/1-3. Repeat it to share the episodes "
    "among several. Default: best, or else latest.",
)
@click.option("--explore", is_flag=True, help="Sample the policy's actions, instead of taking the best.")
@common.overrides
@common.code_directory
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="The seed for the episodes.")
@click.option(
    "--max-episode-steps",
    "cap",
    metavar="N",
    type=click.IntRange(1, 10**15),
    help="Truncate an episode after N steps. Default: 10000 (Atari: 27000).",
)
def record(
    source: str,
    output: str,
    episodes: int,
    player: str | None,
    checkpoints: tuple[str, ...],
    explore: bool,
    overrides: tuple[str, ...],
    code: str | None,
    seed: int,
    cap: int | None,
) -> None:
    """Record a player's episodes as a Minari dataset.

    SOURCE gives the environment. It is a run's directory or s3:// URI, or else a job file, which needs --player.
    """
    from kuberl.progress import live_text
    from kuberl_api.errors import refuse

    for stop in (signal.SIGTERM, signal.SIGHUP):  # so that the unfinished dataset is removed, as after Ctrl-C
        signal.signal(stop, signal.default_int_handler)
    with common.failures(), live_text() as show, redirect_stdout(sys.stderr):
        extras.require("kuberl record", "datasets")
        from kuberl_trainer.inference import record as recording

        if "://" in output:
            raise refuse("--output", "must be a directory on this machine. Copy it to S3 afterwards.")
        wanted = recording.prepare_recording(source, player, checkpoints, explore, overrides, code)
        with common.writing(directory := Path(output).expanduser()):
            summary = recording.record(
                wanted,
                directory,
                episodes,
                seed,
                cap,
                lambda so_far: show(f"{so_far.episodes:,} of {episodes:,} episodes"),
            )
    click.echo(printable(f"Wrote {output}: {summary}"))
