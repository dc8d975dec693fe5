"""Starting a job from another run, and milestones."""

import logging
import shutil

import numpy as np
import pytest
import torch

from kuberl_api.errors import InvalidSpec
from kuberl_api.plan import make_plan
from kuberl_trainer.common.messages import policy_part, with_shards
from kuberl_trainer.common.rpc import Slot
from kuberl_trainer.driver.warm_start import plan_warm_start
from kuberl_trainer.inference.load import open_policy
from kuberl_trainer.learner.learner import Learner
from kuberl_trainer.rollout.sampler import Sampler
from kuberl_trainer.storage.checkpoints import Checkpoint
from kuberl_trainer.storage.run_directory import RunDirectory
from kuberl_trainer.storage.store import DiskStore
from tests.jobs import CONTINUOUS_ONLY, ONLINE, job, small, train_serially
from tests.killed_writer import checkpoint as any_checkpoint
from tests.robot_jobs import ROBOT_JOBS
from tests.runs import SMALL

RATES = ("learningRate", "worldModelLearningRate", "actorLearningRate", "criticLearningRate")
TARGETS_OF_POLICY = {
    "dqn": ("target.", "policy.values."),
    "ddpg": ("target_actor.", "policy.actor."),
    "appo": ("anchoring.target.", "policy."),
}


def quick(name, **settings):
    environment = {"id": "Pendulum-v1" if name in CONTINUOUS_ONLY else "CartPole-v1"}
    return {"environment": environment, "algorithm": small(name, **settings), "rollout": {"replicas": 0}}


def built(spec, spaces, *state, counters=(0, 0)):
    rank = Learner(Slot("learner", 0))
    rank.start(spec, *counters)
    rank.build(make_plan(spec), spaces, *state or [None])
    return rank


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    directory = tmp_path_factory.mktemp("source")
    spec = {"checkpoint": {"keepEveryEnvSteps": 500, "keep": 1}, "evaluation": {"everyEnvSteps": 512, "episodes": 2}}
    train_serially(directory, algorithm=SMALL, **spec, stop={"envSteps": 2048})
    return directory


def test_milestones_follow_each_multiple_and_are_never_pruned(source):
    run = RunDirectory(DiskStore(source))
    steps = [open_policy(source, path).checkpoint.metadata.env_steps for path in run.milestones.finished()]
    assert (steps, len(run.checkpoints.finished())) == ([2048, 1536, 1024, 512], 1)


@pytest.mark.parametrize("which", ["latest", "best", "milestones/1-2"])
def test_a_job_goes_on_from_the_named_checkpoint_and_then_needs_it_no_more(source, tmp_path, which):
    copy, metadata = shutil.copytree(source, tmp_path / "source"), open_policy(source, which).checkpoint.metadata
    spec = {"algorithm": SMALL, "checkpoint": {"resumeFrom": {"path": str(copy), "checkpoint": which}}}
    report = train_serially(tmp_path / "run", **spec, stop={"updates": metadata.updates + 4})
    assert (report.env_steps, report.best_evaluation) == (metadata.env_steps + 256, None)
    np.testing.assert_equal(
        open_policy(tmp_path / "run", "1-1").checkpoint.state, open_policy(source, which).checkpoint.state
    )
    shutil.rmtree(copy)
    assert (
        train_serially(tmp_path / "run", **spec, stop={"updates": metadata.updates + 8}).resumed_from
        == report.checkpoint
    )


