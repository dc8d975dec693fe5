"""Stores this version's runs and public surface. See README.md beside this file."""

import inspect
import json
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import gymnasium
import numpy as np

import kuberl
from kuberl_api import __version__
from kuberl_trainer.algorithms.base import Algorithm
from kuberl_trainer.algorithms.optimiser import FlatAdam
from kuberl_trainer.common.user_code import load_callable
from tests import isolation, surface

JOBS = Path(__file__).with_name("jobs")
RELEASE = Path(__file__).with_name(__version__)
EPISODES, STEPS = 2, 6


def command(*arguments, **options):
    done = isolation.kuberl(*arguments, timeout=600, **options)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def played(run, environment):
    """The observations and actions at the start of a few episodes."""
    policy, episodes = kuberl.load_policy(run), []
    env = load_callable(environment.factory)() if environment.factory else gymnasium.make(environment.id)
    for seed in range(EPISODES):
        policy.reset()
        obs, steps = env.reset(seed=seed)[0], []
        for _ in range(STEPS):
            steps.append({"obs": obs, "action": policy.act(obs)})
            obs = env.step(steps[-1]["action"])[0]
        episodes.append(steps)
    return {"episodes": episodes, "stateSize": policy.module.policy.state_size}


def spying_on(kind):
    return patch.object(kind, "__init__", autospec=True, side_effect=kind.__init__)


def optimisers(job):
    """For each one, its epsilon, and where each parameter starts in its flat vectors."""
    signature, found = inspect.signature(FlatAdam.__init__), {}
    with spying_on(Algorithm) as algorithms, spying_on(FlatAdam) as adams, TemporaryDirectory() as scratch:
        kuberl.train(job, scratch, overrides=["stop={updates: 1}"], serial=True)
    modules = algorithms.call_args.args[0].modules()
    names = {module: name for name, module in modules.named_children()}
    for call in adams.call_args_list:
        (given := signature.bind(*call.args, **call.kwargs)).apply_defaults()
        if (adam := call.args[0]) in names:
            starts = {
                key: parameter.storage_offset()
                for key, parameter in modules.named_parameters()
                if parameter.untyped_storage().data_ptr() == adam.weights.data_ptr()
            }
            assert sum(modules.get_parameter(key).numel() for key in starts) == len(adam.weights)
            found[names[adam]] = {"epsilon": given.arguments["epsilon"], "starts": starts}
    return found


def store(job):
    spec, run = kuberl.load_job(job).spec, RELEASE / "trained" / job.stem
    serial = [] if spec.learner.ranks_per_pod else ["--serial"]
    command("run", job, "--output", job.stem, *serial, cwd=run.parent)
    expected = {
        "score": json.loads(command("evaluate", run, "--episodes=4", "--json")),
        "optimisers": optimisers(job),
        **played(run, spec.environment),
    }
    text = json.dumps(expected, indent=1, default=lambda array: np.asarray(array).tolist())
    (RELEASE / "expected" / f"{job.stem}.json").write_text(text + "\n")

    # These name the machine and its directories.
    for name in ("logs", "tensorboard"):
        shutil.rmtree(run / name, ignore_errors=True)
    for file in run.glob("*.json"):
        file.write_text(file.read_text().replace(str(JOBS), "JOBS").replace(str(run), job.stem))


def main():
    for name in ("trained", "expected", "surface"):
        (RELEASE / name).mkdir(parents=True)
    for name, lines in surface.promised().items():
        (RELEASE / "surface" / f"{name}.txt").write_text("".join(f"{line}\n" for line in sorted(lines)))
    for job in sorted(JOBS.glob("*.yaml")):
        store(job)
        print(f"Stored {job.stem}.")


if __name__ == "__main__":
    main()
