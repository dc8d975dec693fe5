"""The `kuberl` command. Each subcommand imports what it needs as it runs, so that `--help` and `plan` are quick."""

import click

from kuberl.commands.cluster import fetch, logs, submit, watch
from kuberl.commands.doctor import doctor
from kuberl.commands.plan import plan
from kuberl.commands.policy import evaluate, export
from kuberl.commands.results import compare, plot
from kuberl.commands.run import run
from kuberl.commands.starting import completion, convert, init, schema
from kuberl_api import __version__

_COMMANDS = [
    init,
    plan,
    doctor,
    run,
    submit,
    watch,
    logs,
    fetch,
    evaluate,
    plot,
    compare,
    export,
    convert,
    schema,
    completion,
]


class _InOrderOfUse(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(cls=_InOrderOfUse, commands=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="kuberl")
def main() -> None:
    """Reinforcement learning on Kubernetes, or on this machine, from one YAML file.

    Exit codes: 0 done, 1 the run failed, 2 the input was refused.
    """


def as_kubectl_plugin() -> None:
    main(prog_name="kubectl rl")
