"""Flattens nested settings into dotted paths."""

from collections.abc import Iterator, Mapping
from typing import Any


def dotted(tree: Mapping[Any, Any], whole: tuple[str, ...] = (), prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each leaf's dotted path and value. A mapping under a key in `whole` counts as a leaf."""
    for key, value in tree.items():
        if isinstance(value, dict) and key not in whole:
            yield from dotted(value, whole, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
