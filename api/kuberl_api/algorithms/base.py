"""The base class of every algorithm's settings."""

from abc import abstractmethod
from typing import ClassVar

from kuberl_api.base import Edit, Section
from kuberl_api.sizes import Layout, Sizes

ACTOR, SQUASHED_ACTOR = "PPO's", "SAC's"
"""The policy networks that several algorithms have, so that `weightsOnly` can pass between them."""


class AlgorithmSettings(Section):
    """An algorithm's section of the job. A subclass adds its fields, and derives its batch sizes in `sizes`."""

    unused_model_fields: ClassVar[tuple[str, ...]] = ()
    """The fields of `spec.model` that this algorithm does not use. Setting one is refused rather than ignored."""
    model_advice: ClassVar[str] = "Remove it, or use ppo."
    network_fields: ClassVar[tuple[str, ...]] = ()
    """The settings that change the networks' shapes, and so must match a checkpoint's."""
    replay_fields: ClassVar[tuple[str, ...]] = ()
    """The settings that stored replay depends on. If one changes, `resumeFrom` leaves the replay behind."""

    @property
    def replay_capacity(self) -> int:
        return 0

    @property
    def stores_replay(self) -> bool:
        return False

    @property
    def reads_datasets(self) -> bool:
        return False

    def policy_network(self, has_bounded_actions: bool) -> str | None:
        """Return which of the shared networks the policy is, if any."""
        return None

    @property
    def critic_warmup(self) -> int | None:
        """The value of criticWarmupEnvSteps, in an algorithm that has it."""
        return getattr(self, "critic_warmup_env_steps", None)

    def default_critic_warmup(self, batch_size: int) -> int | None:
        """Return criticWarmupEnvSteps for a job that starts from another algorithm's policy."""
        return None

    @property
    def live_values(self) -> dict[str, float]:
        """The settings that may be edited while a job runs, by their names in a job file."""
        fields = type(self).model_fields.items()
        return {field.alias or name: getattr(self, name) for name, field in fields if Edit.LIVE in field.metadata}

    @abstractmethod
    def sizes(self, layout: Layout, path: str) -> Sizes:
        """Return the batch sizes for this layout. Raise InvalidSpec, naming a field below `path`, if none can work."""

    def budget_notes(self, env_steps: int | None) -> list[str]:
        return []

    def needs_budget(self) -> str | None:
        """Return the name of a schedule field that needs stop.envSteps or stop.updates, if there is one."""
        fields = type(self).model_fields
        falling = (name for name, value in self if name.endswith("_schedule") and value in ("linear", "cosine"))
        return next((fields[name].alias for name in falling), None)
