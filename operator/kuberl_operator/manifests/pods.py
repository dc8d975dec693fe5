"""Builds an attempt's pods, merging in order: defaults, the chart's templates, required parts, the job's template.

A job's template cannot override the required parts, because `policies/templates.py` refuses one that tries.
"""

import json
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Self

from kuberl_api import __version__, contract
from kuberl_api.job import parse_spec
from kuberl_api.manifests import Manifest, claim_label, limit_visible_gpus, restrict_container, with_affinity
from kuberl_api.plan import make_plan
from kuberl_api.pods import PodPlan, plan_pods
from kuberl_api.roles import PodSettings, Role
from kuberl_api.spec import JobSpec
from kuberl_api.status import AppliedSpec, AttemptScheduling, CurrentAttempt, JobStatus
from kuberl_api.storage import Place
from kuberl_operator.manifests import gangs, gpus, names
from kuberl_operator.manifests.defaults import pod_defaults
from kuberl_operator.manifests.merge import merge
from kuberl_operator.manifests.resources import TOKEN_KEY
from kuberl_operator.observed import ATTEMPT_LABEL, GENERATION_ANNOTATION, INDEX_LABEL, REPLICAS_ANNOTATION, Job
from kuberl_operator.settings import Settings

_MOST_CACHED_SPECS, _MOST_CACHED_CHARACTERS = 2048, 4096


class _ParsedSpec:
    """A spec and its pods' sizes. Each pass over a job needs them, and they change only with an edit."""

    def __init__(self, text: str) -> None:
        self.spec = parse_spec(json.loads(text))

    @cached_property
    def plans(self) -> dict[Role, PodPlan]:
        return plan_pods(self.spec, make_plan(self.spec).batch_size)


_recently_parsed = lru_cache(_MOST_CACHED_SPECS)(_ParsedSpec)


@dataclass(frozen=True)
class Blueprint:
    """Everything that an attempt's pods are built from."""

    job: Job
    applied: AppliedSpec
    attempt: int
    settings: Settings
    autoscaled_replicas: int | None = None
    current: CurrentAttempt | None = None
    avoided_nodes: tuple[str, ...] = ()

    @classmethod
    def of(cls, job: Job, status: JobStatus, settings: Settings) -> Self:
        assert status.applied is not None
        replicas = status.autoscale.replicas if status.autoscale else None
        avoided = tuple(node.name for node in status.refusing_nodes)
        return cls(job, status.applied, status.attempt, settings, replicas, status.current_attempt, avoided)

    @cached_property
    def spec_in_force(self) -> Manifest:
        spec = self.applied.spec
        if self.autoscaled_replicas is None:
            return spec
        return spec | {"rollout": spec["rollout"] | {"replicas": self.autoscaled_replicas}}

    @cached_property
    def _parsed(self) -> _ParsedSpec:
        text = json.dumps(self.spec_in_force)
        return _recently_parsed(text) if len(text) <= _MOST_CACHED_CHARACTERS else _ParsedSpec(text)

    @property
    def spec(self) -> JobSpec:
        return self._parsed.spec

    @cached_property
    def next_scheduling(self) -> AttemptScheduling:
        """How an attempt that began now would be scheduled."""
        return gangs.scheduling_for(self.job, self.spec.queue, self.settings)

    @cached_property
    def gang(self) -> gangs.Gang | None:
        recorded = self.current.scheduling if self.current else None  # release 0.1.0 recorded none
        gang = gangs.gang_of(self.job, recorded or self.next_scheduling, self.attempt, self.plans)
        if gang is None or self.current is None or not self.current.rollout_in_gang:
            return gang
        edited = self.applied.rollout_generation > self.current.generation
        return replace(gang, has_rollout=True, rollout_was_edited=edited)

    @property
    def plans(self) -> dict[Role, PodPlan]:
        return self._parsed.plans

    @property
    def claim_name(self) -> str | None:
        return self.spec.storage.claim_name if self.spec.storage else names.stem(self.job)

    @property
    def run_directory(self) -> str:
        uri = self.spec.storage and self.spec.storage.uri
        return f"{uri.rstrip('/')}/{names.run_path(self.job)}" if uri else names.run_path(self.job)

    @property
    def has_checkpoint(self) -> bool:
        return self.job.status.checkpoint is not None and not (self.spec.storage and self.spec.storage.ephemeral)

    def section(self, role: Role) -> PodSettings:
        section: PodSettings = getattr(self.spec, role)
        return section


