"""Noticing that this process holds a module that has changed since it was imported."""

import logging
import sys

from kuberl_api.origin import listed

_DIGEST_AT_IMPORT: dict[str, str] = {}
log = logging.getLogger(__name__)


def warn_of_stale_imports(digests: dict[str, str]) -> None:
    """Call it before importing the files with these digests. Python imports a module only once in a process."""
    stale = []
    for name, digest in digests.items():
        if name.endswith(".py"):
            module = name.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
            if module not in sys.modules:
                _DIGEST_AT_IMPORT[module] = digest
            elif _DIGEST_AT_IMPORT.setdefault(module, digest) != digest:
                stale.append(name)
    if stale:
        log.warning(
            "warning: this Python process has already imported another version of %s, and whatever runs in it goes on "
            "using that version. Start a new process to use the files as they are.",
            listed(stale),
        )
