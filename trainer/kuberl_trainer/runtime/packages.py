"""Installs the packages of `code.pip` in a pod.

The first driver resolves them and stores their exact versions in the run directory. Every pod of every attempt installs
that list, which the other pods get from their driver. The packages go last on the import path, so they can never take
the place of the image's own.
"""

import json
import logging
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from importlib.metadata import distributions
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit

from packaging.utils import canonicalize_name

from kuberl_api import contract
from kuberl_api.report import STORAGE_UNAVAILABLE
from kuberl_api.run_layout import PACKAGES_FILE
from kuberl_trainer.common import PACKAGES_VARIABLE
from kuberl_trainer.common.errors import RunError, blamed_on, run_error
from kuberl_trainer.storage.store import Store

PAGE = "/packages"
_FAILED = "PipFailed"
_PIP_SECONDS = 3600  # the operator enforces the job's own startDeadlineSeconds
_LONGEST_CAUSE = 800
_NOISE = re.compile(r"\[notice\]|Looking in|Collecting|Requirement already|(Downloading|Using cached|Processing) ")
log = logging.getLogger(__name__)


class Installer:
    """Runs pip against the job's index."""

    def __init__(self, settings: contract.PipSettings, directory: Path, secret: Path) -> None:
        """Create it before the node's other processes, which learn from a variable where the packages are."""
        self._directory, self._secret, self._index_url = directory, secret, settings.index_url
        os.environ[PACKAGES_VARIABLE] = str(directory)

    def install_for_run(self, requirements: Sequence[str], store: Store) -> list[str]:
        """Install the run's versions, which are chosen now if it has none yet, and return them."""
        with blamed_on(STORAGE_UNAVAILABLE, retryable=True):
            stored = store.read(PACKAGES_FILE).decode().split() if PACKAGES_FILE in store.names("") else None
        if stored is not None:
            self.install(stored)
            return stored
        self.install(pins := self._resolve(requirements), retryable=False)
        with blamed_on(STORAGE_UNAVAILABLE, retryable=True):
            store.write(PACKAGES_FILE, "".join(f"{pin}\n" for pin in pins).encode())
        return pins

    def install(self, pins: Sequence[str], retryable: bool = True) -> None:
        """By default a failure may be retried, since these versions have been installed before."""
        in_image, absent = _in_image(), []
        for name, _, version in (pin.partition("==") for pin in pins):
            if name not in in_image:
                absent.append(f"{name}=={version}")
            elif in_image[name] != version:
                cause = f"the run uses {name} {version}, but this pod's image has {in_image[name]}"
                raise run_error(_FAILED, f"spec.code.pip: {cause}. Give every role the image that the job began with.")
        if absent:
            log.info("Installing %s.", ", ".join(absent))
            self._pip("--no-deps", "--no-compile", f"--target={self._directory}", *absent, retryable=retryable)

    def _resolve(self, requirements: Sequence[str]) -> list[str]:
        log.info("Resolving %s.", ", ".join(requirements))
        with TemporaryDirectory() as scratch:
            constraints, report = Path(scratch, "image.txt"), Path(scratch, "report.json")
            constraints.write_text("".join(f"{name}=={version}\n" for name, version in _in_image().items()))
            self._pip("--dry-run", f"--constraint={constraints}", f"--report={report}", *requirements, retryable=False)
            chosen = [each["metadata"] for each in json.loads(report.read_bytes())["install"]]
        return sorted(f"{canonicalize_name(each['name'])}=={each['version']}" for each in chosen)

    def _pip(self, *arguments: str, retryable: bool) -> None:
        command = [
            sys.executable,
            "-m",
            "pip",
            "install",
            "--no-input",
            "--progress-bar=off",
            "--retries=2",
            *arguments,
        ]
        output: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        try:
            done = subprocess.run(command, env=os.environ | self._variables(), timeout=_PIP_SECONDS, **output)
        except subprocess.TimeoutExpired:
            message = f"spec.code.pip: pip had not finished after {_PIP_SECONDS} s. Put large packages in an image."
            raise run_error(_FAILED, message, retryable=retryable) from None
        if done.returncode:
            text = re.sub(r"(?<=://)[^/\s]+@", "****@", done.stdout.decode(errors="replace"))
            log.error("%s", text)
            raise _failure(text, urlsplit(self._variables().get("PIP_INDEX_URL", "")).hostname, retryable)

    def _variables(self) -> dict[str, str]:
        """They are given to pip alone, since the index's URL may hold a password."""
        variables, url = {"PIP_NO_CACHE_DIR": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}, self._index_url
        if self._secret.is_dir():
            if not (file := self._secret / "indexUrl").is_file():
                raise run_error(_FAILED, "spec.code.pip: the Secret for its index has no key indexUrl. Add that key.")
            url = file.read_text(encoding="utf-8-sig").strip()
            variables |= {"PIP_CERT": str(cert)} if (cert := self._secret / "ca.crt").is_file() else {}
        if url.startswith("http://"):  # pip would otherwise pass over an index without TLS
            variables["PIP_TRUSTED_HOST"] = urlsplit(url).netloc.rpartition("@")[2]
        return variables | ({"PIP_INDEX_URL": url, "PIP_EXTRA_INDEX_URL": url} if url else {})


def pod_installer(settings: contract.NodeSettings) -> Installer | None:
    directory = Path(contract.SCRATCH_PATH, "kuberl-packages")
    return Installer(settings.pip, directory, Path(contract.PIP_SECRET_PATH)) if settings.pip else None


def _in_image() -> dict[str, str]:
    return {canonicalize_name(each.name): each.version for each in reversed(list(distributions()))}


def _failure(output: str, index_host: str | None, retryable: bool) -> RunError:
    lines = dict.fromkeys(" ".join(line.split()) for line in output.partition("To fix this you could")[0].splitlines())
    cause = " ".join(line for line in lines if line and not _NOISE.match(line))[-_LONGEST_CAUSE:]
    advice = f"Check the names and versions, and that the pods can reach {index_host or 'the default index'}."
    if "(constraint)" in output:
        advice = "code.pip cannot replace a package of the image. Choose versions that fit it, or build your own image."
    return run_error(_FAILED, f"spec.code.pip: pip says: {cause.rstrip('.')}. {advice}", retryable=retryable)
