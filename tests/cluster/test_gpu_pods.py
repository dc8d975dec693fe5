"""GPU pods against the real API server, scheduler and claim controller. Their devices exist only as API objects."""

import json

import pytest

from tests.cluster.jobs import IDLE, MISSING_IMAGE, Job, trainer

pytestmark = pytest.mark.usefixtures("chart")
FIRST_PODS = ("1-driver-0", "1-learner-0", "1-rollout-0")
DRIVER = "gpu.example.com"


@pytest.fixture
def job(cluster, namespace):
    return Job(cluster, namespace)


def dra_object(kind, name, **spec):
    return {"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


@pytest.fixture
def device_class(cluster):
    """Three GPUs on one node, published as a DRA driver would publish them."""
    node = cluster.get_all("nodes")[-1]["metadata"]["name"]
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    devices = [{"name": f"card-{number}"} for number in range(3)]
    cluster.apply(
        dra_object("DeviceClass", DRIVER, selectors=[{"cel": {"expression": f"device.driver == '{DRIVER}'"}}]),
        dra_object("ResourceSlice", DRIVER, driver=DRIVER, nodeName=node, pool=pool, devices=devices),
    )
    yield DRIVER
    cluster.kubectl("delete", "deviceclass,resourceslice", DRIVER)


def test_the_scheduler_counts_the_named_resource(job):
    names = {"learner": "nvidia.com/mig-1g.10gb", "rollout": "amd.com/gpu"}
    job.create(driver=IDLE, **{role: {"gpusPerPod": 1, "gpuResourceName": names[role]} for role in names})
    job.wait(lambda status: f"Insufficient {names['learner']}" in status["message"], reason="Unschedulable")
    rollout = job.wait_for_pods(*FIRST_PODS)["1-rollout-0"]
    assert trainer(rollout)["resources"]["limits"]["amd.com/gpu"] == "1"
    assert "amd.com/gpu" in [toleration["key"] for toleration in rollout["spec"]["tolerations"]]


def test_dra_allots_each_pod_its_gpus_once_the_template_exists(cluster, job, device_class):
    claimed = {"gpuClaimTemplate": "one-gpu", "image": MISSING_IMAGE}
    job.create(driver=IDLE, learner={"gpusPerPod": 2, **claimed}, rollout={"gpusPerPod": 1, **claimed})
    assert "ResourceClaimTemplate one-gpu" in job.wait(phase="Pending", reason="NoClaim")["message"]
    devices = {"requests": [{"name": "gpu", "exactly": {"deviceClassName": device_class}}]}
    cluster.apply(dra_object("ResourceClaimTemplate", "one-gpu", spec={"devices": devices}), namespace=job.namespace)
    job.until(lambda: all(pod["spec"]["nodeName"] for pod in job.pods().values()), "every pod to be scheduled")
    holders = {
        result["device"]: claim["status"]["reservedFor"][0]["name"].split("-")[-2]
        for claim in cluster.get_all("resourceclaims", namespace=job.namespace)
        for result in claim["status"]["allocation"]["devices"]["results"]
    }
    assert sorted(holders.values()) == ["learner", "learner", "rollout"]


def test_the_charts_gpu_settings_and_a_fast_network_reach_the_pod(cluster, job):
    annotation, variable = {"k8s.v1.cni.cncf.io/networks": "roce"}, {"name": "NCCL_IB_HCA", "value": "mlx5"}
    container = {
        "name": "trainer",
        "env": [variable],
        "resources": {"limits": {"rdma/hca": 1}},
        "securityContext": {"capabilities": {"add": ["IPC_LOCK"]}},
    }
    template = {"metadata": {"annotations": annotation}, "spec": {"containers": [container]}}
    spec = {
        "image": MISSING_IMAGE,
        "learner": {"gpusPerPod": 2, "podTemplate": template},
        "rollout": {"gpusPerPod": 1, "podTemplate": {"spec": {"runtimeClassName": ""}}},
    }
    refused = Job(cluster, job.namespace, "refused").create(**spec).wait(phase="Failed", reason="InvalidSpec")
    assert "allow.capabilities" in refused["message"]

    values = {"allow.capabilities": ["IPC_LOCK"], "jobDefaults.gpuNodes.runtimeClassName": "cards"}
    runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "cards"}, "handler": "any"}
    cluster.apply(runtime)
    try:
        cluster.install_chart(*(f"--set-json={key}={json.dumps(value)}" for key, value in values.items()))
        pods = job.create(**spec).wait_for_pods(*FIRST_PODS)
    finally:
        cluster.kubectl("delete", "runtimeclass", "cards")
        cluster.install_chart("--reset-values")
    assert [pods[place]["spec"].get("runtimeClassName") for place in FIRST_PODS] == [None, "cards", None]
    learner = trainer(pods["1-learner-0"])
    assert pods["1-learner-0"]["metadata"]["annotations"].items() >= annotation.items()
    assert learner["resources"]["requests"].items() >= {"rdma/hca": "1", "nvidia.com/gpu": "2"}.items()
    assert (variable in learner["env"], learner["securityContext"]["capabilities"]["add"]) == (True, ["IPC_LOCK"])
