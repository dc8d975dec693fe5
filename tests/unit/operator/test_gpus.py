import pytest

from kuberl_api.quantity import parse_quantity
from tests.unit.operator.world import World

GPU_NAMES = [
    "nvidia.com/gpu",
    "nvidia.com/gpu.shared",
    "nvidia.com/mig-1g.10gb",
    "nvidia.com/A100",
    "amd.com/gpu",
    "amd.com/cpx_nps4",
    "gpu.intel.com/i915",
    "example.com/card",  # a GPU only because the job's gpuResourceName says so
]
SPOT, GPU_NODES = {"key": "spot", "operator": "Exists"}, {"key": "cards", "operator": "Exists"}
NIC = {"name": "nic", "resourceClaimTemplateName": "fast-nic"}


def container(name="trainer", **fields):
    return {"containers": [{"name": name, **fields}]}


def pod_of(role, chart=None, **section):
    world = World.pending(chart=chart, **{role: section})
    assert world.status.reason != "InvalidSpec", world.status.message
    return world.pods[f"1-{role}-0"]


def refusal(**spec):
    status = World(**spec).step().status
    assert status.reason == "InvalidSpec"
    return status.message


@pytest.mark.parametrize("role", ["learner", "rollout"])
@pytest.mark.parametrize("name", GPU_NAMES)
def test_gpus_per_pod_counts_the_named_resource(role, name):
    (trainer,) = pod_of(role, gpusPerPod=2, gpuResourceName=name)["spec"]["containers"]
    for amounts in trainer["resources"].values():
        assert {key: amount for key, amount in amounts.items() if "/" in key} == {name: "2"}


@pytest.mark.parametrize("role", ["learner", "rollout"])
def test_dra_gives_the_trainer_alone_one_claim_for_each_gpu(role):
    spec = pod_of(role, gpusPerPod=2, gpuClaimTemplate="one-gpu", podTemplate={"spec": container("side")})["spec"]
    trainer, sidecar = spec["containers"]
    assert [claim["resourceClaimTemplateName"] for claim in spec["resourceClaims"]] == ["one-gpu"] * 2
    assert trainer["resources"]["claims"] == [{"name": claim["name"]} for claim in spec["resourceClaims"]]
    assert (list(trainer["resources"]["limits"]), trainer["image"]) == (["memory"], "cuda:1")
    assert ("resources" in sidecar, sidecar["env"]) == (False, [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}])


def test_a_claim_that_is_never_made_is_named():
    world = World.pending(learner={"gpusPerPod": 1, "gpuClaimTemplate": "one-gpu"})
    assert world.step(4).status.reason == "Starting"
    assert (world.step(1).status.reason, "ResourceClaimTemplate one-gpu" in world.status.message) == ("NoClaim", True)
    world.pods["1-learner-0"]["status"]["resourceClaimStatuses"] = [{"name": "kuberl-gpu-0"}]
    assert world.step().status.reason == "Starting"


@pytest.mark.parametrize("name", GPU_NAMES)
@pytest.mark.parametrize("place", ["resources", "trainer", "sidecar"])
def test_a_gpu_is_refused_anywhere_else_whatever_its_name(name, place):
    resources = {"resources": {"limits": {name: 1}}}
    driver = resources if place == "resources" else {"podTemplate": {"spec": container(place, **resources)}}
    message = refusal(driver=driver, learner={"gpusPerPod": 1, "gpuResourceName": "example.com/card"})
    assert (message.startswith("spec.driver."), name in message, "gpusPerPod" in message) == (True, True, True)


@pytest.mark.parametrize(
    ("spec", "path"),
    [
        ({"resourceClaims": [{"name": "more", "resourceClaimTemplateName": "unlisted"}]}, "resourceClaims[more]"),
        ({"resourceClaims": [{"name": "more", "resourceClaimTemplateName": "one-gpu"}]}, "resourceClaims[more]"),
        ({"resourceClaims": [{"name": "more", "resourceClaimName": "fast-nic"}]}, "resourceClaims[more]"),
        ({"resourceClaims": [NIC | {"name": "kuberl-gpu-0"}]}, "resourceClaims[kuberl-gpu-0]"),
        (container("side", resources={"claims": [{"name": "kuberl-gpu-0"}]}), "containers[side].resources.claims"),
        (container("side", env=[{"name": "AMD_VISIBLE_DEVICES", "value": "all"}]), "env[AMD_VISIBLE_DEVICES]"),
    ],
)
def test_a_template_cannot_claim_share_or_pick_a_gpu(spec, path):
    learner = {"gpusPerPod": 1, "gpuClaimTemplate": "one-gpu", "podTemplate": {"spec": spec}}
    message = refusal(learner=learner, chart={"allow": {"claimTemplates": ["one-gpu", "fast-nic"]}})
    assert (path in message, "gpusPerPod" in message) == (True, True)


