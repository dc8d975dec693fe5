"""Callbacks that send a run's metrics to MLflow or to Weights & Biases. Install the library that you use."""

import logging
import os
from abc import ABC, abstractmethod
from contextlib import suppress
from hashlib import sha256
from importlib import import_module
from queue import Full, Queue
from tempfile import gettempdir
from threading import Thread
from time import time
from typing import Any

from kuberl_api.dotted import dotted
from kuberl_trainer.callbacks import Progress
from kuberl_trainer.storage.metrics_log import by_step

_MAX_UNSENT, _CLOSING_SECONDS = 1000, 20
log = logging.getLogger(__name__)


class _Tracker(ABC):
    """Sends metrics from a background thread, so that a slow or absent server neither delays nor fails training."""

    def __init__(self, package: str) -> None:
        try:
            self._library: Any = import_module(package)
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError(f"{error}. Install {package} here, or in the driver's image.") from None
        self._run: Any = None
        self._unsent: Queue[Progress | None] = Queue(_MAX_UNSENT)
        self._sender = Thread(target=self._send_all, name=package, daemon=True)
        self._sender.start()

    def __call__(self, progress: Progress) -> None:
        with suppress(Full):
            self._unsent.put_nowait(progress)

    def close(self) -> None:
        with suppress(Full):
            self._unsent.put_nowait(None)
        self._sender.join(_CLOSING_SECONDS)

    def _send_all(self) -> None:
        failing = False
        while True:
            progress = self._unsent.get()
            try:
                if progress is not None:
                    self._run = self._run or self._begin(progress)
                    self._send(progress)
                elif self._run is not None:
                    self._end()
                failing = False
            except Exception as error:
                if not failing:
                    log.warning("%s is missing reports, which the run directory keeps: %s", type(self).__name__, error)
                failing = True
            if progress is None:
                return

    @abstractmethod
    def _begin(self, progress: Progress) -> Any: ...

    @abstractmethod
    def _send(self, progress: Progress) -> None: ...

    @abstractmethod
    def _end(self) -> None: ...


def _run_id(progress: Progress) -> str:
    """Return an id that is the same for every attempt of one run."""
    return sha256(os.fsencode(os.path.abspath(progress.run_directory))).hexdigest()[:16]  # noqa: PTH100


def _settings(progress: Progress) -> dict[str, Any]:
    """Return the settings that affect learning. Pod templates and callbacks are left out: they may hold secrets."""
    spec = progress.job.spec.to_dict()
    return {key: spec[key] for key in ("environment", "algorithm", "model", "stop", "seed")}


def _plain_name(name: str) -> str:
    return "".join(each if each.isalnum() or each in "_-./" else "_" for each in name)


class MLflow(_Tracker):
    """A callback that logs to MLflow. Every attempt of a run continues the same MLflow run."""

    def __init__(self, experiment: str = "kuberl", tracking_uri: str | None = None) -> None:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        self._experiment, self._uri = experiment, tracking_uri
        super().__init__("mlflow")

    def _begin(self, progress: Progress) -> str:
        client = self._client = self._library.MlflowClient(self._uri)
        found = client.get_experiment_by_name(self._experiment)
        experiment = found.experiment_id if found else client.create_experiment(self._experiment)
        if earlier := client.search_runs([experiment], f"tags.kuberl_run = '{_run_id(progress)}'"):
            client.update_run(earlier[0].info.run_id, "RUNNING")
            return str(earlier[0].info.run_id)
        tags = {"kuberl_run": _run_id(progress), "run_directory": progress.run_directory}
        run: str = client.create_run(experiment, tags=tags, run_name=progress.job.metadata.name).info.run_id
        settings = [
            self._library.entities.Param(_plain_name(key), str(value)[:500])
            for key, value in dotted(_settings(progress))
        ]
        client.log_batch(run, params=settings)
        return run

    def _send(self, progress: Progress) -> None:
        metric, now = self._library.entities.Metric, int(time() * 1000)
        metrics_batch = [
            metric(_plain_name(key), value, now, step)
            for step, values in by_step(progress.metrics)
            for key, value in values.items()
        ]
        self._client.log_batch(self._run, metrics=metrics_batch)

    def _end(self) -> None:
        self._client.set_terminated(self._run)


class WandB(_Tracker):
    """A callback that logs to Weights & Biases. Every attempt of a run continues the same W&B run."""

    def __init__(self, **options: Any) -> None:
        """`options` are passed to `wandb.init`. They include project, entity, mode and dir."""
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        self._options = options
        super().__init__("wandb")

    def _begin(self, progress: Progress) -> Any:
        defaults = {"project": "kuberl", "name": progress.job.metadata.name, "id": _run_id(progress), "resume": "allow"}
        defaults |= {"dir": os.environ.get("WANDB_DIR") or gettempdir()} if not os.access(".", os.W_OK) else {}
        quiet = {"console": "off", "silent": True}
        run = self._library.init(**{**defaults, "config": _settings(progress), "settings": quiet, **self._options})
        run.define_metric("*", step_metric="envSteps")  # W&B's own step cannot decrease, but envSteps can at a restart
        return run

    def _send(self, progress: Progress) -> None:
        for step, values in by_step(progress.metrics):
            self._run.log({**values, "envSteps": step})

    def _end(self) -> None:
        self._run.finish()
