"""Prints a note when an option that takes one value is repeated, since click silently keeps the last."""

from collections import Counter

import click

from kuberl_api.text import printable


def note_repeats(command: click.Command, arguments: list[str]) -> None:
    lenient = click.Context(command, resilient_parsing=True)  # the real parse reports any mistake
    values, _, given = command.make_parser(lenient).parse_args(list(arguments))
    options = (each for each in given if isinstance(each, click.Option))
    names = [option.opts[0] for option in options if not (option.multiple or option.is_flag)]
    names += [f"--set {override.partition('=')[0]}" for override in values.get("overrides", ())]
    for name, times in Counter(names).items():
        if times > 1:
            click.echo(f"note: {printable(name)} is given {times} times, and only the last counts.", err=True)