def build_pod(blueprint: Blueprint, role: Role, index: int) -> Manifest:
    template = job_template(blueprint, role, index)
    node = {"name": contract.NODE_VARIABLE, "value": _node_settings(blueprint, role, index, template["spec"])}
    template = merge(template, {"spec": {"containers": [{"name": contract.CONTAINER_NAME, "env": [node]}]}}, "")
    spec, has_gpus = template["spec"], blueprint.plans[role].gpus > 0
    for container in containers_of(spec):
        limit_visible_gpus(container, has_gpus=has_gpus and container["name"] == contract.CONTAINER_NAME)
    if has_gpus:
        gpus.admit_to_gpu_nodes(spec, blueprint.settings.job_defaults.gpu_nodes)
    if spec.get("hostNetwork"):  # by default it would use the node's DNS, which does not know the driver's name
        spec.setdefault("dnsPolicy", "ClusterFirstWithHostNet")
    if blueprint.avoided_nodes:  # only a preference, since there may be no other node
        others = [{"key": "metadata.name", "operator": "NotIn", "values": [name]} for name in blueprint.avoided_nodes]
        spec = with_affinity(spec, "nodeAffinity", "preferred", {"weight": 100, "preference": {"matchFields": others}})
    metadata = names.owned_metadata(blueprint.job, names.pod_name(blueprint.job, blueprint.attempt, role, index))
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata | template["metadata"], "spec": spec}


def job_template(blueprint: Blueprint, role: Role, index: int) -> Manifest:
    written = blueprint.section(role).pod_template or {}
    return _restricted(merge(chart_template(blueprint, role, index), written, f"spec.{role}.podTemplate"))


def chart_template(blueprint: Blueprint, role: Role, index: int) -> Manifest:
    required, defaults = required_parts(blueprint, role, index), blueprint.settings.job_defaults
    # The required parts are merged twice: first so that templates can refer to their variables, and last so that they
    # win over the chart's templates.
    template = merge(required, pod_defaults(role, defaults), "")
    for scope in ("all", role):
        template = merge(template, defaults.pod_templates.get(scope, {}), f"jobDefaults.podTemplates.{scope}")
    return _restricted(merge(template, required, ""))


def containers_of(pod_spec: Manifest) -> list[Manifest]:
    return [*pod_spec.get("initContainers", []), *pod_spec.get("containers", [])]


def required_parts(blueprint: Blueprint, role: Role, index: int) -> Manifest:
    """Return the parts of the pod that no template may change."""
    job, plan, applied = blueprint.job, blueprint.plans[role], blueprint.applied
    default_image = applied.default_cuda_image if plan.gpus else applied.default_image
    volumes, claims = _volumes(blueprint, role), gpus.claims(plan)
    claimed = {"claims": [{"name": claim["name"]} for claim in claims]} if claims else {}
    container = {
        "name": contract.CONTAINER_NAME,
        "image": blueprint.section(role).image or blueprint.spec.image or default_image,
        "args": [role],
        "env": _environment(job),
        "ports": [{"name": "metrics" if role == "driver" else "health", "containerPort": contract.METRICS_PORT}],
        "resources": {"requests": plan.requests, "limits": plan.limits, **claimed},
        "terminationMessagePath": contract.TERMINATION_MESSAGE_PATH,
        "volumeMounts": [{"name": volume["name"], "mountPath": path} for path, volume in volumes.items()],
    }
    place = {contract.ROLE_LABEL: role, ATTEMPT_LABEL: str(blueprint.attempt), INDEX_LABEL: str(index)}
    mounted = dict.fromkeys(map(claim_label, claims_of(blueprint, role)), "true")
    parts = {
        "metadata": {"labels": names.labels(job) | place | mounted, "annotations": annotations(blueprint, role)},
        "spec": {
            "restartPolicy": "Never",
            "hostname": _hostname(blueprint, role, index),
            **({"subdomain": names.service_name(job)} if role == "driver" else {}),
            "containers": [container],
            "volumes": list(volumes.values()),
            **({"resourceClaims": claims} if claims else {}),
        },
    }
    return merge(parts, gangs.pod_parts(blueprint.gang, role, index), "") if blueprint.gang else parts


def claims_of(blueprint: Blueprint, role: Role) -> list[str]:
    """Return the names of the PersistentVolumeClaims that KubeRL mounts in the role's pods."""
    volumes = _volumes(blueprint, role).values()
    return [volume["persistentVolumeClaim"]["claimName"] for volume in volumes if "persistentVolumeClaim" in volume]


def annotations(blueprint: Blueprint, role: Role) -> dict[str, str]:
    job, applied = blueprint.job, blueprint.applied
    generation = {GENERATION_ANNOTATION: str(applied.generation)}
    if role != "driver":
        return generation
    assignment = contract.Assignment(
        operator_version=__version__,
        name=job.name,
        namespace=job.namespace,
        generation=applied.generation,
        attempt=blueprint.attempt,
        run_path=names.run_path(job),
        has_checkpoint=blueprint.has_checkpoint,
        spec=blueprint.spec_in_force,
    )
    return generation | {
        REPLICAS_ANNOTATION: str(blueprint.autoscaled_replicas or ""),
        contract.ASSIGNMENT_ANNOTATION: json.dumps(assignment.to_dict(), separators=(",", ":")),
    }


