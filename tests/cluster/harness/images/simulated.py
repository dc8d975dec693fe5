"""The test-only GPU image: the CUDA trainer image, with simulated GPUs in each of its processes."""

from dataclasses import replace
from pathlib import Path

from tests.cluster.harness.images.catalogue import with_files
from tests.cluster.harness.images.image import Image
from tests.devices import hooked

SIMULATED_IMAGE = "kuberl/trainer-simulated:test"
_PLACE = Path("/simulation")


def simulated(trainer: Image) -> Image:
    files = {str(_PLACE / file.relative_to(hooked.ROOT)): file for file in sorted(hooked.SIMULATION.rglob("*.py"))}
    return replace(with_files(trainer, files), env=trainer.env | {"PYTHONPATH": hooked.import_path(_PLACE)})
