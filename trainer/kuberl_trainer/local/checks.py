"""What can be found wrong with a job on this machine before anything is started or stored."""

from contextlib import suppress
from importlib import util
from pathlib import Path

from kuberl_api.errors import refuse
from kuberl_api.spec import JobSpec
from kuberl_trainer.common.user_code import MissingModule, find_module, make_importable


def check_names(spec: JobSpec, code_path: str | None, modules: bool = True) -> None:
    """Users' modules are found but not imported: a simulator's import can be slow, or claim a GPU."""
    make_importable(code_path)
    if spec.environment.id and ":" not in spec.environment.id:
        check_id(spec.environment.id)
    for field, module in spec.named_modules().items() if modules else ():
        if module.endswith(".py"):
            raise refuse(f"spec.{field}", f"names a module, not a file. Write {module.removesuffix('.py')}:...")
        try:
            find_module(module)
        except MissingModule as error:
            raise refuse(f"spec.{field}", str(error)) from None


def check_id(environment_id: str) -> None:
    if _comes_with_gymnasium(environment_id):
        return
    from kuberl_trainer.envs.registry import UnknownEnvironment, find_spec

    try:
        find_spec(environment_id)
    except UnknownEnvironment as error:
        raise refuse("spec.environment.id", str(error)) from None


def _comes_with_gymnasium(environment_id: str) -> bool:
    """Read from its source, since importing it would take as long as the rest of `kuberl plan`."""
    package = util.find_spec("gymnasium")
    with suppress(OSError):
        if package and package.origin:
            return f'id="{environment_id}"' in (Path(package.origin).parent / "envs" / "__init__.py").read_text()
    return False
