"""Waiting for storage: when training pauses for it, and when the attempt gives up."""

from collections.abc import Callable
from time import monotonic

from kuberl_api.report import STORAGE_UNAVAILABLE
from kuberl_api.spec import JobSpec
from kuberl_trainer.driving.archivist import Archivist
from kuberl_trainer.failures import run_error

_OPENING_SECONDS = 60  # a new attempt has nothing to lose, so it soon frees its pods
_STOPPING_SECONDS = 30
_SALVAGE_SECONDS = 5
_SECONDS_BEFORE_TELLING = 10  # a busy node can take several to make its first connection


class Outages:
    def __init__(
        self,
        archivist: Archivist,
        spec: Callable[[], JobSpec],
        stopping: Callable[[], bool],
        announce: Callable[[str], None],
    ) -> None:
        self._archivist, self._spec, self._stopping, self._announce = archivist, spec, stopping, announce
        self._gave_up = False

    def should_pause(self) -> bool:
        return self._archivist.overloaded or self._archivist.down_seconds >= self._spec().checkpoint.pause_after_seconds

    def pause(self) -> None:
        self._wait(lambda: self.should_pause() and not self._stopping())

    def wait_for_opening(self) -> None:
        self._wait(lambda: self._archivist.busy and not self._stopping(), _OPENING_SECONDS)

    def flush(self) -> None:
        self._wait(lambda: self._archivist.busy)

    def flush_briefly(self) -> None:
        """At an attempt's end. Storage that is only slow gets longer than storage that is known to be down."""
        is_down = self._gave_up or self._archivist.failing
        self._wait(lambda: self._archivist.busy, _SALVAGE_SECONDS if is_down else _STOPPING_SECONDS)

    def _wait(self, needed: Callable[[], bool], most_seconds: float = float("inf")) -> None:
        archivist, began_at = self._archivist, monotonic()
        while needed():
            patience = min(
                most_seconds, _STOPPING_SECONDS if self._stopping() else self._spec().progress_deadline_seconds
            )
            if min(archivist.down_seconds, monotonic() - began_at) > patience:
                self._gave_up = True
                message = f"{archivist.complaint} Earlier checkpoints are untouched."
                raise run_error(STORAGE_UNAVAILABLE, message, retryable=True)
            if archivist.down_seconds >= min(_SECONDS_BEFORE_TELLING, self._spec().checkpoint.pause_after_seconds):
                self._announce(f"{archivist.complaint} The job waits for it.")
            archivist.rest(0.05)
