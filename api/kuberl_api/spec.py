"""The job's `spec`."""

from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from kuberl_api.algorithms import AlgorithmChoice
from kuberl_api.algorithms.offline import OfflineSettings
from kuberl_api.base import (
    DNS_NAME_PATTERN,
    ENVIRONMENT_ID_PATTERN,
    MAX_SECONDS,
    MAX_STEPS,
    REQUIREMENT_PATTERN,
    Edit,
    FactoryPath,
    ImageName,
    ObjectName,
    Rule,
    Section,
    at_least_one,
    exactly_one,
)
from kuberl_api.dotted import value_at
from kuberl_api.factory import Factory
from kuberl_api.model import CriticModel as CriticModel
from kuberl_api.model import Model as Model
from kuberl_api.model import Recurrent as Recurrent
from kuberl_api.policies import (
    DEFAULT_POLICY,
    MAX_OPPONENTS,
    MAX_POLICIES,
    MAX_TEAMS,
    RANDOM_PLAYER,
    AgentPatterns,
    Player,
    PolicySpec,
    SelfPlay,
)
from kuberl_api.roles import LearnerSpec, PodSettings, Rollout
from kuberl_api.storage import CheckpointSpec, DatasetSpec, SourceRun, StorageSpec
from kuberl_api.trial import TrialSpec

MAX_REQUIREMENTS = 256
OFFLINE_EVALUATION_UPDATES = 1000
EPISODE_CAP = 10_000
ATARI_EPISODE_CAP = 27_000  # the standard 108,000 frames, at four to a step


class Atari(Section):
    """The preprocessing of an Atari game."""

    preprocess: bool = True
    """Apply the standard Atari preprocessing. With false, the game is as ale-py makes it, and the other fields here are
    not used."""
    frame_skip: int = Field(4, ge=1, le=64)
    """Frames in one environment step. The last two are max-pooled."""
    frame_stack: int = Field(4, ge=1, le=64)
    """The number of greyscale frames that are stacked in one observation."""
    screen_size: int = Field(84, ge=8, le=256)
    """The width and height of a frame, in pixels."""
    noop_max: int = Field(30, ge=0, le=1000)
    """Each game starts with up to this many no-op frames."""


class EpisodeMetric(Section):
    """A number in `info` that is reported once for each episode."""

    key: str = Field(min_length=1, max_length=128)
    """The key in `info`, dotted where it is nested. It may be a glob pattern, such as reward.*."""
    reduce: Literal["last", "sum", "mean", "min", "max"] = "last"
    """How the values of an episode's steps become one."""

    def matches(self, key: str) -> bool:
        return key == self.key or fnmatchcase(key, self.key)