def _hostname(blueprint: Blueprint, role: Role, index: int) -> str:
    """Return a hostname that fits a DNS label, which the pod's name may not."""
    return f"{role}-{blueprint.attempt}-{index}"


def _node_settings(blueprint: Blueprint, role: Role, index: int, pod_spec: Manifest) -> str:
    job, plan, index_url = blueprint.job, blueprint.plans[role], blueprint.settings.job_defaults.pip.index_url
    return contract.NodeSettings(
        head=f"{_hostname(blueprint, 'driver', 0)}.{names.service_name(job)}.{job.namespace}.svc",
        attempt=blueprint.attempt,
        index=index,
        slots=plan.slots,
        gpus=plan.gpus,
        threads=plan.threads,
        object_store_bytes=plan.object_store_bytes,
        grace_seconds=pod_spec.get("terminationGracePeriodSeconds", contract.GRACE_SECONDS),
        log_format=blueprint.settings.log_format,
        containers=len(containers_of(pod_spec)),
        pip=contract.PipSettings(index_url=index_url) if blueprint.spec.requirements else None,
    ).model_dump_json(exclude_none=True)


def _environment(job: Job) -> list[Manifest]:
    fields = {
        contract.POD_NAME_VARIABLE: "metadata.name",
        contract.POD_IP_VARIABLE: "status.podIP",
        contract.NODE_NAME_VARIABLE: "spec.nodeName",
    }
    token = {"secretKeyRef": {"name": names.token_name(job), "key": TOKEN_KEY}}
    return [
        *({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}} for name, path in fields.items()),
        {"name": contract.TOKEN_VARIABLE, "valueFrom": token},
        {"name": contract.NODE_VARIABLE, "value": "{}"},  # filled in once the templates are merged
    ]


def _volumes(blueprint: Blueprint, role: Role) -> dict[str, Manifest]:
    """Return the pod's volumes, by mount path."""
    shared_memory = {"medium": "Memory", "sizeLimit": str(blueprint.plans[role].shared_memory_bytes)}
    volumes: dict[str, Manifest] = {
        contract.SCRATCH_PATH: {"name": "kuberl-scratch", "emptyDir": {}},
        "/dev/shm": {"name": "kuberl-shm", "emptyDir": shared_memory},
    }
    if (code := blueprint.spec.code) and code.config_map:
        volumes[contract.CODE_PATH] = {"name": "kuberl-code", "configMap": {"name": names.code_name(blueprint.job)}}
    if code and code.pip and (secret := code.pip_secret_name or blueprint.settings.job_defaults.pip.secret_name):
        volumes[contract.PIP_SECRET_PATH] = {"name": "kuberl-pip", "secret": {"secretName": secret}}
    if role == "learner" and (dataset := blueprint.spec.dataset):
        volumes |= _read_only(dataset, "kuberl-dataset", contract.dataset_mount(dataset))
    if role == "driver":
        volumes |= _storage_volumes(blueprint)
        directory, _, file = contract.ASSIGNMENT_PATH.rpartition("/")
        item = {"path": file, "fieldRef": {"fieldPath": f"metadata.annotations['{contract.ASSIGNMENT_ANNOTATION}']"}}
        volumes[directory] = {"name": "kuberl-assignment", "downwardAPI": {"items": [item]}}
    return volumes


def _storage_volumes(blueprint: Blueprint) -> dict[str, Manifest]:
    storage, claim = blueprint.spec.storage, blueprint.claim_name
    runs: Manifest = {"persistentVolumeClaim": {"claimName": claim}} if claim else {"emptyDir": {}}
    volumes = {contract.RUNS_PATH: {"name": "kuberl-runs", **runs}}
    if storage and storage.secret_name:
        volumes[contract.STORAGE_SECRET_PATH] = {
            "name": "kuberl-storage",
            "secret": {"secretName": storage.secret_name},
        }
    # Once the job has its own checkpoint, it has copied what it needs from other runs, and they may be deleted.
    for index, source in enumerate(() if blueprint.has_checkpoint else blueprint.spec.source_runs().values()):
        if contract.is_in_own_storage(source, storage):
            continue
        name = f"kuberl-source{f'-{index}' if index else ''}"
        volumes |= _read_only(source, name, contract.source_mount(source, blueprint.spec))
    return volumes


def _read_only(place: Place, name: str, path: str) -> dict[str, Manifest]:
    """Return the volume, if any, through which a pod reads that place: its claim, or the Secret for its bucket."""
    if place.claim_name:
        return {path: {"name": name, "persistentVolumeClaim": {"claimName": place.claim_name, "readOnly": True}}}
    return {path: {"name": name, "secret": {"secretName": place.secret_name}}} if place.secret_name else {}


def _restricted(template: Manifest) -> Manifest:
    """Apply the `restricted` Pod Security defaults to every container, including sidecars."""
    for container in containers_of(template.get("spec", {})):
        restrict_container(container)
    return template
