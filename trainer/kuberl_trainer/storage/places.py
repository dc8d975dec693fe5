"""The store that a path or URI names."""

from importlib.util import find_spec
from pathlib import Path

from kuberl_api.errors import refuse
from kuberl_api.storage import Place
from kuberl_trainer.storage.store import DiskStore, Store


def open_store(place: Place | None, root: Path, path: str, secrets: Path | None = None) -> Store:
    """`path` lies below the place's URI if it has one, and otherwise below `root`. `secrets` is where its Secret is."""
    if place is None or place.uri is None:
        return DiskStore(root / path)
    if not find_spec("boto3"):
        raise refuse(place.uri, "needs boto3. Install KubeRL with its [s3] extra.")
    from kuberl_trainer.storage.s3 import S3Store

    uri = f"{place.uri.rstrip('/')}/{path.strip('/')}"
    return S3Store(uri, place.endpoint, place.region, secrets if place.secret_name else None)
