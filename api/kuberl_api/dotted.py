"""Nested settings, by dotted paths."""

from collections.abc import Iterator, Mapping
from typing import Any


def dotted(tree: Mapping[Any, Any], whole: tuple[str, ...] = (), prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The mappings under keys in `whole` stay in one piece."""
    for key, value in tree.items():
        if isinstance(value, dict) and key not in whole:
            yield from dotted(value, whole, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
