"""Keys such as `n` and `on`, which YAML 1.1 reads as booleans and kubectl then renames to "false" and "true"."""

from collections.abc import Iterator
from typing import Any

from kuberl_api.text import printable

SPELLINGS = {"true": "y, yes and on", "false": "n, no and off"}
_MOST_PLACES, _LONGEST_PATH = 3, 200


def advice_on_key(key: str) -> str:
    """Return advice on quoting a key that YAML turned into `key`, which is "true" or "false"."""
    example = "y" if key == "true" else "n"
    return f'YAML reads the bare keys {SPELLINGS[key]} as "{key}". Quote the key, as in "{example}": 5.'


def boolean_key_notes(spec: dict[str, Any]) -> list[str]:
    """Return at most two notes. They need only the parsed spec, since the operator never sees the file."""
    notes = []
    for key in SPELLINGS:
        if paths := list(_mappings_with(key, spec, "spec")):
            places = ", ".join(printable(path)[:_LONGEST_PATH] for path in paths[:_MOST_PLACES])
            more = f" and {len(paths) - _MOST_PLACES} more" * (len(paths) > _MOST_PLACES)
            notes.append(f'There is a key "{key}" in {places}{more}. {advice_on_key(key)}')
    return notes


def _mappings_with(key: str, value: Any, path: str) -> Iterator[str]:
    if isinstance(value, dict):
        if key in value:
            yield path
        for name, item in value.items():
            yield from _mappings_with(key, item, f"{path}.{name}")
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _mappings_with(key, item, f"{path}[{index}]")
