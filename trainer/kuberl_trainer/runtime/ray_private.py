"""The private interfaces of Ray that KubeRL uses. Check this module whenever Ray is upgraded.

Ray's public ways to start a node also start a dashboard and agents, and call cloud metadata addresses.

Two more dependencies on Ray's internals are needed before Ray is imported, so they cannot be here: the environment
variables in this package's `__init__.py`, and the path of Ray's worker script in `fork_client.py`.
"""

import logging
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray import _raylet
from ray._private import arrow_serialization, ray_constants, services, utils
from ray._private.node import Node
from ray._private.parameter import RayParams

from kuberl_trainer.runtime import fork_client

_SYSTEM_CONFIG = {
    "enable_metrics_collection": False,
    "task_events_report_interval_ms": 0,
    "event_stats": False,
    "enable_pipe_based_agent_to_parent_health_check": True,
    "enable_worker_prestart": False,
    "worker_niceness": 0,
    "memory_monitor_refresh_ms": 0,  # it sees the whole machine's memory, and would kill workers for others' use of it
    "free_objects_batch_size": 1,  # by default 100 dead objects, such as pieces of a checkpoint, stay in memory
    "health_check_period_ms": 1000,
    "health_check_timeout_ms": 4000,
    "health_check_failure_threshold": 6,
    "gcs_rpc_server_reconnect_timeout_s": 30,
}
_NO_AGENT = ["sh", "-c", "read _"]  # a stand-in process, which ends when the raylet's pipe closes
_AGENT_PORTS = ("DASHBOARD_AGENT_LISTEN", "METRICS_AGENT", "METRICS_EXPORT", "RUNTIME_ENV_AGENT")
_STORE_TIMEOUT_SECONDS = 10


class RayNode:
    """One Ray node, which starts when this object is made.

    It joins `head`, which is HOST:PORT. If `head` is None, it is the head itself, and listens on `port`.
    """

    def __init__(self, scratch: Path, address: str, store_bytes: int, slots: int, head: str | None, port: int) -> None:
        ray_constants.ENABLE_RAY_CLUSTER = False  # in case Ray was imported before this package
        as_head: dict[str, Any] = {"gcs_server_port": port, "_system_config": dict(_SYSTEM_CONFIG), "no_monitor": True}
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
            **({"gcs_address": head} if head else as_head),
        )
        # A closed terminal signals the whole process group, and Ray's servers must outlive the last checkpoint.
        # Only Linux ends them with this process. Elsewhere Ray needs the group for that.
        popen = partial(services.ConsolePopen, start_new_session=sys.platform == "linux")
        with _patched(services, "ConsolePopen", popen):
            self._node: Node = _QuietNode(parameters, head=head is None, shutdown_at_exit=False)

    @property
    def node_id(self) -> str:
        return str(self._node.node_id)

    def connect(self) -> None:
        """Connect this process to the node, so that it can start actors."""
        ray._private.worker._worker_logs_enabled = False  # Ray's notices only repeat or obscure the driver's reports
        # ray.init would install two handlers for SIGTERM, each of which exits with no checkpoint.
        with (
            _patched(utils, "set_sigterm_handler", lambda handler: None),
            _patched(ray_constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
            without_arrow(),
        ):
            ray.init(
                address=self._node.address,
                _node_ip_address=self._node.node_ip_address,
                log_to_driver=False,
                logging_level=logging.ERROR,
                namespace="kuberl",
            )
            ray._private.worker.global_worker.get_serialization_context()

    def key_value_store(self) -> "KeyValueStore":
        return KeyValueStore(self._node.get_gcs_client())

    def has_dead_processes(self) -> bool:
        return bool(self._node.dead_processes())

    def stop(self) -> None:
        if ray.is_initialized():
            ray.shutdown()
        self._node.kill_all_processes(check_alive=False, allow_graceful=True, wait=True)


class KeyValueStore:
    """The key-value store of Ray's head, which every node can read and write."""

    def __init__(self, gcs_client: Any) -> None:
        self._client = gcs_client

    def put(self, namespace: bytes, key: str, value: bytes) -> None:
        self._client.internal_kv_put(key.encode(), value, True, namespace, _STORE_TIMEOUT_SECONDS)

    def get(self, namespace: bytes, key: str) -> bytes | None:
        value: bytes | None = self._client.internal_kv_get(key.encode(), namespace, _STORE_TIMEOUT_SECONDS)
        return value

    def get_many(self, namespace: bytes, keys: list[str]) -> dict[str, bytes]:
        """Return the value of each key that exists."""
        found = self._client.internal_kv_multi_get([key.encode() for key in keys], namespace, _STORE_TIMEOUT_SECONDS)
        return {key.decode(): value for key, value in found.items()}

    def delete(self, namespace: bytes, key: str) -> None:
        self._client.internal_kv_del(key.encode(), False, namespace, _STORE_TIMEOUT_SECONDS)


class _QuietNode(Node):
    def start_api_server(self, *, include_dashboard: bool | None, raise_on_failure: bool) -> None:
        """Start nothing. Even with no dashboard or usage statistics, this server probes cloud metadata addresses."""

    def start_raylet(self, *args: Any, **kwargs: Any) -> None:
        """Start the raylet without its agents for metrics and runtime environments.

        Ray has no option for that. No job uses either agent, and each would take a second, 80 MB and a port.
        """
        core: Any = _raylet
        for name in _AGENT_PORTS:  # the raylet waits to be told each port, and -1 means that there is none
            core.persist_port(self._session_dir, self.node_id, getattr(core, f"{name}_PORT_NAME"), -1)
        with _patched(services, "_build_python_executable_command_memory_profileable", lambda *_: _NO_AGENT):
            super().start_raylet(*args, **kwargs)


def without_arrow() -> AbstractContextManager[None]:
    """Keep Ray from importing pyarrow into every process, if it is installed. No call passes Arrow's types."""
    return _patched(arrow_serialization, "_register_custom_datasets_serializers", lambda context: None)


@contextmanager
def _patched(module: Any, name: str, value: Any) -> Iterator[None]:
    original = getattr(module, name)
    setattr(module, name, value)
    try:
        yield
    finally:
        setattr(module, name, original)
