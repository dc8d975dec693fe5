"""Every algorithm on the second of two GPUs, where whatever is made on the default device shows."""

import numpy as np
import pytest
import torch

from kuberl_trainer.algorithms.optimiser import FlatAdam
from kuberl_trainer.common.messages import split_shards
from kuberl_trainer.common.metrics import MetricAccumulator
from kuberl_trainer.envs.build import build_envs
from kuberl_trainer.hardware.collectives import Collectives
from kuberl_trainer.hardware.devices import HOST, use_precision
from kuberl_trainer.learner.collectors import RemoteCollector
from kuberl_trainer.learner.learner import Learner
from kuberl_trainer.learner.loop import TrainingLoop
from kuberl_trainer.local.slots import LocalSlots
from kuberl_trainer.models.actor_critic import Actor
from kuberl_trainer.registry import make_policy
from kuberl_trainer.rollout.sampler import Sampler
from tests.devices.bench import TEST_GPU, drive, forbidding_waits, need_bf16, need_gpus, stored, succeeded
from tests.game_jobs import GAME_JOBS
from tests.jobs import CONTINUOUS_ONLY, ON_POLICY, ONLINE, build_algorithm, job, small
from tests.robot_jobs import ROBOT_JOBS

pytestmark = pytest.mark.gpu
GPU = torch.device("cuda", TEST_GPU)
NOISE = "tests.devices.environments:Noise"
# Six environments do not divide a batch, so that fragments are split and joined.
SHAPES = {
    "fed by a CPU worker": ({}, {"rollout": {"replicas": 1, "envsPerWorker": 6}}),
    "recurrent, with an image in a Dict": (
        {"nested": True},
        {"model": {"hidden": [8], "recurrent": {"size": 8}}, "rollout": {"replicas": 0, "envsPerWorker": 6}},
    ),
}


def gpu_job(name="ppo", kwargs=None, updates=4, **spec):
    kwargs = ({"continuous": True} if name in CONTINUOUS_ONLY else {}) | (kwargs or {})
    if name not in ON_POLICY:  # the rest have no memory, or one of their own
        spec["model"] = {} if name == "dreamerv3" else {"hidden": [8]}
    defaults = {
        "environment": {"factory": NOISE, "kwargs": kwargs},
        "algorithm": small(name, minibatchSize=64, learningRateSchedule="linear"),
        "learner": {"gpusPerPod": 1},
        "stop": {"updates": updates},
    }
    return job(**defaults | spec)


@pytest.fixture
def watched(machine, monkeypatch):
    """Forbids waits in updates, and gives each algorithm's state as it was built or resumed."""
    train, build, starts = TrainingLoop._train, Learner.build, []

    def train_without_waiting(learner, updates):
        with forbidding_waits():
            return train(learner, updates)

    def build_and_look(rank, *args):
        build(rank, *args)
        state = rank._loop.algorithm.state_dict()
        on_host = [key for key in state if key.startswith("pool/") or key.endswith("policy_updates")]
        assert {tensor.device for key, tensor in state.items() if key not in on_host} == {rank.device}
        starts.append(rank.snapshot())

    monkeypatch.setattr(TrainingLoop, "_train", train_without_waiting)
    monkeypatch.setattr(Learner, "build", build_and_look)
    return starts


def newest_state(directory):
    return stored(directory).checkpoints.newest()[1].state


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", ONLINE)
def test_an_algorithm_samples_updates_checkpoints_resumes_and_evaluates(name, shape, machine, watched, tmp_path):
    kwargs, spec = SHAPES[shape]
    first = drive(gpu_job(name, kwargs, **spec), tmp_path)
    assert (succeeded(first).updates, first.devices[0].device) == (4, str(GPU))
    kept = newest_state(tmp_path)
    assert any((kept[key] != start).any() for key, start in watched[0].items() if key.startswith("policy."))

    second = succeeded(drive(gpu_job(name, kwargs, updates=8, evaluation={"episodes": 2}, **spec), tmp_path))
    np.testing.assert_equal(watched[-1], kept)
    assert (second.updates, second.evaluation.episodes) == (8, 2)
    assert second.env_steps > first.env_steps
    assert machine is None or machine.touched == {GPU}


