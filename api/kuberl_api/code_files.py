"""Finds the user's files that a job needs, which `kuberl submit` ships and a run keeps a copy of."""

import ast
import os
import re
import sys
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from kuberl_api.base import FACTORY_PATTERN
from kuberl_api.errors import Problem
from kuberl_api.run_layout import CHECKPOINTS_DIRECTORY, JOB_FILE, METRICS_DIRECTORY, RUN_FILE
from kuberl_api.spec import JobSpec

# What the stock trainer images can import, beside the standard library.
_IN_THE_IMAGE = {
    *("kuberl", "kuberl_api", "kuberl_trainer", "boto3", "botocore", "click", "cloudpickle", "filelock", "fsspec"),
    *("gymnasium", "jinja2", "jsonschema", "msgpack", "networkx", "numpy", "packaging", "prometheus_client"),
    *("pydantic", "ray", "requests", "rich", "safetensors", "sympy", "tensorboardX", "torch", "typing_extensions"),
    *("yaml", "minari", "h5py", "pyarrow", "PIL"),
}
_BESIDE_RUN_FILE = {JOB_FILE, CHECKPOINTS_DIRECTORY, METRICS_DIRECTORY}
_MOST_IN_A_DIRECTORY = 100_000  # far more than a ConfigMap can name
_PATH_CALLS = {"Path", "join", "joinpath", "with_name", "listdir", "scandir", "walk", "glob"}
_WRITING_CALLS = r"write_\w+|save\w*|dump|mkdir|makedirs|touch|to_csv|\w*FileHandler|\w*Writer"


@dataclass
class Needs:
    """The files and modules that a job needs. Every path starts with the job's directory."""

    files: set[Path] = field(default_factory=set)
    """The modules that the job imports, whole packages with their data, and the files that the user included."""
    foreign: dict[str, str] = field(default_factory=dict)
    """Each module that must come from the image, and what imports it."""
    mentioned: dict[str, Path] = field(default_factory=dict)
    """The first path component of each string literal in the modules, mapped to the module that contains it."""
    in_kwargs: set[str] = field(default_factory=set)
    """The files that the job's `kwargs` name."""
    data: set[str] = field(default_factory=set)
    """Strings that may name a data file or directory."""
    data_or_output: set[str] = field(default_factory=set)
    """The same, where the code writes files. Tracking its output would look like a change of code."""
    problems: list[Problem] = field(default_factory=list)
    """The modules whose imports could not be read."""


def find_needs(spec: JobSpec, root: Path, included: Iterable[Path] = ()) -> Needs:
    needs = Needs(set(included))
    wanted = [(module.partition(".")[0], f"spec.{field}", True) for field, module in spec.named_modules().items()]
    unread, seen = sorted(file for file in needs.files if file.suffix == ".py"), set[str]()
    may_write = False
    while wanted or unread:
        if unread:
            tree = _parsed(file := unread.pop(), needs.problems)
            wanted += [(name, str(file.relative_to(root)), unconditional) for name, unconditional in _imports(tree)]
            needs.mentioned |= {text.removeprefix("./").partition("/")[0]: file for text in _texts(ast.walk(tree))}
            may_write |= (writes := _writes_files(tree))
            (needs.data_or_output if writes else needs.data).update(_data_names(tree, root))
            continue
        name, importer, unconditional = wanted.pop()
        if name in sys.stdlib_module_names or name in _IN_THE_IMAGE or name in seen:
            continue
        if found := _module_files(root, name):
            seen.add(name)
            unread += [file for file in found if file.suffix == ".py" and file not in needs.files]
            needs.files.update(found)
        elif unconditional:
            needs.foreign.setdefault(name, importer)
    if needs.files:
        sections = spec.environment, *spec.environment.wrappers, spec.model.encoder, spec.algorithm.custom
        held_out = spec.evaluation and spec.evaluation.environment_kwargs
        texts = _strings_in([held_out, *(section.kwargs for section in sections if section)])
        needs.in_kwargs = {text for text in texts if os.path.isfile(root / text)}  # noqa: PTH113
        (needs.data_or_output if may_write else needs.data).update(needs.in_kwargs)
    return needs


def _strings_in(value: object) -> list[str]:
    if isinstance(value, dict | list):
        return [text for each in (value.values() if isinstance(value, dict) else value) for text in _strings_in(each)]
    return [value] if isinstance(value, str) else []


def files_in(directory: Path, *, with_runs: bool = False) -> list[Path]:
    """List the files at any depth, without hidden ones, Python's caches or, by default, run directories."""

    def walk() -> Iterator[Path]:
        for place, directories, names in os.walk(directory):
            if not with_runs and RUN_FILE in names and _BESIDE_RUN_FILE & {*names, *directories}:
                directories.clear()
                continue
            directories[:] = sorted(name for name in directories if not name.startswith((".", "__pycache__")))
            files = (Path(place, name) for name in sorted(names) if not name.startswith("."))
            yield from filter(os.path.isfile, files)

    return list(islice(walk(), _MOST_IN_A_DIRECTORY))


def _module_files(root: Path, name: str) -> list[Path]:
    """Return a module's file, or all of a package's files. If both exist, choose the one that Python would import."""
    package, module = root / name, root / f"{name}.py"
    if os.path.isfile(module) and not os.path.isfile(package / "__init__.py"):  # noqa: PTH113 - these never raise
        return [module]
    files = files_in(package)
    return files if any(file.suffix == ".py" for file in files) else []


def _parsed(file: Path, problems: list[Problem]) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):  # importing the module gives them again
            return ast.parse(file.read_bytes())
    except SyntaxError as error:
        problems.append(Problem(f"{file}:{error.lineno}", f"{error.msg}. Correct it, and submit again."))
    except (OSError, ValueError, RecursionError) as error:
        problems.append(Problem(str(file), f"cannot be read ({getattr(error, 'strerror', error)})."))
    return ast.Module([], [])


def _texts(nodes: Iterable[ast.AST]) -> list[str]:
    return [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def _imports(tree: ast.Module) -> Iterator[tuple[str, bool]]:
    """Yield each imported top-level name, and whether the import is unconditional."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name.partition(".")[0], node in tree.body) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0], node in tree.body
        elif isinstance(node, ast.Call) and _called(node) in ("register", "import_module"):
            for text in _arguments(node):
                if re.fullmatch(FACTORY_PATTERN, text if _called(node) == "register" else f"{text}:module"):
                    yield re.split("[.:]", text)[0], False


def _called(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def _arguments(call: ast.Call) -> list[str]:
    return _texts([*call.args, *(keyword.value for keyword in call.keywords)])


def _writes_files(tree: ast.Module) -> bool:
    return any(
        re.fullmatch(_WRITING_CALLS, _called(node))
        or (_called(node) == "basicConfig" and any(keyword.arg == "filename" for keyword in node.keywords))
        or (_called(node) == "open" and any(re.fullmatch(r"[wax][bt+]*", text) for text in _arguments(node)))
        for node in ast.walk(tree)
        if isinstance(node, ast.Call)
    )


def _data_names(tree: ast.Module, root: Path) -> set[str]:
    texts = _texts(ast.walk(tree))
    names = {text for text in texts if os.path.isfile(root / text)}  # noqa: PTH113
    names |= {os.path.dirname(text) for text in texts if text not in names}  # noqa: PTH120
    for node in ast.walk(tree):
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
            names.update(_texts([node.right]))
        elif isinstance(node, ast.Call) and _called(node) in _PATH_CALLS:
            names.update(_arguments(node))
    return names
