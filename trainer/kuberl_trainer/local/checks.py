"""Checks that a job's environment id and modules exist on this machine, before anything is started or stored."""

from kuberl_api.errors import refuse
from kuberl_api.spec import JobSpec
from kuberl_trainer.common.user_code import MissingModule, find_module, make_importable


def check_names(spec: JobSpec, code_path: str | None, modules: bool = True) -> None:
    """The user's modules are located but not imported, since importing a simulator can be slow or claim a GPU."""
    make_importable(code_path)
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
