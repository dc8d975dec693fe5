"""The checkpoint that a user names."""

from kuberl_api.errors import refuse
from kuberl_trainer.failures import RunError
from kuberl_trainer.storage.checkpoints import Checkpoint, Damaged, read_checkpoint
from kuberl_trainer.storage.run_directory import RunDirectory

_MOST_NAMES = 30


def choose_checkpoint(run: RunDirectory, which: str | None, field: str) -> tuple[str, Checkpoint]:
    """`which` is `best`, `latest` or a checkpoint's name. By default it is the best, or else the latest."""
    finished = [path for shelf in run.shelves for path in shelf.finished()]
    if not finished and (result := run.result()) and result.phase == "Failed":
        raise refuse(run.store.location, f"failed before its first checkpoint. {result.message}")
    if not finished:
        raise refuse(run.store.location, "has no checkpoint yet. The first is stored after checkpoint.everySeconds.")
    found = None
    if which in (None, "best"):
        try:
            found = run.best.newest()
        except RunError:
            if which == "best":
                raise
    if found is None and which in (None, "latest"):
        found = run.checkpoints.newest()
    if found is None and (named := next((path for path in finished if path in (which, f"checkpoints/{which}")), None)):
        try:
            found = named, read_checkpoint(run.store, named)
        except Damaged as damage:
            raise refuse(field, f"{named} is damaged: {damage}. Choose another.") from None
    if found is None:
        raise refuse(field, f"this run has no {which or 'latest'}. It has: {', '.join(finished[:_MOST_NAMES])}.")
    return found
