"""The KubeRL client and command line. Each name is imported at its first use, so that commands start quickly."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kuberl.cluster.client import Client as Client
    from kuberl.cluster.kubectl import ClusterError as ClusterError
    from kuberl.local import export_policy as export_policy
    from kuberl.local import load_policy as load_policy
    from kuberl.local import train as train
    from kuberl.results.runs import read_runs as read_runs
    from kuberl_api.errors import InvalidSpec as InvalidSpec
    from kuberl_api.loading import load_job as load_job
else:
    _HOMES = {
        "Client": "kuberl.cluster.client",
        "ClusterError": "kuberl.cluster.kubectl",
        "export_policy": "kuberl.local",
        "load_policy": "kuberl.local",
        "train": "kuberl.local",
        "read_runs": "kuberl.results.runs",
        "InvalidSpec": "kuberl_api.errors",
        "load_job": "kuberl_api.loading",
    }
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'kuberl' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)