@pytest.mark.parametrize("name", ONLINE)
def test_changed_settings_apply_and_weights_only_takes_just_the_policy(tmp_path, caplog, name):
    train_serially(tmp_path / "source", **quick(name), stop={"updates": 4})
    before, changed = open_policy(tmp_path / "source").checkpoint, quick(name, **dict.fromkeys(RATES, 0.125))
    with caplog.at_level(logging.INFO, "kuberl_trainer"):
        checkpoint = {"resumeFrom": {"path": str(tmp_path / "source")}}
        train_serially(tmp_path / "run", **changed, checkpoint=checkpoint, stop={"updates": 5})
    state = open_policy(tmp_path / "run").checkpoint.state
    assert {float(state[key]) for key in state if key.endswith("learning_rate")} == {0.125}
    assert (state["optimiser.steps"], "to 0.125" in caplog.text) == (5, True)

    spec = job(**changed, checkpoint={"resumeFrom": {"path": "source", "weightsOnly": True}}, seed=1).spec
    warm_start = plan_warm_start(spec, RunDirectory(DiskStore(tmp_path / "source")))
    state = built(spec, before.metadata.spaces, warm_start.checkpoint.state, warm_start.options).snapshot()
    np.testing.assert_equal(policy_part(state), policy_part(before.state))
    assert (
        warm_start.checkpoint.metadata.env_steps,
        warm_start.checkpoint.metadata.updates,
        state["optimiser.steps"],
    ) == (0, 0, 0)

    # A target network starts as a copy of the inherited policy. All else is as in a run that inherits nothing.
    wanted = built(spec, before.metadata.spaces).snapshot() | {
        key: array for key, array in before.state.items() if key.startswith("policy.")
    }
    if name in TARGETS_OF_POLICY:
        target, original = TARGETS_OF_POLICY[name]
        copied = [key for key in state if key.startswith(target) and key.endswith(("weight", "bias"))]
        assert copied
        wanted |= {key: before.state[original + key.removeprefix(target)] for key in copied}
    learned = [key for key in state if key.endswith(("weight", "bias", "_moment", ".log"))]
    np.testing.assert_equal({key: state[key] for key in learned}, {key: wanted[key] for key in learned})
    assert any(not np.array_equal(state[key], before.state[key]) for key in learned if key.endswith("weight"))


def test_a_directory_that_holds_a_run_does_not_pretend_to_start_from_another(source, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(source.parent))
    wanted = {"path": f"~/{source.name}", "weightsOnly": True}
    train_serially(tmp_path, algorithm=SMALL, checkpoint={"resumeFrom": wanted}, stop={"updates": 1})
    with pytest.raises(InvalidSpec, match="resumeFrom: starts a new run, but"):
        train_serially(tmp_path, algorithm=SMALL, checkpoint={"resumeFrom": wanted | {"checkpoint": "best"}})
    assert train_serially(tmp_path, algorithm=SMALL, stop={"updates": 2}).updates == 2


def test_a_damaged_source_names_what_else_it_has(source, tmp_path):
    copy = shutil.copytree(source, tmp_path / "source")
    for file in copy.glob("checkpoints/*/facts.json"):
        file.unlink()
    with pytest.raises(InvalidSpec, match=r"resumeFrom\.checkpoint: latest in .* is damaged.*milestones/1-4"):
        train_serially(tmp_path / "run", algorithm=SMALL, checkpoint={"resumeFrom": {"path": str(copy)}})


def test_new_environment_kwargs_apply_and_old_returns_meet_no_target(tmp_path, caplog):
    def chain(reward):
        return {"environment": {"factory": "known:Chain", "kwargs": {"rewards": [reward, 0, 0]}}, "algorithm": SMALL}

    first = train_serially(tmp_path / "source", **chain(5), stop={"meanReturn": 5})
    checkpoint = {"resumeFrom": {"path": str(tmp_path / "source")}}
    with caplog.at_level(logging.INFO, "kuberl_trainer"):
        report = train_serially(
            tmp_path / "run", **chain(1), checkpoint=checkpoint, stop={"meanReturn": 5, "updates": first.updates + 40}
        )
    assert (first.reason, report.reason, report.mean_return) == ("TargetReached", "BudgetExhausted", 1)
    assert 'environment.kwargs changes from {"rewards": [5, 0, 0]} to {"rewards": [1, 0, 0]}' in caplog.text


