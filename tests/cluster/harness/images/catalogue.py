"""The images that the process cluster has. To add one, add it to either function."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

from tests import tools
from tests.cluster.harness import project
from tests.cluster.harness.images import layers
from tests.cluster.harness.images.builder import Builder, python_base
from tests.cluster.harness.images.image import Image


def public_images() -> dict[str, Image]:
    base = python_base()
    prometheus = with_files(base, {"/prometheus": tools.BIN / "prometheus"})
    return {
        project.PYTHON_IMAGE: base,
        project.PROMETHEUS_IMAGE: replace(prometheus, entrypoint=["/prometheus"], cmd=[], user="65534"),
    }


def project_images() -> dict[str, Image]:
    # Unless told otherwise, torch comes from wherever pip on this machine finds it.
    builder = Builder(project.DOCKERFILE, python_base(), {"TORCH_CPU_INDEX": os.environ.get("TORCH_CPU_INDEX", "")})
    operator, trainer = builder.build("operator"), builder.build("trainer")
    layers.prune()
    return {
        project.OPERATOR_IMAGE: operator,
        project.TRAINER_IMAGE: trainer,
        project.TRAINER_CUDA_IMAGE: replace(builder.build("trainer-cuda", files=False), layers=trainer.layers),
    }


def with_files(image: Image, files: dict[str, Path]) -> Image:
    """The image plus local files, keyed by their absolute path in it."""

    def fill(layer: Path) -> None:
        for target, source in files.items():
            copy = layer / Path(target).relative_to("/")
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, copy)

    layer = layers.cached({target: layers.digest(source) for target, source in files.items()}, fill)
    return replace(image, layers=[*image.layers, layer])
