"""Scoring a stored run."""

import re
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from kuberl_api.base import PATTERN_WORDS, S3_PATTERN
from kuberl_api.errors import refuse
from kuberl_api.report import EvaluationResult
from kuberl_api.spec import Evaluation, JobSpec
from kuberl_api.storage import Place
from kuberl_trainer.code_changes import code_digests, warn_of_changes
from kuberl_trainer.driving.evaluations import summarise
from kuberl_trainer.failures import RunError, blamed_on
from kuberl_trainer.local.checks import check_names
from kuberl_trainer.members import Seat
from kuberl_trainer.messages import policy_part
from kuberl_trainer.seeds import Use
from kuberl_trainer.storage.checkpoints import Checkpoint
from kuberl_trainer.storage.choosing import choose_checkpoint
from kuberl_trainer.storage.places import open_store
from kuberl_trainer.storage.run_directory import CODE_DIRECTORY, RunDirectory
from kuberl_trainer.storage.store import DiskStore


@dataclass(frozen=True)
class StoredPolicy:
    spec: JobSpec
    path: str
    checkpoint: Checkpoint
    code_path: str | None
    fetched_code: TemporaryDirectory[str] | None = None
    """Lasts as long as this does."""


def open_policy(directory: Path | str, which: str | None = None, code_path: str | None = None) -> StoredPolicy:
    """`directory` may be an s3:// URI. `which` is as for `choose_checkpoint`."""
    location, fetched = str(directory), None
    remote = location.startswith("s3://")
    if remote and not re.fullmatch(S3_PATTERN, location):
        raise refuse(location, f"must be {PATTERN_WORDS[S3_PATTERN]}.")
    run = RunDirectory(open_store(Place.model_construct(uri=location) if remote else None, Path(directory), ""))
    try:
        if not (run.origin().attempt or run.checkpoints.pairs()) or (job := run.job()) is None:
            files = (file for depth in ("*", "*/*") for file in Path(directory).glob(f"{depth}/run.json"))
            inside = sorted(str(file.parent) for file in files)
            advice = f"Did you mean {inside[-1]}?" if inside else "Give the one that `kuberl run` or the status names."
            raise refuse(location, f"is not a run directory. {advice}")
        path, checkpoint = choose_checkpoint(run, which, "--checkpoint")
        if code_path is None and (modules := run.store.names(CODE_DIRECTORY)):
            fetched = TemporaryDirectory() if remote else None
            code_path = fetched.name if fetched else str(Path(directory, CODE_DIRECTORY))
            for name in modules if remote else ():
                DiskStore(Path(code_path)).write(name, run.store.read(f"{CODE_DIRECTORY}/{name}"))
        code_path = code_path or run.origin().code_path
        warn_of_changes(run.origin().code_digests, code_digests(job.spec, code_path))
        return StoredPolicy(job.spec, path, checkpoint, code_path, fetched)
    except (RunError, OSError) as error:
        raise refuse(location, str(error)) from None


def score(policy: StoredPolicy, episodes: int, seed: int, cap: int | None = None) -> EvaluationResult:
    """On seeds that neither training nor its evaluations can have used. `cap` replaces the job's maxEpisodeSteps."""
    check_names(policy.spec, policy.code_path)
    from kuberl_trainer.roles.evaluator import Evaluator

    settings = policy.spec.evaluation or Evaluation()
    settings = settings.model_copy(
        update={"episodes": episodes, "max_episode_steps": cap or settings.max_episode_steps}
    )
    facts, weights = policy.checkpoint.facts, policy_part(policy.checkpoint.state)
    with blamed_on("EvaluationError"):
        evaluator = Evaluator(Seat("driver", 0, code_path=policy.code_path))
        try:
            evaluator.seed_everything(seed)
            returns = evaluator.evaluate(policy.spec, settings, facts.spaces, weights, Use.SCORING, seed)
        finally:
            evaluator.close()
    return summarise(returns, facts.env_steps)
