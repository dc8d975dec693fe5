"""The `kuberl` command. Each subcommand imports what it needs as it runs, so that `--help` and `plan` are quick."""

_INTERRUPTED = 130

try:
    from typing import Any

    import click

    from kuberl.commands.cluster import logs, submit, watch
    from kuberl.commands.doctor import doctor
    from kuberl.commands.experiments import best
    from kuberl.commands.plan import plan
    from kuberl.commands.policy import evaluate, export
    from kuberl.commands.record import record
    from kuberl.commands.repeats import note_repeats
    from kuberl.commands.results import compare, plot
    from kuberl.commands.run import run
    from kuberl.commands.starting import completion, convert, init, schema
    from kuberl.commands.stored import delete, fetch, list_
    from kuberl.commands.ui import ui
    from kuberl.output import command_output
    from kuberl_api import __version__
except KeyboardInterrupt:
    raise SystemExit(_INTERRUPTED) from None

_COMMANDS = [
    init,
    plan,
    doctor,
    run,
    submit,
    list_,
    watch,
    logs,
    fetch,
    delete,
    ui,
    evaluate,
    plot,
    compare,
    best,
    export,
    record,
    convert,
    schema,
    completion,
]
_CLUSTER_OPTIONS = ("-n", "--namespace", "--context", "--kubeconfig")


class _Commands(click.Group):
    def main(self, *args: Any, **kwargs: Any) -> Any:
        with command_output():
            return super().main(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(_INTERRUPTED)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """As with kubectl, a cluster's options may come before the command."""
        at = next(
            (
                index
                for index, word in enumerate(args)
                if word in self.commands and args[index - 1] not in _CLUSTER_OPTIONS
            ),
            0,
        )
        if args and args[0].startswith(_CLUSTER_OPTIONS):
            args = [*args[at:], *args[:at]]
        return super().parse_args(ctx, args)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if command is not None and not ctx.resilient_parsing:
            note_repeats(command, rest)
        return name, command, rest


@click.group(cls=_Commands, commands=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="kuberl")
def main() -> None:
    """Reinforcement learning on Kubernetes, or on this machine, from one YAML file.

    Exit codes: 0 done, 1 the run failed, 2 the input was refused, 130 interrupted.
    """


def as_kubectl_plugin() -> None:
    main(prog_name="kubectl rl")
