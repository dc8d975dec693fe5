"""Several ranks, each in a process of its own."""

from contextlib import ExitStack, closing
from functools import cache
from time import monotonic

import numpy as np
import pytest
import torch
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from kuberl_api.plan import make_plan
from kuberl_api.report import RankDevice
from kuberl_trainer.common.errors import RunError
from kuberl_trainer.driver.learner_group import LearnerGroup, choose_backend
from kuberl_trainer.driver.server import JobCollector
from kuberl_trainer.envs.build import build_envs
from kuberl_trainer.hardware.devices import HOST, to_array
from kuberl_trainer.inference.load import open_policy
from kuberl_trainer.learner.learner import Learner
from kuberl_trainer.local.slots import LocalSlots
from kuberl_trainer.registry import make_policy
from kuberl_trainer.rollout.sampler import Sampler
from tests.devices import on_ranks
from tests.devices.bench import REAL, OnOneGpu, drive, need_gpus, stored, succeeded
from tests.devices.forked import DEADLINE_SECONDS, ForkedBackend
from tests.devices.hooked import with_gpus
from tests.devices.simulated.cuda import RESERVED_BYTES, USED_BYTES
from tests.devices.simulated.libraries import UTILIZATION_PERCENT
from tests.devices.simulated.machine import gpu
from tests.game_jobs import GAME_JOBS
from tests.isolation import kuberl
from tests.jobs import CONTINUOUS_ONLY, ON_POLICY, ONLINE, job, job_file, result_of, score, small
from tests.robot_jobs import ROBOT_JOBS


def job_on(learner, name="ppo", updates=10, **spec):
    steered = {"targetKl": 0.002} | ({"learningRateSchedule": "adaptive"} if name == "ppo" else {})
    defaults = {"algorithm": small(name, **steered), "rollout": {"replicas": 0, "envsPerWorker": 4}}
    if name not in ON_POLICY:
        defaults["environment"] = {"id": "Pendulum-v1" if name in CONTINUOUS_ONLY else "CartPole-v1"}
        defaults["algorithm"] = small(name, replayRatio=4)
    return job(learner=learner, stop={"updates": updates}, **defaults | spec)


def started(backend, learner, slot_provider=LocalSlots):
    spec, born = job_on(learner).spec, monotonic()

    def within_deadline():
        assert monotonic() - born < 10 * DEADLINE_SECONDS
        return spec

    ranks = LearnerGroup(backend, slot_provider(None, 1).slots("learner", spec), within_deadline)
    ranks.start(spec, 0, 0)
    return ranks


@pytest.fixture(scope="module")
def ranks_of():
    groups = {}

    def group(learner, slot_provider=LocalSlots):
        need_gpus(1 if slot_provider is OnOneGpu else learner.get("gpusPerPod", 0))
        if (key := (str(learner), slot_provider)) not in groups:
            groups[key] = started(backends.enter_context(closing(ForkedBackend())), learner, slot_provider)
        return groups[key]

    with ExitStack() as backends:
        yield group


def sampled(spec, count):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    env = build_envs(spec.environment, 8, 0, HOST, spec.model)
    sampler = Sampler(env, make_policy(spec, env.spaces), HOST)
    return env.spaces, [sampler.sample(16).map(to_array) for _ in range(count)]


@pytest.fixture(scope="module")
def learned(ranks_of):
    @cache
    def learned(name, slot_provider=LocalSlots, **learner):
        """The first state, and each rank's after ten updates."""
        ranks, (spaces, batches) = ranks_of(learner, slot_provider), sampled(job_on({}, name).spec, 10)
        start = ranks.all(on_ranks.build, job_on(learner, name).spec, spaces)[0]
        updates, states = zip(*ranks.all(on_ranks.learn, batches, DEADLINE_SECONDS), strict=True)
        assert set(updates) == {10}
        return start, states

    return learned


@pytest.mark.gpu
@pytest.mark.parametrize("learner", [{"gpusPerPod": 2}, {"gpusPerPod": 4}, {"ranksPerPod": 2}], ids=str)
@pytest.mark.parametrize("name", ON_POLICY)
def test_any_number_of_ranks_learns_the_same_from_the_same_data(name, learner, learned, ranks_of, record_property):
    (start, [alone]), (_, together) = learned(name, gpusPerPod=1), learned(name, **learner)
    assert ranks_of(learner).status.backend == ("nccl" if "gpusPerPod" in learner else "gloo")
    for state in together[1:]:
        np.testing.assert_equal(state, together[0])
    for part in ("policy.mlp", "policy.normalizer", "critic.units"):
        assert max(abs(alone[key] - start[key]).max() for key in alone if key.startswith(part)) > 1e-3
    gaps = {key: abs(array - alone[key]).max(initial=0) for key, array in together[0].items()}
    record_property("largest difference", float(max(gaps.values())))
    assert {key: gap for key, gap in gaps.items() if not gap <= 1e-5} == {}


