"""The `kuberl` command. Each subcommand imports what it needs as it runs, so that `--help` and `plan` are quick."""

import click

from kuberl.commands.doctor import doctor
from kuberl.commands.evaluate import evaluate
from kuberl.commands.plan import plan
from kuberl.commands.run import run
from kuberl_api import __version__


@click.group(commands=[run, plan, evaluate, doctor], context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="kuberl")
def main() -> None:
    """Reinforcement learning on Kubernetes, or on this machine, from one YAML file.

    Exit codes: 0 done, 1 the run failed, 2 the input was refused.
    """
