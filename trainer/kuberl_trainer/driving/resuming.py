"""Opening a run directory for an attempt, and what earlier attempts, or another run, left for it."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kuberl_api.errors import InvalidSpec
from kuberl_api.job import RLTrainingJob
from kuberl_api.report import EvaluationResult, StoredCheckpoint
from kuberl_trainer.code_changes import code_digests, warn_of_changes
from kuberl_trainer.driving.inheriting import FIELD, inherit
from kuberl_trainer.driving.notices import Notices
from kuberl_trainer.failures import INVALID_SPEC, RunError, run_error
from kuberl_trainer.messages import WHOLE, Inheritance
from kuberl_trainer.storage.checkpoints import CHECKPOINT_DAMAGED, Checkpoint, check_format, reference
from kuberl_trainer.storage.run_directory import Origin, RunDirectory

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Premises:
    """What an attempt is given beside its job."""

    run: RunDirectory
    attempt: int
    source: RunDirectory | None = None
    """The run in checkpoint.resumeFrom."""
    has_checkpoint: bool = False
    """Whether an earlier attempt is known to have stored one."""
    code_path: str | None = None
    copies_code: bool = False


@dataclass(frozen=True)
class Past:
    checkpoint: Checkpoint | None = None
    stored: StoredCheckpoint | None = None
    latest: EvaluationResult | None = None
    best: EvaluationResult | None = None
    inheritance: Inheritance = WHOLE


def open_run(premises: Premises, job: RLTrainingJob, notices: Notices) -> Past:
    """A directory that cannot be resumed is left as it is."""
    run = premises.run
    try:
        check_format(run.store.location, run.origin().format_version, None)
        run.check_not_superseded(premises.attempt)
        past = _own_past(premises, notices)
        local_code = None if premises.copies_code else premises.code_path
        digests = code_digests(job.spec, local_code)
        first_digests = run.origin().code_digests if past.checkpoint else digests
        warn_of_changes(first_digests, digests)
        run.write_origin(Origin(attempt=premises.attempt, code_path=local_code, code_digests=first_digests))
        run.write_job(job)
        if premises.copies_code and premises.code_path:
            run.write_code(Path(premises.code_path))
    except PermissionError as error:
        if premises.has_checkpoint:  # it once worked, so its credentials can be mended
            raise
        raise run_error("StorageRefused", f"Cannot use {run.store.location}: {error}.") from None
    return past if past.checkpoint or premises.source is None else _inherited(job, premises.source, notices)


def _own_past(premises: Premises, notices: Notices) -> Past:
    run, best = premises.run, None
    with suppress(RunError):  # a damaged best snapshot is replaced at the next evaluation
        best = found[1].facts.evaluation if (found := run.best.newest()) else None
    newest, result = run.checkpoints.newest(), run.result()
    if newest is None:
        if premises.has_checkpoint or (result and result.checkpoint):
            message = f"The checkpoints in {run.store.location} are gone. Restore them, or start a new run."
            raise run_error(CHECKPOINT_DAMAGED, message)
        return Past(best=best)
    path, checkpoint = newest
    if damaged := run.checkpoints.damaged:
        notices.add(CHECKPOINT_DAMAGED, f"Falling back to {path}, past damage in {', '.join(damaged)}.")
    log.info("Resuming from %s, at %s steps.", path, f"{checkpoint.facts.env_steps:,}")
    # A run's last evaluation is of its last checkpoint, so it comes too late to be in it.
    last = result.evaluation if result and result.checkpoint == reference(path, checkpoint) else None
    return Past(checkpoint, reference(path, checkpoint), last or checkpoint.facts.evaluation, best)


def _inherited(job: RLTrainingJob, source: RunDirectory, notices: Notices) -> Past:
    try:
        bequest = inherit(job.spec, source)
    except InvalidSpec as refusal:
        raise run_error(INVALID_SPEC, str(refusal)) from None
    except PermissionError as error:
        raise run_error("StorageRefused", f"{FIELD}: cannot read {source.store.location}: {error}.") from None
    except OSError as error:
        raise OSError(f"{FIELD} ({source.store.location}) fails: {error}") from None
    if damaged := [*source.checkpoints.damaged, *source.best.damaged]:
        notices.add(CHECKPOINT_DAMAGED, f"{FIELD}: falling back past damage in {', '.join(damaged)}.")
    for note in bequest.notes:
        log.info("%s", note)
    return Past(bequest.checkpoint, inheritance=bequest.inheritance)
