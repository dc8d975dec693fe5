"""Checks that a job's environment id, modules and packages exist on this machine, before anything is started."""

import logging
import shlex
import sys
from collections.abc import Iterator
from importlib.metadata import PackageNotFoundError, distribution

from packaging.requirements import InvalidRequirement, Requirement

from kuberl_api.errors import InvalidSpec, Problem, refuse
from kuberl_api.spec import JobSpec
from kuberl_trainer.common.user_code import MissingModule, find_module, make_importable

log = logging.getLogger(__name__)


class MissingPackages(InvalidSpec):
    """This machine lacks packages that `code.pip` names. A cluster may still be able to run the job."""


def check_names(spec: JobSpec, code_path: str | None, modules: bool = True, trains: bool = True) -> None:
    """The user's modules are located but not imported, since importing a simulator can be slow or claim a GPU."""
    make_importable(code_path)
    if modules:
        _check_packages(spec.requirements, trains)
    elif spec.requirements:  # one of them may register the id
        return
    if spec.environment.id and ":" not in spec.environment.id:
        _check_id(spec.environment.id)
    for field, module in spec.named_modules().items() if modules else ():
        if module.endswith(".py"):
            raise refuse(f"spec.{field}", f"names a module, not a file. Write {module.removesuffix('.py')}:...")
        try:
            find_module(module)
        except MissingModule as error:
            raise refuse(f"spec.{field}", str(error)) from None


def _check_id(environment_id: str) -> None:
    from kuberl_trainer.envs.registry import UnknownEnvironment, find_spec

    try:
        find_spec(environment_id)
    except UnknownEnvironment as error:
        raise refuse("spec.environment.id", str(error)) from None


def _check_packages(requirements: list[str], trains: bool) -> None:
    """A local run never installs anything. Another version is only noted, since it may well work."""
    missing = []
    for text in requirements:
        try:
            wanted = Requirement(text)
        except InvalidRequirement as error:
            raise refuse("spec.code.pip", f"pip cannot read {text!r}: {str(error).splitlines()[0]}.") from None
        if wanted.marker and not wanted.marker.evaluate():
            continue
        try:
            (found, *_) = _installed_versions(wanted)
        except PackageNotFoundError:
            missing.append(text)
            continue
        if not wanted.specifier.contains(found, prereleases=True):
            log.warning("note: code.pip asks for %s, but this machine has version %s.", text, found)
    if missing:
        command = shlex.join([sys.executable, "-m", "pip", "install", *missing])
        cause = f"this machine lacks {', '.join(missing)}. To install that, run: {command}"
        if trains:
            raise MissingPackages(Problem("spec.code.pip", cause))
        log.warning("note: spec.code.pip: %s", cause)  # only a callback may need it


def _installed_versions(wanted: Requirement) -> Iterator[str]:
    """Yield the package's version, and then those of the packages that its extras add."""
    yield (found := distribution(wanted.name)).version
    for each in map(Requirement, found.requires or ()) if wanted.extras else ():
        if each.marker and any(each.marker.evaluate({"extra": extra}) for extra in wanted.extras):
            yield distribution(each.name).version
