"""Checks whether KubeRL's optional extras are installed."""

from importlib.util import find_spec

_MODULES = {
    "trainer": ("torch", "gymnasium", "safetensors", "prometheus_client"),
    "datasets": ("minari", "h5py", "PIL"),
    "onnx": ("onnx", "onnxscript"),
    "plot": ("matplotlib",),
    "tune": ("optuna",),
    "ui": ("flask", "numpy", "plotly"),
    "video": ("av",),
}


def has(extra: str, *more: str) -> bool:
    return all(map(find_spec, (*_MODULES[extra], *more)))


def require(what: str, extra: str, *more: str) -> None:
    from kuberl_api.errors import refuse

    if not has(extra, *more):
        raise refuse(what, f"needs more packages. Install KubeRL with its [{extra}] extra.")
