"""Plain tables, which read the same on a terminal and in a pipe."""

from collections.abc import Sequence

from kuberl_api.text import printable


def table(rows: Sequence[Sequence[str]]) -> str:
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
