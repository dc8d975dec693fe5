"""Plays training matches, and returns each policy's moves as fragments."""

from collections import Counter
from collections.abc import Callable
from math import inf
from time import perf_counter

import torch
from torch import Tensor

from kuberl_api.algorithms.impala import IMPALASettings
from kuberl_trainer.common.errors import ENVIRONMENT_ERROR, blamed_on, run_error
from kuberl_trainer.common.messages import ExplorationContext, GameRequest, StoredPlayers, WeightsId
from kuberl_trainer.envs.games import Games
from kuberl_trainer.envs.sample_check import SampleCheck
from kuberl_trainer.fragment import Batch
from kuberl_trainer.games.matchmaking import Matchmaker
from kuberl_trainer.games.moves import Recorder, Trajectory, by_length, packed, to_fragment
from kuberl_trainer.games.runner import GameRunner
from kuberl_trainer.hardware.devices import HOST
from kuberl_trainer.models.policy import Policy, annotate_on_gpu
from kuberl_trainer.registry import algorithm_class

_MOST_STEPS_WITHOUT_A_MOVE = 100_000
_MOVES_BEFORE_WARNING = 20_000


class GameSampler:
    """Does for `Games` what `Sampler` does for a batch of environments, and counts steps in the same way.

    Policies gather moves at their own rates. A call ends as soon as one of them has a fragment, and the moves of the
    others wait here for a later call.
    """

    def __init__(
        self, env: Games, policies: dict[str, Policy], stored: StoredPlayers, device: torch.device, for_host: bool
    ) -> None:
        assert env.packed_width is not None
        self.env, self.policies, self._width = env, policies, env.packed_width
        self._device, self._for_host = device, for_host
        self._recorders = {name: Recorder(env, env.converters[name], each, device) for name, each in policies.items()}
        matchmaker = self._matchmaker = Matchmaker(env, self._recorders, stored, device)
        self._runner = GameRunner(env, matchmaker.next_match, matchmaker.record_match, matchmaker.record_episode)
        self._uneven, settings = algorithm_class(env.spec).takes_uneven_fragments, env.spec.algorithm.settings
        # The other half of the allowed lag is left for a fragment's way to the learner.
        self._most_lag = settings.max_policy_lag // 2 if isinstance(settings, IMPALASettings) else 0
        self._checks = {name: SampleCheck(env.converters[name].spaces) for name in policies}
        self._lengths: dict[str, int] = {}
        self._moves_made, self._steps_without_a_move = Counter[str](), 0

    def prepare(
        self, request: GameRequest, context: ExplorationContext, snapshots: Callable[[WeightsId], Tensor | None]
    ) -> None:
        """Call it before `sample`, once `policies` have the weights of `request.versions`."""
        self._lengths = request.lengths
        self._matchmaker.use_pool(request.chances, snapshots, context)
        for name, recorder in self._recorders.items():
            if recorder.version != request.versions[name] and not self._uneven:
                version, held = request.versions[name], recorder.moves
                recorder.moves = [move for move in held if 0 <= version - move.version <= self._most_lag]
                self.env.tally.count("discarded_steps", len(held) - len(recorder.moves))
            recorder.version = request.versions[name]

    def sample(self, deadline: float = inf) -> list[Batch]:
        """Play until there is a fragment. If the deadline comes first, return none, and the next call continues."""
        started, self._runner.environment_seconds, tally = perf_counter(), 0.0, self.env.tally
        while not (batches := self._finished_fragments()):
            self._step()
            if perf_counter() > deadline:
                break
        for converter in self.env.converters.values():
            if converter.reader.late_mask:  # without the mask, the policy would learn to take forbidden actions
                raise run_error(ENVIRONMENT_ERROR, converter.reader.late_mask)
        self._warn_of_idle_policies()
        tally.warnings.update(self.env.warnings)
        tally.count("environment_seconds", self._runner.environment_seconds)
        tally.count("inference_seconds", perf_counter() - started - self._runner.environment_seconds)
        return batches

    def take_unfinished(self) -> list[Batch]:
        """Return every complete move that is in no fragment yet, in one fragment for each policy and length."""
        groups = [(name, group) for name, each in self._recorders.items() for group in by_length(each.moves)]
        for recorder in self._recorders.values():
            recorder.moves = []
        return [self._fragment(name, group) for name, group in groups]

    def drop_unfinished(self) -> None:
        for recorder in self._recorders.values():
            self.env.tally.count("discarded_steps", len(recorder.moves))
            recorder.moves = []

    def _step(self) -> None:
        before = {name: len(each.moves) for name, each in self._recorders.items()}
        self._runner.step()
        made = {name: len(each.moves) - before[name] for name, each in self._recorders.items()}
        self._moves_made.update(made)
        self.env.tally.count("sampled_steps", sum(made.values()))
        self._steps_without_a_move = 0 if any(made.values()) else self._steps_without_a_move + 1
        if self._steps_without_a_move > _MOST_STEPS_WITHOUT_A_MOVE:
            cause = f"No trained policy's agent has had a turn for {_MOST_STEPS_WITHOUT_A_MOVE:,} steps of the game."
            raise run_error(ENVIRONMENT_ERROR, f"{cause} Check spec.policies, or give the game a time limit.")

    def _finished_fragments(self) -> list[Batch]:
        if self._uneven:
            held = sum(len(each.moves) for each in self._recorders.values())
            return self.take_unfinished() if held >= max(self._lengths.values()) * self._width else []
        batches = []
        for name, recorder in self._recorders.items():
            if trajectories := packed(recorder.moves, self._lengths[name], self._width, recorder.policy.state_size > 0):
                used = {move for each in trajectories for move in each}
                recorder.moves = [move for move in recorder.moves if move not in used]
                batches.append(self._fragment(name, trajectories))
        return batches

    @torch.no_grad()
    def _fragment(self, name: str, trajectories: list[Trajectory]) -> Batch:
        batch, policy, ranges = to_fragment(trajectories, name), self.policies[name], self.env.converters[name].ranges
        with blamed_on(ENVIRONMENT_ERROR, retryable=True):
            ranges.refuse_unusable({**batch.obs, "reward": batch.reward})
            ranges.refuse_unusable(batch.final_obs)
        ranges.warn_of_doubtful(batch.obs, torch.zeros_like(batch.terminated))
        self._checks[name].note(batch.obs, batch.action, batch.reward, batch.steps, self.env.tally)
        if self._device == HOST:
            return policy.annotate(batch)
        return annotate_on_gpu(policy, batch, self._device, self._for_host)

    def _warn_of_idle_policies(self) -> None:
        if self._moves_made.total() >= _MOVES_BEFORE_WARNING:
            for name in (name for name in self._recorders if not self._moves_made[name]):
                cause = f"The agents of the policy {name} have not acted in {_MOVES_BEFORE_WARNING:,} steps"
                self.env.warnings.setdefault("PolicyNeverActs", f"{cause}, so it is not trained. Check its `agents`.")
