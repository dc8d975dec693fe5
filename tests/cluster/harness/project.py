"""What the harness knows about this repository."""

import runpy
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
DOCKERFILE = ROOT / "Dockerfile"
CHART = ROOT / "charts" / "kuberl"
RELEASE = "kuberl"
SYSTEM_NAMESPACE = "kuberl-system"
VERSION: str = runpy.run_path(str(ROOT / "api" / "kuberl_api" / "__init__.py"))["__version__"]

OPERATOR_IMAGE = f"kuberl/operator:{VERSION}"
TRAINER_IMAGE = f"kuberl/trainer:{VERSION}"
TRAINER_CUDA_IMAGE = f"kuberl/trainer-cuda:{VERSION}"
# Public images: kind pulls them, and the process cluster stands in for them with local programs.
PYTHON_IMAGE = "python:3.11-slim"
PROMETHEUS_IMAGE = "prom/prometheus:v2.34.0"
