"""Runs one Ray node, together with its output relay, its watchdog and its janitor."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import ray

from kuberl_trainer.runtime.janitor import janitor
from kuberl_trainer.runtime.output import relaying_output
from kuberl_trainer.runtime.ray_private import RayNode
from kuberl_trainer.runtime.stopping import stop_processes
from kuberl_trainer.runtime.watchdog import watchdog


@contextmanager
def running_node(
    scratch: Path, address: str, store_bytes: int, slots: int, head: str | None = None, port: int = 0
) -> Iterator[RayNode]:
    """Run a node that joins `head`, which is HOST:PORT, or else is the head itself.

    The node's processes end with this process, even if it is killed.
    """
    if ray.is_initialized():  # or the end of this run would shut down the caller's own Ray
        raise RuntimeError("This process already uses Ray. Call ray.shutdown() first, or train with serial=True.")
    logging.getLogger("ray").setLevel(logging.ERROR)
    with relaying_output(scratch):
        node = RayNode(scratch, address, store_bytes, slots, head, port)
        with janitor(scratch), watchdog(scratch):
            try:
                yield node
            finally:
                try:
                    stop_processes(scratch)
                finally:
                    node.stop()
