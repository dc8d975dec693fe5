"""Opens the run directory for an attempt, and finds the checkpoint to resume from."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from secrets import token_hex

from kuberl_api.code_digests import MOST_FILES, MOST_KEPT_BYTES, CodeFiles, read_local_code, read_stored_code
from kuberl_api.errors import InvalidSpec
from kuberl_api.job import RLTrainingJob
from kuberl_api.report import EvaluationResult, StoredCheckpoint
from kuberl_api.run_layout import CHECKPOINTS_DIRECTORY, CODE_DIRECTORY
from kuberl_api.run_metadata import CodeVersion, RunMetadata, listed
from kuberl_api.storage import SourceRun
from kuberl_trainer.common.errors import INVALID_SPEC, RunError, run_error
from kuberl_trainer.common.messages import RESTORE_ALL, RestoreOptions, StoredPlayers
from kuberl_trainer.common.user_code import warn_of_stale_imports
from kuberl_trainer.driver.status import Notices
from kuberl_trainer.driver.warm_start import FIELD, plan_warm_start
from kuberl_trainer.storage.checkpoints import CHECKPOINT_DAMAGED, FORMAT_VERSION, Checkpoint, check_format, reference
from kuberl_trainer.storage.code_copies import attempt_of, code_versions
from kuberl_trainer.storage.places import open_local_source
from kuberl_trainer.storage.run_directory import RunDirectory
from kuberl_trainer.storage.spares import spare_of
from kuberl_trainer.storage.store import Store
from kuberl_trainer.storage.stored_players import load_players

_CODE_CHANGED = "CodeChanged"
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class AttemptContext:
    """The storage and code of one attempt."""

    run: RunDirectory
    attempt: int
    source: RunDirectory | None = None
    """The run in checkpoint.resumeFrom."""
    has_checkpoint: bool = False
    """Whether an earlier attempt is known to have stored one."""
    code_path: str | None = None
    copies_code: bool = False
    open_source: Callable[[SourceRun], Store] = open_local_source
    """Opens a run that one of the job's players names, or that of another member of its population."""
    parent_path: str = ""
    """The directory that holds this run's, as `open_source` takes it."""


@dataclass(frozen=True)
class ResumeState:
    """The checkpoint and evaluations that an attempt starts from. For a new run it is empty."""

    checkpoint: Checkpoint | None = None
    stored: StoredCheckpoint | None = None
    """The run's own newest checkpoint."""
    latest: EvaluationResult | None = None
    best: EvaluationResult | None = None
    options: RestoreOptions = RESTORE_ALL
    spare_best: Checkpoint | None = None
    players: StoredPlayers = field(default_factory=dict)
    is_from_another_run: bool = False
    compiled_code: bytes | None = None


def open_run(context: AttemptContext, job: RLTrainingJob, notices: Notices) -> ResumeState:
    """Claim the directory for this attempt. If it cannot be resumed, raise and leave it unchanged."""
    run = context.run
    try:
        check_format(run.store.location, run.metadata().format_version, None)
        run.check_not_superseded(context.attempt)
        state = _own_state(context, notices)
        code = _begin_attempt(context, job, state, notices)
    except PermissionError as error:
        if context.has_checkpoint:  # it once worked, so its credentials can be mended
            raise
        raise run_error("StorageRefused", f"Cannot use {run.store.location}: {error}.") from None
    if state.checkpoint is None and context.source is not None:
        state = _warm_started(job, context.source, code, notices)
    compiled_code = run.compiled_code() if job.spec.learner.compile else None
    return replace(state, players=_players(context, job), compiled_code=compiled_code)


def _players(context: AttemptContext, job: RLTrainingJob) -> StoredPlayers:
    try:
        return load_players(job.spec, context.run, lambda wanted: RunDirectory(context.open_source(wanted)))
    except InvalidSpec as refusal:
        raise run_error(INVALID_SPEC, str(refusal)) from None
    except PermissionError as error:
        raise run_error("StorageRefused", f"Cannot read the run of a player: {error}.") from None


def _begin_attempt(context: AttemptContext, job: RLTrainingJob, state: ResumeState, notices: Notices) -> CodeVersion:
    """Store run.json, the job and its code, and return the version of the code that this attempt runs."""
    run, metadata, code = context.run, context.run.metadata(), _read_code(context, job, notices)
    # A version that left no checkpoint has had no effect on the run.
    learned_in = max((attempt_of(path) for each in (run.checkpoints, run.best) for path in each.finished()), default=0)
    versions = code_versions(run, learned_in)
    for unused in metadata.code_versions[len(versions) :]:
        if unused.directory and unused.digests != code.digests:
            run.store.delete(unused.directory)
    directory = f"{CODE_DIRECTORY}-{context.attempt}" if any(each.directory for each in versions) else CODE_DIRECTORY
    current = CodeVersion(
        attempt=context.attempt,
        digests=code.digests,
        directory=directory if code.contents else None,
        partial=len(code.digests) >= MOST_FILES,
        local=not context.copies_code,
    )
    if changed := sorted({name for each in versions for name in each.differences(current)}):
        caveat = "Its recent returns and its best snapshot's score were measured with the earlier code."
        notices.add(_CODE_CHANGED, f"note: {listed(changed)} changed since this run began. {caveat}")
    if not versions or versions[-1].digests != code.digests or (code.contents and not versions[-1].directory):
        versions.append(current)
    metadata = RunMetadata(
        format_version=FORMAT_VERSION,
        attempt=context.attempt,
        run_id=metadata.run_id or token_hex(8),
        code_path=None if context.copies_code else context.code_path,
        code_digests=versions[0].digests,
        code_versions=versions,
    )
    run.write_metadata(metadata, state.stored.env_steps if state.stored else None)
    run.write_job(job)
    if versions[-1].directory:
        run.write_code(versions[-1].directory, code.contents)
    run.remember_curve()
    return current


