"""The operator against a real API server and scheduler, under the chart's RBAC. No trainer starts here."""

import json

import pytest

from tests.cluster.harness import project
from tests.cluster.harness.cluster import CommandError
from tests.cluster.jobs import IDLE, MISSING_IMAGE, Job, condition, running, trainer

pytestmark = pytest.mark.usefixtures("chart")
FIRST_PODS = ("1-driver-0", "1-learner-0", "1-rollout-0")
OWNED_KINDS = "pods,services,secrets,networkpolicies,configmaps,persistentvolumeclaims"


@pytest.fixture
def job(cluster, namespace):
    return Job(cluster, namespace)


def objects_of(job):
    found = job.cluster.get_all(OWNED_KINDS, namespace=job.namespace, selector="kuberl.dev/job")
    return sorted(each["kind"] for each in found)


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        pytest.param(
            {"algorithm": {"ppo": {"batchSize": 100, "fragmentLength": 1000}}},
            "spec.algorithm.ppo.batchSize",
            id="impossible size",
        ),
        pytest.param(
            {"learner": {"podTemplate": {"spec": {"hostNetwork": True}}}},
            "spec.learner.podTemplate.spec.hostNetwork: true is not allowed",
            id="forbidden template",
        ),
        pytest.param(
            {"rollout": {"podTemplate": {"spec": {"nodeSelecter": {"a": "b"}}}}},
            'unknown field "spec.nodeSelecter"',
            id="misspelt template",
        ),
    ],
)
def test_an_invalid_spec_fails_before_anything_is_made(job, spec, words):
    status = job.create(**spec).wait(phase="Failed", reason="InvalidSpec", attempt=0)
    assert words in status["message"]
    assert words in job.wait_for_event("InvalidSpec")["message"]
    assert objects_of(job) == []


def test_a_missing_image_is_named_and_the_start_deadline_and_ttl_clean_up(job):
    status = job.create(image=MISSING_IMAGE).wait(phase="Pending", reason="ImagePullFailed")
    assert MISSING_IMAGE in status["message"]

    job.edit(startDeadlineSeconds=1)
    status = job.wait(phase="Failed", reason="StartDeadlineExceeded")
    assert MISSING_IMAGE in status["message"]
    job.wait_for_pods()

    assert job.verdict(job.edit(image=project.TRAINER_IMAGE))["status"] == "False"
    assert job.status()["phase"] == "Failed"

    job.edit(ttlSecondsAfterFinished=0)
    job.until(lambda: job.get() is None, "the job to be deleted")
    job.until(lambda: objects_of(job) == ["PersistentVolumeClaim"], "nothing but the claim to be left")


def test_the_schedulers_words_reach_the_status(job):
    job.create(image=MISSING_IMAGE, learner={"gpusPerPod": 8})
    status = job.wait(lambda status: "Insufficient nvidia.com/gpu" in status["message"])
    assert (status["phase"], status["reason"]) == ("Pending", "Unschedulable")


def test_a_full_quota_is_named_and_the_job_goes_on_when_it_is_lifted(job):
    job.kubectl("create", "quota", "small", "--hard=pods=1")
    job.until(lambda: job.cluster.get("quota", "small", namespace=job.namespace)["status"]["used"], "the quota")
    status = job.create(image=MISSING_IMAGE).wait(phase="Pending", reason="QuotaExceeded")
    assert "exceeded quota: small" in status["message"]
    job.kubectl("delete", "quota", "small")
    job.wait_for_pods(*FIRST_PODS)
    job.wait(reason="ImagePullFailed", attempt=1)


def test_without_a_default_storage_class_the_job_waits(cluster, job):
    mark = "storageclass.kubernetes.io/is-default-class"
    cluster.kubectl("annotate", "storageclass", "--all", "--overwrite", f"{mark}=false")
    try:
        status = job.create(image=MISSING_IMAGE).wait(phase="Pending", reason="NoStorage")
        assert "storage.claimName" in status["message"]
        assert objects_of(job) == []
    finally:
        cluster.kubectl("annotate", "storageclass", "--all", "--overwrite", f"{mark}=true")
    job.wait_for_pods(*FIRST_PODS)


@pytest.mark.parametrize(
    ("spec", "reason", "words"),
    [
        pytest.param({"storage": {"claimName": "absent"}}, "Unschedulable", '"absent" not found', id="no claim"),
        pytest.param({"storage": {"claimName": "unbound"}}, "Unschedulable", "unbound", id="unbound claim"),
        pytest.param({"storage": {"uri": "s3://runs", "secretName": "keys"}}, "PodSetupFailed", '"keys"', id="Secret"),
        pytest.param(
            {"learner": {"podTemplate": {"spec": {"volumes": [{"name": "maps", "configMap": {"name": "mazes"}}]}}}},
            "PodSetupFailed",
            '"mazes" not found',
            id="ConfigMap",
        ),
    ],
)
def test_a_volume_that_is_missing_is_named(job, spec, reason, words):
    claim = {"storageClassName": "", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    unbound = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "unbound"}, "spec": claim}
    job.cluster.apply(unbound, namespace=job.namespace)
    idle = {"driver": IDLE, "learner": IDLE, "rollout": {"replicas": 0}}
    job.create(**idle | spec).wait(lambda status: words in status["message"], phase="Pending", reason=reason)


