"""Scoring a stored run."""

from dataclasses import dataclass
from pathlib import Path

from kuberl_api.errors import refuse
from kuberl_api.report import EvaluationResult
from kuberl_api.spec import Evaluation, JobSpec
from kuberl_trainer.driving.evaluations import summarise
from kuberl_trainer.failures import RunError, blamed_on
from kuberl_trainer.local.checks import check_names
from kuberl_trainer.members import Seat
from kuberl_trainer.messages import policy_part
from kuberl_trainer.seeds import Use
from kuberl_trainer.storage.checkpoints import Checkpoint, Damaged, read_checkpoint
from kuberl_trainer.storage.run_directory import CODE_DIRECTORY, JOB_FILE, RunDirectory
from kuberl_trainer.storage.store import DiskStore


@dataclass(frozen=True)
class StoredPolicy:
    spec: JobSpec
    path: str
    checkpoint: Checkpoint
    code_path: str | None


def open_policy(directory: Path, which: str | None = None, code_path: str | None = None) -> StoredPolicy:
    """`which` is `best`, `latest` or a checkpoint's name. By default it is the best, or else the latest."""
    run = RunDirectory(DiskStore(directory))
    try:
        if (job := run.job()) is None:
            inside = sorted(
                str(file.parent) for depth in ("*", "*/*") for file in directory.glob(f"{depth}/{JOB_FILE}")
            )
            advice = f"Did you mean {inside[-1]}?" if inside else "Give the directory that `kuberl run` printed."
            raise refuse(str(directory), f"is not a run directory: it has no {JOB_FILE}. {advice}")
        path, checkpoint = _chosen(run, which)
    except (RunError, Damaged, OSError) as error:
        raise refuse(str(directory), str(error)) from None
    kept = directory / CODE_DIRECTORY
    return StoredPolicy(
        job.spec, path, checkpoint, code_path or (str(kept) if kept.is_dir() else run.origin().code_path)
    )


def _chosen(run: RunDirectory, which: str | None) -> tuple[str, Checkpoint]:
    finished = run.checkpoints.finished() + run.best.finished()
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
        found = named, read_checkpoint(run.store, named)
    if found is None:
        raise refuse("--checkpoint", f"this run has no {which}. It has: {', '.join(finished)}.")
    return found


def score(policy: StoredPolicy, episodes: int, seed: int) -> EvaluationResult:
    """On seeds that neither training nor its evaluations can have used."""
    check_names(policy.spec, policy.code_path)
    from kuberl_trainer.roles.evaluator import Evaluator

    settings = (policy.spec.evaluation or Evaluation()).model_copy(update={"episodes": episodes})
    facts, weights = policy.checkpoint.facts, policy_part(policy.checkpoint.state)
    with blamed_on("EvaluationError"):
        evaluator = Evaluator(Seat("driver", 0, code_path=policy.code_path))
        try:
            evaluator.seed_everything(seed)
            returns = evaluator.evaluate(policy.spec, settings, facts.spaces, weights, Use.SCORING, seed)
        finally:
            evaluator.close()
    return summarise(returns, facts.env_steps)
