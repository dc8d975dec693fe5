"""Noticing that the user's modules have changed since a run began."""

import logging
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from kuberl_api.spec import JobSpec


def code_digests(spec: JobSpec, directory: str | None) -> dict[str, str]:
    """Of the modules in that directory which the job names."""
    digests = {}
    for module in spec.named_modules().values() if directory else ():
        for name in (f"{module.replace('.', '/')}{ending}" for ending in (".py", "/__init__.py")):
            with suppress(OSError):
                digests[name] = sha256(Path(str(directory), name).read_bytes()).hexdigest()[:16]
    return digests


def warn_of_changes(before: dict[str, str], now: dict[str, str]) -> None:
    if changed := [name for name, digest in before.items() if now.get(name, digest) != digest]:
        logging.getLogger(__name__).warning("note: %s changed since this run began.", " and ".join(changed))
