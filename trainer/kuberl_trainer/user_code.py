"""Finding what a job names in the user's own modules."""

import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from hashlib import sha256
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any
from zipfile import ZipFile

from kuberl_api.contract import BUNDLE_FILE
from kuberl_api.errors import nearest
from kuberl_api.spec import JobSpec

_UNPACKED: list[TemporaryDirectory[str]] = []


def make_importable(directory: str | None) -> None:
    # Last on the path, so that a stray `random.py` or `torch.py` beside the job cannot break the trainer.
    if directory is not None and directory not in sys.path:
        sys.path.append(directory)
        if (bundle := Path(directory, BUNDLE_FILE)).exists():
            # Unpacked, so that a module finds the files beside it as it did where it was written.
            _UNPACKED.append(unpacked := TemporaryDirectory(prefix="kuberl-code-"))
            with ZipFile(bundle) as archive:
                archive.extractall(unpacked.name)
            sys.path.append(unpacked.name)


class MissingModule(ModuleNotFoundError):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"no module named {name!r}. Put it beside the job file (for `kuberl submit` to ship), or in the image."
        )


def find_module(name: str) -> None:
    package = name.partition(".")[0]
    if package not in sys.modules and find_spec(package) is None:
        raise MissingModule(package)


def load_module(name: str) -> ModuleType:
    find_module(name)
    return import_module(name)


def load_callable(path: str) -> Callable[..., Any]:
    module_name, _, attribute = path.partition(":")
    module = load_module(module_name)
    try:
        found: Callable[..., Any] = reduce(getattr, attribute.split("."), module)  # type: ignore[assignment]
    except AttributeError:
        guess = nearest(attribute, dir(module))
        advice = f" Did you mean {guess}?" if guess else ""
        raise AttributeError(f"{module_name} ({module.__file__}) has no {attribute}.{advice}") from None
    return found


def code_digests(spec: JobSpec, directory: str | None) -> dict[str, str]:
    """Of the modules in that directory which the job names."""
    digests = {}
    for module in spec.named_modules().values() if directory else ():
        for name in (f"{module.replace('.', '/')}{ending}" for ending in (".py", "/__init__.py")):
            with suppress(OSError):
                digests[name] = sha256(Path(str(directory), name).read_bytes()).hexdigest()[:16]
    return digests


def warn_of_changes(before: dict[str, str], now: dict[str, str]) -> None:
    if changed := [name for name, digest in before.items() if now.get(name, digest) != digest]:
        logging.getLogger(__name__).warning("note: %s changed since this run began.", " and ".join(changed))
