"""Finds the checkpoint that a user names with `--checkpoint` or `resumeFrom.checkpoint`."""

from contextlib import suppress

from kuberl_api.errors import refuse
from kuberl_api.run_layout import CHECKPOINTS_DIRECTORY
from kuberl_trainer.common.errors import RunError
from kuberl_trainer.storage.checkpoints import CHECKPOINT_DAMAGED, Checkpoint, Damaged, read_checkpoint
from kuberl_trainer.storage.run_directory import RunDirectory

_MAX_NAMES_SHOWN = 30


def choose_checkpoint(run: RunDirectory, which: str | None, field: str) -> tuple[str, Checkpoint]:
    """Return the path and contents of the checkpoint `which`: `best`, `latest` or a name such as `1-3`.

    The default is the best checkpoint, or the latest if there is no best. `field` names the setting in error messages.
    """
    finished = [path for directory in run.checkpoint_directories for path in directory.finished()]
    if not finished and (result := run.result()) and result.phase == "Failed":
        raise refuse(run.store.location, f"failed before its first checkpoint. {result.message}")
    if not finished:
        raise refuse(run.store.location, "has no checkpoint yet. The first is stored after checkpoint.everySeconds.")
    names, found = f"It has: {', '.join(finished[:_MAX_NAMES_SHOWN])}.", None
    try:
        if which in (None, "best"):
            with suppress(*([] if which else [RunError])):  # by default, fall back to the latest if the best is damaged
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