@pytest.mark.parametrize("name", [*ON_POLICY, *CONTINUOUS_ONLY])
def test_a_critic_with_its_own_inputs_trains_resumes_and_evaluates(name, machine, watched, tmp_path):
    model = {"hidden": [8], "inputs": ["body.0"], "critic": {"inputs": ["camera", "body"], "hidden": [4]}}
    spec = {
        "environment": {"factory": NOISE, "kwargs": {"nested": True, "continuous": True}},
        "algorithm": small(name, replay={"capacity": 8192, "onDevice": True}),
        "model": model | ({"recurrent": {"size": 8}} if name == "appo" else {}),
        "learner": {"gpusPerPod": 1},
    }
    succeeded(drive(job(stop={"updates": 2}, **spec), tmp_path))
    kept = newest_state(tmp_path)
    cameras = [key for key in kept if key.startswith(("critic_encoder.", "critics.encoder."))]
    assert cameras
    assert all((kept[key] != watched[0][key]).any() for key in cameras)
    assert succeeded(drive(job(stop={"updates": 4}, evaluation={"episodes": 2}, **spec), tmp_path)).updates == 4
    np.testing.assert_equal(watched[-1], kept)


@pytest.mark.parametrize("case", ROBOT_JOBS)
def test_a_robot_job_trains_resumes_and_evaluates(case, machine, watched, monkeypatch, tmp_path):
    if "hindsight on a simulator" in case:  # its update waits for the rewards, which the simulator computes on the GPU
        monkeypatch.setattr(torch.cuda, "set_sync_debug_mode", lambda mode: None)
    spec = ROBOT_JOBS[case] | {"learner": {"gpusPerPod": 1}}
    assert succeeded(drive(job(stop={"updates": 4}, **spec), tmp_path)).notices == []
    kept = split_shards(newest_state(tmp_path))[0]
    assert all(
        (kept[key] != start).any() for key, start in watched[0].items() if key.startswith("policy.") and "mlp" in key
    )
    assert succeeded(drive(job(stop={"updates": 8}, evaluation={"episodes": 2}, **spec), tmp_path)).updates == 8
    np.testing.assert_equal(watched[-1], kept)
    assert machine is None or machine.touched == {GPU}


@pytest.mark.parametrize("case", GAME_JOBS)
def test_a_game_trains_resumes_and_evaluates(case, machine, watched, tmp_path):
    spec = GAME_JOBS[case] | {"learner": {"gpusPerPod": 1}}
    first = succeeded(drive(job(stop={"envSteps": 768}, **spec), tmp_path))
    kept = split_shards(newest_state(tmp_path))[0]
    changed = {
        key.partition("policy.")[0]
        for key, start in watched[0].items()
        if (kept[key] != start).any() and "policy." in key
    }
    assert len(changed) == len(first.policies)
    second = succeeded(
        drive(job(stop={"envSteps": first.env_steps + 256}, evaluation={"episodes": 2}, **spec), tmp_path)
    )
    np.testing.assert_equal(watched[-1], kept)
    assert second.evaluation.episodes >= 2
    assert machine is None or machine.touched == {GPU}


@pytest.mark.parametrize("schedule", ["adaptive", "constant"])
def test_of_ppos_uses_of_the_kl_only_the_early_stop_waits(schedule, watched, tmp_path):
    report = drive(gpu_job(algorithm=small("ppo", targetKl=0.01, learningRateSchedule=schedule)), tmp_path)
    assert report.phase == ("Succeeded" if schedule == "adaptive" else "Failed")
    assert schedule == "adaptive" or "synchronizing" in report.message


def move_model(algorithm, device):
    algorithm.policy.mlp.to(device)


def move_normaliser(algorithm, device):
    algorithm.policy.normalizer.to(device)


def move_optimiser(algorithm, device):
    algorithm.optimiser.to(device)


def move_buffer(algorithm, device):
    put = algorithm.queue.put
    algorithm.queue.put = lambda batch: put(batch.map(lambda tensor: tensor.to(device)))


@pytest.mark.parametrize("elsewhere", ["cpu", "cuda:0"])
@pytest.mark.parametrize("move", [move_model, move_normaliser, move_optimiser, move_buffer])
def test_a_part_that_is_moved_to_another_device_fails_the_run(move, elsewhere, machine, monkeypatch, tmp_path):
    need_gpus(2 if elsewhere == "cuda:0" else 1)
    build = Learner.build

    def sabotaged(rank, *args):
        build(rank, *args)
        move(rank._loop.algorithm, torch.device(elsewhere))

    monkeypatch.setattr(Learner, "build", sabotaged)
    report = drive(gpu_job(), tmp_path)
    assert (report.phase, report.updates, report.failure.exception) == ("Failed", 0, "RuntimeError")
    assert "device" in report.message
    assert machine is None or f"{elsewhere} and {GPU}" in report.message