@pytest.mark.gpu
@pytest.mark.parametrize("name", sorted(set(ONLINE) - set(ON_POLICY)))
def test_ranks_that_replay_different_steps_stay_identical(name, learned):
    start, (first, second) = learned(name, gpusPerPod=2)
    np.testing.assert_equal(first, second)
    assert any((first[key] != start[key]).any() for key in start if key.startswith("policy."))


@pytest.mark.gpu
@pytest.mark.parametrize("name", ONLINE)
def test_two_ranks_that_share_one_gpu_learn_together_over_gloo(name, learned, ranks_of):
    start, (first, second) = learned(name, OnOneGpu, gpusPerPod=2)
    assert ranks_of({"gpusPerPod": 2}, OnOneGpu).status.backend == "gloo"
    np.testing.assert_equal(first, second)
    assert any((first[key] != start[key]).any() for key in start if key.startswith("policy."))
    if name in ON_POLICY:
        _, [alone] = learned(name, gpusPerPod=1)
        for key, array in alone.items():
            np.testing.assert_allclose(first[key], array, atol=1e-5, err_msg=key)


@pytest.mark.gpu
def test_nccl_starts_and_serves_a_group_of_one_rank(learned):
    """On a machine with one GPU, this is the only test that loads NCCL."""
    spec = job_on({"gpusPerPod": 1}).spec
    spaces, batches = sampled(spec, 10)
    with closing(ForkedBackend()) as backend:
        ranks = started(backend, {"gpusPerPod": 1})
        assert ranks.one(0, Learner.join_process_group, ranks.one(0, Learner.host_rendezvous, True), 1, "nccl") > 0
        for dtype in (torch.float32, torch.float64):
            assert ranks.one(0, on_ranks.add_up, dtype) == ("nccl", [0, 1, 2, 3, 4])
        ranks.all(on_ranks.reduce_even_alone)
        ranks.all(on_ranks.build, spec, spaces)
        _, state = ranks.one(0, on_ranks.learn, batches, DEADLINE_SECONDS)
    for key, array in learned("ppo", gpusPerPod=1)[1][0].items():
        np.testing.assert_allclose(state[key], array, atol=1e-5, err_msg=key)


@pytest.mark.parametrize("name", ["ppo", "sac"])
def test_ranks_stay_identical_when_the_critic_has_its_own_inputs(name, ranks_of):
    environment = {"factory": "tests.devices.environments:Noise", "kwargs": {"nested": True, "continuous": True}}
    model = {"hidden": [8], "inputs": ["body.0"], "critic": {"inputs": ["camera", "body"]}}
    spec = job_on(learner := {"gpusPerPod": 2}, name, 4, environment=environment, model=model).spec
    ranks, (spaces, batches) = ranks_of(learner), sampled(spec, 4)
    start = ranks.all(on_ranks.build, spec, spaces)[0]
    (updates, first), (_, second) = ranks.all(on_ranks.learn, batches, DEADLINE_SECONDS)
    np.testing.assert_equal(first, second)
    assert updates == 4
    assert any((first[key] != start[key]).any() for key in start if "critic" in key and "encoder" in key)


@pytest.mark.gpu
@pytest.mark.parametrize("case", [case for case in ROBOT_JOBS if "simulator" not in case])
def test_ranks_of_a_robot_job_stay_identical(case, ranks_of):
    spec = job(**ROBOT_JOBS[case], learner=(learner := {"gpusPerPod": 2}), stop={"updates": 4}).spec
    ranks, (spaces, batches) = ranks_of(learner), sampled(spec, 4)
    ranks.all(on_ranks.find_examples)
    start = ranks.all(on_ranks.build, spec, spaces)[0]
    (updates, first), (_, second) = ranks.all(on_ranks.learn, batches, DEADLINE_SECONDS)
    np.testing.assert_equal(first, second)
    assert updates == 4
    assert any((first[key] != start[key]).any() for key in start if key.startswith("policy.") and "norms" in key)


