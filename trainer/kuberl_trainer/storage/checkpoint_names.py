"""The checkpoint that a user names."""

from contextlib import suppress

from kuberl_api.errors import refuse
from kuberl_api.run_layout import CHECKPOINTS_DIRECTORY
from kuberl_trainer.common.errors import RunError
from kuberl_trainer.storage.checkpoints import CHECKPOINT_DAMAGED, Checkpoint, Damaged, read_checkpoint
from kuberl_trainer.storage.run_directory import RunDirectory

_MOST_NAMES = 30


def choose_checkpoint(run: RunDirectory, which: str | None, field: str) -> tuple[str, Checkpoint]:
    """`which` is `best`, `latest` or a checkpoint's name. By default it is the best, or else the latest."""
    finished = [path for shelf in run.checkpoint_directories for path in shelf.finished()]
    if not finished and (result := run.result()) and result.phase == "Failed":
        raise refuse(run.store.location, f"failed before its first checkpoint. {result.message}")
    if not finished:
        raise refuse(run.store.location, "has no checkpoint yet. The first is stored after checkpoint.everySeconds.")
    names, found = f"It has: {', '.join(finished[:_MOST_NAMES])}.", None
    try:
        if which in (None, "best"):
            with suppress(*([] if which else [RunError])):  # by default, a damaged best gives way to the latest
                found = run.best.newest()
        if found is None and which in (None, "latest"):
            found = run.checkpoints.newest()
        if named := next((path for path in finished if path in (which, f"{CHECKPOINTS_DIRECTORY}/{which}")), None):
            found = named, read_checkpoint(run.store, named)
    except (RunError, Damaged) as error:
        if isinstance(error, RunError) and error.reason != CHECKPOINT_DAMAGED:
            raise
        raise refuse(
            field, f"{which or 'latest'} in {run.store.location} is damaged. Choose another. {names}"
        ) from None
    if found is None:
        why = ", which only a job with `evaluation` keeps" if which == "best" else ""
        raise refuse(field, f"{run.store.location} has no {which or 'latest'}{why}. {names}")
    return found
