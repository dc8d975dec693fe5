"""`python -m kuberl_operator SETTINGS.json`: watches feed the queue, and the queue's workers reconcile."""

import asyncio
import logging
import sys
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import get_args

from kubernetes.aio.client.api_client import ApiClient
from kubernetes.aio.config.incluster_config import load_incluster_config
from pydantic import ValidationError

from kuberl_api import __version__
from kuberl_api.job import KIND
from kuberl_api.report import Phase
from kuberl_operator import health, metrics
from kuberl_operator.kube import ApiError, Kube
from kuberl_operator.observed import Key, Manifest
from kuberl_operator.reconciler import Reconciler
from kuberl_operator.reports import Reports
from kuberl_operator.settings import Settings
from kuberl_operator.watches import watch
from kuberl_operator.workqueue import WorkQueue

_log = logging.getLogger("kuberl_operator")
_WORKERS = 32
_DEFINITION_WAIT_SECONDS = 60


async def run(settings: Settings) -> None:
    load_incluster_config()  # type: ignore[no-untyped-call]
    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(ApiClient())
        kube, reports = Kube(client), Reports()
        stack.push_async_callback(reports.close)
        await _wait_for_definition(kube)
        reconciler = Reconciler(kube, reports, settings)
        queue = WorkQueue(reconciler.reconcile)
        metrics.QUEUE_DEPTH.set_function(queue.depth)
        for phase in get_args(Phase):
            metrics.JOBS.labels(phase).set_function(partial(reconciler.count, phase))
        stack.push_async_callback((await health.serve(kube)).cleanup)

        def changed(key: Key, manifest: Manifest, deleted: bool) -> None:
            if reconciler.notice(key, manifest, deleted=deleted):
                queue.add(key)

        async with asyncio.TaskGroup() as tasks:
            workers = [tasks.create_task(queue.work()) for _ in range(_WORKERS)]
            await watch(client.configuration.host, changed)
            for worker in workers:  # safe at any point, since the status is stored before what follows from it
                worker.cancel()


async def _wait_for_definition(kube: Kube) -> None:
    """kopf looks for the resource only once, and Helm creates the CRD and the operator together."""
    for _ in range(_DEFINITION_WAIT_SECONDS):
        try:
            await kube.list(KIND, None, limit="1")
            return
        except ApiError as error:
            _log.warning("Cannot list jobs yet: %s", error)
            await asyncio.sleep(1)
    sys.exit("Cannot list RLTrainingJobs. Set the chart's installCRD or apply crds/, and check the operator's RBAC.")


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit("Usage: python -m kuberl_operator SETTINGS.json. The chart writes that file and runs this in a pod.")
    try:
        settings = Settings.model_validate_json(Path(sys.argv[1]).read_bytes())
    except (OSError, ValidationError) as error:
        sys.exit(f"Cannot read {sys.argv[1]}. Use the operator image of the chart's version.\n{error}")
    logging.basicConfig(level=settings.log_level, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    if settings.log_level != "DEBUG":
        logging.getLogger("kopf").setLevel(logging.WARNING)  # it would log a line for each event
    _log.info("KubeRL %s is starting", __version__)
    asyncio.run(run(settings))


if __name__ == "__main__":
    main()