@pytest.mark.gpu
@pytest.mark.parametrize("learner", [{"gpusPerPod": 2}, {"ranksPerPod": 2}], ids=str)
@pytest.mark.parametrize("case", GAME_JOBS)
def test_ranks_of_a_game_stay_identical_for_every_policy_and_the_pool(case, learner, ranks_of):
    """In the game with guests, the policies gather steps at different rates, which also differ between the ranks."""
    spec = job(**GAME_JOBS[case], learner=learner).spec
    (start, first), (_, second) = ranks_of(learner).all(on_ranks.play, spec, 2048, DEADLINE_SECONDS)
    np.testing.assert_equal(first, second)
    changed = {key.partition("policy.")[0] for key in start if "policy." in key and (first[key] != start[key]).any()}
    assert len(changed) == len(spec.trained_policies)
    assert not spec.self_play or first["pool/ratings"][0] != 1000


@pytest.mark.gpu
def test_normalisers_hold_the_moments_of_all_ranks(ranks_of):
    for states in ranks_of({"gpusPerPod": 2}).all(on_ranks.normalise, [[0.0, 2.0], [4.0, 6.0]]):
        assert [(state["mean"], state["variance"], state["count"]) for state in states] == [(3, 5, 4)] * 2


@pytest.mark.gpu
def test_a_step_makes_one_flat_all_reduce(ranks_of):
    ranks, spec = ranks_of({"gpusPerPod": 2}), job_on({"gpusPerPod": 2}).spec
    ranks.all(on_ranks.build, spec, sampled(spec, 0)[0])
    for sizes, weights in ranks.all(on_ranks.count_all_reduces):
        assert sizes == [weights]


def test_a_rank_that_is_ready_waits_for_one_that_is_not(ranks_of):
    learner = {"ranksPerPod": 2}
    ranks, spec = ranks_of(learner), job_on(learner, updates=3, algorithm=small("ppo", epochs=3)).spec
    spaces, batches = sampled(spec, 1)
    ranks.all(on_ranks.build, spec, spaces)

    def learn(shares, seconds):
        calls = [member.call(on_ranks.learn, own, seconds) for member, own in zip(ranks.handles, shares, strict=True)]
        return ranks.collect(calls)

    assert [updates for updates, _ in learn([batches, []], 0.5)] == [0, 0]
    assert ranks.all(on_ranks.ready) == [3, 0]
    first, second = learn([[], batches], DEADLINE_SECONDS)
    assert first[0] == 3
    np.testing.assert_equal(first, second)


@pytest.mark.parametrize("slots", ["gpusPerPod", "ranksPerPod"])
def test_a_collective_that_a_rank_never_joins_ends_at_the_deadline(slots):
    with closing(ForkedBackend()) as backend:
        ranks = started(backend, {slots: 2, "collectiveDeadlineSeconds": 3})
        began = monotonic()
        with pytest.raises(RunError, match=r"(?i)timed out") as raised:
            ranks.all(on_ranks.add_up_alone)
    assert (raised.value.reason, raised.value.retryable) == ("CollectiveFailed", True)
    assert 2.5 < monotonic() - began < 20


def test_nccl_that_hangs_as_it_starts_ends_at_the_deadline_with_advice(tmp_path):
    began, training = monotonic(), job_on({"gpusPerPod": 2, "collectiveDeadlineSeconds": 5})
    report = drive(training, tmp_path, ForkedBackend(faults={"nccl_start": on_ranks.hang}), LocalSlots)
    assert (report.reason, report.retryable) == ("CollectiveFailed", True)
    assert "collectiveDeadlineSeconds (5)" in report.message
    assert "NCCL_SOCKET_IFNAME" in report.message
    assert monotonic() - began < 60


def test_the_rank_that_nccl_aborts_is_not_blamed_for_the_one_that_hangs(tmp_path):
    """Through Ray, so that the abort is found as it is in a real run."""
    path = job_file(
        tmp_path,
        algorithm=small("ppo") | {"custom": {"factory": "tests.devices.on_ranks:SecondRankHangs"}},
        learner={"gpusPerPod": 2, "collectiveDeadlineSeconds": 10},
        rollout={"replicas": 0},
        backoffLimit=0,
    )
    done = kuberl("run", path, "--output", tmp_path / "run", env=with_gpus(2))
    result = result_of(tmp_path / "run")
    assert (result["reason"], result["failure"]["rank"]) == ("Stalled", 1), done.stderr
    assert "collectiveDeadlineSeconds (10)" in result["message"]
    assert result["failure"]["frames"][-1].endswith("in hang")


def test_a_rank_that_aborts_before_the_deadline_is_blamed_itself():
    with closing(ForkedBackend()) as backend, pytest.raises(RunError, match="SIGABRT") as raised:
        started(backend, {"gpusPerPod": 2}).all(on_ranks.abort_rank_one)
    assert (raised.value.reason, raised.value.failure.rank) == ("LearnerLost", 1)


def newest(directory):
    return stored(directory).checkpoints.newest()[1]


