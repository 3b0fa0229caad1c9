"""How namespaces share the workers."""

import asyncio
import random
from collections import Counter
from contextlib import asynccontextmanager

import pytest

from trainingrun.controller.workqueue import WORKERS, WorkQueue


class Turns:
    """Each turn lasts until the test ends it, and only the test moves the clock."""

    def __init__(self):
        self.queue, self.open, self.started, self.now = WorkQueue(), {}, [], 0
        self.hold = True
        asyncio.get_running_loop().time = lambda: self.now

    async def handle(self, key):
        assert key not in self.open
        self.started.append(key)
        if not self.hold:
            return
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


def test_a_namespace_whose_requests_hang_leaves_a_worker_for_another():
    async def scenario():
        async with working() as turns:
            await turns.wake(stuck=100)
            turns.now += 10
            assert await turns.shares() == {"stuck": WORKERS - 1}
            assert (await turns.wake(quiet=1))["quiet"] == 1

    asyncio.run(scenario())


@pytest.mark.parametrize("error", [None, RuntimeError("a turn that fails")])
def test_a_burst_holds_back_while_another_namespace_is_served(error):
    async def scenario():
        async with working() as turns:
            await turns.wake(busy=100)
            await turns.wake(quiet=1)
            assert await turns.end("busy") == {"busy": 2, "quiet": 1}
            assert (await turns.end("quiet", error)).total() >= WORKERS - 1

    asyncio.run(scenario())


def test_a_slow_turn_stops_holding_other_namespaces_back():
    async def scenario():
        async with working() as turns:
            await turns.wake(slow=1)
            assert await turns.wake(busy=100) == {"slow": 1, "busy": 2}
            turns.now += 2
            assert await turns.shares() == {"slow": 1, "busy": WORKERS - 2}

    asyncio.run(scenario())


def test_turns_without_io_do_not_go_one_to_a_round_of_the_loop():
    async def scenario():
        async with working() as turns:
            turns.hold = False
            await turns.shares()  # the workers are all waiting
            await turns.wake(resting=500)
            assert len(turns.started) == 500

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
                turns.now += chance.choice([0, 0, 2])
                await turns.end(chance.choice("abc"))
            while turns.open:
                await turns.end(chance.choice(list(turns.open))[0])
        assert [key for key, since in woken.items() if key not in turns.started[since:]] == []
        assert turns.queue.errors == 0

    asyncio.run(scenario())


def test_book_keeping_waits_for_the_backlog_but_not_for_ever():
    async def scenario():
        async with working() as turns:
            await turns.wake(burst=60)
            first, second = list(turns.open)[:2]
            turns.queue.wake_when_idle(first)
            await turns.end("burst")
            turns.now += 30
            await turns.shares()
            assert len(turns.queue.ready) == 60 - len(turns.started) + 1
            turns.queue.wake_when_idle(second)
            turns.hold = False
            await turns.end("burst"), await turns.shares()
            assert turns.started[60:] == [first, second]

    asyncio.run(scenario())
