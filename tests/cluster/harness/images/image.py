"""What an image is, and the registry through which a test hands one to the node agent."""

import json
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path
from urllib.parse import quote

# The host's programs and interpreter stand in for the base image's. Each is mounted at its own path, below
# directories of the image's, so an interpreter in a private home directory works for any user.
HOST_DIRECTORIES = ["/usr", *([] if Path(sys.base_prefix).is_relative_to("/usr") else [sys.base_prefix])]


@dataclass(frozen=True)
class Image:
    layers: list[str]  # directories, lowest first
    env: dict[str, str]
    entrypoint: list[str] = field(default_factory=list)
    cmd: list[str] = field(default_factory=list)
    user: str = "0"
    workdir: str = "/"


class Registry:
    def __init__(self, cluster_directory: Path) -> None:
        self._directory = cluster_directory / "images"
        self._directory.mkdir(exist_ok=True)

    def add(self, name: str, image: Image) -> None:
        draft = self._directory / ".draft"
        draft.write_text(json.dumps(asdict(image)))
        draft.replace(self._path(name))

    def find(self, name: str) -> Image | None:
        path = self._path(name)
        return Image(**json.loads(path.read_text())) if path.exists() else None

    def _path(self, name: str) -> Path:
        return self._directory / quote(name, safe="")
