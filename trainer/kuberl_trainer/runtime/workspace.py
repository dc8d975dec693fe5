"""Sets up a node's scratch directory and fork server.

This module does not import Ray, so that the fork server can load torch while the caller imports Ray.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

from kuberl_trainer.common import SCRATCH_VARIABLE
from kuberl_trainer.runtime import set_ray_variables
from kuberl_trainer.runtime.fork_server import fork_server

_LONGEST_TEMPORARY_ROOT = 24  # Ray's socket paths add about 80 characters, and the limit is 103


@contextmanager
def workspace(needs_torch: bool = True) -> Iterator[Path]:
    set_ray_variables()
    root = gettempdir() if len(gettempdir()) <= _LONGEST_TEMPORARY_ROOT else "/tmp"
    with TemporaryDirectory(prefix="kuberl", dir=root, ignore_cleanup_errors=True) as scratch:
        os.environ[SCRATCH_VARIABLE] = scratch
        with fork_server(Path(scratch)) if needs_torch else nullcontext():
            yield Path(scratch)