class Environment(Section):  # type: ignore[no-redef]
    """The `environment` section."""

    rules = (
        exactly_one("id", "factory", "vector_factory"),
        Rule(
            "!has(self.atari) || has(self.id)",
            lambda environment: environment.atari is None or environment.id is not None,
            "atari applies to a game named by id, such as ALE/Pong-v5; a factory does its own preprocessing",
        ),
        Rule(
            "!has(self.actionBounds) || size(self.actionBounds) != 2 || self.actionBounds[0] < self.actionBounds[1]",
            lambda environment: (bounds := environment.action_bounds) is None or bounds[0] < bounds[1],
            "actionBounds is the lowest action and then the highest, such as [-1, 1]",
        ),
    )

    id: str | None = Field(None, pattern=ENVIRONMENT_ID_PATTERN, max_length=256)
    """A Gymnasium id. `module:Id-v0` imports the module first."""
    factory: FactoryPath | None = None
    """`module:callable`, called as (**kwargs) to make one gymnasium.Env, or a PettingZoo game, parallel or
    turn-based."""
    vector_factory: FactoryPath | None = None
    """`module:callable`, called as (num_envs, device, **kwargs) to make a vector environment, of arrays or of tensors
    on that device."""
    kwargs: dict[str, Any] = Field({})
    """Keyword arguments for the environment."""
    wrappers: list[Factory] = Field([], max_length=32)
    """Environment wrappers. Each is called as (env, **kwargs), in order, on each environment or on a vectorFactory's
    vector environment."""
    atari: Atari | None = None
    """The preprocessing of an ale-py game's screen, which is applied before `wrappers`. Default: the standard Atari
    preprocessing."""
    action_mask_key: str = Field("action_mask", max_length=128)
    """The key, in a Dict observation or else in `info`, of a mask that is true for each allowed discrete action.
    It is used if present. An empty key switches masks off."""
    action_bounds: list[Annotated[float, Field(ge=-1e15, le=1e15)]] | None = Field(None, min_length=2, max_length=2)
    """The lowest and the highest action, such as [-1, 1], for a Box that declares infinite bounds. Actions are then
    scaled and clipped to them. Finite bounds stay as the environment declares them."""
    random_first_episode_length: bool | None = None
    """Let each training environment reach its first time limit at a random step, so that thousands of copies do not
    all reset together. Those episodes are left out of the reported returns. Default: false."""
    image_max: dict[Annotated[str, Field(max_length=256)], Annotated[float, Field(gt=0, le=1e15)]] | None = Field(
        None, max_length=32
    )
    """Treat each named Box observation as an image, and divide it by the given maximum: {obs: 10}, or {obs.camera: 255}
    for a part of a Dict. Default: the space's type and bounds decide what is an image."""
    info_metrics: list[Annotated[str, Field(min_length=1, max_length=128)]] = Field([], max_length=32)
    """Keys of `info` to report as metrics. Each is averaged over the steps in which it appears."""
    episode_metrics: list[EpisodeMetric] | None = Field(None, max_length=32)
    """Keys of `info` to report as episode/<key>, such as [{key: success}]. Each is reduced to one number for each
    episode, and averaged over episodes."""


class Stop(Section):
    """The `stop` section."""

    rules = (
        at_least_one("env_steps", "updates", "seconds", "mean_return", "evaluation_return"),
        Rule(
            "!has(self.requireTarget) || !self.requireTarget || has(self.meanReturn) || has(self.evaluationReturn)",
            lambda stop: not stop.require_target or (stop.mean_return, stop.evaluation_return) != (None, None),
            "requireTarget needs a target, so set meanReturn or evaluationReturn",
        ),
    )

    env_steps: int | None = Field(None, ge=1, le=MAX_STEPS)
    """A budget: stop after the batch that reaches this many environment steps."""
    updates: int | None = Field(None, ge=1, le=MAX_STEPS)
    """A budget: stop after this many updates. An update is one minibatch."""
    seconds: int | None = Field(None, ge=1, le=MAX_SECONDS)
    """A budget: stop after the batch that reaches this much training time, over all attempts. Time spent queued,
    starting or suspended does not count."""
    mean_return: float | None = None
    """A target: stop when the mean training return, over at least 100 episodes, reaches this."""
    evaluation_return: float | None = None
    """A target: stop when an evaluation's mean return reaches this. Needs `evaluation`."""
    require_target: bool = False
    """Fail, rather than succeed, when a budget runs out before a target is reached."""

    def share_used(self, env_steps: int, updates: int, seconds: float) -> float | None:
        """Return the share of the budget that is most used, or None if there is no budget."""
        budgets = (env_steps, self.env_steps), (updates, self.updates), (seconds, self.seconds)
        return max((min(used / budget, 1) for used, budget in budgets if budget), default=None)


class Evaluation(Section):
    """The `evaluation` section."""

    every_env_steps: int = Field(50_000, ge=1, le=MAX_STEPS)
    """Environment steps between evaluations. If an evaluation is still running, the next one waits for it."""
    every_updates: int | None = Field(None, ge=1, le=MAX_STEPS)
    """Updates between evaluations, in place of everyEnvSteps. Default: 1000 for a job that trains only on a dataset
    and leaves everyEnvSteps as it is."""
    episodes: int = Field(10, ge=1, le=100_000)
    """Episodes in each evaluation."""
    max_episode_steps: int | None = Field(None, ge=1, le=MAX_STEPS)
    """An evaluation episode that has not ended after this many steps is cut off, and scores its return so far.
    Default: 10000, or 27000 for an Atari game."""
    opponents: Annotated[list[Player] | None, Edit.FIXED] = Field(None, min_length=1, max_length=MAX_OPPONENTS)
    """In a game, the players to evaluate the first trained policy against, for `episodes` games each and in every seat
    in turn. Default: a random player with selfPlay, and otherwise the job's own policies."""
    teams: Annotated[list[AgentPatterns] | None, Edit.FIXED] = Field(None, min_length=2, max_length=MAX_TEAMS)
    """The sides of a game against opponents, each as glob patterns of its agents. An opponent plays all but the
    policy's side. Default: the sides of selfPlay, or else each policy, or else each agent."""
    explore: bool | None = None
    """Sample actions, as in training, instead of taking the best one. Games of bluffing need that. Default: false."""
    environment_kwargs: Annotated[dict[str, Any] | None, Edit.FIXED] = None
    """Keyword arguments that replace those of environment.kwargs in evaluations, such as a file of held-out data."""


