"""Packages without an image, the page, and the commands that list, fetch and delete runs."""

import json
import re
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from kuberl_api.kubectl_yaml import write_document
from tests import package_index
from tests.browser import browsing, look_at, points_drawn, serving
from tests.cluster.harness.process import network
from tests.cluster.jobs import Job, manifest
from tests.jobs import small

pytestmark = pytest.mark.usefixtures("chart")
SMALL = {"resources": {"requests": {"cpu": "50m", "memory": "256Mi"}}}
QUICK = {"algorithm": small("ppo"), "driver": SMALL, "learner": SMALL, "rollout": SMALL | {"replicas": 0}}
TASK = """
import gymnasium, payroll

def make():
    env = gymnasium.wrappers.TimeLimit(gymnasium.make("CartPole-v1"), 1)
    return gymnasium.wrappers.TransformReward(env, lambda reward: float(payroll.VERSION))
"""


@pytest.fixture
def kuberl(cluster, namespace, tmp_path):
    def run(*arguments, check=True):
        command = ["env", f"--chdir={tmp_path}", sys.executable, "-m", "kuberl", *arguments, "--namespace", namespace]
        done = cluster.run(*command, check=check, timeout=300)
        return done.stdout + done.stderr

    return run


@pytest.fixture
def index(process_cluster, namespace, tmp_path):
    """The directory of an index that the Secret `index` names."""
    (directory := tmp_path / "index").mkdir()
    command = process_cluster.command(sys.executable, "-P", package_index.__file__, network.GATEWAY, directory)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            literal = f"--from-literal=indexUrl={server.stdout.readline()}"
            process_cluster.kubectl("create", "secret", "generic", "index", literal, namespace=namespace)
            yield directory
        finally:
            server.terminate()


def test_packages_keep_their_versions_through_scaling_and_a_restart(cluster, namespace, index, kuberl, tmp_path):
    """The reward is the version of a package that the environment's own package needs."""
    cluster.kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted")
    package_index.publish(index, "paid-task", "1.0", TASK, requires=["payroll", "gymnasium"])
    package_index.publish(index, "payroll", "2.0")
    spec = QUICK | {"environment": {"factory": "paid_task:make"}, "evaluation": {"everyEnvSteps": 256, "episodes": 1}}
    code = {"pip": ["numpy"], "pipSecretName": "index"}
    (tmp_path / "job.yaml").write_text(write_document(manifest(**spec, code=code)))
    (tmp_path / "requirements.txt").write_text("# The task\r\nPaid_Task>=1\r\n", encoding="utf-16")
    kuberl("submit", "job.yaml", "--requirements", "requirements.txt")
    job = Job(cluster, namespace)
    assert job.wait(lambda status: status["evaluation"], timeout=240)["evaluation"]["meanReturn"] == 2

    package_index.publish(index, "payroll", "3.0")
    job.scale(1)
    job.evict(job.pod("learner"))
    status = job.wait(lambda status: status["rollout"]["ready"], attempt=2, reason="Training", timeout=300)
    status = job.wait(lambda later: later["envSteps"] > status["envSteps"] + 512, timeout=120)
    assert (status["meanReturn"], status["evaluation"]["meanReturn"], status["failedAttempts"]) == (2, 2, 0)
    assert "Installing paid-task==1.0, payroll==2.0." in kuberl("logs", "job", "--role=rollout")
    kuberl("fetch", "job")
    assert (tmp_path / "runs" / "job" / "packages.txt").read_text() == "paid-task==1.0\npayroll==2.0\n"


def test_a_package_that_is_missing_or_would_replace_torch_fails_the_job_at_once(cluster, namespace, index, kuberl):
    package_index.publish(index, "torch", "1.0")
    package_index.publish(index, "old-task", "1.0", requires=["torch<2"])
    causes = {
        "absent": "No matching distribution found for absent",
        "old-task": "cannot replace a package of the image",
    }
    jobs = {name: Job(cluster, namespace, name) for name in causes}
    for name, job in jobs.items():
        job.create(
            learner={"image": "kuberl/no-such-image:1"},
            rollout={"replicas": 0},
            code={"pip": [name], "pipSecretName": "index"},
        )
    for name, job in jobs.items():
        status = job.wait(phase="Failed", timeout=180)
        assert (status["reason"], status["attempt"], causes[name] in status["message"]) == ("PipFailed", 1, True), (
            status
        )
        assert "s3cret" not in json.dumps(status)
    assert causes["absent"] in kuberl("logs", "absent")
    assert "ended before it stored anything" in kuberl("fetch", "absent", check=False)


def test_the_doctor_checks_the_cluster_for_a_job_whose_packages_this_machine_lacks(kuberl, tmp_path):
    (tmp_path / "job.yaml").write_text(write_document(manifest(code={"pip": ["absent"], "pipSecretName": "lost"})))
    found = kuberl("doctor", "job.yaml", "--cluster", check=False)
    assert re.search(r"^warning +environment .*lacks absent", found, re.MULTILINE), found
    assert re.search(r"^error +packages +There is no Secret lost", found, re.MULTILINE), found