@pytest.mark.gpu
def test_a_checkpoint_passes_from_two_gpu_ranks_to_one_cpu_rank_and_back(tmp_path, ranks_of):
    need_gpus(2)
    for leg, learner in enumerate([{"gpusPerPod": 2}, {}, {"gpusPerPod": 2}], 1):
        training = job_on(learner, updates=4 * leg)
        if leg > 1:
            ranks, before = ranks_of(learner), newest(tmp_path)
            ranks.all(Learner.start, training.spec, 0, 0)
            ranks.all(Learner.build, make_plan(training.spec), before.metadata.spaces, before.state)
            np.testing.assert_equal(ranks.all(Learner.snapshot), [before.state] * len(ranks.handles))
        report = succeeded(drive(training, tmp_path, ForkedBackend(), LocalSlots))
        assert [each.device for each in report.devices] == (["cuda:0", "cuda:1"] if learner else ["cpu"])
        # Adam's count and the normaliser's would be smaller had either begun afresh.
        state = newest(tmp_path).state
        assert state["optimiser.steps"] == report.updates == 4 * leg
        assert state["policy.normalizer.moments.0.count"] == report.env_steps == 256 * leg
    assert score(open_policy(tmp_path), 2, 0).mean_return >= 8  # in this process, which has claimed no GPU


@pytest.mark.gpu
def test_status_and_metrics_show_the_backend_its_speed_and_each_gpu(tmp_path):
    need_gpus(2)
    pages = []

    def scrape(status):
        if status.gpus:
            pages.append(generate_latest(JobCollector(lambda: status)).decode())

    succeeded(drive(job_on({"gpusPerPod": 2}, updates=2), tmp_path, ForkedBackend(), LocalSlots, scrape))
    result = result_of(tmp_path)
    assert (result["learner"]["backend"], len({each["uuid"] for each in result["devices"]})) == ("nccl", 2)
    families = {family.name: family.samples for family in text_string_to_metric_families(pages[-1])}
    assert families["kuberl_all_reduce_bytes_per_second"][0].value == result["learner"]["allReduceBytesPerSecond"] > 0
    for name, simulated in {
        "utilization_ratio": UTILIZATION_PERCENT / 100,
        "memory_reserved_bytes": RESERVED_BYTES,
        "memory_used_bytes": USED_BYTES,
        "memory_total_bytes": gpu(0).total_memory,
    }.items():
        by_rank = {sample.labels["rank"]: sample.value for sample in families[f"kuberl_gpu_{name}"]}
        assert by_rank.keys() == {"0", "1"}
        assert REAL or set(by_rank.values()) == {simulated}


def test_ranks_that_share_a_gpu_train_over_gloo_and_say_so(tmp_path):
    backend = ForkedBackend([gpu(3), gpu(3)])
    learner = succeeded(drive(job_on({"gpusPerPod": 2}, updates=2), tmp_path, backend, LocalSlots)).learner
    assert learner.backend == "gloo"
    assert "Ranks 0 and 1 share a GPU" in learner.notes[0]


@pytest.mark.parametrize(
    ("gpus", "backend", "note"),
    [
        pytest.param([("a", "A100 MIG 1g.5gb")], "none", None, id="one rank"),
        pytest.param([(None, None)] * 2, "gloo", None, id="CPUs"),
        pytest.param([("a", "A100"), ("b", "A100")], "nccl", None, id="a GPU each"),
        pytest.param([("a", "A100"), ("b", "A100"), ("b", "A100")], "gloo", "Ranks 1 and 2", id="time-sliced"),
        pytest.param([("a", "A100"), ("b", "A100 MIG 1g.5gb")], "gloo", "Rank 1 has a MIG", id="a slice"),
    ],
)
def test_the_backend_follows_the_gpus(gpus, backend, note):
    devices = [RankDevice(rank=rank, device="", uuid=uuid, model=model) for rank, (uuid, model) in enumerate(gpus)]
    chosen, said = choose_backend(devices)
    assert chosen == backend
    assert said is None if note is None else said.startswith(note)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        pytest.param(RuntimeError("NCCL error: unhandled system error"), "unhandled system error", id="an error"),
        pytest.param(on_ranks.add_one, "wrong sum", id="a wrong sum"),
    ],
)
def test_a_broken_all_reduce_fails_before_training(fault, words, tmp_path):
    began = monotonic()
    report = drive(job_on({"gpusPerPod": 2}), tmp_path, ForkedBackend(faults={"all_reduce": fault}), LocalSlots)
    assert (report.phase, report.updates) == ("Failed", 0)
    assert words in report.message
    assert "NCCL_DEBUG=INFO" in report.message
    assert monotonic() - began < 30
