"""A kind cluster: real images, a real kubelet."""

import shutil
import uuid

from tests.cluster.harness import project
from tests.cluster.harness.cluster import Cluster

# The CUDA image is left out: it is several gigabytes, and kind has no GPU to run it on.
_TARGETS = {project.OPERATOR_IMAGE: "operator", project.TRAINER_IMAGE: "trainer"}


class KindCluster(Cluster):
    def __init__(self) -> None:
        super().__init__()
        self._name = f"kuberl-{uuid.uuid4().hex[:8]}"

    @staticmethod
    def missing_part() -> str | None:
        missing = [program for program in ("docker", "kind") if not shutil.which(program)]
        return f"the kind cluster needs {' and '.join(missing)} on PATH" if missing else None

    def start(self) -> None:
        self.run("kind", "create", "cluster", "--name", self._name, "--wait=5m", timeout=900)

    def stop(self) -> None:
        self.run("kind", "delete", "cluster", "--name", self._name, timeout=300)
        shutil.rmtree(self.directory)

    def load_images(self) -> None:
        for image, target in _TARGETS.items():
            self.run("docker", "build", "--target", target, "--tag", image, project.ROOT, timeout=1800)
            self._load(image)

    def tag_image(self, image: str, new_name: str) -> None:
        self.run("docker", "tag", image, new_name)
        self._load(new_name)

    def _load(self, image: str) -> None:
        self.run("kind", "load", "docker-image", image, "--name", self._name, timeout=900)
