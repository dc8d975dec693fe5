import asyncio

from kuberl_operator.observed import Key
from kuberl_operator.workqueue import WorkQueue


def calls_until(count, handle, keys):
    """Runs a queue with four workers until it has finished `count` calls and had time for more. Returns their keys."""
    calls = []

    async def scenario():
        enough = asyncio.Event()

        async def recorded(key):
            try:
                return await handle(queue, key, calls.count(key))
            finally:
                calls.append(key)
                if len(calls) >= count:
                    enough.set()

        queue = WorkQueue(recorded, first_retry_seconds=0.001)
        for key in keys:
            queue.add(key)
        workers = [asyncio.create_task(queue.work()) for _ in range(4)]
        await asyncio.wait_for(enough.wait(), 10)
        await asyncio.sleep(0.05)
        assert not any(worker.done() for worker in workers)

    asyncio.run(scenario())
    return calls


def test_a_key_added_often_is_handled_once():
    async def handle(queue, key, earlier):
        return None

    assert calls_until(2, handle, "aabab") == ["a", "b"]


def test_a_key_added_while_it_is_handled_runs_again_afterwards():
    seen = []

    async def handle(queue, key, earlier):
        seen.append(earlier)
        if len(seen) == 1:
            queue.add(key)
            queue.add(key)
            await asyncio.sleep(0.01)

    assert (calls_until(2, handle, "a"), seen) == (["a", "a"], [0, 1])


def test_a_failing_key_is_retried_and_holds_up_no_other():
    async def handle(queue, key, earlier):
        if key.name == "a" and earlier < 2:
            raise RuntimeError

    assert [key.name for key in calls_until(4, handle, [Key("team", name) for name in "ab"])] == ["a", "b", "a", "a"]


def test_a_key_comes_back_when_it_asks_to():
    async def handle(queue, key, earlier):
        return 0.001 if earlier < 2 else None

    assert calls_until(3, handle, "a") == ["a"] * 3


def test_an_urgent_key_goes_first():
    async def handle(queue, key, earlier):
        if key == "a":
            queue.add("b")
            queue.add("c", urgent=True)

    assert calls_until(3, handle, "a") == ["a", "c", "b"]
