"""What earlier attempts left in the run directory."""

import logging
from contextlib import suppress
from dataclasses import dataclass

from kuberl_api.report import EvaluationResult, StoredCheckpoint
from kuberl_trainer.failures import RunError
from kuberl_trainer.storage.checkpoints import Checkpoint, reference
from kuberl_trainer.storage.run_directory import RunDirectory

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Past:
    checkpoint: Checkpoint | None = None
    stored: StoredCheckpoint | None = None
    latest: EvaluationResult | None = None
    best: EvaluationResult | None = None


def read_past(run: RunDirectory) -> Past:
    best = None
    with suppress(RunError):  # a damaged best snapshot is replaced at the next evaluation
        best = found[1].facts.evaluation if (found := run.best.newest()) else None
    if (newest := run.checkpoints.newest()) is None:
        return Past(best=best)
    path, checkpoint = newest
    log.info("Resuming from %s, at %s steps.", path, f"{checkpoint.facts.env_steps:,}")
    # A run's last evaluation is of its last checkpoint, so it comes too late to be in it.
    result = run.result()
    last = result.evaluation if result and result.checkpoint == reference(path, checkpoint) else None
    return Past(checkpoint, reference(path, checkpoint), last or checkpoint.facts.evaluation, best)
