"""The operator under load and under faults. Its jobs' pods have no process."""

import json
import time

import pytest

from tests.cluster import operator_pods
from tests.cluster.harness.process import faults
from tests.cluster.harness.process.stand_in import standing_in
from tests.cluster.jobs import MISSING_IMAGE, Job, manifest

pytestmark = pytest.mark.usefixtures("chart")
PLACES = {"1-driver-0", "1-learner-0", "1-rollout-0", "1-rollout-1"}


@pytest.fixture
def served(process_cluster, namespace):
    process_cluster.skip_processes(namespace)
    with standing_in(process_cluster, "tests.cluster.stand_ins.drivers"):
        yield process_cluster


def create_jobs(cluster, namespace, numbers):
    spec = {"storage": {"ephemeral": True}, "rollout": {"replicas": 2}}
    items = [manifest(f"job-{number}", **spec) for number in numbers]
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    cluster.kubectl("create", "--filename=-", "--validate=false", stdin=listed, namespace=namespace)


def wait_for_training(cluster, namespace, count):
    def states():
        path = "--output=jsonpath={range .items[*]}{.status.reason},{.status.attempt},{.status.rollout.ready} {end}"
        return cluster.kubectl("get", "rljobs", path, namespace=namespace).split()

    cluster.wait_until(lambda: states() == ["Training,1,2"] * count, "every job to train", timeout=240)


@pytest.mark.long
def test_a_leader_killed_in_a_burst_is_replaced_and_no_pod_is_doubled_or_orphaned(served, namespace):
    leader, holder = operator_pods.leader(served), operator_pods.holder(served)
    create_jobs(served, namespace, range(50))
    faults.kill(leader)
    killed_at = time.monotonic()
    create_jobs(served, namespace, range(50, 100))
    served.wait_until(lambda: operator_pods.holder(served) not in (holder, ""), "a new leader", timeout=20)
    seconds = time.monotonic() - killed_at
    print(f"A new leader after {seconds:.1f} s")
    assert seconds < 20

    wait_for_training(served, namespace, 100)
    jobs = {job["metadata"]["uid"]: set() for job in served.get_all("rljobs", namespace=namespace)}
    pods = served.get_all("pods", namespace=namespace)
    for pod in pods:
        jobs[pod["metadata"]["ownerReferences"][0]["uid"]].add("-".join(pod["metadata"]["name"].split("-")[-3:]))
    assert (len(pods), list(jobs.values())) == (400, [PLACES] * 100)

    leader = operator_pods.leader(served)
    (standby,) = (pod for pod in operator_pods.replicas(served) if pod["metadata"]["uid"] != leader["metadata"]["uid"])
    written, polled = (
        operator_pods.writes(served, leader),
        operator_pods.metric(served, leader, "kuberl_operator_reports_total"),
    )
    served.wait_until(
        lambda: operator_pods.metric(served, leader, "kuberl_operator_reports_total") > polled + 100, "polls"
    )
    assert (operator_pods.writes(served, leader), operator_pods.writes(served, standby)) == (written, 0)
    served.kubectl("delete", "namespace", namespace, "--timeout=180s", timeout=200)
    served.create_namespace(namespace)


def test_a_job_with_a_spoilt_status_holds_up_no_other_and_is_named_in_the_log(cluster, namespace):
    spoilt = Job(cluster, namespace, "spoilt").create(image=MISSING_IMAGE)
    spoilt.wait(reason="ImagePullFailed")
    patch = json.dumps({"status": {"applied": {"spec": {"algorithm": "none at all"}}}})
    spoilt.kubectl("patch", "rljob", "spoilt", "--subresource=status", "--type=merge", "--patch", patch)
    Job(cluster, namespace).create(image=MISSING_IMAGE).wait(reason="ImagePullFailed")
    errors = [line for line in operator_pods.log(cluster, operator_pods.leader(cluster)) if line["level"] == "ERROR"]
    assert "spec.algorithm" in next(line["exception"] for line in errors if line.get("job") == "spoilt")


@pytest.mark.long
def test_a_frozen_leader_writes_nothing_once_it_thaws(served, namespace):
    leader, holder = operator_pods.leader(served), operator_pods.holder(served)
    written = operator_pods.writes(served, leader)
    faults.freeze(leader)
    create_jobs(served, namespace, range(3))
    served.wait_until(lambda: operator_pods.holder(served) != holder, "a new leader")
    faults.thaw(leader)
    wait_for_training(served, namespace, 3)
    assert operator_pods.writes(served, leader) == written


@pytest.mark.long
def test_what_was_deleted_while_the_watches_were_broken_is_noticed(served, namespace):
    """The API server forgets its history as it restarts, so the watches resume at versions that have expired."""
    create_jobs(served, namespace, range(2))
    wait_for_training(served, namespace, 2)
    job, replicas = Job(served, namespace, "job-0"), operator_pods.replicas(served)
    before = job.uids()
    for replica in replicas:
        faults.cut_off(served, replica)
    served.restart_api_server()
    job.kubectl("delete", "pod", job.pod("rollout")["metadata"]["name"])
    job.kubectl("delete", "networkpolicies", "--all")
    served.restart_api_server()
    for replica in replicas:
        faults.reconnect(served, replica)
    job.until(lambda: job.uids()["1-rollout-0"] != before["1-rollout-0"], "a new rollout pod", 180)
    job.until(lambda: len(served.get_all("networkpolicies", namespace=namespace)) == 2, "the policies", 180)
    wait_for_training(served, namespace, 2)


@pytest.mark.long
def test_a_release_for_some_namespaces_has_no_right_in_others(cluster, namespace):
    def may(action, where):
        command = ["auth", "can-i", *action.split(), f"--as={operator_pods.ACCOUNT}"]
        return cluster.kubectl(*command, namespace=where, check=False).strip() == "yes"

    cluster.install_chart(f"--set=watchNamespaces={{{namespace},default}}", "--set=operator.replicas=1")
    try:
        cluster.wait_until(lambda: len(operator_pods.replicas(cluster)) == 1, "the old replicas to go")
        outside = Job(cluster, "kube-public").create(suspend=True)
        Job(cluster, namespace).create(image=MISSING_IMAGE).wait(reason="ImagePullFailed")
        assert outside.status() == {"observedGeneration": 0}
        outside.kubectl("delete", "rljob", "job")
        for action in ("create pods", "list rljobs", "create secrets"):
            assert (may(action, namespace), may(action, "kube-public")) == (True, False)
    finally:
        cluster.install_chart("--reset-values")


def test_the_usual_roles_cover_jobs_but_never_their_status(cluster, namespace):
    for role in ("view", "edit"):
        cluster.kubectl("create", "rolebinding", role, f"--clusterrole={role}", f"--user={role}", namespace=namespace)

    def allowed(user):
        actions = [
            "list rljobs",
            "create rljobs",
            "patch rljobs --subresource=scale",
            "patch rljobs --subresource=status",
        ]
        ask = ["auth", "can-i", f"--as={user}"]
        return [cluster.kubectl(*ask, *each.split(), namespace=namespace, check=False).strip() for each in actions]

    assert (allowed("view"), allowed("edit")) == (["yes", "no", "no", "no"], ["yes", "yes", "yes", "no"])
