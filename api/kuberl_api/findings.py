"""A line of what `kuberl doctor` says."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    verdict: Literal["ok", "warning", "error"]
    subject: str
    text: str
