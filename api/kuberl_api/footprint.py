"""Estimates the memory of a job's networks and batches, from its settings and the sizes of its spaces.

The estimates err on the low side, since a job can be refused because of them. The plan adds a margin.
"""

import os
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise, repeat
from math import ceil, log2, prod
from pathlib import Path
from typing import NamedTuple

from kuberl_api.algorithms.base import SQUASHED_ACTOR
from kuberl_api.algorithms.dreamerv3 import NETWORK_SIZES, DreamerV3Settings
from kuberl_api.algorithms.offline import IQLSettings, OfflineSettings
from kuberl_api.algorithms.on_policy import OnPolicySettings
from kuberl_api.algorithms.q_learning import DDPGSettings, DQNSettings, QLearningSettings
from kuberl_api.errors import InvalidSpec, refuse
from kuberl_api.roles import Role
from kuberl_api.sizes import Layout
from kuberl_api.spec import JobSpec

FLOAT_BYTES = 4
_BOOKKEEPING_BYTES = 24  # for each step: its action, reward and flags
_BINS = 255  # in DreamerV3's reward and value heads


def layout_of(spec: JobSpec) -> Layout:
    return Layout(
        ranks=spec.learner.replicas * spec.learner.slots,
        workers=spec.rollout.replicas * spec.rollout.workers_per_pod,
        envs_per_worker=spec.rollout.envs_per_worker,
        recurrent=any(each.model.recurrent for each in spec.trained_policies.values()),
    )


@dataclass(frozen=True)
class Shapes:
    """The sizes of an environment's observations and actions. The defaults describe the smallest environment."""

    vector: int = 1
    """The number of features in all observations other than images."""
    images: tuple[tuple[int, int, int], ...] = ()
    """The channels, height and width of each image."""
    observation_bytes: int = FLOAT_BYTES
    options: int = 0
    continuous: int = 0
    critic: "Shapes | None" = None
    """What the critic reads, if that is not what the policy reads."""
    others: "tuple[Shapes, ...]" = ()
    """The shapes of each trained policy after the first, if they are known."""


class NetworkSize(NamedTuple):
    """The size of one network, in floats."""

    weights: int
    activations: int
    """The activations that one sample keeps for the backward pass."""
    outputs: int


_NO_NETWORK = NetworkSize(0, 0, 0)


class Networks(NamedTuple):
    """The sizes of all of an algorithm's networks, in floats."""

    policy: int
    trained: int
    frozen: int
    gradient: int
    """The number of weights in the largest optimiser."""
    activations: int
    """The activations of one update on one rank."""

    @property
    def checkpoint_bytes(self) -> int:
        """A trained weight is stored with Adam's two moments."""
        return FLOAT_BYTES * (3 * self.trained + self.frozen)