def test_the_active_deadline_frees_the_pods(job):
    job.create(image=MISSING_IMAGE, activeDeadlineSeconds=2).wait(phase="Failed", reason="DeadlineExceeded")
    job.wait_for_pods()


def test_code_is_fixed_at_the_first_attempt(job):
    job.create(image=MISSING_IMAGE, code={"configMap": "mine"}).wait(phase="Pending", reason="NoCode")
    job.kubectl("create", "configmap", "mine", "--from-literal=maze.py=first")
    job.wait_for_pods(*FIRST_PODS)
    job.kubectl("patch", "configmap", "mine", "--patch", json.dumps({"data": {"maze.py": "second"}}))
    job.edit(image=f"{MISSING_IMAGE}1")
    pod = job.wait_for_pods("2-driver-0", "2-learner-0", "2-rollout-0")["2-rollout-0"]
    (mounted,) = (volume["configMap"]["name"] for volume in pod["spec"]["volumes"] if "configMap" in volume)
    assert job.cluster.get("configmap", mounted, namespace=job.namespace)["data"] == {"maze.py": "first"}


def test_pods_are_restricted_and_see_only_their_own_gpus(cluster, job):
    cluster.kubectl("label", "namespace", job.namespace, "pod-security.kubernetes.io/enforce=restricted")
    sidecar = {"spec": {"containers": [{"name": "sidecar", "image": MISSING_IMAGE}]}}
    job.create(image=MISSING_IMAGE, learner={"gpusPerPod": 2, "podTemplate": sidecar})
    pods = job.wait_for_pods(*FIRST_PODS)
    visible = {
        (place, container["name"]): [each["value"] for each in container["env"] if "NVIDIA_VISIBLE" in each["name"]]
        for place, pod in pods.items()
        for container in pod["spec"]["containers"]
    }
    assert visible == {
        ("1-driver-0", "trainer"): ["void"],
        ("1-learner-0", "trainer"): [],
        ("1-learner-0", "sidecar"): ["void"],
        ("1-rollout-0", "trainer"): ["void"],
    }
    assert trainer(pods["1-learner-0"])["resources"]["limits"]["nvidia.com/gpu"] == "2"
    for pod in pods.values():
        assert not any("projected" in volume for volume in pod["spec"]["volumes"])
        assert "finalizers" not in pod["metadata"]
    assert "finalizers" not in job.get()["metadata"]


def test_scaling_down_takes_only_the_highest_index_and_a_lost_rollout_pod_is_replaced_alone(job):
    core, rollouts = FIRST_PODS[:2], [f"1-rollout-{index}" for index in range(5)]
    job.create(image=MISSING_IMAGE, rollout={"replicas": 5}).wait_for_pods(*core, *rollouts)
    before = job.uids()
    job.scale(4)
    pods = job.wait_for_pods(*core, *rollouts[:4])
    assert job.uids().items() <= before.items()

    job.kubectl("delete", "pod", pods["1-rollout-1"]["metadata"]["name"])
    job.wait_for_pods(*core, *rollouts[:4])
    assert [place for place, uid in job.uids().items() if uid != before[place]] == ["1-rollout-1"]
    job.wait(lambda status: status["rollout"]["replicas"] == 4, attempt=1)


@pytest.mark.long
def test_a_horizontal_pod_autoscaler_scales_the_rollout_pods(job):
    job.create(image=MISSING_IMAGE).wait_for_pods(*FIRST_PODS)
    job.kubectl("autoscale", "rljob", job.name, "--min=2", "--max=3")
    job.wait_for_pods(*FIRST_PODS, "1-rollout-1")


def test_an_evicted_learner_costs_no_retry(job):
    learner = job.create(image=MISSING_IMAGE, backoffLimit=0).wait_for_pods(*FIRST_PODS)["1-learner-0"]
    job.wait(lambda status: status["currentAttempt"]["coreCreated"])
    job.evict(learner)
    job.wait_for_pods("2-driver-0", "2-learner-0", "2-rollout-0")
    assert job.wait(attempt=2, failedAttempts=0)["currentAttempt"]["cause"] == "Disrupted"


def test_a_deleted_service_policy_and_token_come_back(job):
    job.create(driver=IDLE, learner=IDLE, rollout=IDLE, backoffLimit=0).wait_for_pods(*FIRST_PODS)
    job.until(lambda: {pod["status"]["phase"] for pod in job.pods().values()} == {"Running"}, "the pods to start")
    everything, before = objects_of(job), job.uids()
    job.kubectl("delete", "services,networkpolicies", "--all")
    job.until(lambda: objects_of(job) == everything, "the Service and the NetworkPolicy")
    assert job.uids() == before

    job.kubectl("delete", "secrets", "--all")
    job.kubectl("delete", "pod", job.pod("rollout")["metadata"]["name"])  # only a new pod needs the token
    job.wait_for_pods("2-driver-0", "2-learner-0", "2-rollout-0")
    assert job.wait(attempt=2, failedAttempts=0)["currentAttempt"]["cause"] == "TokenLost"
    assert objects_of(job) == everything


