"""What each rank is told before a stretch of training."""

from kuberl_api.plan import Plan
from kuberl_api.sizes import workers_of_rank
from kuberl_api.spec import JobSpec
from kuberl_trainer.members import Member
from kuberl_trainer.messages import Attributes, Goal

ADVANCE_SECONDS = 0.5


class Goals:
    def __init__(self) -> None:
        self.worker_keys: list[int] = []
        """Those that the ranks were last given."""
        self.ranks_sample = False

    def next(
        self, spec: JobSpec, plan: Plan, working: dict[int, Member], attributes: Attributes, *pauses: int | None
    ) -> list[Goal]:
        """`pauses` are counts of environment steps at which the driver wants the ranks back."""
        # Scaled up from none, the ranks go on sampling until a worker can take over.
        self.ranks_sample = not plan.workers or (self.ranks_sample and not working)
        changed, self.worker_keys = list(working) != self.worker_keys, list(working)
        until = min((steps for steps in (spec.stop.env_steps, *pauses) if steps is not None), default=None)
        shares = [workers_of_rank(self.worker_keys, rank, plan.ranks) for rank in range(plan.ranks)]
        workers = [{key: working[key] for key in share} if changed else None for share in shares]
        return [
            Goal(spec, ADVANCE_SECONDS, until, plan.fragment_length, own, self.ranks_sample, attributes)
            for own in workers
        ]
