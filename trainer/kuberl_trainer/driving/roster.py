"""Keeps a working sampler in every rollout seat."""

from collections import Counter
from concurrent.futures import Future
from dataclasses import dataclass
from itertools import count
from time import monotonic

from kuberl_api.spec import JobSpec
from kuberl_trainer.driving.crew import Crew, Seating, Trace, with_trace
from kuberl_trainer.driving.restarts import Restarts
from kuberl_trainer.failures import ENVIRONMENT_ERROR, PROCESS_DIED, STALLED, RunError, run_error
from kuberl_trainer.members import Member, Seat
from kuberl_trainer.spaces import Spaces

_INQUEST_SECONDS = 120


@dataclass
class _Post:
    key: int
    member: Member
    envs: int
    starting: Future[Spaces] | None
    since: float
    inquest: tuple[RunError, Future[Trace]] | None = None


class Roster:
    def __init__(self, crew: Crew, seating: Seating, restarts: Restarts, first_step: int) -> None:
        self._crew, self._seating, self._restarts, self._first_step = crew, seating, restarts, first_step
        self._posts: dict[Seat, _Post] = {}
        self._keys, self._lives = count(), Counter[int]()
        self.spaces: Spaces | None = None
        self.resumed_spaces: Spaces | None = None
        """Those of the checkpoint, whose order of parts the job keeps. Otherwise the first copy's order holds."""

    def working(self) -> dict[int, Member]:
        posts = sorted(self._posts.values(), key=lambda post: post.member.seat.number)
        return {post.key: post.member for post in posts if post.starting is None and post.inquest is None}

    @property
    def changing(self) -> bool:
        return len(self.working()) < len(self._posts)

    def tend(self, spec: JobSpec) -> None:
        seats = dict.fromkeys(self._seating.seats("rollout", spec))
        for seat, post in list(self._posts.items()):
            if seat not in seats or post.envs != spec.rollout.envs_per_worker:
                self._dismiss(post)
            elif post.inquest is not None:
                self._conclude(post, *post.inquest, spec)
            elif post.starting is not None:
                self._greet(post, post.starting, spec)
        for seat in seats:
            if seat not in self._posts:
                self._hire(seat, spec)

    def report(self, key: int, error: RunError, spec: JobSpec) -> None:
        for post in list(self._posts.values()):
            if post.key == key and post.inquest is None:
                self._fail(post, error, spec)

    def agree_on(self, spaces: Spaces) -> None:
        spaces = spaces.in_order_of(self.spaces or self.resumed_spaces)
        if self.spaces not in (None, spaces):
            assert self.spaces is not None
            message = f"Its spaces differ between copies: {self.spaces.summary()}, but also {spaces.summary()}."
            raise run_error(ENVIRONMENT_ERROR, message)
        self.spaces = spaces

    def _hire(self, seat: Seat, spec: JobSpec) -> None:
        member = self._crew.hire(seat)
        starting = member.call("start", spec, (self._first_step, self._lives[seat.number]))
        self._lives[seat.number] += 1
        self._posts[seat] = _Post(next(self._keys), member, spec.rollout.envs_per_worker, starting, monotonic())

    def _greet(self, post: _Post, starting: Future[Spaces], spec: JobSpec) -> None:
        try:
            if starting.done():
                self.agree_on(starting.result())
                in_order = starting.result() == self.spaces
                post.starting = None if in_order else post.member.call("arrange_like", self.spaces)
            elif monotonic() - post.since > (deadline := spec.start_deadline_seconds):
                message = f"The worker did not start within startDeadlineSeconds ({deadline})."
                raise run_error(STALLED, message, retryable=True)
        except RunError as error:
            self._fail(post, error.at(**post.member.seat.place), spec)

    def _fail(self, post: _Post, error: RunError, spec: JobSpec) -> None:
        if error.reason in (PROCESS_DIED, STALLED):
            post.inquest, post.since = (error, self._crew.examine(post.member.seat)), monotonic()
        else:
            self._dismiss(post)
            self._restarts.spend(error, spec.rollout.max_restarts, monotonic())

    def _conclude(self, post: _Post, error: RunError, examination: Future[Trace], spec: JobSpec) -> None:
        """A worker that went down with its pod is not at fault, and its seat soon goes too."""
        answered = examination.done() and examination.exception() is None
        if answered or monotonic() - post.since > _INQUEST_SECONDS:
            self._dismiss(post)
            traced = with_trace(error, examination.result()) if answered else error
            self._restarts.spend(traced, spec.rollout.max_restarts, monotonic())

    def _dismiss(self, post: _Post) -> None:
        del self._posts[post.member.seat]
        self._crew.dismiss(post.member)
