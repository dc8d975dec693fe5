"""The copies of the user's code in a run directory."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import BadZipFile
from zlib import error as ZlibError

from kuberl_api.code_digests import read_stored_code
from kuberl_api.origin import CODE_DIRECTORY, CodeVersion
from kuberl_trainer.storage.run_directory import RunDirectory
from kuberl_trainer.storage.store import Store


def attempt_of(checkpoint_path: str) -> int:
    return int(checkpoint_path.rpartition("/")[2].partition("-")[0])


def code_versions(run: RunDirectory, attempt: int) -> list[CodeVersion]:
    """The versions that ran up to that attempt. Where run.json has no digests, they are taken from the copy."""
    origin = run.origin()
    if origin.code_versions or origin.code_digests or not attempt or not run.store.names(CODE_DIRECTORY):
        return origin.versions(attempt)
    with fetch_code(run.store, CODE_DIRECTORY) as copy:
        try:
            return [CodeVersion(digests=read_stored_code(Path(copy)).digests, directory=CODE_DIRECTORY)]
        except (BadZipFile, ZlibError):
            return [CodeVersion(digests={}, directory=CODE_DIRECTORY, partial=True)]


def fetch_code(store: Store, directory: str) -> TemporaryDirectory[str]:
    copy = TemporaryDirectory(prefix="kuberl-code-")
    for path in _files(store, directory):
        target = Path(copy.name, path.removeprefix(f"{directory}/"))
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(store.read(path))
    return copy


def _files(store: Store, directory: str) -> Iterator[str]:
    for name in store.names(directory):
        if not name.startswith((".", "__pycache__")):
            path = f"{directory}/{name}"
            yield from _files(store, path) if store.names(path) else [path]
