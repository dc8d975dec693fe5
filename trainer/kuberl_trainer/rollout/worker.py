"""A rollout worker: it samples fragments when ranks ask for them."""

from collections import defaultdict
from dataclasses import replace
from time import monotonic
from typing import Any

from numpy.typing import NDArray
from torch import Tensor

from kuberl_api.policies import DEFAULT_POLICY
from kuberl_api.spec import JobSpec
from kuberl_trainer.algorithms.memory_check import MemoryCheck
from kuberl_trainer.common.heartbeat import HEARTBEAT, step_timeout
from kuberl_trainer.common.messages import (
    NO_PLAYERS,
    Attributes,
    ExplorationContext,
    GameRequest,
    SampleResult,
    StoredPlayers,
    WeightsId,
    WorkerApi,
)
from kuberl_trainer.common.seeds import SeedRange, first_env_seed
from kuberl_trainer.envs.base import BatchedEnv
from kuberl_trainer.envs.games import Games
from kuberl_trainer.games.sampler import GameSampler
from kuberl_trainer.hardware.devices import HOST, to_array, to_tensor, use_precision
from kuberl_trainer.registry import algorithm_class, make_policy
from kuberl_trainer.rollout.base_actor import BaseActor
from kuberl_trainer.rollout.players import make_teacher
from kuberl_trainer.rollout.sampler import Sampler
from kuberl_trainer.spaces import Spaces

_VERSIONS_KEPT = 2  # ranks that share a worker may be a version apart


class _RecentWeights:
    """The newest versions of one policy's weights that this worker was sent."""

    def __init__(self) -> None:
        self._versions: dict[int, NDArray[Any]] = {}
        self.in_use = -1

    def add(self, version: int, weights: NDArray[Any]) -> None:
        self._versions = dict(sorted({**self._versions, version: weights.copy()}.items())[-_VERSIONS_KEPT:])

    def switch_to(self, version: int) -> NDArray[Any] | None:
        """Return the weights to load, or None if the policy should keep those that it has."""
        if version == self.in_use or version not in self._versions:
            return None
        self.in_use = version
        return self._versions[version]


class Worker(BaseActor, WorkerApi):
    """`WorkerApi` describes its methods."""

    def start(self, spec: JobSpec, incarnation: tuple[int, int], players: StoredPlayers = NO_PLAYERS) -> Spaces:
        count = spec.rollout.envs_per_worker
        seed = first_env_seed(SeedRange.TRAINING, (spec.seed, *incarnation), self.slot.number * count)
        self.seed_everything(seed)
        use_precision(spec.learner.precision)
        self._timeout, self._uneven = step_timeout(spec), algorithm_class(spec).takes_uneven_fragments
        self._spec, self._players = spec, players
        with HEARTBEAT.within(self._timeout):
            env = self.build_env(spec, count, seed)
            self._build_sampler(env)
        return env.spaces

    def arrange_like(self, spaces: Spaces) -> Spaces:
        assert self.env is not None
        with HEARTBEAT.within(self._timeout):
            self.env.arrange_like(spaces)
            self._build_sampler(self.env)
        return self.env.spaces

    def _build_sampler(self, env: BatchedEnv | Games) -> None:
        self._weights: defaultdict[str, _RecentWeights] = defaultdict(_RecentWeights)
        with MemoryCheck(self._spec, env.spaces, self.slot).building():
            built = {name: make_policy(each, env.spaces.of(name)) for name, each in self._spec.trained_policies.items()}
        policies = {name: policy.to(self.device) for name, policy in built.items()}
        teacher = make_teacher(self._spec, env, self._players, self.device)
        if isinstance(env, Games):
            self._game_sampler = GameSampler(env, policies, self._players, self.device, for_host=True)
        else:
            self._sampler = Sampler(env, policies[DEFAULT_POLICY], self.device, for_host=True, teacher=teacher)

    def sample(
        self,
        length: int,
        version: int,
        weights: NDArray[Any] | None,
        context: ExplorationContext,
        attributes: Attributes | None = None,
    ) -> SampleResult:
        started, sampler, recent = monotonic(), self._sampler, self._weights[DEFAULT_POLICY]
        if weights is not None:
            recent.add(version, weights)
        if (flat := recent.switch_to(version)) is not None:
            sampler.set_weights(to_tensor(flat, self.device), version)
        sampler.policy.exploration_context = context
        with HEARTBEAT.within(self._timeout):
            sampler.env.set_attributes(attributes or {})
            batches = sampler.sample_all(length) if self._uneven else [sampler.sample(length)]
        fragments = [batch.map(to_array) for batch in batches if batch]
        return SampleResult(fragments, sampler.env.tally.take(), monotonic() - started)

    def sample_games(
        self,
        request: GameRequest,
        context: ExplorationContext,
        attributes: Attributes | None,
        sent: list[WeightsId],
        *weights: NDArray[Any],
    ) -> SampleResult:
        started, sampler, arrived = monotonic(), self._game_sampler, dict(zip(sent, weights, strict=True))
        for name, version in request.versions.items():
            if (new := arrived.get(WeightsId(name, version))) is not None:
                self._weights[name].add(version, new)
            if (flat := self._weights[name].switch_to(version)) is not None:
                sampler.policies[name].load_flat_weights(to_tensor(flat, self.device))

        def snapshot(key: WeightsId) -> Tensor | None:
            return to_tensor(arrived[key], HOST) if key in arrived else None

        with HEARTBEAT.within(self._timeout):
            versions = {name: self._weights[name].in_use for name in request.versions}
            sampler.prepare(replace(request, versions=versions), context, snapshot)
            sampler.env.set_attributes(attributes or {})
            fragments = [batch.map(to_array) for batch in sampler.sample()]
        return SampleResult(fragments, sampler.env.tally.take(), monotonic() - started)
