"""What the spec of every algorithm provides."""

from abc import abstractmethod
from typing import ClassVar

from kuberl_api.base import Section
from kuberl_api.sizes import Layout, Sizes


class AlgorithmSettings(Section):
    unused_model_fields: ClassVar[tuple[str, ...]] = ()
    """Those of `spec.model` that this algorithm has no use for. Setting one is refused rather than ignored."""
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

    @abstractmethod
    def sizes(self, layout: Layout, path: str) -> Sizes:
        """Derive every size for this layout, or refuse the field below `path` that cannot work."""

    def budget_notes(self, env_steps: int | None) -> list[str]:
        return []

    def needs_budget(self) -> str | None:
        """The field, if any, whose schedule runs to the job's budget of steps or updates."""
        fields = type(self).model_fields
        falling = (name for name, value in self if name.endswith("_schedule") and value in ("linear", "cosine"))
        return next((fields[name].alias for name in falling), None)
