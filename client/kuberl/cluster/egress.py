"""Whether a namespace's NetworkPolicies let a job's pods reach each other, DNS and S3."""

from collections.abc import Iterator, Sequence
from urllib.parse import urlsplit

from kuberl.cluster.traps import value_at
from kuberl_api.findings import Finding
from kuberl_api.manifests import Manifest
from kuberl_api.spec import JobSpec

_JOB_POD_LABELS = {"app.kubernetes.io/managed-by": "kuberl"}
_NAME_LABEL = "kubernetes.io/metadata.name"
_DNS_PORTS = (53, 5353, "dns")
_DNS_NAMESPACES = ("kube-system", "openshift-dns")


def denied_egress(
    policies: Sequence[Manifest], spec: JobSpec, chart: Manifest, namespace: str | None
) -> Iterator[Finding]:
    limiting = [policy for policy in policies if _limits_egress_of_jobs(policy["spec"])]
    rules = [rule for policy in limiting for rule in policy["spec"].get("egress", [])]
    egress = value_at(chart, "networkPolicy", "egress") or {}
    can_train = any(_allows_pods(rule, namespace) for rule in rules) and any(map(_allows_dns, rules))
    if limiting and not egress.get("enabled") and not can_train:
        name = limiting[0]["metadata"]["name"]
        cause = f"NetworkPolicy {name} denies egress by default, so a job's pods could not find or reach each other."
        yield Finding("warning", "network", f"{cause} Set the chart's networkPolicy.egress.enabled to true.")
    if egress.get("enabled"):
        rules += egress.get("extraRules", [])
    is_limited = limiting or egress.get("enabled")
    for role, place in (("driver", spec.storage), ("learner", spec.dataset)):
        if place and place.uri and is_limited and not any(_allows_s3(rule, place.endpoint) for rule in rules):
            cause = f"Egress is limited, and no rule lets the {role} reach {place.uri}."
            yield Finding("warning", "network", f"{cause} Add one to the chart's networkPolicy.egress.extraRules.")


def _limits_egress_of_jobs(policy: Manifest) -> bool:
    selector = policy.get("podSelector", {})
    selects = selector.get("matchLabels", {}).items() <= _JOB_POD_LABELS.items() and "matchExpressions" not in selector
    return selects and "Egress" in policy.get("policyTypes", [])


def _allows_pods(rule: Manifest, namespace: str | None) -> bool:
    """Return whether an egress rule opens every port of every pod in the namespace. Ray chooses its own ports."""
    whole: list[Manifest] = [{}, {"matchLabels": {_NAME_LABEL: namespace}}]
    everything = (all(selector in whole for selector in peer.values()) for peer in rule.get("to") or [{}])
    return not rule.get("ports") and any(everything)


def _allows_dns(rule: Manifest) -> bool:
    if ports := rule.get("ports"):
        return any(port.get("port") in (None, *_DNS_PORTS) for port in ports)
    selectors = [peer["namespaceSelector"] for peer in rule.get("to", []) if "namespaceSelector" in peer]
    names = (value_at(selector, "matchLabels", _NAME_LABEL) for selector in selectors)
    return not rule.get("to") or any(name in (None, *_DNS_NAMESPACES) for name in names)


def _allows_s3(rule: Manifest, endpoint: str | None) -> bool:
    server, ports = urlsplit(endpoint or "https://s3.amazonaws.com"), rule.get("ports") or [{}]
    labels = (server.hostname or "").split(".")
    if len(labels) <= 2 or "svc" in labels:  # a Service, whose pods may be anywhere and use any port
        return any(port.get("port") not in _DNS_PORTS for port in ports)
    try:
        number = server.port or (80 if server.scheme == "http" else 443)
    except ValueError:  # the driver reports a malformed endpoint
        return True
    leaves = not rule.get("to") or any("ipBlock" in peer for peer in rule["to"])
    return leaves and any(_covers(port, number) for port in ports)


def _covers(port: Manifest, number: int) -> bool:
    first = port.get("port", number)
    return isinstance(first, int) and first <= number <= port.get("endPort", first)
