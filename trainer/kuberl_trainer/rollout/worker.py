"""A rollout worker: a sampler that fills the orders of ranks."""

from time import monotonic
from typing import Any

from numpy.typing import NDArray

from kuberl_api.spec import JobSpec
from kuberl_trainer.algorithms.memory_check import MemoryCheck
from kuberl_trainer.algorithms.off_policy import OffPolicy
from kuberl_trainer.common.heartbeat import HEARTBEAT, step_timeout
from kuberl_trainer.common.messages import Attributes, ExplorationContext
from kuberl_trainer.common.metrics import MetricAccumulator
from kuberl_trainer.common.seeds import Use, first_env_seed
from kuberl_trainer.fragment import Fragment
from kuberl_trainer.hardware.devices import to_array, to_tensor, use_precision
from kuberl_trainer.registry import algorithm_class, make_policy
from kuberl_trainer.rollout.base_actor import BaseActor
from kuberl_trainer.rollout.sampler import Sampler
from kuberl_trainer.spaces import Spaces

_VERSIONS_KEPT = 2  # ranks that share a worker may be a version apart


class Worker(BaseActor):
    def start(self, spec: JobSpec, life: tuple[int, int]) -> Spaces:
        """`life` is the step that the attempt began at and the count of earlier workers in this slot, so that
        neither a resumed run nor a replacement plays the same episodes again."""
        count = spec.rollout.envs_per_worker
        seed = first_env_seed(Use.TRAINING, (spec.seed, *life), self.slot.number * count)
        self.seed_everything(seed)
        use_precision(spec.learner.precision)
        self._weights: dict[int, NDArray[Any]] = {}
        self._allowance, self._fills_replay = step_timeout(spec), issubclass(algorithm_class(spec), OffPolicy)
        self._spec = spec
        with HEARTBEAT.allowed(self._allowance):
            env = self.build_env(spec, count, seed)
            with MemoryCheck(spec, env.spaces, self.slot).building():
                policy = make_policy(spec, env.spaces)
            self._sampler = Sampler(env, policy.to(self.device), self.device)
        return env.spaces

    def arrange_like(self, spaces: Spaces) -> Spaces:
        """Take on the job's order of the parts of Dict spaces, where this process's environments have another."""
        env = self._sampler.env
        with HEARTBEAT.allowed(self._allowance):
            env.arrange_like(spaces)
            self._sampler = Sampler(env, make_policy(self._spec, env.spaces).to(self.device), self.device)
        return env.spaces

    def sample(
        self,
        length: int,
        version: int,
        weights: NDArray[Any] | None,
        briefing: ExplorationContext,
        attributes: Attributes | None = None,
    ) -> tuple[list[Fragment[NDArray[Any]]], MetricAccumulator, float]:
        started, sampler = monotonic(), self._sampler
        if weights is not None:
            self._weights = dict(sorted({**self._weights, version: weights.copy()}.items())[-_VERSIONS_KEPT:])
        if version != sampler.version and version in self._weights:
            sampler.set_weights(to_tensor(self._weights[version], self.device), version)
        sampler.policy.briefing = briefing
        with HEARTBEAT.allowed(self._allowance):
            sampler.env.set_attributes(attributes or {})
            batches = sampler.sample_all(length) if self._fills_replay else [sampler.sample(length)]
        return [batch.map(to_array) for batch in batches if batch], sampler.env.tally.take(), monotonic() - started
