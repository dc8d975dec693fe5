"""A job, trained on this machine by the same driver as on a cluster."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from kuberl_api.job import RLTrainingJob, parse_job
from kuberl_api.plan import make_plan
from kuberl_api.pods import plan_pods
from kuberl_api.report import Report
from kuberl_api.spec import JobSpec
from kuberl_trainer.driving.bulletin import Bulletin, Orders
from kuberl_trainer.driving.crew import Crew
from kuberl_trainer.driving.driver import Driver
from kuberl_trainer.failures import blamed_on
from kuberl_trainer.local.claiming import claimed
from kuberl_trainer.local.seating import LocalSeating, usable_cores
from kuberl_trainer.storage.run_directory import Origin


def adapted(job: RLTrainingJob, *, cpu: bool, serial: bool) -> RLTrainingJob:
    """The job as `--cpu` and `--serial` change it."""
    document = job.to_dict()
    learner, rollout = document["spec"]["learner"], document["spec"]["rollout"]
    if cpu:
        learner.update(ranksPerPod=job.spec.learner.slots)
        for role in (learner, rollout):
            role.update(gpusPerPod=0, gpuResourceName=None, gpuClaimTemplate=None)
    if serial:
        learner.update(replicas=1, ranksPerPod=None, gpusPerPod=min(learner["gpusPerPod"], 1))
    return parse_job(document)


def train(
    job: RLTrainingJob,
    directory: Path,
    code_path: str | None = None,
    *,
    serial: bool = False,
    told_to_stop: Callable[[], bool] = lambda: False,
    publish: Callable[[Bulletin], None] = lambda bulletin: None,
) -> Report:
    """Raises InvalidSpec if the directory cannot take this job, and RunError if Ray cannot start."""
    orders, seating = Orders(job), LocalSeating(code_path, usable_cores())
    with claimed(directory, job) as run:
        attempt = run.next_attempt()
        with blamed_on("StorageUnavailable"):
            run.write_origin(Origin(attempt=attempt, code_path=code_path))
        with _serial_crew() if serial else _ray_crew(job.spec, seating) as crew:
            return Driver(crew, seating, run, attempt, lambda: orders, told_to_stop, publish).run()


@contextmanager
def _serial_crew() -> Iterator[Crew]:
    from kuberl_trainer.local.serial import SerialCrew

    with closing(SerialCrew()) as crew:
        yield crew


@contextmanager
def _ray_crew(spec: JobSpec, seating: LocalSeating) -> Iterator[Crew]:
    from kuberl_trainer.runtime.crew import RayCrew
    from kuberl_trainer.runtime.node import connect, running_node

    pods = plan_pods(spec, make_plan(spec).batch_size)
    store_bytes = min(pods["learner"].object_store_bytes * spec.learner.replicas * 2, 2**31)
    with blamed_on("StartError"), running_node("127.0.0.1", store_bytes, max(seating.cores, 2)) as node:
        connect(node)
        seating.host = node.node_id
        yield RayCrew()
