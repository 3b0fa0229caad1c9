"""How namespaces share the workers."""

import asyncio
import random
from collections import Counter
from contextlib import asynccontextmanager

import pytest

from trainingrun.controller.leading import WORKERS
from trainingrun.controller.workqueue import WorkQueue


class Turns:
    """Each turn lasts until the test ends it."""

    def __init__(self):
        self.queue, self.open, self.started = WorkQueue(), {}, []

    async def handle(self, key):
        assert key not in self.open
        self.started.append(key)
        self.open[key] = asyncio.Future()
        try:
            await self.open[key]
        finally:
            del self.open[key]

    async def shares(self):
        """Once no worker can move. Nothing here does I/O, so that takes a fixed number of the loop's rounds."""
        for _ in range(4 * WORKERS):
            await asyncio.sleep(0)
        return Counter(namespace for namespace, _ in self.open)

    async def wake(self, **counts):
        for namespace, count in counts.items():
            for index in range(count):
                self.queue.wake((namespace, str(index)))
        return await self.shares()

    async def end(self, namespace, error=None):
        for key, turn in self.open.items():
            if key[0] == namespace:
                turn.set_exception(error) if error else turn.set_result(None)
        return await self.shares()


@asynccontextmanager
async def working():
    turns = Turns()
    async with asyncio.TaskGroup() as tasks:
        workers = [tasks.create_task(turns.queue.work(turns.handle)) for _ in range(WORKERS)]
        yield turns
        for worker in workers:
            worker.cancel()


@pytest.mark.parametrize("stuck", [{"a": 100}, {"a": 100, "b": 100, "c": 100}])
def test_namespaces_whose_requests_hang_leave_a_worker_for_another(stuck):
    async def scenario():
        async with working() as turns:
            assert (await turns.wake(**stuck)).total() == WORKERS - 1
            assert (await turns.wake(quiet=1))["quiet"] == 1

    asyncio.run(scenario())


@pytest.mark.parametrize("error", [None, RuntimeError("a turn that fails")])
def test_a_burst_holds_back_for_as_long_as_another_namespace_is_served(error):
    async def scenario():
        async with working() as turns:
            await turns.wake(busy=100)
            await turns.wake(quiet=1)
            assert await turns.end("busy") == {"busy": 2, "quiet": 1}
            assert (await turns.end("quiet", error)).total() >= WORKERS - 1

    asyncio.run(scenario())


def test_two_bursts_share_the_workers_evenly():
    async def scenario():
        async with working() as turns:
            await turns.wake(a=100)
            await turns.wake(b=100)
            assert sorted((await turns.end("a")).values()) == [7, 8]

    asyncio.run(scenario())


@pytest.mark.parametrize("seed", range(10))
def test_every_wake_is_followed_by_a_turn(seed):
    async def scenario():
        chance, woken = random.Random(seed), {}
        async with working() as turns:
            for _ in range(60):
                for _ in range(chance.choice([0, 1, 20])):
                    key = chance.choice("aaabbc"), str(chance.randrange(30))
                    woken[key] = len(turns.started)
                    turns.queue.wake(key)
                await turns.end(chance.choice("abc"))
            while turns.open:
                await turns.end(chance.choice(list(turns.open))[0])
        assert [key for key, since in woken.items() if key not in turns.started[since:]] == []
        assert turns.queue.errors == 0

    asyncio.run(scenario())
