"""Scores snapshots of a policy, beside training or after it."""

from math import ceil

import torch

from kuberl_api.spec import Evaluation, JobSpec
from kuberl_trainer.algorithms.catalogue import make_policy
from kuberl_trainer.failures import run_error
from kuberl_trainer.learning.state import load_state
from kuberl_trainer.messages import State
from kuberl_trainer.models.policy import Policy
from kuberl_trainer.pulse import PULSE
from kuberl_trainer.roles.allowances import for_stepping
from kuberl_trainer.roles.seated import Seated
from kuberl_trainer.sampling.scoring import MOST_ENVS, play
from kuberl_trainer.seeds import Use, first_env_seed
from kuberl_trainer.spaces import Spaces


class Evaluator(Seated):
    _policy: Policy | None = None

    def evaluate(
        self, spec: JobSpec, settings: Evaluation, spaces: Spaces, weights: State, use: Use, seed: int
    ) -> list[float]:
        with PULSE.allowed(for_stepping(spec)):
            return self._play(spec, settings, spaces, weights, first_env_seed(use, (seed,)))

    def _play(
        self, spec: JobSpec, settings: Evaluation, spaces: Spaces, weights: State, first_seed: int
    ) -> list[float]:
        if self.env is None:
            count = min(settings.episodes, MOST_ENVS, spec.rollout.envs_per_worker * 4)
            self.env = self.build_env(spec, count, first_seed)
        self.env.arrange_like(spaces)
        if self.env.spaces != spaces:
            message = f"The policy is for {spaces.summary()}, but the environment has {self.env.spaces.summary()}."
            raise run_error("IncompatibleCheckpoint", message)
        if self._policy is None:
            with torch.random.fork_rng([]):  # under --serial, training draws from the same generator
                self._policy = make_policy(spec, spaces).to(self.device)
        load_state(self._policy, weights)
        # Agents of one game fare differently, so only whole games give a fair mean.
        unit = self.env.count if self.env.packed_width else 1
        episodes = ceil(settings.episodes / unit) * unit
        return play(self.env, self._policy, self.device, episodes, settings.max_episode_steps, first_seed)
