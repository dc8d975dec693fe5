"""Warnings that should reach the job's Events as well as its log."""

import logging

from kuberl_api.report import MAX_NOTICES, MAX_TEXT, Notice
from kuberl_api.text import printable

log = logging.getLogger(__name__)


class Notices:
    def __init__(self) -> None:
        self.firsts: list[Notice] = []
        self._heard: set[str] = set()

    def add(self, reason: str, message: str) -> None:
        message = printable(message)
        log.warning("%s", message)
        if all(notice.reason != reason for notice in self.firsts):
            self.firsts = [*self.firsts, Notice(reason=reason, message=message[:MAX_TEXT])][:MAX_NOTICES]

    def add_new(self, by_reason: dict[str, str]) -> None:
        for reason in by_reason.keys() - self._heard:
            self._heard.add(reason)
            self.add(reason, by_reason[reason])
