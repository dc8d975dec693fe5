"""Taking a directory for a run: a new one, or one that holds the same job."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kuberl_api.base import Edit
from kuberl_api.edits import changes
from kuberl_api.errors import InvalidSpec, Problem, refuse
from kuberl_api.job import RLTrainingJob
from kuberl_trainer.failures import RunError
from kuberl_trainer.storage.run_directory import RunDirectory
from kuberl_trainer.storage.store import DiskStore

_ONLY_FOR_CLUSTERS = ("storage", "code")


@contextmanager
def claimed(directory: Path, job: RLTrainingJob) -> Iterator[RunDirectory]:
    if directory.parts[:1] == ("s3:",):
        raise refuse("--output", "must be a directory on this machine. Only a cluster stores a run in S3.")
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise refuse("--output", f"{directory} cannot be a run directory ({error.strerror}). Choose another.") from None
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise refuse("--output", f"another run is using {directory}. Stop it, or choose another.") from None
        if not os.access(directory, os.W_OK):
            raise refuse("--output", f"{directory} cannot be written to. Choose another.")
        run = RunDirectory(DiskStore(directory))
        try:
            _check_contents(run, job)
        except RunError as error:
            raise refuse("--output", str(error)) from None
        yield run
    finally:
        os.close(lock)


def _check_contents(run: RunDirectory, job: RLTrainingJob) -> None:
    names, location = {name for name in run.store.names("") if not name.startswith(".")}, run.store.location
    if "run.json" not in names and not run.checkpoints.pairs():
        if names - {"lost+found"}:
            raise refuse("--output", f"{location} holds files that are not a run's. Choose a new or empty directory.")
        return
    earlier = run.job()
    if earlier is None or not (run.checkpoints.finished() or run.best.finished()):
        return  # nothing was learned there, so a corrected job may take its place
    differing = [
        path
        for path, edit in changes(earlier.spec, job.spec).items()
        if edit is Edit.FIXED and not path.startswith(_ONLY_FOR_CLUSTERS)
    ]
    if any(path.startswith("checkpoint.resumeFrom") for path in differing) and job.spec.checkpoint.resume_from:
        raise refuse(
            "spec.checkpoint.resumeFrom", f"starts a new run, but {location} holds one. Choose another --output."
        )
    if differing := [path for path in differing if not path.startswith("checkpoint.resumeFrom")]:
        advice = (
            f"differs from the run in {location}, and cannot change on a resume. Undo it, or choose another "
            "--output and set checkpoint.resumeFrom."
        )
        raise InvalidSpec(*(Problem(f"spec.{path}", advice) for path in differing))