@pytest.mark.usefixtures("needs_chromium")
def test_jobs_show_in_the_page_and_their_runs_are_fetched_listed_and_deleted(
    process_cluster, namespace, kuberl, tmp_path
):
    cluster = process_cluster
    running, done, failed = (Job(cluster, namespace, name) for name in ("running", "done", "failed"))
    code, blind = running.with_toys(), {"vectorFactory": "broken:Signs", "kwargs": {"fault": "constant"}}
    done.create(**QUICK, code=code, environment=blind, stop={"envSteps": 2048})
    failed.create(**QUICK, code=code, environment={"factory": "broken:with_markup"})
    done.wait(phase="Succeeded", timeout=240)
    failed.wait(phase="Failed", timeout=240)
    done.wait_for_event("ConstantObservations")
    running.create(**QUICK).wait(lambda status: status["envSteps"], timeout=240)
    row = dict(zip(*map(str.split, done.kubectl("get", "rljob", "done").splitlines()), strict=True))
    assert (row["ENVIRONMENT"], row["ALGORITHM"], len(row["RETURN"]) <= 5) == ("broken:Signs", "ppo", True)

    with (
        serving(cluster.command(), "--cluster", "-n", namespace, env=cluster.environment()) as (_, address),
        browsing(cluster.command()) as page,
    ):
        page.goto(address)
        home = page.url
        page.goto(f"{home}?sort=name")
        expect(page.locator("tbody .phase")).to_have_text(["Succeeded", "Failed", "Running"])
        look_at(page, "cluster-table")
        page.get_by_role("link", name="running").click()
        expect(page.locator("#charts")).to_contain_text("approxKl")  # which only the driver's own curve has
        expect(page.locator("#logs")).to_contain_text("Joined the driver")
        expect(page.locator("#devices")).to_contain_text(running.pod("learner")["metadata"]["name"])
        look_at(page, "cluster-running")
        page.goto(f"{home}run?id=rljob:{namespace}:done")
        expect(page.locator(".diagnostic")).to_contain_text("ConstantObservations")
        expect(page.locator("#events")).to_contain_text("BudgetExhausted")
        assert points_drawn(page) == [len(done.status()["history"])]
        look_at(page, "cluster-done")
        page.goto(f"{home}run?id=rljob:{namespace}:failed")
        expect(page.locator("#failure")).to_contain_text("ValueError: <script>alert(1)</script>")
        assert page.goto(f"{home}run?id=rljob:default:done").status == 404

    def lines_fetched():
        assert "to runs/running." in kuberl("fetch", "running")
        return sum(len(file.read_text().splitlines()) for file in (tmp_path / "runs/running/metrics").iterdir())

    first = lines_fetched()
    (own := tmp_path / "runs/running/notes.txt").write_text("mine")
    assert (lines_fetched() > first, own.read_text()) == (True, "mine")
    assert "is not a copy of this run" in kuberl("fetch", "done", "--output=runs/running", check=False)
    groups = json.loads(kuberl("compare", "running", "done", "--json"))["groups"]
    assert sorted(each["directories"] for each in groups) == [["rljob/done"], ["rljob/running"]]
    assert "Deleted the claim running-" in kuberl("delete", "running", "--runs")

    claim = done.status()["claimName"]
    assert f"kept on the claim {claim}" in kuberl("delete", "done")
    done.create(**QUICK, suspend=True)
    assert re.search(f"{claim} +Claim .* of the deleted job done", kuberl("list"))
    kuberl("fetch", claim, "--output=older")
    assert json.loads((tmp_path / "older" / "result.json").read_text())["envSteps"] == 2048
    assert f"kuberl delete {claim} --runs" in kuberl("delete", claim, check=False)
    for mistake, words in {"runs/failed": "is not a name on a cluster", "rlexp/failed": "There is no job"}.items():
        assert words in kuberl("delete", mistake, check=False)
    kuberl("delete", claim, "--runs")
    assert [each["name"] for each in json.loads(kuberl("list", "--json"))["items"]] == ["done", "failed"]


@pytest.mark.long
def test_a_sweep_is_watched_at_once_and_its_runs_are_reached_after_it_is_deleted(cluster, namespace, kuberl, tmp_path):
    (tmp_path / "job.yaml").write_text(write_document(manifest("many", **QUICK, stop={"envSteps": 512})))
    watched = kuberl("submit", "job.yaml", "--seeds=2", "--watch")
    assert max(watched.index(f"many-s{seed}: ") for seed in (0, 1)) < watched.index("Succeeded")
    assert "The 2 runs are kept" in kuberl("delete", "many")
    assert json.loads(kuberl("compare", "many", "--json"))["groups"][0]["seeds"] == 2
    kuberl("fetch", "many")
    assert sorted(each.name for each in (tmp_path / "runs" / "many").iterdir()) == ["many-s0", "many-s1"]
    _, *advised = kuberl("delete", "many", "--runs", check=False).partition("run: ")[2].split()
    assert kuberl(*advised).count("Deleted the claim") == 2


@pytest.mark.long
def test_runs_on_a_shared_claim_are_fetched_after_their_job_and_deleted_one_by_one(
    cluster, namespace, kuberl, tmp_path
):
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    cluster.apply(
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "team"}, "spec": claim},
        namespace=namespace,
    )
    Job(cluster, namespace, "kept").create(**QUICK, storage={"claimName": "team"}, stop={"envSteps": 512}).wait(
        phase="Succeeded", timeout=240
    )
    kuberl("delete", "kept")
    Job(cluster, namespace, "gone").create(**QUICK, storage={"claimName": "team"}).wait(reason="Training", timeout=240)
    kuberl("fetch", "kept", "--claim=team")
    assert (tmp_path / "runs" / "kept" / "result.json").exists()
    assert "Deleted the run" in kuberl("delete", "gone", "--runs")
    held = cluster.copy_claim("team", tmp_path / "claim", namespace=namespace) / namespace
    assert [each.name.partition("-")[0] for each in held.iterdir()] == ["kept"]
    assert "Name one with --image" in kuberl("fetch", "kept", "--claim=team", check=False)