@pytest.mark.parametrize(
    ("spec", "wanted", "words"),
    [
        ({"algorithm": {"appo": {}}}, {}, "spec.algorithm: is appo, but .* was trained by ppo"),
        ({"model": {"activation": "relu", "recurrent": {}}}, {}, r"model\.activation: differs.*\n.*model\.recurrent"),
        ({"model": {"layerNorm": True, "stateDependentStd": False}}, {}, r"^spec\.model\.layerNorm: differs[^\n]*$"),
        ({"stop": {"envSteps": 2048}}, {}, r"spec\.stop\.envSteps: is used up, since .* has 2,048"),
        ({}, {"checkpoint": "9-9"}, r"resumeFrom\.checkpoint: .* has no 9-9. It has: .*milestones/1-4"),
        ({}, {"path": "nowhere"}, "resumeFrom: nowhere has no job.yaml"),
        ({}, {"path": "one/best/1-2"}, "end the path at one and set checkpoint: best/1-2"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_stored(source, tmp_path, spec, wanted, words):
    checkpoint = {"resumeFrom": {"path": str(source)} | wanted}
    with pytest.raises(InvalidSpec, match=words):
        train_serially(tmp_path, **{"algorithm": SMALL, "stop": {"envSteps": 9000}} | spec, checkpoint=checkpoint)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ({"environment": {"id": "Acrobot-v1"}}, "IncompatibleCheckpoint"),
        ({"model": {"hidden": [8]}}, "IncompatibleCheckpoint"),
        ({"model": {"hidden": [64, 64], "activation": "tanh"}}, "BudgetExhausted"),
    ],
)
def test_only_other_spaces_or_networks_are_incompatible(source, tmp_path, spec, reason):
    checkpoint = {"resumeFrom": {"path": str(source), "weightsOnly": True}}
    assert (
        train_serially(tmp_path, algorithm=SMALL, checkpoint=checkpoint, stop={"updates": 1}, **spec).reason == reason
    )


def test_a_distributional_critic_keeps_its_range_when_it_is_fine_tuned(tmp_path):
    train_serially(tmp_path / "source", **quick("dqn", distributional={"min": 0, "max": 9}), stop={"updates": 1})
    checkpoint = {"resumeFrom": {"path": str(tmp_path / "source")}}
    with pytest.raises(InvalidSpec, match=r"distributional\.max: differs .* Set it to 9"):
        train_serially(tmp_path / "run", **quick("dqn", distributional={"min": 0, "max": 99}), checkpoint=checkpoint)


def test_a_policy_alone_can_take_a_critic_with_another_range_but_not_other_action_bounds(tmp_path):
    def spec(highest_value, highest_action):
        box = {"factory": "puzzles:Act", "kwargs": {"kind": "unbounded box"}, "actionBounds": [0, highest_action]}
        return quick("sac", distributional={"min": 0, "max": highest_value}) | {"environment": box}

    train_serially(tmp_path / "source", **spec(9, 1), stop={"updates": 1})
    more = {
        "checkpoint": {"resumeFrom": {"path": str(tmp_path / "source"), "weightsOnly": True}},
        "stop": {"updates": 1},
    }
    assert train_serially(tmp_path / "wider", **spec(99, 1), **more).phase == "Succeeded"
    with pytest.raises(InvalidSpec, match=r"environment\.actionBounds: differs .* Set it to \[0\.0, 1\.0\]"):
        train_serially(tmp_path / "scaled", **spec(9, 2), **more)


@pytest.mark.parametrize("name", [*ONLINE, *ROBOT_JOBS])
def test_saving_and_loading_changes_nothing_about_the_next_updates(tmp_path, name):
    settings = {"replay": {"capacity": 8192, "saveInCheckpoints": True}, "targetUpdateEveryEnvSteps": 100}
    parts = ROBOT_JOBS.get(name) or quick(name, **settings, learningRateSchedule="linear", policyDelay=2)
    spec = job(**parts, stop={"envSteps": 10**4}).spec
    original = Learner(Slot("learner", 0))
    original.start(spec, 0, 0)
    original.build(make_plan(spec), spaces := original.spaces(), None)
    algorithm = original._loop.algorithm
    algorithm.clock.env_steps_budget = spec.stop.env_steps
    sampler = Sampler(original.env, algorithm.policy, original.device)

    def feed(*algorithms):
        for each in algorithms:
            each.version = sampler.version = algorithm.version
        fragment = sampler.sample(algorithm.fragment_length)
        for each in algorithms:
            each.ingest(fragment.map(torch.clone))
            each.clock.env_steps += fragment.steps

    for _ in range(4):
        feed(algorithm)
        algorithm.train(algorithm.ready())
    if spec.algorithm.settings.replay_capacity:
        feed(algorithm)  # steps that neither the normaliser nor the target networks have caught up with
    clock, run = algorithm.clock, RunDirectory(DiskStore(tmp_path))
    run.checkpoints.put(
        Checkpoint(any_checkpoint(0).metadata, with_shards(original.snapshot(), [original.shard()])), 1, 1
    )
    loaded = built(spec, spaces, run.checkpoints.newest()[1].state, counters=(clock.env_steps, clock.updates))
    twin, before = loaded._loop.algorithm, clock.updates
    twin.clock.env_steps_budget = spec.stop.env_steps
    if not spec.algorithm.settings.replay_capacity:
        feed(algorithm, twin)
    updates = 9 if spec.algorithm.settings.replay_capacity else algorithm.ready()
    for each in (algorithm, twin):
        each.train(updates)
    assert clock.updates > before > 0
    np.testing.assert_equal(loaded.snapshot(), original.snapshot())
