"""Packs the user's modules into a ConfigMap, for `kuberl submit`."""

import os
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass, field
from io import BytesIO
from os.path import normpath
from pathlib import Path
from re import ASCII, fullmatch
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from kuberl_api.code_files import files_in, find_needs
from kuberl_api.contract import BUNDLE_FILE
from kuberl_api.errors import InvalidSpec, refuse
from kuberl_api.spec import JobSpec

MOST_BYTES = 1000 * 1024  # a ConfigMap holds 1 MiB
_MOST_READ_BYTES = 50 * MOST_BYTES
_BUILD_AN_IMAGE = "Build an image FROM the trainer's that has {}, and name it as spec.image."


@dataclass
class Bundle:
    """The files to ship with a job, and notes for the user about what is not shipped."""

    root: Path
    files: list[Path] = field(default_factory=list)
    """The paths are relative to `root`."""
    notes: list[str] = field(default_factory=list)

    def binary_data(self) -> dict[str, str]:
        """Return the ConfigMap's binaryData: plain files if their names and sizes allow, or else one zip archive."""
        sizes = {file: (self.root / file).stat().st_size for file in self.files}
        contents = {}
        if sum(sizes.values()) <= _MOST_READ_BYTES:
            contents = {file.as_posix(): (self.root / file).read_bytes() for file in self.files}
            if sum(sizes.values()) > MOST_BYTES or not all(fullmatch(r"\w[-.\w]*", name, ASCII) for name in contents):
                contents = {BUNDLE_FILE: _zipped(contents)}
        if not contents or sum(map(len, contents.values())) > MOST_BYTES:
            largest = max(sizes, key=sizes.__getitem__)
            cause = f"even compressed, it is over the 1 MiB of a ConfigMap. The largest file is {largest}"
            raise refuse(
                "the job's code", f"{cause}, of {sizes[largest]:,} bytes. {_BUILD_AN_IMAGE.format('the large files')}"
            )
        return {name: b64encode(data).decode() for name, data in contents.items()}


def _zipped(contents: dict[str, bytes]) -> bytes:
    with ZipFile(buffer := BytesIO(), "w") as archive:
        for name, data in contents.items():
            archive.writestr(ZipInfo(name), data, ZIP_DEFLATED)
    return buffer.getvalue()


def gather(spec: JobSpec, root: Path, included: Sequence[Path | str] = ()) -> Bundle:
    """Collect the modules that the job names, the local modules that they import, and the `included` paths."""
    needs = find_needs(spec, root, (file for path in included for file in _included(root, Path(path))))
    if needs.problems:
        raise InvalidSpec(needs.problems[0])
    files, foreign, mentioned = needs.files, needs.foreign, needs.mentioned
    bundle = Bundle(root, sorted(file.relative_to(root) for file in files))
    for file in bundle.files:
        if (name := os.fsencode(file).decode(errors="backslashreplace")) != str(file):
            raise refuse(name, "cannot be shipped, since its name is not UTF-8. Rename it, or move it away.")
        if not os.access(root / file, os.R_OK):
            raise refuse(name, "cannot be shipped, since it cannot be read. Change its permissions, or move it away.")
    if not (spec.image or spec.rollout.image or spec.learner.image or spec.requirements):
        bundle.notes += [
            f"{by} needs {name}, which the stock image lacks. List its package in code.pip, or name an image."
            for name, by in foreign.items()
        ]
    left = [
        path
        for path in sorted(root.iterdir())
        if path.name in mentioned and not any(file.is_relative_to(path) for file in files)
    ]
    bundle.notes += [
        f"{mentioned[path.name].name} mentions {path.name}. To ship that too, add --include {path.name}."
        for path in left
    ]
    # They are not shipped unasked, since such a file may hold credentials.
    bundle.notes += [
        f"The job's kwargs name {name}, which is not shipped. Unless the pods have it, add --include {name}."
        for name in sorted(needs.in_kwargs)
        if (path := Path(normpath(root / name))).is_relative_to(root) and path not in files and path not in left
    ]
    return bundle


def _included(root: Path, path: Path) -> list[Path]:
    whole = Path(normpath(root / path))
    if not whole.exists() or not whole.is_relative_to(root):
        raise refuse(f"--include {path}", f"is not in {root}. Give a path from the job file's directory.")
    return files_in(whole, with_runs=True) if whole.is_dir() else [whole]
