import json

import pytest

from kuberl_api.contract import ASSIGNMENT_ANNOTATION, NODE_VARIABLE, Assignment, NodeSettings
from kuberl_operator.manifests.merge import merge
from tests.unit.operator.world import World

MIB = 2**20


def pod_specs(**spec):
    return {place.split("-")[1]: pod["spec"] for place, pod in World.pending(**spec).pods.items()}


def variables(container):
    return {variable["name"]: variable.get("value") for variable in container["env"]}


def node_settings(pod_spec):
    return NodeSettings.model_validate_json(variables(pod_spec["containers"][0])[NODE_VARIABLE])


def resources(**spec):
    return {write.manifest["kind"]: write.manifest for write in World(**spec).step().writes}


def test_only_containers_that_asked_for_gpus_can_see_any():
    extras = {"spec": {"containers": [{"name": "sidecar"}], "initContainers": [{"name": "first"}]}}
    pods = pod_specs(learner={"gpusPerPod": 1, "podTemplate": extras})
    learner, sidecar = pods["learner"]["containers"]
    others = [
        sidecar,
        *pods["learner"]["initContainers"],
        *pods["driver"]["containers"],
        *pods["rollout"]["containers"],
    ]
    assert "NVIDIA_VISIBLE_DEVICES" not in variables(learner)
    assert [variables(container)["NVIDIA_VISIBLE_DEVICES"] for container in others] == ["void"] * 4
    assert (learner["resources"]["limits"]["nvidia.com/gpu"], learner["image"]) == ("1", "cuda:1")
    assert {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"} in pods["learner"]["tolerations"]
    assert (pods["rollout"]["containers"][0]["image"], pods["rollout"].get("tolerations")) == ("cpu:1", None)


def test_a_roles_image_beats_the_jobs():
    pods = pod_specs(image="all:1", rollout={"image": "own:1"})
    assert [pod["containers"][0]["image"] for pod in pods.values()] == ["all:1", "all:1", "own:1"]


def test_shared_memory_fits_the_object_store_and_nccl():
    for role, pod in pod_specs(learner={"gpusPerPod": 2}).items():
        (name,) = (mount["name"] for mount in pod["containers"][0]["volumeMounts"] if mount["mountPath"] == "/dev/shm")
        (volume,) = (volume["emptyDir"] for volume in pod["volumes"] if volume["name"] == name)
        spare = int(volume["sizeLimit"]) - node_settings(pod).object_store_bytes
        assert (volume["medium"], spare > (256 * MIB if role == "learner" else 0)) == ("Memory", True)


@pytest.mark.parametrize(("cpu", "threads"), [(2, 1), ("500m", 1), (8, 4)])
def test_threads_follow_the_cpu_limit_and_not_the_node(cpu, threads):
    pod = pod_specs(rollout={"workersPerPod": 2, "resources": {"limits": {"cpu": cpu}}})["rollout"]
    assert (node_settings(pod).slots, node_settings(pod).threads) == (2, threads)


def test_every_pod_can_find_the_driver_before_it_is_ready():
    pods, service = pod_specs(name="1st-run"), resources(name="1st-run")["Service"]
    head = f"{pods['driver']['hostname']}.{service['metadata']['name']}.team.svc"
    assert {node_settings(pod).head for pod in pods.values()} == {head}
    assert (pods["driver"]["subdomain"], service["spec"]["publishNotReadyAddresses"]) == ("rl-1st-run-0123abcd", True)


def test_only_the_driver_is_scraped_and_on_the_volume():
    pods = pod_specs().items()
    assert [role for role, pod in pods if pod["containers"][0]["ports"][0]["name"] == "metrics"] == ["driver"]
    assert [role for role, pod in pods if any("persistentVolumeClaim" in each for each in pod["volumes"])] == ["driver"]


def test_a_users_text_reaches_the_driver_where_nothing_expands_it():
    kwargs = {"text": "$(RAY_AUTH_TOKEN)", "nothing": None}
    pod = World.pending(environment={"id": "CartPole-v1", "kwargs": kwargs}).pods["1-driver-0"]
    assignment = Assignment.model_validate_json(pod["metadata"]["annotations"][ASSIGNMENT_ANNOTATION])
    assert assignment.spec["environment"]["kwargs"] == kwargs
    assert "$(" not in json.dumps(pod["spec"])


def test_the_claim_alone_has_no_owner():
    made = resources(code={"configMap": "mine"}, chart={"jobDefaults": {"storage": {"className": "fast"}}})
    assert [kind for kind, each in made.items() if "ownerReferences" not in each["metadata"]] == [
        "PersistentVolumeClaim"
    ]
    assert made["PersistentVolumeClaim"]["spec"]["storageClassName"] == "fast"


@pytest.mark.parametrize("peers", [[], [{"podSelector": {"matchLabels": {"app": "prometheus"}}}]])
def test_outsiders_reach_only_the_metrics_port(peers):
    own, *others = resources(chart={"metricsFrom": peers})["NetworkPolicy"]["spec"]["ingress"]
    assert own == {"from": [{"podSelector": {"matchLabels": {"kuberl.dev/job-uid": "0123abcd-4567"}}}]}
    assert others == ([{"from": peers, "ports": [{"protocol": "TCP", "port": 9090}]}] if peers else [])


def test_the_jobs_template_merges_over_the_charts():
    def template(**values):
        env = [{"name": name, "value": value} for name, value in values.items()]
        return {"spec": {"containers": [{"name": "trainer", "env": env}]}}

    templates = {"all": template(A="all", B="all", C="all"), "learner": template(B="role", C="role")}
    own = template(C="job")
    own["spec"]["terminationGracePeriodSeconds"] = 300
    chart = {"jobDefaults": {"podTemplates": templates, "imagePullSecrets": ["registry"]}}
    pod = pod_specs(chart=chart, learner={"podTemplate": own})["learner"]
    assert variables(pod["containers"][0]).items() >= {"A": "all", "B": "role", "C": "job"}.items()
    assert (node_settings(pod).grace_seconds, pod["imagePullSecrets"]) == (300, [{"name": "registry"}])


A, B = {"name": "a", "value": "1"}, {"name": "b", "value": "2"}


@pytest.mark.parametrize(
    ("base", "patch", "merged"),
    [
        pytest.param({"a": {"b": 1}}, {"a": {"c": 2}}, {"a": {"b": 1, "c": 2}}, id="mappings merge"),
        pytest.param({"a": 1, "b": 2}, {"a": None}, {"b": 2}, id="null removes"),
        pytest.param({"args": [1]}, {"args": [2]}, {"args": [2]}, id="a plain list is replaced"),
        pytest.param({"env": [A]}, {"env": [B]}, {"env": [A, B]}, id="a keyed list grows"),
        pytest.param({"env": [A]}, {"env": [A | {"value": "3"}]}, {"env": [A | {"value": "3"}]}, id="an item merges"),
        pytest.param({"env": [A, B]}, {"env": [{"name": "a", "$patch": "delete"}]}, {"env": [B]}, id="delete an item"),
        pytest.param({"env": [A]}, {"env": [B, {"$patch": "replace"}]}, {"env": [B]}, id="replace a keyed list"),
        pytest.param({"a": {"b": 1}}, {"a": {"$patch": "replace", "c": 2}}, {"a": {"c": 2}}, id="replace a mapping"),
    ],
)
def test_strategic_merge(base, patch, merged):
    before = json.dumps([base, patch])
    assert merge(base, patch, "") == merged
    assert json.dumps([base, patch]) == before


@pytest.mark.parametrize(("own", "mounted"), [(None, "charts"), ("own", "own")])
def test_every_pod_gets_the_index_for_its_packages(own, mounted):
    chart = {"jobDefaults": {"pip": {"indexUrl": "https://index.invalid/simple", "secretName": "charts"}}}
    pods = World.pending(chart=chart, code={"pip": ["minigrid"], "pipSecretName": own}).pods
    assert len(pods) == 3
    for pod in pods.values():
        volumes = {each["name"]: each for each in pod["spec"]["volumes"]}
        assert (volumes["kuberl-pip"]["secret"]["secretName"], "kuberl-code" in volumes) == (mounted, False)
        assert "https://index.invalid/simple" in str(pod["spec"]["containers"][0]["env"])
    assert "kuberl-pip" not in str(World.pending(chart=chart).pods)


def test_the_chart_can_forbid_packages():
    status = World.pending(chart={"allow": {"pip": False}}, code={"pip": ["minigrid"]}).status
    assert (status.phase, status.message.startswith("spec.code.pip: is not allowed")) == ("Failed", True)


@pytest.mark.parametrize(
    ("place", "path", "volume"),
    [
        ({"claimName": "data"}, "/dataset", {"persistentVolumeClaim": {"claimName": "data", "readOnly": True}}),
        ({"uri": "s3://bucket", "secretName": "keys"}, "/etc/kuberl-dataset", {"secret": {"secretName": "keys"}}),
    ],
)
def test_only_the_learner_can_read_a_dataset(place, path, volume):
    pods = pod_specs(algorithm={"bc": {}}, dataset={"path": "swings", **place})
    assert (sorted(pods), "kuberl-dataset" in str(pods["driver"])) == (["driver", "learner"], False)
    assert {"name": "kuberl-dataset", **volume} in pods["learner"]["volumes"]
    assert {"name": "kuberl-dataset", "mountPath": path} in pods["learner"]["containers"][0]["volumeMounts"]
