"""What a random player sees and scores in a job's environment, for `kuberl doctor`."""

from collections.abc import Iterator
from contextlib import closing
from statistics import fmean, pstdev
from time import perf_counter

import torch
from torch import Tensor

from kuberl_api.findings import Finding
from kuberl_api.progress_text import score
from kuberl_api.sizes import counted
from kuberl_api.spec import Evaluation, JobSpec
from kuberl_trainer.common.episode_cap import CutOff
from kuberl_trainer.common.messages import StoredPlayers
from kuberl_trainer.common.metrics import EPISODE_PREFIX
from kuberl_trainer.envs.base import BatchedEnv
from kuberl_trainer.envs.build import build_games
from kuberl_trainer.games.scoring import GameEvaluation
from kuberl_trainer.models.random_policy import RandomPolicy
from kuberl_trainer.rollout.sampler import Sampler

_EPISODES, _SECONDS, _STEPS_AT_A_TIME, _MOST_STEPS = 100, 3, 16, 10_000
_SUBJECT = "random player"


def play_randomly(env: BatchedEnv, device: torch.device, seed: int) -> Iterator[Finding]:
    env.reset(seed)
    env.tally.take()
    sampler, tally = Sampler(env, RandomPolicy(env.spaces), device), env.tally
    keys, ranges = [leaf.key for leaf in env.spaces.inputs], dict[str, tuple[float, float]]()
    steps, deadline = 0, perf_counter() + _SECONDS
    while not steps or (
        tally.episodes < max(_EPISODES, 4 * env.count) and steps < _MOST_STEPS and perf_counter() < deadline
    ):
        for batch in sampler.sample_all(_STEPS_AT_A_TIME):
            for key, values in {**{key: batch.obs[key] for key in keys}, "reward": batch.reward}.items():
                ranges[key] = _widened(ranges.get(key), values)
        steps += _STEPS_AT_A_TIME
    means = tally.means()
    if tally.episodes:
        length = f"{counted(tally.episodes, 'episode')} of {means['episode_length']:,.0f} steps"
        yield Finding("ok", _SUBJECT, f"mean return {score(means['episode_return'])} over {length}")
    else:
        yield Finding("ok", _SUBJECT, f"no episode ended in {steps:,} steps, so its return is unknown")
    for key, value in means.items():
        if key.startswith(EPISODE_PREFIX):
            yield Finding("ok", _SUBJECT, f"{key} is {score(value)}")
    for key, (low, high) in ranges.items():
        extent = f"was always {score(low)}" if low == high else f"ranged from {score(low)} to {score(high)}"
        yield Finding("ok", _SUBJECT, f"{key} {extent}")
    if not tally.observations_vary:
        yield Finding("warning", _SUBJECT, "The observation never changed. Check that step() returns the new state.")


def _widened(known: tuple[float, float] | None, values: Tensor) -> tuple[float, float]:
    low, high = float(values.min()), float(values.max())
    return (low, high) if known is None else (min(low, known[0]), max(high, known[1]))


def play_games_randomly(spec: JobSpec, players: StoredPlayers, device: torch.device) -> Iterator[Finding]:
    """Random players take the seats of all trained policies, and the first of those is scored."""
    with closing(build_games(spec, 1, spec.seed)) as games:
        evaluation = GameEvaluation(games, Evaluation(episodes=_EPISODES), None, players, device, spec.seed)
        deadline = perf_counter() + _SECONDS
        while evaluation.runner.step() and perf_counter() < deadline:
            pass
    if ended := [float(each) for each in evaluation.scores if not isinstance(each, CutOff)]:
        spread = f"(standard deviation {score(pstdev(ended))})"
        yield Finding("ok", _SUBJECT, f"mean return {score(fmean(ended))} {spread} over {counted(len(ended), 'game')}")
    else:
        yield Finding("ok", _SUBJECT, f"no game ended in {_SECONDS} s, so its return is unknown")
