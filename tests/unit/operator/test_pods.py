import pytest

from kuberl_operator.decision import AnnotatePod, Create, DeletePod
from kuberl_operator.policies.pods import MOST_WRITES
from tests.unit.operator.world import World, place_of


def created(decision):
    manifests = [write.manifest for write in decision.writes if isinstance(write, Create)]
    return [place_of(manifest["metadata"]["name"]) for manifest in manifests if manifest["kind"] == "Pod"]


def test_two_passes_over_a_stale_empty_list_ask_for_the_same_four_pods():
    world = World(rollout={"replicas": 2})
    first = world.step()
    world.pods = {}
    second = world.step()
    assert created(first) == created(second) == ["1-driver-0", "1-learner-0", "1-rollout-0", "1-rollout-1"]
    assert second.status.attempt == 1


def test_what_pods_need_is_made_before_them():
    kinds = [write.manifest["kind"] for write in World(code={"configMap": "mine"}).step().writes]
    assert kinds == ["ConfigMap", "PersistentVolumeClaim", "NetworkPolicy", "Service", "Secret", "Pod", "Pod", "Pod"]


def test_a_job_with_storage_gets_no_claim():
    decision = World(storage={"claimName": "runs"}).step()
    assert "PersistentVolumeClaim" not in [write.manifest["kind"] for write in decision.writes]
    assert (decision.status.claim_name, decision.status.run_directory) == ("runs", "team/job-0123abcd")


def test_scaling_down_tells_the_driver_and_then_takes_the_highest_indices():
    world = World.training(rollout={"replicas": 12})
    told, *deleted = world.edit(rollout={"replicas": 9}).writes
    assert isinstance(told, AnnotatePod)
    assert [(type(write), place_of(write.name)) for write in deleted] == [
        (DeletePod, f"1-rollout-{index}") for index in (11, 10, 9)
    ]


def test_scaling_to_and_from_zero_keeps_the_attempt():
    world = World.training()
    world.edit(rollout={"replicas": 0})
    assert world.step().status.rollout.replicas == 0
    assert created(world.edit(rollout={"replicas": 2})) == ["1-rollout-1"]  # the other name is still taken
    world.reap()
    assert created(world.step()) == ["1-rollout-0"]
    status = world.step().status
    assert (status.attempt, status.rollout.replicas, status.rollout.ready, status.plan.workers) == (1, 2, 0, 2)


def test_a_crashed_rollout_pod_is_replaced_alone_after_a_pause():
    world = World.training()
    world.exit("1-rollout-0", 137, "OOMKilled")
    assert world.step(9).writes == ()
    assert "OOMKilled" in world.status.message
    world.step(1)
    assert (world.deleting(), world.events[-1].reason) == (["1-rollout-0"], "RolloutPodLost")
    world.reap()
    assert created(world.step()) == ["1-rollout-0"]


@pytest.mark.parametrize("kind", ["Service", "NetworkPolicy"])
def test_a_lost_service_or_policy_is_made_again_and_no_pod_is_touched(kind):
    decision = World.training().step(lost={kind})
    assert ([write.manifest["kind"] for write in decision.writes], decision.status.attempt) == ([kind], 1)


def test_a_lost_token_is_made_again_only_once_the_old_driver_has_gone():
    world = World.training(backoffLimit=0)
    decision = world.step(lost={"Secret"})
    assert {type(write) for write in decision.writes} == {DeletePod}
    assert (world.status.current_attempt.cause, world.status.failed_attempts) == ("TokenLost", 0)
    world.reap()
    assert [write.manifest["kind"] for write in world.step().writes][-4:] == ["Secret", "Pod", "Pod", "Pod"]
    assert list(world.pods) == ["2-driver-0", "2-learner-0", "2-rollout-0"]


def test_a_lost_token_does_not_undo_a_success():
    world = World.training()
    world.exit("1-driver-0", 0, report={"phase": "Succeeded"})
    assert world.step(lost={"Secret"}).status.phase == "Succeeded"


def test_a_large_job_is_made_over_several_passes():
    world = World(rollout={"replicas": MOST_WRITES + 8})
    assert [len(created(world.step())) for _ in range(3)] == [MOST_WRITES, 10, 0]
