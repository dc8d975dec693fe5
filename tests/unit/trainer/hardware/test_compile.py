"""learner.compile. Most tests trace with the backend that needs no C++ compiler, since that one takes minutes."""

import pytest
import torch
from torch.compiler._cache import CacheArtifactManager

from kuberl_trainer import registry
from kuberl_trainer.common.messages import ExplorationContext
from kuberl_trainer.common.user_code import make_importable
from kuberl_trainer.hardware.compile import EAGER, Compiler
from kuberl_trainer.hardware.compiled_code import CompiledCode
from kuberl_trainer.hardware.devices import HOST
from kuberl_trainer.rollout.sampler import Sampler
from kuberl_trainer.rollout.scoring import play
from tests.jobs import CONTINUOUS_ONLY, EXAMPLES, ONLINE, sampling_algorithm, small, trained


@pytest.fixture
def warnings(monkeypatch):
    monkeypatch.setattr(registry, "FAST_PATHS", {})  # their updates are not compiled
    torch._dynamo.reset()
    torch._dynamo.utils.counters.clear()
    return []


def compiler(warnings, backend):
    return Compiler(HOST, lambda *warning: warnings.append(warning), backend)


def losses(name, compiler, environment=None):
    environment = environment or {"id": "CartPole-v1" if name == "dqn" else "Pendulum-v1"}
    algorithm = small(name, clipRangeSchedule="linear", sequenceLength=2, horizon=1)
    return trained(8, compiler, environment=environment, algorithm=algorithm)[1]


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.long)])
@pytest.mark.parametrize("name", ONLINE)
def test_compiled_updates_give_the_same_losses(name, backend, warnings):
    compiled = losses(name, compiler(warnings, backend))
    assert counted_graphs() == 1
    assert compiled["gradient_norm"] > 0
    assert (compiled, warnings) == (pytest.approx(losses(name, EAGER), rel=2e-3, abs=1e-5), [])


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.long)])
def test_a_compiled_simulator_gives_the_same_losses(backend, warnings, monkeypatch):
    monkeypatch.setattr("kuberl_trainer.rollout.env_runner.numpy_policy", lambda *_: None)  # it draws other numbers
    make_importable(str(EXAMPLES))
    simulator = {"vectorFactory": "tensor_cartpole:TensorCartPole"}
    compiled = losses("ppo", compiler(warnings, backend), simulator)
    assert (compiled, warnings) == (pytest.approx(losses("ppo", EAGER, simulator), rel=2e-3, abs=1e-5), [])


def counted_graphs():
    return torch._dynamo.utils.counters["stats"]["unique_graphs"]


@pytest.mark.parametrize("name", ["ppo", "dqn", "ddpg", "sac"])
def test_acting_is_not_compiled_again_for_a_new_fragment_or_after_an_evaluation(name, warnings):
    make_importable(str(EXAMPLES))
    factory = "tests.devices.environments:Drift" if name in CONTINUOUS_ONLY else "tensor_cartpole:TensorCartPole"
    compiling = compiler(warnings, "eager")
    algorithm, sampler = sampling_algorithm(compiling, environment={"vectorFactory": factory}, algorithm=small(name))
    counts = []
    for fragment in range(1, 11):
        algorithm.policy.exploration_context = ExplorationContext(env_steps=1000 * fragment)
        sampler.sample(4)
        play(sampler.env, algorithm.policy, HOST, 1, 2, 0)
        sampler = Sampler(sampler.env, algorithm.policy, HOST, compiling)  # as a rank does after an evaluation
        counts.append(counted_graphs())
    assert counts[0] > 0
    assert (counts, warnings) == (counts[:1] * 10, [])


def test_a_function_that_is_compiled_until_torch_gives_up_leaves_a_note(warnings):
    def add_length(values, text):
        return values + len(text)

    compiled = compiler(warnings, "eager")(add_length)
    for length in range(12):
        assert compiled(torch.zeros(1), "x" * length) == length
        assert len(warnings) == (counted_graphs() == torch._dynamo.config.recompile_limit)
    [(reason, message)] = warnings
    assert reason == "NotCompiled"
    assert "add_length was compiled as often as torch allows" in message


def test_a_backend_that_fails_leaves_a_note_and_the_same_result(warnings):
    def no_compiler(graph, inputs):
        raise OSError("g++ not found")

    assert losses("ppo", compiler(warnings, no_compiler)) == pytest.approx(losses("ppo", EAGER), rel=2e-3, abs=1e-5)
    ((reason, message),) = set(warnings)
    assert reason == "NotCompiled"
    assert message.startswith("learner.compile: the update runs uncompiled. OSError: g++ not found. Check")


def test_a_fault_of_the_function_is_its_own_error_and_no_note(warnings):
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied") as raised:
        compiler(warnings, "aot_eager")(lambda x: x @ x)(torch.ones(2, 3))
    assert (raised.type, warnings) == (RuntimeError, [])


def test_stored_code_holds_all_that_was_compiled_at_different_times(warnings, monkeypatch):
    from torch._inductor.codecache import InductorCacheArtifact

    code, loaded = CompiledCode(lambda *warning: warnings.append(warning)), []
    CacheArtifactManager.clear()
    monkeypatch.setattr(InductorCacheArtifact, "populate_cache", lambda artifact: loaded.append(artifact.key))
    for key in ("step", "update"):
        CacheArtifactManager.record_artifact(InductorCacheArtifact.type(), key, b"kernels")
        stored = code.if_grown()
    code.load(stored)
    assert (loaded, code.if_grown(), warnings) == (["step", "update"], None, [])
    code.load(stored[:-9])
    assert [reason for reason, _ in warnings] == ["CompiledCodeNotKept"]


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.long)])
def test_an_update_with_onednn_layers_compiles(backend, warnings, monkeypatch):
    monkeypatch.setattr("kuberl_trainer.models.linear.onednn_is_faster", torch.backends.mkldnn.is_available)
    spec = {"algorithm": small("dqn", batchSize=128, learningStarts=128), "model": {"hidden": [256, 256]}}
    compiled = trained(8, compiler(warnings, backend), **spec)[1]
    assert (compiled, warnings) == (pytest.approx(trained(8, **spec)[1], rel=2e-3, abs=1e-5), [])