def _read_code(context: AttemptContext, job: RLTrainingJob, notices: Notices) -> CodeFiles:
    if context.code_path is None:
        return CodeFiles()
    root = Path(context.code_path)
    code = read_stored_code(root) if context.copies_code else read_local_code(job.spec, root)
    warn_of_stale_imports(code.digests)
    if code.untracked:
        cause = "Your code writes files, so these may be its output. To track one, move it into a package."
        log.warning("note: the run does not track changes to %s. %s", listed(code.untracked), cause)
    if code.left_out:
        limits = f"It keeps up to {MOST_FILES:,} readable files and {MOST_KEPT_BYTES >> 20} MiB"
        notices.add("CodeNotKept", f"note: the run keeps no copy of {listed(code.left_out)}. {limits}, modules first.")
    return code


def _own_state(context: AttemptContext, notices: Notices) -> ResumeState:
    run, best, spare_best, best_adopted_at = context.run, None, None, 0
    lost_checkpoints = any(CHECKPOINTS_DIRECTORY in lost for lost in run.losses)  # since this process's last attempt
    run.losses.clear()
    with suppress(RunError):  # a damaged best snapshot is replaced at the next evaluation
        if found := run.best.newest():
            best, spare_best = found[1].metadata.evaluation, spare_of(found[1])
            best_adopted_at = found[1].metadata.trial.adopted_at
        del found  # so that it does not lie in memory beside the checkpoint
    newest, result = run.checkpoints.newest(), run.result()
    if newest is None:
        if context.has_checkpoint or lost_checkpoints or (result and result.checkpoint):
            message = f"The checkpoints in {run.store.location} are gone. Restore them, or start a new run."
            raise run_error(CHECKPOINT_DAMAGED, message)
        return ResumeState(best=best, spare_best=spare_best)
    path, checkpoint = newest
    if damaged := run.checkpoints.damaged:
        notices.add(
            CHECKPOINT_DAMAGED, f"Falling back to {path}, because newer checkpoints are damaged: {', '.join(damaged)}."
        )
    log.info("Resuming from %s, at %s steps.", path, f"{checkpoint.metadata.env_steps:,}")
    if best_adopted_at < checkpoint.metadata.trial.adopted_at:  # it is of weights that the job has given up
        best = spare_best = None
    if checkpoint.metadata.settings is None:
        with suppress(InvalidSpec):  # the job file is damaged
            settings = earlier.spec.algorithm.settings.live_values if (earlier := run.job()) else None
            checkpoint = replace(checkpoint, metadata=checkpoint.metadata.model_copy(update={"settings": settings}))
    # A run's last evaluation is of its last checkpoint, so it comes too late to be in it.
    last = result.evaluation if result and result.checkpoint == reference(path, checkpoint) else None
    return ResumeState(
        checkpoint, reference(path, checkpoint), last or checkpoint.metadata.evaluation, best, RESTORE_ALL, spare_best
    )


def _warm_started(job: RLTrainingJob, source: RunDirectory, code: CodeVersion, notices: Notices) -> ResumeState:
    try:
        warm_start = plan_warm_start(job.spec, source)
        earlier = code_versions(
            source, max(made_by for each in source.checkpoint_directories for made_by, _ in each.pairs())
        )
    except InvalidSpec as refusal:
        raise run_error(INVALID_SPEC, str(refusal)) from None
    except PermissionError as error:
        raise run_error("StorageRefused", f"{FIELD}: cannot read {source.store.location}: {error}.") from None
    except OSError as error:
        raise OSError(f"{FIELD} ({source.store.location}) fails: {error}") from None
    if damaged := [*source.checkpoints.damaged, *source.best.damaged]:
        notices.add(
            CHECKPOINT_DAMAGED, f"{FIELD}: these checkpoints are damaged, and were skipped: {', '.join(damaged)}."
        )
    for note in warm_start.notes:
        log.info("%s", note)
    if changed := sorted({name for each in earlier for name in each.differences(code)}):
        notices.add(_CODE_CHANGED, f"note: {listed(changed)} changed since the run in {source.store.location} began.")
    return ResumeState(warm_start.checkpoint, options=warm_start.options, is_from_another_run=True)
