"""`decide` under random edits, pod events, stale reads and crashes between writes."""

import json
from copy import deepcopy
from datetime import timedelta

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from kuberl_operator.decide import decide
from kuberl_operator.decision import ReleasePods
from kuberl_operator.observed import KUEUE_FINALIZER, Job, Pod
from tests.unit.operator.world import World, place_of

EDITS = [
    *({"suspend": value} for value in (True, False)),
    *({"image": f"trainer:{tag}"} for tag in (1, 2)),
    *({"learner": {"replicas": count}} for count in (1, 2)),
    *({"rollout": {"replicas": count}} for count in (0, 1, 3)),
    {"rollout": {"replicas": 2, "envsPerWorker": 4}},
    {"rollout": {"autoscale": {"minReplicas": 2, "maxReplicas": 3}}},
    {"driver": {"podTemplate": {"spec": {"hostPID": True}}}},
    {"driver": {}},
    {"activeDeadlineSeconds": 500},
]
OUTCOMES = [{"phase": "Succeeded"}, {"phase": "Suspended"}, {"phase": "Failed"}, {"phase": "Failed", "retryable": True}]


class Operator(RuleBasedStateMachine):
    @initialize(system=st.sampled_from(["none", "kueue", "volcano"]))
    def create(self, system):
        queue = {} if system == "none" else {"queue": "research"}
        self.world = World(chart={"scheduling": {"system": system}}, backoffLimit=2, **queue)
        self.system, self.views, self.ending, self.attempt = system, [], None, 0

    def live_pods(self):
        return [place for place, pod in self.world.pods.items() if Pod(pod).active]

    def change_job(self, **parts):
        job = self.world.job
        version = str(int(job["metadata"]["resourceVersion"]) + 1)
        self.world.job = (
            job | parts | {"metadata": job["metadata"] | parts.get("metadata", {}) | {"resourceVersion": version}}
        )

    @rule(lag=st.sampled_from([0, 0, 1, 3]), crash_after=st.sampled_from([None, None, None, 0, 1, 2, 5]))
    def make_a_pass(self, lag, crash_after):
        self.reconcile(lag, crash_after)

    def reconcile(self, lag=0, crash_after=None):
        """Run one pass, as the reconciler does. Return whether anything was written."""
        world = self.world
        self.views = [*self.views[-3:], deepcopy((world.job, world.pods))]
        manifest, pods = self.views[max(-1 - lag, -len(self.views))]
        job = Job.read(manifest)
        decision = decide(job, list(map(Pod, pods.values())), world.report, world.now, world.settings)
        if lag and not decision.is_safe_on_stale_data(job.status):
            return self.reconcile(0, crash_after)
        if changed := decision.status != job.status:
            if job.resource_version != world.job["metadata"]["resourceVersion"]:
                return True  # a conflict
            self.change_job(status=json.loads(json.dumps(decision.status.to_dict())))
        for write in decision.writes[:crash_after]:
            self.perform(write)
            self.one_attempt_lives()
        return changed or bool(decision.writes)

    def perform(self, write):
        world, known = self.world, set(self.world.pods)
        if isinstance(write, ReleasePods):
            for name, _ in write.pods:
                world.pods[place_of(name)]["metadata"]["finalizers"] = []
        world.perform(write)
        if (new := world.pods.keys() - known) and self.system == "kueue":
            world.gate(*new)

    @rule(edit=st.sampled_from(EDITS))
    def edit(self, edit):
        job = self.world.job
        self.change_job(spec=job["spec"] | edit, metadata={"generation": job["metadata"]["generation"] + 1})

    @rule(seconds=st.sampled_from([1, 15, 130, 700]))
    def wait(self, seconds):
        self.world.now += timedelta(seconds=seconds)

    @precondition(live_pods)
    @rule(data=st.data(), event=st.sampled_from(["start", "place", "delete", "vanish", "crash", "preempt", "end"]))
    def befall(self, data, event):
        world = self.world
        place = data.draw(st.sampled_from(self.live_pods()))
        if event in ("crash", "end", "preempt"):
            world.start(place)
            outcome = (
                data.draw(st.sampled_from(OUTCOMES)) | {"attempt": int(place.split("-")[0])} if event == "end" else None
            )
            world.exit(place, int(event != "end"), report=outcome if "driver" in place else None)
        action = {
            "start": world.start,
            "place": world.place,
            "delete": world.delete,
            "vanish": world.reap,
            "preempt": world.disrupt,
        }
        action.get(event, lambda _: None)(place)

    @rule()
    def all_is_well(self):
        """Deleted pods go, the others start, and a driver that runs says that it trains."""
        world = self.world
        for place in world.deleting():
            pod = world.pods[place]
            if not (Pod(pod).group and KUEUE_FINALIZER in pod["metadata"].get("finalizers", [])):
                world.reap(place)
        for place in self.live_pods():
            world.start(place)
        if f"{world.status.attempt}-driver-0" in self.live_pods():
            world.say(envSteps=1000)

    @invariant()
    def one_attempt_lives(self):
        assert len({place.split("-")[0] for place in self.live_pods()}) <= 1

    @invariant()
    def nothing_goes_back(self):
        status = self.world.status
        assert status.attempt >= self.attempt
        assert self.ending in (None, (status.phase, status.reason, status.attempt, status.completion_time))
        self.attempt = status.attempt
        if status.finished:
            assert status.current_attempt is None
            self.ending = status.phase, status.reason, status.attempt, status.completion_time

    def teardown(self):
        """With no more faults, the job settles with exactly the pods that its status calls for."""
        if not hasattr(self, "world"):
            return
        quiet = 0
        for _ in range(100):
            self.all_is_well()
            self.wait(20)
            current = self.world.status.current_attempt
            pausing = current and current.start_time > self.world.now
            quiet = 0 if self.reconcile() or pausing else quiet + 1
            self.nothing_goes_back()
            if quiet == 3:
                break
        status = self.world.status
        assert quiet == 3, status
        wanted = 0 if status.finished or status.phase == "Suspended" else 1 + status.plan.ranks + status.plan.workers
        assert len(self.world.pods) == len(self.live_pods()) == wanted
        assert status.phase != "Pending"
        assert sum(self.world.condition(kind) == "True" for kind in ("Ready", "Stalled")) == 1


TestOperator = Operator.TestCase
TestOperator.settings = settings(
    max_examples=120, stateful_step_count=60, deadline=None, derandomize=True, database=None
)
