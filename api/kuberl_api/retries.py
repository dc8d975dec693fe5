"""The retry and back-off rules that the operator and `kuberl run` share."""

from typing import NamedTuple

from kuberl_api.report import StoredCheckpoint

_MAX_BACKOFF_SECONDS = 300


class Retries(NamedTuple):
    """A job's failed attempts, which decide whether it is retried and how soon."""

    failed: int = 0
    """Attempts that counted against backoffLimit."""
    since_checkpoint: int = 0
    """Failed attempts since the last new checkpoint."""

    def after(self, attempt: int, checkpoint: StoredCheckpoint | None, *, crashed: bool = True) -> "Retries":
        """Return the counts once `attempt` has ended. `checkpoint` is the run's newest checkpoint."""
        made_progress = checkpoint is not None and checkpoint.made_by(attempt)
        return Retries(self.failed + crashed, (0 if made_progress else self.since_checkpoint) + crashed)

    def exhausted(self, backoff_limit: int) -> bool:
        return self.failed > backoff_limit

    @property
    def backoff_seconds(self) -> int:
        """The pause before the next attempt. It doubles with each failure, and a new checkpoint resets it."""
        return min(1 << self.since_checkpoint, _MAX_BACKOFF_SECONDS)
