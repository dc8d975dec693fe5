"""Errors as plain data, so that the first cause survives the trip from any process to the job's status."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kuberl_api.report import MAX_FRAME, MAX_FRAMES, MAX_TEXT, Failure
from kuberl_api.text import printable

ALGORITHM_ERROR = "AlgorithmError"
ENVIRONMENT_ERROR = "EnvironmentError"
INVALID_DATASET = "InvalidDataset"
INVALID_SPEC = "InvalidSpec"
PLAYER_ERROR = "PlayerError"
PROCESS_DIED = "ProcessDied"
COLLECTIVE_FAILED = "CollectiveFailed"
UNSUPPORTED_SPACE = "UnsupportedSpace"
STALLED = "Stalled"
_PLUMBING = re.compile(r"^<frozen importlib|/importlib/__init__\.py$|/contextlib\.py$")


class RunError(Exception):
    """A failure with a reason for the job's status. `retryable` says whether a retry could succeed."""

    def __init__(self, reason: str, failure: Failure, retryable: bool = False) -> None:
        super().__init__(reason, failure, retryable)
        self.reason, self.failure, self.retryable = reason, failure, retryable

    def __str__(self) -> str:
        return self.failure.summary()

    def at(self, **place: Any) -> "RunError":
        """Return the error with the role, pod, rank or worker filled in, where it has none yet."""
        unknown = {key: value for key, value in place.items() if getattr(self.failure, key) is None}
        return RunError(self.reason, self.failure.model_copy(update=unknown), self.retryable)


def run_error(reason: str, message: str, *, retryable: bool = False, frames: list[str] | None = None) -> RunError:
    kept = [printable(frame)[-MAX_FRAME:] for frame in (frames or [])[-MAX_FRAMES:]]
    return RunError(reason, Failure(message=printable(message[:MAX_TEXT])[:MAX_TEXT], frames=kept), retryable)


def from_exception(error: BaseException, reason: str, *, retryable: bool) -> RunError:
    if isinstance(error, RunError):
        return error
    places = [
        f"{frame.filename}:{frame.lineno} in {frame.name}: {(frame.line or '')[:100]}"
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.filename != __file__ and not _PLUMBING.search(frame.filename)
    ]
    if isinstance(error, SyntaxError) and error.filename:
        places.append(f"{error.filename}:{error.lineno}: {(error.text or '').strip()[:100]}")
    described = run_error(reason, str(error), retryable=retryable, frames=places)
    return described.at(exception=printable(type(error).__name__)[:200])


@contextmanager
def blamed_on(reason: str, *, retryable: bool = False) -> Iterator[None]:
    """Turn any other exception in the block into a `RunError` with this reason."""
    try:
        yield
    except RunError:
        raise
    except (Exception, SystemExit) as error:  # a user's sys.exit() must not pass for a clean end
        raise from_exception(error, reason, retryable=retryable) from error