def test_a_rollout_pod_that_keeps_crashing_fails_the_job_with_its_last_words(job):
    crashing = running("echo no licence; exit 7") | {"maxRestarts": 1}
    job.create(driver=IDLE, learner=IDLE, rollout=crashing, backoffLimit=0)
    status = job.wait(phase="Failed", reason="BackoffLimitExceeded", attempt=1)
    for words in ("RolloutCrashLoop", "exited with code 7", "no licence"):
        assert words in status["message"]
    assert job.wait_for_event("RolloutPodLost")["type"] == "Warning"


def test_a_bad_edit_leaves_the_job_on_its_last_good_spec(job):
    job.create(image=MISSING_IMAGE).wait_for_pods(*FIRST_PODS)
    before = job.uids()
    verdict = job.verdict(job.edit(learner={"podTemplate": {"spec": {"dnsPolicy": "Sometimes"}}}))
    assert (verdict["status"], "spec.dnsPolicy" in verdict["message"]) == ("False", True)
    assert job.wait_for_event("EditRefused")["type"] == "Warning"
    assert job.verdict(job.edit(learner={"podTemplate": None}))["status"] == "True"
    assert job.uids() == before


def test_a_pod_that_the_job_does_not_own_is_left_alone(job):
    job.create(image=MISSING_IMAGE, suspend=True).wait(phase="Suspended")
    uid = job.get()["metadata"]["uid"]
    labels = f"kuberl.dev/job=job,kuberl.dev/job-uid={uid},kuberl.dev/role=driver,kuberl.dev/attempt=1"
    job.kubectl("run", f"job-{uid[:8]}-1-driver-0", f"--image={MISSING_IMAGE}", f"--labels={labels}")
    before = job.uids()
    job.edit(suspend=False)
    job.wait(phase="Pending", reason="NameTaken")
    job.edit(suspend=True)
    job.wait(reason="Suspended")
    assert condition(job.get(), "Suspended")["status"] == "True"
    assert job.uids() == before


@pytest.mark.parametrize("name", ["x" * 40, "1st-run"])
def test_every_name_derived_from_an_awkward_one_is_valid(cluster, namespace, name):
    job = Job(cluster, namespace, name).create(image=MISSING_IMAGE)
    job.wait_for_pods(*FIRST_PODS)
    assert objects_of(job) == ["NetworkPolicy", "PersistentVolumeClaim", "Pod", "Pod", "Pod", "Secret", "Service"]


@pytest.mark.parametrize(
    "action", ["get secrets", "list secrets", "patch rljobs", "delete pvc", "create pods --subresource=exec"]
)
def test_the_operator_has_no_right_that_it_does_not_need(cluster, chart, action):
    account = f"--as=system:serviceaccount:{chart}:{project.RELEASE}-operator"
    assert cluster.kubectl("auth", "can-i", *action.split(), account, check=False).strip() == "no"
    assert cluster.kubectl("auth", "can-i", "create", "pods", account).strip() == "yes"


def test_the_operator_exports_metrics(job, prometheus):
    job.create(suspend=True).wait(phase="Suspended")
    job.until(lambda: prometheus.value('sum(kuberl_operator_jobs{phase="Suspended"})'), "the job to be counted")
    assert prometheus.value('sum(kuberl_operator_reconciles_total{result="ok"})') > 0
    job.until(lambda: prometheus.value("sum(kuberl_operator_leader)") == 1, "one leader")


def test_the_chart_refuses_an_unknown_value(cluster):
    with pytest.raises(CommandError, match="hostpath"):
        cluster.helm("template", project.CHART, "--set", "allow.hostpath=true")


@pytest.mark.long
def test_an_uninstall_leaves_jobs_alone_and_new_defaults_reach_only_new_jobs(cluster, chart, job):
    job.create(driver={"image": MISSING_IMAGE}, learner={"image": MISSING_IMAGE}, rollout={"replicas": 0})
    job.wait_for_pods(*FIRST_PODS[:2])
    before = job.uids()
    cluster.helm("uninstall", project.RELEASE, "--namespace", chart, "--wait")
    try:
        cluster.install_chart(
            "--set=images.trainer.repository=kuberl/no-such-image",
            "--set=jobDefaults.podTemplates.rollout.spec.nodeSelector.pool=spot",
        )
        job.scale(1)
        rollout = job.wait_for_pods(*FIRST_PODS)["1-rollout-0"]
        assert job.uids().items() > before.items()
        assert trainer(rollout)["image"] == project.TRAINER_IMAGE
        assert rollout["spec"]["nodeSelector"] == {"pool": "spot"}
        newer = Job(cluster, job.namespace, "newer").create().wait_for_pods(*FIRST_PODS)
        assert trainer(newer["1-driver-0"])["image"] == f"kuberl/no-such-image:{project.VERSION}"
    finally:
        job.kubectl("delete", "rljob", "--all")
        cluster.install_chart("--reset-values")