@pytest.mark.parametrize(
    ("learner", "words"),
    [
        ({"gpuResourceName": "amd.com/gpu"}, "set gpusPerPod too"),
        ({"gpuClaimTemplate": "one-gpu"}, "set gpusPerPod too"),
        ({"gpusPerPod": 1, "gpuResourceName": "amd.com/gpu", "gpuClaimTemplate": "a"}, "remove gpuResourceName or"),
        ({"gpusPerPod": 1, "gpuResourceName": "memory"}, "a device plugin's resource"),
        (
            {"gpusPerPod": 1, "podTemplate": {"spec": container(resources={"limits": {"nvidia.com/gpu": 2}})}},
            "Use spec.learner.gpusPerPod",
        ),
        ({"gpusPerPod": 2, "sharedMemory": "1Gi"}, "sharedMemory: 1Gi cannot hold"),
        ({"sharedMemory": "4Gi", "resources": {"limits": {"memory": "2Gi"}}}, "above the memory limit of 2Gi"),
        (
            {"podTemplate": {"spec": {"volumes": [{"name": "kuberl-shm", "emptyDir": {"sizeLimit": "9Gi"}}]}}},
            "Use spec.learner.sharedMemory",
        ),
    ],
)
def test_a_request_that_cannot_be_met_is_refused_with_a_way_out(learner, words):
    assert words in refusal(learner=learner)


def test_more_shared_memory_is_also_requested_as_memory():
    spec = pod_of("learner", gpusPerPod=2, sharedMemory="32Gi")["spec"]
    (size,) = (volume["emptyDir"]["sizeLimit"] for volume in spec["volumes"] if volume["name"] == "kuberl-shm")
    assert int(size) == 32 * 2**30 < parse_quantity(spec["containers"][0]["resources"]["requests"]["memory"])


@pytest.mark.parametrize(
    ("gpus", "template", "runtime", "tolerations"),
    [
        pytest.param(1, {}, "nvidia", [GPU_NODES], id="the chart's"),
        pytest.param(0, {}, None, None, id="no GPU"),
        pytest.param(
            1, {"runtimeClassName": "own", "tolerations": [SPOT]}, "own", [SPOT, GPU_NODES], id="the job adds"
        ),
        pytest.param(1, {"tolerations": [{"key": "cards"}]}, "nvidia", [{"key": "cards"}], id="the job replaces"),
        pytest.param(1, {"runtimeClassName": "", "tolerations": []}, None, [], id="the job removes"),
    ],
)
def test_what_gpu_nodes_need(gpus, template, runtime, tolerations):
    chart = {"jobDefaults": {"gpuNodes": {"runtimeClassName": "nvidia", "tolerations": [GPU_NODES]}}}
    spec = pod_of("rollout", chart, gpusPerPod=gpus, podTemplate={"spec": template})["spec"]
    assert (spec.get("runtimeClassName"), spec.get("tolerations")) == (runtime, tolerations)


@pytest.mark.parametrize(
    "device", ["rdma/hca_shared_devices_a", "nvidia.com/mlnxnics", "nvidia.com/ib_0", "vpc.amazonaws.com/efa"]
)
def test_a_fast_network_passes_through(device):
    variable, networks = {"name": "NCCL_IB_HCA", "value": "mlx5"}, {"k8s.v1.cni.cncf.io/networks": "roce"}
    spec = {"resourceClaims": [NIC]} | container(
        env=[variable],
        resources={"limits": {device: 1}, "claims": [{"name": "nic"}]},
        securityContext={"capabilities": {"add": ["IPC_LOCK"]}},
    )
    chart = {"allow": {"capabilities": ["IPC_LOCK"], "claimTemplates": ["fast-nic"]}}
    template = {"metadata": {"annotations": networks}, "spec": spec}
    pod = pod_of("learner", chart, gpusPerPod=1, gpuClaimTemplate="one-gpu", podTemplate=template)
    (trainer,) = pod["spec"]["containers"]
    assert pod["metadata"]["annotations"].items() >= networks.items()
    assert (variable in trainer["env"], trainer["resources"]["limits"][device]) == (True, 1)
    assert trainer["resources"]["claims"] == [{"name": "kuberl-gpu-0"}, {"name": "nic"}]
    assert trainer["securityContext"]["capabilities"] == {"drop": ["ALL"], "add": ["IPC_LOCK"]}
