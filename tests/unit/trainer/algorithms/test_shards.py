"""Whatever the sizes, a job either trains with equal shards or is refused with sizes that work."""

import re
from threading import Lock

from hypothesis import example, given, settings
from hypothesis import strategies as st

from kuberl_api.errors import InvalidSpec
from kuberl_api.plan import make_plan
from kuberl_api.sizes import workers_of_rank
from kuberl_trainer.common.messages import WorkerApi
from kuberl_trainer.common.rpc import Slot
from kuberl_trainer.learner.collectors import RemoteCollector
from kuberl_trainer.learner.loop import TrainingLoop
from kuberl_trainer.local.serial import SerialHandle
from tests.jobs import TOYS, build_algorithm, job
from tests.threads import group_of, together


class SharedWorker(SerialHandle):
    lock = Lock()

    def call(self, *args):
        with self.lock:
            return super().call(*args)


def spec_of(name, sizes, workers, envs, ranks, recurrent):
    return job(
        environment={"factory": "known:Chain"},
        algorithm={name: sizes | ({} if name == "impala" else {"epochs": 1})},
        model={"hidden": [], **({"recurrent": {"size": 2}} if recurrent else {})},
        rollout={"replicas": workers, "envsPerWorker": envs},
        learner={"ranksPerPod": ranks},
    ).spec


def accepted_sizes(name, sizes, *layout):
    """These sizes, or every way out that their refusal offers."""
    try:
        make_plan(spec_of(name, sizes, *layout))
    except InvalidSpec as refusal:
        field, offers = re.fullmatch(r"spec\.algorithm\.\w+\.(\w+): .* Use ([\d or]+)\.", str(refusal)).groups()
        mended = [sizes | {field: int(offer)} for offer in offers.split(" or ")]
        for each in mended:
            alone = {key: value for key, value in each.items() if key != "minibatchSize" or field == key}
            assert getattr(make_plan(spec_of(name, alone, *layout)), field[:-4] + "_size") == each[field]
        return accepted_sizes(name, mended[0], *layout)
    return sizes


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(
    name=st.sampled_from(["ppo", "appo", "impala"]),
    sizes=st.fixed_dictionaries(
        {"batchSize": st.integers(1, 300)},
        optional={"fragmentLength": st.integers(1, 40), "minibatchSize": st.integers(8, 300)},
    ),
    workers=st.integers(1, 7),
    envs=st.integers(1, 6),
    ranks=st.integers(1, 4),
    recurrent=st.booleans(),
)
@example(name="ppo", sizes={"batchSize": 4000, "fragmentLength": 200}, workers=7, envs=1, ranks=1, recurrent=False)
@example("ppo", {"batchSize": 65, "fragmentLength": 65, "minibatchSize": 64}, 1, 1, 1, False)
@example("impala", {"batchSize": 512, "fragmentLength": 50}, 16, 1, 2, False)
def test_every_plan_trains_with_equal_shards(name, sizes, workers, envs, ranks, recurrent):
    sizes = {key: value for key, value in sizes.items() if (name, key) != ("impala", "minibatchSize")}
    spec = spec_of(name, accepted_sizes(name, sizes, workers, envs, ranks, recurrent), workers, envs, ranks, recurrent)
    plan = make_plan(spec)
    members = {key: SharedWorker(Slot("rollout", key, code_path=str(TOYS))) for key in range(workers)}
    (spaces,) = {member.call(WorkerApi.start, spec, (0, 0)).result() for member in members.values()}
    algorithms = [build_algorithm(spec, spaces, collectives) for collectives in group_of(ranks)]

    def train(rank):
        collector = RemoteCollector(algorithms[rank])
        collector.envs_per_worker = envs
        collector.set_workers({key: members[key] for key in workers_of_rank(list(members), rank, ranks)})
        return TrainingLoop(algorithms[rank]).advance(collector, 60, env_steps=plan.batch_size)

    advances = together(train, range(ranks))
    assert {(each.env_steps, each.updates) for each in advances} == {
        (plan.batch_size, plan.batch_size // plan.minibatch_size)
    }
    assert [algorithm.steps_used for algorithm in algorithms] == [plan.batch_size // ranks] * ranks
    assert plan.batch_size // ranks % plan.fragment_length == 0
