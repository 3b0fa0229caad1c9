"""The work queue: level-triggered, without duplicates, and fair between namespaces.

A key is handled by one worker at a time. One that is woken while being handled is handled again.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable

from trainingrun.controller.kube import RUNS, ApiError, Kind
from trainingrun.controller.object_cache import Key

log = logging.getLogger(__name__)

WORKERS = 16
_SLOW_RECONCILE = 1.0
_LONGEST_DEFERRAL = 30.0
_FIRST_RETRY = 0.1
_LAST_RETRY = 30.0


class FairSet:
    """First in, first out within a namespace; namespaces take turns."""

    def __init__(self) -> None:
        self._waiting: dict[str, dict[Key, None]] = {}
        self._changed = asyncio.Event()
        # Held by the first of those who wait, so that a change wakes one task and not all.
        self._front = asyncio.Lock()

    def __len__(self) -> int:
        return sum(map(len, self._waiting.values()))

    def add(self, key: Key) -> None:
        if key not in (keys := self._waiting.setdefault(key[0], {})):
            keys[key] = None
            self.look_again()

    def look_again(self) -> None:
        self._changed.set()

    async def pop(self, may_go: Callable[[str], bool] = lambda _: True) -> Key:
        """A namespace that may not go keeps its place. Call `look_again` when the answer may have changed."""
        # The lock changes hands once in a round of the loop, so only a task that must wait takes it.
        if (namespace := next(filter(may_go, self._waiting), None)) is None:
            async with self._front:
                while (namespace := next(filter(may_go, self._waiting), None)) is None:
                    self._changed.clear()
                    await self._changed.wait()
        keys = self._waiting.pop(namespace)
        del keys[key := next(iter(keys))]
        if keys:
            self._waiting[namespace] = keys
        return key


class WorkQueue:
    def __init__(self, kind: Kind = RUNS) -> None:
        self._kind = kind
        self.ready = FairSet()
        self.errors = 0
        self.handled = 0
        # Keys being handled, and whether they were woken meanwhile.
        self._busy: dict[Key, bool] = {}
        # Those whose reconcile is not yet slow, and the timer that will say that it is.
        self._recent: dict[Key, asyncio.TimerHandle] = {}
        self._timers: dict[Key, asyncio.TimerHandle] = {}
        self._failures: dict[Key, int] = {}
        # Keys that wait until no other does, and the timer that ends that wait.
        self._unhurried: dict[Key, asyncio.TimerHandle] = {}

    @property
    def busy_workers(self) -> int:
        return len(self._busy)

    def wake(self, key: Key) -> None:
        if key in self._busy:
            self._busy[key] = True
        else:
            self.ready.add(key)

    def wake_when_idle(self, key: Key) -> None:
        """For book-keeping, from within the key's own reconcile. Any other reason to reconcile it does that too."""
        if key not in self._unhurried:
            self._unhurried[key] = asyncio.get_running_loop().call_later(_LONGEST_DEFERRAL, self.wake, key)

    def _take_unhurried(self) -> None:
        if not self.ready and (key := next((key for key in self._unhurried if key not in self._busy), None)):
            self.ready.add(key)

    def _may_go(self, namespace: str) -> bool:
        """The last worker is for a namespace that has none, and none gets more than one ahead of another.

        Taking turns is not enough: a burst's requests would slow the API server for the others' too.
        Nobody holds back for a slow reconcile, or one hanging request would throttle every other namespace.
        """
        shares = Counter(key[0] for key in self._busy)
        own = shares[namespace]
        ahead = any(own > shares[other] for other, _ in self._recent)
        return own == 0 or (len(self._busy) < WORKERS - 1 and not ahead)

    def _stop_yielding_to(self, key: Key) -> None:
        if timer := self._recent.pop(key, None):
            timer.cancel()
        self.ready.look_again()

    async def work(self, handle: Callable[[Key], Awaitable[float | None]]) -> None:
        """`handle` returns the seconds after which to be called again, if nothing happens first."""
        loop = asyncio.get_running_loop()
        while True:
            key = await self.ready.pop(self._may_go)
            self._busy[key] = False
            self._recent[key] = loop.call_later(_SLOW_RECONCILE, self._stop_yielding_to, key)
            for timers in (self._timers, self._unhurried):
                if timer := timers.pop(key, None):
                    timer.cancel()
            try:
                delay = await handle(key)
                self._failures.pop(key, None)
            except Exception as error:
                delay = self._failed(key, error)
                if isinstance(error, ApiError) and error.retry_after:
                    # The worker waits, and not only the key: the next key would meet the same overload.
                    await asyncio.sleep(error.retry_after)
            self.handled += 1
            if self._busy.pop(key):
                self.ready.add(key)
            elif delay is not None:
                self._timers[key] = loop.call_later(delay, self.wake, key)
            self._take_unhurried()
            self._stop_yielding_to(key)
            # A run at rest does no I/O, and thousands in a row would starve the watches.
            await asyncio.sleep(0)

    def _failed(self, key: Key, error: Exception) -> float:
        self.errors += 1
        count = self._failures[key] = self._failures.get(key, 0) + 1
        if isinstance(error, ApiError):
            log.warning("%s %s/%s will be tried again: %s", self._kind.name, *key, error)
        else:
            log.error("%s %s/%s will be tried again", self._kind.name, *key, exc_info=error)
        return min(_FIRST_RETRY * 2.0 ** min(count, 16), _LAST_RETRY)
