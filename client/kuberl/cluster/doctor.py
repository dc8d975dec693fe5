"""The cluster checks of `kuberl doctor`."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from kuberl.cluster import traps
from kuberl.cluster.egress import denied_egress
from kuberl.cluster.kubectl import JOBS, ClusterError, Kubectl
from kuberl_api.errors import InvalidSpec
from kuberl_api.findings import Finding
from kuberl_api.gpu_resources import DEFAULT_GPU_RESOURCE, is_gpu_resource
from kuberl_api.job import parse_spec
from kuberl_api.manifests import Manifest, default_storage_class
from kuberl_api.roles import LearnerSpec, Rollout
from kuberl_api.sizes import counted
from kuberl_api.spec import JobSpec

_OPERATORS = ("--all-namespaces", "--selector=app.kubernetes.io/name=kuberl-operator")
_TYPICAL_JOB = {
    "environment": {"id": "CartPole-v1"},
    "algorithm": {"ppo": {}},
    "learner": {"gpusPerPod": 1},
    "stop": {"envSteps": 10**6},
}
_Checks = dict[str, Callable[[], Iterable[Finding]]]


def examine_cluster(kubectl: Kubectl, spec: JobSpec | None) -> Iterator[Finding]:
    try:
        kubectl.list(JOBS)
    except ClusterError as error:
        yield Finding("error", "cluster", str(error))
        return
    yield Finding("ok", "cluster", "it answers, and has the RLTrainingJob resource")
    # Every namespace has a service account named `default`, which tells the name of the one that kubectl uses.
    try:
        account = kubectl.get("serviceaccount", "default")
    except ClusterError:
        namespace = None
    else:
        if account is None:
            yield Finding("error", "namespace", f"Cannot find {kubectl.place}. Create it, or choose another with -n.")
            return
        namespace = account["metadata"]["namespace"]
    charts = _charts(kubectl)
    watching = [chart for chart in charts if namespace is None or traps.watches(chart, namespace)]
    chart = watching[0] if len(watching) == 1 else None
    checks: _Checks = {
        "operator": lambda: [_operator(kubectl), *(traps.unwatched_namespace(namespace, charts) if namespace else ())],
        "storage": lambda: [_storage(kubectl, spec, chart)],
        "packages": lambda: _index_secret(kubectl, spec, chart),
        "free GPUs": lambda: [_gpus(kubectl, spec)],
        "platform": lambda: _platform(kubectl, spec, namespace, chart),
    }
    yield from _results(checks)


def _results(checks: _Checks) -> Iterator[Finding]:
    for subject, check in checks.items():
        try:
            yield from check()
        except ClusterError as error:  # most users may not look beyond their own namespace
            yield Finding("warning", subject, f"Cannot tell. {error}")


def _charts(kubectl: Kubectl) -> list[Manifest]:
    """Return the settings of every release of the chart, or of none if any cannot be read."""
    try:
        charts = [json.loads(each["data"]["settings.json"]) for each in kubectl.list("configmaps", *_OPERATORS)]
    except (ClusterError, KeyError, ValueError):
        return []
    return charts if all(isinstance(chart, dict) for chart in charts) else []


def _platform(kubectl: Kubectl, spec: JobSpec | None, namespace: str | None, chart: Manifest | None) -> list[Finding]:
    """Return the traps that the job would meet. Without a job, they are those that a job with one GPU would."""
    job, settings = spec or parse_spec(_TYPICAL_JOB), chart or {"trainerCudaImage": "trainer-cuda"}
    try:
        pods = traps.pods_of(job, settings)
    except InvalidSpec as error:
        return [Finding("error", "job", str(error))]
    version = json.loads(kubectl.run("version", "--output=json")).get("serverVersion", {}).get("gitVersion", "unknown")

    def user_ids() -> Iterator[Finding]:
        if namespace is None:
            raise ClusterError(f"You may not read the service account `default` of {kubectl.place}.")
        return traps.fixed_user_id(kubectl.get("namespace", namespace) or {}, settings)

    def gpu_nodes() -> Iterator[Finding]:
        nodes = kubectl.list("nodes")
        yield from traps.untolerated_taints(nodes, pods)
        yield from traps.unfit_cuda_image(nodes, pods)

    checks: _Checks = {
        "user ids": user_ids,
        "network": lambda: denied_egress(kubectl.list("networkpolicies"), job, settings, namespace),
        "queue": lambda: traps.missing_queue(job, settings, lambda: kubectl.list("localqueues.kueue.x-k8s.io")),
        "quota": lambda: traps.unfit_cpu_limits(kubectl.list("resourcequotas"), kubectl.list("limitranges"), pods),
    }
    if any(role.runtime_class for role in pods):
        checks["runtime"] = lambda: traps.missing_runtime_class(kubectl.list("runtimeclasses"), pods)
    if any(role.gpu_resource for role in pods):
        checks["GPU nodes"] = gpu_nodes
    found = list(traps.old_kubernetes(version, pods))
    for verdict, subject, text in _results(checks):
        if chart is None and not text.startswith("Cannot tell."):
            found.append(Finding("warning", subject, f"Cannot tell whether the chart's values allow for this. {text}"))
        else:
            found.append(Finding(verdict if spec else "warning", subject, text))
    if found or chart is not None:
        return found or [Finding("ok", "platform", f"Kubernetes {version}, with no known obstacle")]
    return [Finding("ok", "platform", f"Kubernetes {version}, with no known obstacle to the chart's default values")]


def _operator(kubectl: Kubectl) -> Finding:
    found = kubectl.list("deployments", *_OPERATORS)
    if not found:
        return Finding("error", "operator", "There is none, so jobs would wait for ever. Install KubeRL's chart.")
    best = max(found, key=lambda each: each["status"].get("readyReplicas", 0))
    namespace, ready = best["metadata"]["namespace"], best["status"].get("readyReplicas", 0)
    if not ready:
        return Finding("error", "operator", f"No replica is ready. See `kubectl get pods -n {namespace}`.")
    if best["status"].get("updatedReplicas", 0) < best["status"].get("replicas", 0):
        cause = "An upgrade has not finished, so an older operator or older values may still be in use."
        return Finding("warning", "operator", f"{cause} See `kubectl get pods -n {namespace}`.")
    version = best["metadata"]["labels"].get("app.kubernetes.io/version")
    return Finding("ok", "operator", f"version {version} in {namespace}, with {counted(ready, 'replica')} ready")


def _storage(kubectl: Kubectl, spec: JobSpec | None, chart: Manifest | None) -> Finding:
    if (storage := spec.storage if spec else None) is None:
        classes = kubectl.list("storageclasses")
        if name := traps.value_at(chart, "jobDefaults", "storage", "className"):
            if any(each["metadata"]["name"] == name for each in classes):
                return Finding("ok", "storage", f"the chart's StorageClass is {name}")
            advice = "Create it, or change the chart's jobDefaults.storage.className."
            return Finding("warning", "storage", f"There is no StorageClass {name}. {advice}")
        if name := default_storage_class(classes):
            return Finding("ok", "storage", f"the default StorageClass is {name}")
        advice = "Set spec.storage, unless the chart has jobDefaults.storage.className."
        if chart:
            advice = "Mark one as the default, or set spec.storage or the chart's jobDefaults.storage.className."
        return Finding("warning", "storage", f"There is no default StorageClass. {advice}")
    if storage.ephemeral:
        return Finding("warning", "storage", "It is ephemeral, so the run is lost when the job ends or restarts.")
    if storage.claim_name and not kubectl.get("persistentvolumeclaim", storage.claim_name):
        return Finding("error", "storage", f"There is no claim {storage.claim_name} in this namespace. Create it.")
    if missing := _missing_secret(kubectl, "storage", storage.secret_name):
        return missing[0]
    return Finding(
        "ok", "storage", f"claim {storage.claim_name}" if storage.claim_name else f"{storage.uri}, not tried"
    )


def _index_secret(kubectl: Kubectl, spec: JobSpec | None, chart: Manifest | None) -> list[Finding]:
    if not (spec and spec.code and spec.code.pip):
        return []
    name = spec.code.pip_secret_name or traps.value_at(chart, "jobDefaults", "pip", "secretName")
    return _missing_secret(kubectl, "packages", name)


def _missing_secret(kubectl: Kubectl, subject: str, name: str | None) -> list[Finding]:
    if name and not kubectl.run("get", "secret", name, "--ignore-not-found", "--output=name"):
        return [Finding("error", subject, f"There is no Secret {name} in this namespace. Create it.")]
    return []


def _free_gpus(kubectl: Kubectl) -> tuple[Counter[tuple[str, str]], Counter[tuple[str, str]]]:
    """Return the total and the free GPU counts, each keyed by resource name and node."""
    total, used = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for node in kubectl.list("nodes"):
        for resource, amount in {} if node["spec"].get("unschedulable") else node["status"]["allocatable"].items():
            if is_gpu_resource(resource) and amount.isdecimal():
                total[resource, node["metadata"]["name"]] = int(amount)
    active = "--field-selector=status.phase!=Succeeded,status.phase!=Failed"
    for pod in kubectl.list("pods", "--all-namespaces", active) if total else ():
        for container in pod["spec"]["containers"]:
            for resource, amount in container.get("resources", {}).get("limits", {}).items():
                if (place := (resource, pod["spec"].get("nodeName", ""))) in total:
                    used[place] += int(amount)
    return total, total - used


def _gpus(kubectl: Kubectl, spec: JobSpec | None) -> Finding:
    total, free = _free_gpus(kubectl)

    def room(counts: Counter[tuple[str, str]], resource: str, size: int = 1) -> int:
        return sum(count // size for (kind, _), count in counts.items() if kind == resource)

    kinds = sorted({resource for resource, _ in total})
    summary = ", ".join(f"{room(free, kind)} of {room(total, kind)} {kind}" for kind in kinds) or "no node offers any"
    roles: dict[str, LearnerSpec | Rollout] = {"learner": spec.learner, "rollout": spec.rollout} if spec else {}
    for name, role in roles.items():
        resource, size = role.gpu_resource_name or DEFAULT_GPU_RESOURCE, role.gpus_per_pod
        if size and not role.gpu_claim_template and room(free, resource, size) < role.replicas:
            wanted = f"spec.{name} needs {counted(role.replicas, 'pod')} with {size} {resource} on one node"
            if room(total, resource, size) < role.replicas:
                advice = "Unless an autoscaler adds such nodes, ask for fewer or add them yourself."
                return Finding(
                    "warning", "free GPUs", f"{summary}. {wanted}, and the present nodes have too few. {advice}"
                )
            return Finding("warning", "free GPUs", f"{summary}. {wanted}, and would wait.")
    return Finding("ok", "free GPUs", summary)
