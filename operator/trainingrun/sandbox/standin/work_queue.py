"""A controller's work queue: one pass at a time for each key, and a back-off after a failed one."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from trainingrun.sandbox.kube import SandboxApiError

WORKERS = 4
Key = TypeVar("Key", bound=Hashable)

log = logging.getLogger(__name__)


class RetryQueue(Generic[Key]):
    def __init__(self, reconcile: Callable[[Key], Awaitable[None]]) -> None:
        self._reconcile = reconcile
        self._queue: asyncio.Queue[Key] = asyncio.Queue()
        self._wanted: set[Key] = set()
        self._busy: set[Key] = set()
        self._failures: Counter[Key] = Counter()

    def add(self, key: Key) -> None:
        if key not in self._wanted and key not in self._busy:
            self._queue.put_nowait(key)
        self._wanted.add(key)

    async def run(self) -> None:
        await asyncio.gather(*(self._work() for _ in range(WORKERS)))

    async def _work(self) -> None:
        while True:
            key = await self._queue.get()
            self._wanted.discard(key)
            self._busy.add(key)
            try:
                await self._reconcile(key)
                del self._failures[key]
            except Exception as error:
                log.warning("%s: %s", key, error, exc_info=not isinstance(error, SandboxApiError))
                # The real back-off, so that lifting a quota does not wake a job here either.
                delay = min(0.005 * 2 ** min(self._failures[key], 20), 1000)
                self._failures[key] += 1
                asyncio.get_running_loop().call_later(delay, self.add, key)
            self._busy.discard(key)
            if key in self._wanted:
                self._queue.put_nowait(key)