class Code(Section):
    """The `code` section."""

    rules = (
        at_least_one("config_map", "pip"),
        Rule(
            "!has(self.pipSecretName) || has(self.pip)",
            lambda code: code.pip_secret_name is None or code.pip is not None,
            "pipSecretName names the index for pip, so set pip or remove it",
        ),
    )

    config_map: ObjectName | None = None
    """A ConfigMap of Python modules to put on every pod's import path, as it was when the job started."""
    pip: list[Annotated[str, Field(pattern=REQUIREMENT_PATTERN, max_length=256)]] | None = Field(
        None, min_length=1, max_length=MAX_REQUIREMENTS
    )
    """Packages to install in every pod, such as [minigrid==3.2.0]. Their versions are chosen once, at the first
    attempt. They cannot replace what the image has. A local run only checks that they are installed."""
    pip_secret_name: ObjectName | None = None
    """A Secret whose key indexUrl is the package index, with any credentials, and whose optional key ca.crt is its
    certificate authority. Default: the chart's jobDefaults.pip."""


class JobSpec(Section):
    """What to train, on which pods, and for how long."""

    rules = (
        Rule(
            "!has(self.stop.evaluationReturn) || has(self.evaluation)",
            lambda spec: spec.stop.evaluation_return is None or spec.evaluation is not None,
            "stop.evaluationReturn needs evaluations, so add evaluation: {everyEnvSteps: 50000}",
        ),
    )

    environment: Environment
    """What to train on, such as {id: CartPole-v1}."""
    algorithm: AlgorithmChoice
    """The algorithm and its settings, such as {ppo: {}}."""
    dataset: DatasetSpec | None = None
    """A Minari dataset. bc and iql train only on it, with no rollout pods. An algorithm with a replay buffer fills that
    from it first."""
    model: Model = Model()
    """The architecture of the policy and value networks."""
    policies: list[PolicySpec] | None = Field(None, min_length=1, max_length=MAX_POLICIES)
    """The policies of a multi-agent game. meanReturn, `stop` and the best snapshot follow the first trained one.
    Default: one policy for all agents."""
    self_play: SelfPlay | None = None
    """Train one side of each game against the latest weights or a snapshot from a pool. The sides take turns."""
    trial: Annotated[TrialSpec | None, Edit.LIVE] = None
    """An RLExperiment sets this in each of its jobs. Leave it out of your own."""
    rollout: Annotated[Rollout, Edit.REPLACES_ROLLOUT] = Rollout()
    """The pods that step environments."""
    learner: Annotated[LearnerSpec, Edit.RESTARTS] = LearnerSpec()
    """The pods that update the networks."""
    driver: Annotated[PodSettings, Edit.RESTARTS] = PodSettings()
    """The pod that coordinates the job, evaluates, stores checkpoints and serves metrics."""
    stop: Annotated[Stop, Edit.LIVE]
    """When the job ends, such as {envSteps: 1e6}. The first rule that is met ends it."""
    evaluation: Annotated[Evaluation | None, Edit.LIVE] = None
    """Evaluate snapshots of the policy during training, and keep the best one."""
    callbacks: Annotated[list[Factory], Edit.RESTARTS] = Field([], max_length=16)
    """Callbacks that run in the driver. Each factory is called as (**kwargs) and returns a callback, which is called
    with every report. A callback may return attributes to set on the training environments."""
    checkpoint: Annotated[CheckpointSpec, Edit.LIVE] = CheckpointSpec()
    """How often checkpoints are stored, and which one the job starts from."""
    storage: StorageSpec | None = None
    """Where a cluster keeps the run. Default: a new claim of the default StorageClass, which outlives the job."""
    code: Code | None = None
    """Your own modules and the packages that they need, on a cluster. A local run imports the modules beside the job
    file instead."""
    seed: int = Field(0, ge=0, le=2**32 - 1)
    """Seeds the weights, the exploration and every environment."""
    image: Annotated[ImageName | None, Edit.RESTARTS] = None
    """The trainer image for every role. Default: the chart's CPU image, or its CUDA image for pods with GPUs."""
    queue: Annotated[str | None, Edit.RESTARTS] = Field(None, pattern=DNS_NAME_PATTERN, max_length=63)
    """The Kueue LocalQueue or Volcano queue to wait in. Default: the job's label kueue.x-k8s.io/queue-name, or else
    the chart's jobDefaults.queue."""
    suspend: Annotated[bool, Edit.LIVE] = False
    """Store a checkpoint and free every pod. Set it back to false to resume."""
    backoff_limit: Annotated[int, Edit.LIVE] = Field(3, ge=0, le=1000)
    """How many times a crashed job is retried from its newest checkpoint. Evictions and edits do not count."""
    start_deadline_seconds: Annotated[int, Edit.LIVE] = Field(1800, ge=1, le=MAX_SECONDS)
    """Fail if an attempt has not begun training after this long, not counting time in a queue. Compiling, and copying
    out a checkpoint, may each take this long too."""
    placement_deadline_seconds: Annotated[int, Edit.LIVE] = Field(120, ge=1, le=MAX_SECONDS)
    """If the job has held a GPU for this long (or any node, if it uses no GPU) while the driver or a learner is not
    scheduled, free all its pods and try again. It waits at least 15 minutes for a node that an autoscaler is adding."""
    progress_deadline_seconds: Annotated[int, Edit.LIVE] = Field(1800, ge=5, le=MAX_SECONDS)
    """Fail the attempt if a rank takes this long over one step or update, or if the job makes no progress for this
    long."""
    active_deadline_seconds: Annotated[int | None, Edit.LIVE] = Field(None, ge=1, le=MAX_SECONDS)
    """Fail if the job has been active for this long, not counting time in a queue. Suspending resets the clock."""
    ttl_seconds_after_finished: Annotated[int | None, Edit.LIVE] = Field(None, ge=0, le=MAX_SECONDS)
    """Delete the job this long after it ends. Its stored run stays."""

    @model_validator(mode="before")
    @classmethod
    def _offline_jobs_have_no_rollout_pods(cls, data: Any) -> Any:
        """The API server fills in one replica, so that cannot be told from a job that sets none."""
        is_offline = value_at(data, "dataset") and any(
            value_at(data, f"algorithm.{name}") is not None for name in ("bc", "iql")
        )
        if (
            is_offline
            and isinstance(rollout := data.get("rollout") or {}, dict)
            and rollout.get("replicas") in (None, 1)
        ):
            return data | {"rollout": rollout | {"replicas": 0}}
        return data

    @property
    def is_offline(self) -> bool:
        """Whether the job trains only on its dataset, and uses its environment only for spaces and evaluations."""
        return self.dataset is not None and isinstance(self.algorithm.settings, OfflineSettings)

    @property
    def teacher(self) -> Player | None:
        return self.algorithm.bc.teacher if self.algorithm.bc else None

    @property
    def updates_between_evaluations(self) -> int | None:
        """It is None if evaluations go by environment steps, or if there are none."""
        if (settings := self.evaluation) is None:
            return None
        takes_default = self.is_offline and settings.every_env_steps == Evaluation().every_env_steps
        return settings.every_updates or (OFFLINE_EVALUATION_UPDATES if takes_default else None)

    def with_critic_warmup(self, env_steps: int | None) -> Self:
        """Return the job with that value for criticWarmupEnvSteps, unless it sets its own."""
        if env_steps is None or self.algorithm.settings.critic_warmup is not None:
            return self
        settings = self.algorithm.settings.model_copy(update={"critic_warmup_env_steps": env_steps})
        return self.model_copy(update={"algorithm": self.algorithm.model_copy(update={self.algorithm.name: settings})})

    @property
    def evaluation_seed(self) -> int:
        return self.seed if self.trial is None or self.trial.evaluation_seed is None else self.trial.evaluation_seed

    @property
    def requirements(self) -> list[str]:
        return (self.code and self.code.pip) or []

    def for_evaluation(self) -> Self:
        """Return the job with evaluation.environmentKwargs moved into its environment."""
        if self.evaluation is None or not (kwargs := self.evaluation.environment_kwargs):
            return self
        environment = self.environment.model_copy(update={"kwargs": self.environment.kwargs | kwargs})
        evaluation = self.evaluation.model_copy(update={"environment_kwargs": None})
        return self.model_copy(update={"environment": environment, "evaluation": evaluation})

    @property
    def all_policies(self) -> list[PolicySpec]:
        return self.policies or [PolicySpec(name=DEFAULT_POLICY, agents=["*"])]

    @property
    def trained_policies(self) -> dict[str, Self]:
        """Each trained policy by name, as the job that it would be if it were trained alone."""
        if self.policies is None and self.self_play is None:
            return {DEFAULT_POLICY: self}
        alone = self.model_copy(update={"policies": None, "self_play": None})
        return {
            each.name: alone.model_copy(update={"model": each.model.applied_to(self.model)}) if each.model else alone
            for each in self.all_policies
            if each.fixed is None
        }

    @property
    def opponents(self) -> list[Player]:
        """In self-play a policy would score the same against itself however good it is, so the default is random."""
        return (self.evaluation and self.evaluation.opponents) or ([RANDOM_PLAYER] if self.self_play else [])

    def players(self) -> dict[str, Player]:
        """Return each player that the job names, by its field's path below `spec`."""
        opponents = (self.evaluation and self.evaluation.opponents) or ()
        return {
            **{f"policies[{index}].fixed": each.fixed for index, each in enumerate(self.all_policies) if each.fixed},
            **{f"evaluation.opponents[{index}]": each for index, each in enumerate(opponents)},
            **({"algorithm.bc.teacher": self.teacher} if self.teacher else {}),
        }

    def source_runs(self) -> dict[str, SourceRun]:
        """Return each other run that the job reads, by its field's path below `spec`."""
        runs: dict[str, SourceRun | None] = {"checkpoint.resumeFrom": self.checkpoint.resume_from}
        runs |= {f"{field}.run": player.run for field, player in self.players().items()}
        return {field: run for field, run in runs.items() if run is not None}

    def multi_agent_field(self) -> str | None:
        """Return the path of a field that is set and that only a multi-agent game can use."""
        fields = {
            "policies": self.policies,
            "selfPlay": self.self_play,
            "evaluation.opponents": self.evaluation and self.evaluation.opponents,
            "model.critic.globalState": self.model.reads_global_state,
        }
        return next((path for path, value in fields.items() if value), None)

    def named_modules(self) -> dict[str, str]:
        """Return the module of each `module:callable`, by its field's path below `spec`."""
        environment, symmetry = self.environment, self.algorithm.ppo.symmetry if self.algorithm.ppo else None
        factories = {
            "model.encoder": self.model.encoder,
            "algorithm.custom": self.algorithm.custom,
            **{
                f"policies[{index}].model.encoder": each.model.encoder
                for index, each in enumerate(self.all_policies)
                if each.model
            },
            **{f"environment.wrappers[{index}]": each for index, each in enumerate(environment.wrappers)},
            **{f"callbacks[{index}]": each for index, each in enumerate(self.callbacks)},
        }
        paths = {
            "environment.id": environment.id,
            "environment.factory": environment.factory,
            "environment.vectorFactory": environment.vector_factory,
            "algorithm.ppo.symmetry.observations": symmetry.observations if symmetry else None,
            "algorithm.ppo.symmetry.actions": symmetry.actions if symmetry else None,
            **{f"{field}.factory": each.factory for field, each in factories.items() if each},
            **{f"{field}.factory": each.factory for field, each in self.players().items()},
        }
        return {field: path.partition(":")[0] for field, path in paths.items() if path and ":" in path}
