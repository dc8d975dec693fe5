"""Carries torch's compiler caches from one attempt to the next."""

import marshal

import torch

from kuberl_trainer.hardware.compile import Warn
from kuberl_trainer.hardware.torch_private import take_new_cache_entries

_MOST_BYTES = 128 * 2**20
_REASON = "CompiledCodeNotKept"


class CompiledCode:
    """All that this process has compiled. It is kept in parts, because torch loads only the last of several saves."""

    def __init__(self, warn: Warn) -> None:
        self._warn, self._parts = warn, list[bytes]()

    def if_grown(self) -> bytes | None:
        """Return all of it, if more was compiled since the last call."""
        if (part := take_new_cache_entries()) is None:
            return None
        if len(part) + sum(map(len, self._parts)) > _MOST_BYTES:
            self._warn(_REASON, f"The compiled code exceeds {_MOST_BYTES >> 20} MiB, so a restart compiles some again.")
            return None
        self._parts.append(part)
        return marshal.dumps(self._parts)

    def load(self, stored: bytes) -> None:
        """torch uses an entry only for the same graph, versions and kind of device."""
        try:
            for part in marshal.loads(stored):
                torch.compiler.load_cache_artifacts(part)
        except Exception as error:  # the job can do without it
            self._warn(_REASON, f"The stored compiled code cannot be loaded, so it is compiled again: {error!r:.200}")
