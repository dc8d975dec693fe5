"""A cache of overlayfs layers, which several processes may share."""

import fcntl
import hashlib
import json
import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from tests.cluster.harness import project

_CACHE = (project.ROOT / ".cache" / "layers").resolve()  # a build mounts it after changing root, where a link breaks
_KEEP_UNUSED_SECONDS = 3 * 24 * 3600


def cached(inputs: object, fill: Callable[[Path], None]) -> str:
    """The layer made from `inputs`. If there is none yet, `fill` writes it into an empty directory."""
    _CACHE.mkdir(parents=True, exist_ok=True)
    layer = _CACHE / hashlib.sha256(json.dumps(inputs).encode()).hexdigest()[:16]
    # The lock file's time also records the layer's last use.
    with layer.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not layer.exists():
            draft = layer.with_suffix(".draft")
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            draft.chmod(0o755)
            fill(draft)
            draft.rename(layer)
    return str(layer)


def prune() -> None:
    for lock in _CACHE.glob("*.lock"):
        with lock.open() as held:
            if time.time() - os.fstat(held.fileno()).st_mtime < _KEEP_UNUSED_SECONDS:
                continue
            fcntl.flock(held, fcntl.LOCK_EX)
            layer, draft = lock.with_suffix(""), lock.with_suffix(".draft")
            shutil.rmtree(draft, ignore_errors=True)
            if layer.exists():
                shutil.rmtree(layer.rename(draft))


def files_under(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    return sorted(file for file in path.rglob("*") if file.is_file() and "__pycache__" not in file.parts)


def digest(path: Path) -> str:
    """Identifies a file or directory by its names and contents."""
    if not path.exists():
        raise FileNotFoundError(path)
    summary = hashlib.sha256()
    for file in files_under(path):
        summary.update(bytes(file.relative_to(path)) + hashlib.sha256(file.read_bytes()).digest())
    return summary.hexdigest()
