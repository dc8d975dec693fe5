"""Starting and stopping one Ray node."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray import _raylet
from ray._private import ray_constants, services, utils
from ray._private.node import Node
from ray._private.parameter import RayParams

from kuberl_trainer.runtime import fork_client
from kuberl_trainer.runtime.janitor import janitor
from kuberl_trainer.runtime.output import relaying_output
from kuberl_trainer.runtime.stopping import stop_processes
from kuberl_trainer.runtime.watchdog import watchdog

_SYSTEM_CONFIG = {
    "enable_metrics_collection": False,
    "task_events_report_interval_ms": 0,
    "event_stats": False,
    "enable_pipe_based_agent_to_parent_health_check": True,
    "enable_worker_prestart": False,
    "worker_niceness": 0,
    "memory_monitor_refresh_ms": 0,  # it sees the whole machine's memory, and would kill workers for others' use of it
    "health_check_period_ms": 1000,
    "health_check_timeout_ms": 4000,
    "health_check_failure_threshold": 6,
    "gcs_rpc_server_reconnect_timeout_s": 30,
}
_NO_AGENT = ["sh", "-c", "read _"]  # it ends when the raylet's pipe closes
_AGENT_PORTS = ("DASHBOARD_AGENT_LISTEN", "METRICS_AGENT", "METRICS_EXPORT", "RUNTIME_ENV_AGENT")


class QuietNode(Node):
    def start_api_server(self, *, include_dashboard: bool | None, raise_on_failure: bool) -> None:
        """Even with no dashboard and no usage statistics, this process would probe cloud metadata addresses."""

    def start_raylet(self, *args: Any, **kwargs: Any) -> None:
        """The raylet insists on its agents for metrics and runtime environments. No job uses either, and each would
        take a second, 80 MB and a port."""
        core: Any = _raylet
        for name in _AGENT_PORTS:  # it waits to be told of each, and -1 is Ray's word for none
            core.persist_port(self._session_dir, self.node_id, getattr(core, f"{name}_PORT_NAME"), -1)
        with _replaced(services, "_build_python_executable_command_memory_profileable", lambda *_: _NO_AGENT):
            super().start_raylet(*args, **kwargs)


@contextmanager
def _replaced(module: Any, name: str, value: Any) -> Iterator[None]:
    usual = getattr(module, name)
    setattr(module, name, value)
    try:
        yield
    finally:
        setattr(module, name, usual)


@contextmanager
def running_node(
    scratch: Path, address: str, store_bytes: int, slots: int, head: str | None = None, port: int = 0
) -> Iterator[Node]:
    """Joins `head`, a host and port, or else is the head. Its processes die with this one, however that ends."""
    if ray.is_initialized():  # or the end of this run would shut down the caller's own Ray
        raise RuntimeError("This process already uses Ray. Call ray.shutdown() first, or train with serial=True.")
    ray_constants.ENABLE_RAY_CLUSTER = False  # in case Ray was imported before this package
    logging.getLogger("ray").setLevel(logging.ERROR)
    of_head: dict[str, Any] = {"gcs_server_port": port, "_system_config": dict(_SYSTEM_CONFIG), "no_monitor": True}
    parameters = RayParams(
        node_ip_address=address,
        num_cpus=slots,  # nothing is scheduled by these; Ray starts this many processes at a time
        num_gpus=0,
        memory=2**30,
        object_store_memory=store_bytes,
        temp_dir=str(scratch),
        worker_path=fork_client.__file__,
        include_dashboard=False,
        include_log_monitor=False,  # type: ignore[arg-type]
        dashboard_agent_listen_port=0,
        **({"gcs_address": head} if head else of_head),
    )
    with relaying_output(scratch):
        # A closed terminal signals the whole process group, and Ray's servers must outlive the last checkpoint.
        # Only Linux ends them with this process. Elsewhere Ray needs the group for that.
        with _replaced(
            services, "ConsolePopen", partial(services.ConsolePopen, start_new_session=sys.platform == "linux")
        ):
            node = QuietNode(parameters, head=head is None, shutdown_at_exit=False)
        with janitor(scratch), watchdog(scratch):
            try:
                yield node
            finally:
                try:
                    stop_processes(scratch)
                finally:
                    _stop(node)


def _stop(node: Node) -> None:
    if ray.is_initialized():
        ray.shutdown()
    node.kill_all_processes(check_alive=False, allow_graceful=True, wait=True)


def connect(node: Node) -> None:
    ray._private.worker._worker_logs_enabled = False  # its notices only repeat, or obscure, what the driver reports
    # ray.init would put in two handlers for SIGTERM, each of which exits with no checkpoint.
    with (
        _replaced(utils, "set_sigterm_handler", lambda handler: None),
        _replaced(ray_constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
    ):
        ray.init(
            address=node.address,
            _node_ip_address=node.node_ip_address,
            log_to_driver=False,
            logging_level=logging.ERROR,
            namespace="kuberl",
        )
