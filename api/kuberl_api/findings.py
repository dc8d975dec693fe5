"""The results of `kuberl doctor`, which both the client and the trainer produce."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    """The result of one check, which is printed as one line."""

    verdict: Literal["ok", "warning", "error"]
    subject: str
    text: str
