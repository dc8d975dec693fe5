"""What can be found wrong with a job on this machine before anything is started or stored."""

from kuberl_api.errors import refuse
from kuberl_api.spec import JobSpec
from kuberl_trainer.envs.registry import UnknownEnvironment, find_spec
from kuberl_trainer.user_code import MissingModule, find_module, make_importable


def check_names(spec: JobSpec, code_path: str | None, modules: bool = True) -> None:
    """Users' modules are found but not imported: a simulator's import can be slow, or claim a GPU."""
    make_importable(code_path)
    environment = spec.environment
    paths = {
        "environment.id": environment.id,
        "environment.factory": environment.factory,
        "environment.vectorFactory": environment.vector_factory,
        "model.encoder.factory": spec.model.encoder and spec.model.encoder.factory,
        **{f"environment.wrappers[{index}].factory": each.factory for index, each in enumerate(environment.wrappers)},
    }
    for field, path in paths.items():
        try:
            if path and ":" in path and modules:
                find_module(path.partition(":")[0])
            elif path and ":" not in path:
                check_id(path)
        except MissingModule as error:
            raise refuse(f"spec.{field}", str(error)) from None


def check_id(environment_id: str) -> None:
    try:
        find_spec(environment_id)
    except UnknownEnvironment as error:
        raise refuse("spec.environment.id", str(error)) from None