def test_workers_can_infer_on_a_gpu_for_a_learner_without_one(machine, monkeypatch, tmp_path):
    sample, places = Sampler.sample, set()

    def sample_and_look(sampler, *args):
        places.update(parameter.device for parameter in sampler.policy.parameters())
        return sample(sampler, *args)

    monkeypatch.setattr(Sampler, "sample", sample_and_look)
    roles = {"rollout": {"gpusPerPod": 1}, "learner": {}, "model": {"recurrent": {"type": "gru", "size": 8}}}
    report = succeeded(drive(gpu_job(kwargs={"continuous": True}, **roles), tmp_path))
    assert (places, report.devices[0].device) == ({GPU}, str(HOST))


def test_fragments_reach_the_gpu_without_a_wait(machine, monkeypatch, tmp_path):
    accept, accepted = RemoteCollector._accept, []

    def accept_without_waiting(collector, *args):
        with forbidding_waits():
            accepted.append(accept(collector, *args))

    monkeypatch.setattr(RemoteCollector, "_accept", accept_without_waiting)
    succeeded(drive(gpu_job(kwargs={"nested": True}), tmp_path))
    assert accepted


@pytest.mark.parametrize(
    ("name", "precision"), [("ppo", "fp32"), ("ppo", "tf32"), *((name, "bf16") for name in ONLINE)]
)
def test_precision_changes_the_arithmetic_but_not_the_checkpoint(name, precision, machine, monkeypatch, tmp_path):
    if precision == "bf16":
        need_bf16()
    train, products = TrainingLoop._train, set()

    def train_and_look(learner, updates):
        with torch.autograd.graph.saved_tensors_hooks(lambda saved: products.add(saved.dtype) or saved, lambda x: x):
            return train(learner, updates)

    monkeypatch.setattr(TrainingLoop, "_train", train_and_look)
    kwargs, spec = SHAPES["recurrent, with an image in a Dict"] if precision == "bf16" else ({}, {})
    succeeded(drive(gpu_job(name, kwargs, 1, learner={"gpusPerPod": 1, "precision": precision}, **spec), tmp_path))
    assert (torch.bfloat16 in products) == (precision == "bf16")
    assert torch.backends.cuda.matmul.allow_tf32 == torch.backends.cudnn.allow_tf32 == (precision != "fp32")
    assert {array.dtype.name for array in newest_state(tmp_path).values()} <= {"float32", "float64", "int64", "bool"}


@pytest.mark.parametrize("name", ON_POLICY)
def test_under_bf16_a_narrow_policy_agrees_with_its_sampler_before_any_update(name, machine):
    """In bf16 the KL divergence would be about 2.5e-3. The tf32 of a real GPU should leave up to 1e-4."""
    need_bf16()
    use_precision("bf16")
    environment = {"factory": NOISE, "kwargs": {"continuous": True}}
    model = {"initialStd": 0.1, "normalizeObservations": False}
    spec = job(environment=environment, algorithm=small(name), model=model, rollout={"envsPerWorker": 8}).spec
    env = build_envs(spec.environment, 8, 0, HOST)
    algorithm = build_algorithm(spec, env.spaces, device=GPU, precision="bf16")
    with torch.no_grad():  # means as large as those of a trained robot
        for actor in (module for module in algorithm.modules().modules() if isinstance(module, Actor)):
            actor.mlp.output.weight.mul_(500)
    sampler = Sampler(env, algorithm.policy, GPU)
    sampler.version = algorithm.version
    algorithm.ingest(sampler.sample(algorithm.fragment_length))
    algorithm.train(1).read_into(tally := MetricAccumulator())
    terms = tally.means()
    assert abs(terms["approx_kl"]) < 5e-4
    assert name == "impala" or terms["clipfrac"] == 0