class Footprint:
    """A job's estimated memory use.

    `encoder` is the size of the user's encoder, once it has been built. With `for_pods`, no estimate depends on
    `rollout.replicas`. Its attributes describe the first trained policy, and its methods cover all of them.
    """

    def __init__(
        self, spec: JobSpec, shapes: Shapes, encoder: NetworkSize | None = None, for_pods: bool = False
    ) -> None:
        self._pool_size = spec.self_play.pool_size if spec.self_play else 0
        spec, *others = spec.trained_policies.values()
        self._others = [
            Footprint(each, own, for_pods=for_pods)
            for each, own in zip(others, shapes.others or repeat(shapes), strict=False)
        ]
        self._spec, self._shapes, self._settings = spec, shapes, spec.algorithm.settings
        layout = layout_of(spec)
        sizes = self._settings.sizes(layout, f"spec.algorithm.{spec.algorithm.name}")
        self._batch, self._rows = sizes.batch // layout.ranks, sizes.minibatch // layout.ranks
        self._length_is_set = bool(self._settings.to_dict().get("fragmentLength"))
        self._length = sizes.fragment_length if self._length_is_set or not for_pods else 1
        self._encoder = encoder or _built_in_encoder(spec, shapes)
        self._critic_encoder = encoder or _built_in_encoder(spec, shapes.critic or shapes)
        self.batch_field = f"algorithm.{spec.algorithm.name}.batchSize"
        if isinstance(self._settings, DreamerV3Settings):
            self.networks, self.model_field = self._dreamer(self._settings), "algorithm.dreamerv3.size"
            return
        self._core = self._recurrent()
        if isinstance(self._settings, OfflineSettings):
            self.networks = self._offline(self._settings)
        else:
            self.networks = self._actor_critic() if isinstance(self._settings, OnPolicySettings) else self._q_learning()
        shares = {
            "model.hidden": self.networks.policy - self._encoder.weights - self._core.weights,
            "model.recurrent.size": self._core.weights,
            "model.encoder" if spec.model.encoder else "model.imageEncoder": self._encoder.weights,
        }
        if spec.model.critic is not None and spec.model.critic.hidden is not None:
            shares["model.critic.hidden"] = _mlp(self._critic_encoder.outputs, spec.model.critic.hidden, 1).weights
        self.model_field = max(shares, key=shares.__getitem__)

    def of_process(self, role: Role, evaluates: bool = True) -> Counter[str]:
        """Return a process's host memory in bytes, by the field that sets it. A driver's includes its evaluator's."""
        need = sum((each._of_policy(role, evaluates) for each in (self, *self._others)), Counter[str]())
        return need + Counter({"selfPlay.poolSize": self._pool_size * self.policy_bytes})

    @property
    def policy_bytes(self) -> int:
        """The size of the weights that samplers need."""
        return FLOAT_BYTES * sum(each.networks.policy for each in (self, *self._others))

    def _of_policy(self, role: Role, evaluates: bool) -> Counter[str]:
        spec, networks, policy = self._spec, self.networks, FLOAT_BYTES * self.networks.policy
        if role == "driver":
            return Counter({self.model_field: networks.checkpoint_bytes + 2 * policy * evaluates})
        if role == "rollout":  # its own weights, the last versions that it was sent, and the one in the object store
            return Counter({self.model_field: 4 * policy}) + self.of_sampling()
        sent = Counter({self.model_field: policy})  # counted without workers too, so that scaling changes no pod
        if spec.learner.gpus_per_pod:  # networks are built on the host
            return Counter({self.model_field: FLOAT_BYTES * networks.trained}) + sent
        return self._of_own_updates() + sent

    def of_updates(self) -> Counter[str]:
        """Return the bytes that updates need on a rank's device, by the field that sets them."""
        return sum((each._of_own_updates() for each in (self, *self._others)), Counter[str]())

    def _of_own_updates(self) -> Counter[str]:
        networks, step = self.networks, self._shapes.observation_bytes + _BOOKKEEPING_BYTES
        return Counter(
            {
                self.model_field: networks.checkpoint_bytes + FLOAT_BYTES * networks.gradient,
                self.batch_field: self._batch * step + FLOAT_BYTES * networks.activations,
            }
        )

    def of_sampling(self) -> Counter[str]:
        envs, step = self._spec.rollout.envs_per_worker, self._shapes.observation_bytes + _BOOKKEEPING_BYTES
        length = "fragmentLength" if self._length_is_set else "batchSize"
        field = "rollout.envsPerWorker" if envs > self._length else f"algorithm.{self._spec.algorithm.name}.{length}"
        return Counter({field: envs * (self._length + 1) * step})

    def _hidden(self, default: list[int]) -> list[int]:
        if self._spec.model.hidden is not None:
            return self._spec.model.hidden
        return default if self._shapes.vector else []

    def _critic_hidden(self, default: list[int], none_for_images: bool) -> list[int]:
        if (widths := self._spec.model.critic_hidden) is not None:
            return widths
        return [] if none_for_images and not (self._shapes.critic or self._shapes).vector else default

    def _recurrent(self) -> NetworkSize:
        if (cell := self._spec.model.recurrent) is None:
            return NetworkSize(0, 0, self._encoder.outputs)
        gates = 4 if cell.type == "lstm" else 3
        weights = (self._encoder.outputs + 2 * gates * cell.size) * cell.size
        return NetworkSize(weights, (gates + 5) * cell.size, 2 * cell.size)

    def _actor_critic(self) -> Networks:
        encoder, core, shapes, hidden = self._encoder, self._core, self._shapes, self._hidden([64, 64])
        outputs = shapes.options + shapes.continuous * (2 if self._spec.model.state_dependent_std else 1)
        actor, width, own = _mlp(core.outputs, hidden, outputs), core.outputs, _NO_NETWORK
        if shapes.critic:
            own = self._critic_encoder
            width = own.outputs + (core.outputs if core.weights else 0)
        critic = _mlp(width, self._critic_hidden([64, 64], none_for_images=True), 1)
        policy = encoder.weights + core.weights + actor.weights
        activations = self._rows * sum(each.activations for each in (encoder, core, actor, own, critic))
        if self._spec.algorithm.ppo and not shapes.images:  # PPO values a whole batch of vectors in one pass
            activations = max(activations, self._batch * (core.outputs + sum(sorted(hidden)[-2:])))
        trained = policy + own.weights + critic.weights
        return Networks(policy, trained, policy if self._spec.algorithm.appo else 0, trained, activations)

    def _q_learning(self) -> Networks:
        settings, encoder, shapes = self._settings, self._encoder, self._shapes
        assert isinstance(settings, QLearningSettings)
        atoms = settings.distributional.atoms if settings.distributional else 1
        outputs = shapes.options * atoms + shapes.continuous * (1 if isinstance(settings, DDPGSettings) else 2)
        head = _mlp(encoder.outputs, self._hidden([256, 256]), outputs)
        actor, row = encoder.weights + head.weights, encoder.activations + head.activations
        if isinstance(settings, DQNSettings):
            return Networks(policy=actor, trained=actor, frozen=actor, gradient=actor, activations=self._rows * row)
        count = 1 + settings.twin_critics if isinstance(settings, DDPGSettings) else 2
        own, hidden = self._critic_encoder, self._critic_hidden([256, 256], none_for_images=False)
        critic = _mlp(own.outputs + shapes.continuous, hidden, atoms)
        critics, row = own.weights + count * critic.weights, row + count * critic.activations
        if isinstance(settings, DDPGSettings):
            both = actor + critics
            return Networks(both if settings.prioritized else actor, both, both, critics, self._rows * row)
        return Networks(actor, actor + critics, critics, critics, self._rows * row)

    def _offline(self, settings: OfflineSettings) -> Networks:
        shapes, core = self._shapes, self._core
        is_squashed = settings.policy_network(has_bounded_actions=not shapes.options) == SQUASHED_ACTOR
        outputs = shapes.options + shapes.continuous * (2 if is_squashed else 1)
        head = _mlp(core.outputs, self._hidden([256, 256] if is_squashed else [64, 64]), outputs)
        parts = self._encoder, core, head
        actor, row = sum(each.weights for each in parts), sum(each.activations for each in parts)
        if not isinstance(settings, IQLSettings):
            return Networks(policy=actor, trained=actor, frozen=0, gradient=actor, activations=self._rows * row)
        own, hidden = self._critic_encoder, self._critic_hidden([256, 256], none_for_images=False)
        critic, value = _mlp(own.outputs + shapes.options + shapes.continuous, hidden, 1), _mlp(own.outputs, hidden, 1)
        critics, values = own.weights + 2 * critic.weights, own.weights + value.weights
        row += 2 * critic.activations + value.activations
        return Networks(actor, actor + critics + values, critics, critics + values, self._rows * row)

    def _dreamer(self, settings: DreamerV3Settings) -> Networks:
        """The weights mirror the trainer's `algorithms/dreamer/`, and a test compares the two. The factors in
        `replayed` and `imagined` estimate how many tensors of each width autograd keeps for one step."""
        shapes, (state, channels, units, layers, latents, classes) = self._shapes, NETWORK_SIZES[settings.size]
        latent, hidden, actions = latents * classes, [units] * layers, shapes.options + shapes.continuous
        features, dense_row = state + latent, 3 * units * layers  # each layer has a norm and an activation

        def head(outputs: int) -> int:
            return _mlp(features, hidden, outputs).weights

        embedder = _mlp(shapes.vector, hidden, 0).weights if shapes.vector else 0
        decoder, embedding = (head(shapes.vector), units) if shapes.vector else (0, 0)
        replayed = 8 * features + 9 * state + 4 * dense_row + 3 * shapes.vector
        for depth, *sides in shapes.images:
            side = min(max(2 ** ceil(log2(max(sides))), 8), 64)
            depths = [depth, *(channels * 2**stage for stage in range(int(log2(side // 4))))]
            kernels, flat = 16 * sum(map(prod, pairwise(depths))), 16 * depths[-1]
            embedder, decoder, embedding = embedder + kernels, decoder + kernels + features * flat, embedding + flat
            replayed += 5 * sum(each * (side >> stage) ** 2 for stage, each in enumerate(depths))
        dynamics = (3 * latent + actions + 2 * state + embedding) * units + 3 * state * (units + state)
        actor, critic = head(actions + shapes.continuous), head(_BINS)
        world = embedder + dynamics + decoder + head(_BINS) + head(1)
        imagined = 3 * features + 2 * dense_row + 3 * _BINS
        if not shapes.options and shapes.continuous:  # the gradient passes through the model
            imagined += 4 * features + 6 * state + 3 * dense_row
        activations = self._rows * max(replayed, settings.horizon * imagined)
        return Networks(embedder + dynamics + actor, world + actor + critic, critic, world, activations)


def _mlp(inputs: int, hidden: list[int], outputs: int) -> NetworkSize:
    return NetworkSize(sum(map(prod, pairwise([inputs, *hidden, outputs]))), sum(hidden) + outputs, outputs)


def _built_in_encoder(spec: JobSpec, shapes: Shapes) -> NetworkSize:
    if spec.model.encoder is not None:
        return NetworkSize(0, 0, 1)
    parts = [NetworkSize(0, shapes.vector, shapes.vector), *(_image(spec, *image) for image in shapes.images)]
    return NetworkSize(*map(sum, zip(*parts, strict=True)))


def _image(spec: JobSpec, channels: int, height: int, width: int) -> NetworkSize:
    """Return an image encoder's size. Each stage is (output channels, kernel, stride, padding, convolutions)."""
    side = min(height, width)
    if spec.model.image_encoder == "resnet":
        stages, outputs = [(16, 3, 2, 1, 5), (32, 3, 2, 1, 5), (32, 3, 2, 1, 5)], 256
    elif side >= 36:
        stages, outputs = [(32, 8, 4, 0, 1), (64, 4, 2, 0, 1), (64, 3, 1, 0, 1)], 512
    else:
        stages, outputs = [(16, 3, 1 + (side > 16), 1, 1), (32, 3, 1 + (side > 8), 1, 1)], 128
    weights, activations = 0, channels * height * width
    for depth, kernel, stride, padding, count in stages:
        height, width = ((each + 2 * padding - kernel) // stride + 1 for each in (height, width))
        weights += kernel**2 * depth * (channels + (count - 1) * depth)
        channels, activations = depth, activations + count * depth * height * width
    return NetworkSize(weights + channels * height * width * outputs, activations + outputs, outputs)


def machine_bytes() -> int:
    """Return the memory of this machine or container, or 0 on Windows, where only the client runs."""
    size = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if os.name == "posix" else 0
    with suppress(OSError, ValueError):
        size = min(size, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return size


def in_words(size: float) -> str:
    for unit, scale in (("TiB", 2**40), ("GiB", 2**30)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size / 2**20:,.0f} MiB"


def shortfall(need: Counter[str], base: int, role: Role, limit: str, remedy: str | None = None) -> InvalidSpec:
    """Return an error that names the field responsible for the largest part of a pod's `need`."""
    ((field, size),) = need.most_common(1)
    remedy = remedy or f"Lower it, or raise {role}.resources.limits.memory"
    total = in_words(base + need.total())
    return refuse(
        f"spec.{field}", f"takes {in_words(size)}, so a {role} pod needs at least {total}, and {limit}. {remedy}."
    )
