"""The user's modules that a job needs, packed for a ConfigMap."""

import ast
import sys
from base64 import b64encode
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from io import BytesIO
from os.path import normpath
from pathlib import Path
from re import ASCII, fullmatch
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from kuberl_api.contract import BUNDLE_FILE
from kuberl_api.errors import refuse
from kuberl_api.spec import JobSpec

MOST_BYTES = 1000 * 1024  # a ConfigMap holds 1 MiB
_MOST_READ_BYTES = 50 * MOST_BYTES
# What the stock trainer images can import, beside the standard library.
_IN_THE_IMAGE = {
    *("kuberl", "kuberl_api", "kuberl_trainer", "boto3", "botocore", "click", "cloudpickle", "filelock", "fsspec"),
    *("gymnasium", "jinja2", "jsonschema", "msgpack", "networkx", "numpy", "packaging", "prometheus_client"),
    *("pydantic", "ray", "requests", "rich", "safetensors", "sympy", "tensorboardX", "torch", "typing_extensions"),
    "yaml",
}
_BUILD_AN_IMAGE = "Build an image FROM the trainer's that has {}, and name it as spec.image."


@dataclass
class Bundle:
    root: Path
    files: list[Path] = field(default_factory=list)
    """Relative to `root`."""
    notes: list[str] = field(default_factory=list)

    def binary_data(self) -> dict[str, str]:
        """Plain files where a ConfigMap's keys can name them and they fit, and otherwise one archive."""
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
    """The modules that the job names, those beside them that they import, and what is `included`."""
    bundle, foreign = Bundle(root), dict[str, str]()
    files = {file for path in included for file in _included(root, Path(path))}
    mentioned: dict[str, Path] = {}
    wanted = [(module.partition(".")[0], f"spec.{field}", True) for field, module in spec.named_modules().items()]
    unread, seen = [file for file in files if file.suffix == ".py"], set[str]()
    while wanted or unread:
        if unread:
            tree = _parsed(file := unread.pop())
            wanted += [(name, str(file.relative_to(root)), surely) for name, surely in _imports(tree)]
            texts = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
            mentioned |= {text.removeprefix("./").partition("/")[0]: file for text in texts if isinstance(text, str)}
            continue
        name, importer, surely = wanted.pop()
        if name in sys.stdlib_module_names or name in _IN_THE_IMAGE or name in seen:
            continue
        if found := _module_files(root, name):
            seen.add(name)
            unread += [file for file in found if file.suffix == ".py" and file not in files]
            files.update(found)
        elif surely:
            foreign.setdefault(name, importer)
    bundle.files = sorted(file.relative_to(root) for file in files)
    if not (spec.image or spec.rollout.image or spec.learner.image):
        bundle.notes += [
            f"{by} needs {name}, which the stock image lacks. {_BUILD_AN_IMAGE.format('it')}"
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
    return bundle


def _included(root: Path, path: Path) -> list[Path]:
    whole = Path(normpath(root / path))
    if not whole.exists() or not whole.is_relative_to(root):
        raise refuse(f"--include {path}", f"is not in {root}. Give a path from the job file's directory.")
    return _files_in(whole) if whole.is_dir() else [whole]


def _files_in(directory: Path) -> list[Path]:
    files = (file for file in directory.rglob("*") if file.is_file())
    return [
        file
        for file in files
        if not any(part.startswith((".", "__pycache__")) for part in file.relative_to(directory).parts)
    ]


def _module_files(root: Path, name: str) -> list[Path]:
    """A package goes whole, with its data. Python's own order decides between it and a module of that name."""
    package, module = root / name, root / f"{name}.py"
    if module.is_file() and not (package / "__init__.py").is_file():
        return [module]
    return _files_in(package) if any(package.rglob("*.py")) else []


def _parsed(file: Path) -> ast.Module:
    try:
        return ast.parse(file.read_bytes(), file.name)
    except SyntaxError as error:
        raise refuse(f"{file}:{error.lineno}", f"{error.msg}. Correct it, and submit again.") from None
    except OSError as error:
        raise refuse(str(file), f"cannot be read ({error.strerror}).") from None


def _imports(tree: ast.Module) -> Iterator[tuple[str, bool]]:
    """Each top-level name, and whether importing this module always imports it."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name.partition(".")[0], node in tree.body) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0], node in tree.body