@pytest.mark.parametrize(
    ("flattens", "precision"), [(False, "fp32"), (True, "fp32"), (False, "bf16")], ids=["plain", "flattening", "bf16"]
)
@pytest.mark.parametrize("name", ["ppo", "sac"])
def test_a_users_lstm_encoder_trains(name, flattens, precision, machine, tmp_path):
    if precision == "bf16":
        need_bf16()
    learner = {"gpusPerPod": 1, "precision": precision}
    encoder = {"factory": "tests.devices.environments:LstmEncoder", "kwargs": {"flattens": flattens}}
    environment, states = {"factory": NOISE, "kwargs": {"continuous": True}}, []
    for updates in (2, 4):
        spec = {"algorithm": small(name), "model": {"encoder": encoder}, "rollout": {"replicas": 0}}
        training = job(environment=environment, learner=learner, stop={"updates": updates}, **spec)
        succeeded(drive(training, tmp_path))
        states.append({key: array for key, array in newest_state(tmp_path).items() if ".lstm." in key})
    assert states[0]
    assert [key for key, array in states[0].items() if (array == states[1][key]).all()] == []


def test_a_users_lstm_encoder_has_no_dropout(machine):
    spec = job(environment={"factory": NOISE}, model={"encoder": {"factory": "tests.devices.environments:LstmEncoder"}})
    encoder = make_policy(spec.spec, build_envs(spec.spec.environment, 1, 0, HOST).spaces).encoder.to(GPU)
    obs = {"obs": torch.randn(16, 3, device=GPU)}
    assert torch.equal(encoder(obs), encoder(obs))


@pytest.mark.parametrize("name", ONLINE)
def test_every_weight_is_aligned_for_the_fastest_kernels(name, machine):
    spec = gpu_job(name).spec
    algorithm = build_algorithm(spec, build_envs(spec.environment, 1, 0, HOST).spaces, device=GPU)
    assert [key for key, each in algorithm.modules().named_parameters() if each.data_ptr() % 16] == []


def test_adam_takes_the_same_steps_with_a_gpus_padding_as_without(machine):
    def trained(device):
        torch.manual_seed(0)
        parameters = [torch.nn.Parameter(torch.randn(size).to(device)) for size in (3, 8, 4, 1, 6)]
        optimiser = FlatAdam(parameters, Collectives(), 0.1, 1.0)
        for _ in range(3):
            optimiser.step(sum(parameter.cumsum(0).sin().sum() for parameter in parameters))
        return [tensor.detach().cpu() for tensor in (*parameters, *optimiser.state_dict().values())]

    torch.testing.assert_close(trained(GPU), trained(HOST))


def test_one_seed_gives_one_run(machine, tmp_path):
    for run in "ab":
        succeeded(drive(gpu_job(rollout={"replicas": 0}), tmp_path / run, slot_provider=LocalSlots))
    for key, array in newest_state(tmp_path / "a").items():
        np.testing.assert_allclose(newest_state(tmp_path / "b")[key], array, atol=1e-6, err_msg=key)


@pytest.mark.parametrize("name", [name for name in ONLINE if name not in ON_POLICY])
def test_replay_on_the_gpu_trains_as_on_the_host_and_never_waits(name, watched, monkeypatch, tmp_path):
    # Whether a last fragment is finished as the run stops would otherwise depend on the clock.
    monkeypatch.setattr("kuberl_trainer.learner.collectors._MAX_SAMPLING_SECONDS", 3600)
    for on_device in (False, True):
        replay = {"capacity": 8192, "onDevice": on_device, "saveInCheckpoints": True}
        spec = {"algorithm": small(name, replay=replay), "rollout": {"replicas": 0}}
        for updates in (2, 4):
            assert not succeeded(drive(gpu_job(name, updates=updates, **spec), tmp_path / str(on_device))).notices
    for key, array in newest_state(tmp_path / "False").items():
        np.testing.assert_allclose(newest_state(tmp_path / "True")[key], array, atol=1e-5, err_msg=key)


def test_replay_that_does_not_fit_the_gpu_stays_on_the_host_with_a_note(machine, monkeypatch, tmp_path):
    monkeypatch.setattr("kuberl_trainer.algorithms.off_policy.gpu_bytes", lambda spaces: 2**30)
    report = succeeded(
        drive(gpu_job("dqn", algorithm=small("dqn", replay={"capacity": 8192, "onDevice": True})), tmp_path)
    )
    assert [notice.reason for notice in report.notices] == ["ReplayOnHost"]
