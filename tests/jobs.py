"""Jobs for tests, and ways to train them in this process."""

import json
from pathlib import Path

import torch

from benchmarks.common import curve_of as curve_of
from kuberl_api.algorithms import AlgorithmChoice
from kuberl_api.job import API_VERSION, KIND, parse_job
from kuberl_api.kubectl_yaml import write_document
from kuberl_api.plan import make_plan
from kuberl_trainer import registry
from kuberl_trainer.algorithms.base import Clock, Metrics, Setup
from kuberl_trainer.common.metrics import MetricAccumulator
from kuberl_trainer.common.user_code import make_importable
from kuberl_trainer.envs.build import build_envs
from kuberl_trainer.hardware.collectives import Collectives
from kuberl_trainer.hardware.compile import EAGER
from kuberl_trainer.hardware.devices import HOST
from kuberl_trainer.inference import evaluate
from kuberl_trainer.local.train import train
from kuberl_trainer.rollout.sampler import Sampler

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "examples"
TOYS = ROOT / "tests" / "toys"
CONTINUOUS_ONLY = ("ddpg", "sac")
ONLINE = tuple(name for name in registry.ALGORITHMS if name not in ("bc", "iql"))
"""The algorithms that need nothing but an environment."""
ON_POLICY = ("ppo", "appo", "impala")
_SMALL = {
    "batchSize": 128,
    "minibatchSize": 128,
    "fragmentLength": 16,
    "epochs": 2,
    "learningStarts": 128,
    "replayRatio": 2,
    "replay": {"capacity": 8192},
    "size": "tiny",
    "sequenceLength": 8,
    "horizon": 3,
}


def manifest(**spec):
    defaults = {"environment": {"id": "CartPole-v1"}, "algorithm": {"ppo": {}}, "stop": {"envSteps": 1000}}
    return {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": "test"}, "spec": defaults | spec}


def job(**spec):
    return parse_job(manifest(**spec))


def small(name, **more):
    """An `algorithm` section for a quick run, with those of the settings that this algorithm has."""
    fields = getattr(AlgorithmChoice.model_validate({name: {}}), name).model_dump(by_alias=True)
    return {name: {key: value for key, value in (_SMALL | more).items() if key in fields}}


def job_file(directory, **spec):
    """Beside copies of the toy environments."""
    for module in TOYS.glob("*.py"):
        (directory / module.name).write_bytes(module.read_bytes())
    path = directory / "job.yaml"
    path.write_text(write_document(manifest(**spec)))
    return path


def train_serially(directory, **spec):
    return train(job(**spec), directory, str(TOYS), serial=True)


def score(policy, episodes, seed, **settings):
    return evaluate.score(evaluate.prepare(policy, episodes, **settings), seed)


def build_algorithm(spec, spaces, collectives=None, device=HOST, **more):
    setup = Setup(spaces, spec.model, make_plan(spec), device, collectives or Collectives(), Clock(), spec.seed, **more)
    return registry.build_algorithm(spec, setup)


def sampling_algorithm(compiler=EAGER, **spec):
    """A seeded algorithm, and a sampler that acts with its policy."""
    spec = job(**spec).spec
    make_importable(str(TOYS))
    torch.manual_seed(spec.seed)
    env = build_envs(spec.environment, spec.rollout.envs_per_worker, 1000 * spec.seed, HOST, spec.model)
    algorithm = build_algorithm(
        spec, env.spaces, compiler=compiler, environment=lambda: env, warn=env.warnings.setdefault
    )
    sampler = Sampler(env, algorithm.policy, HOST, compiler)
    sampler.version = algorithm.version
    return algorithm, sampler


def trained(updates, compiler=EAGER, before_update=lambda algorithm: None, **spec):
    """A seeded algorithm after that many updates, and the means of its metrics."""
    algorithm, sampler = sampling_algorithm(compiler, **spec)
    metrics, algorithm.clock.updates_budget = Metrics(), updates
    while algorithm.clock.updates < updates:
        if algorithm.ready():
            before_update(algorithm)
            metrics.absorb(algorithm.train(1))
        else:
            sampler.version = algorithm.version
            algorithm.ingest(sampler.sample(algorithm.fragment_length))
        algorithm.clock.env_steps = algorithm.steps_used
    return algorithm, means_of(metrics)


def means_of(metrics):
    metrics.read_into(tally := MetricAccumulator())
    return tally.means()


def latest_metrics(directory):
    """Each metric's newest value. The curve's last line has no loss or return if a report was due just before it."""
    return {name: value for line in curve_of(directory) for name, value in line.items()}


def result_of(directory):
    return json.loads((directory / "result.json").read_text())
