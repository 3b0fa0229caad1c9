"""Time and GPUs by namespace, for the metrics. Only unfinished runs with pods of their own are remembered.

A run's account can shrink, as when training turns out to be lost. A counter must not, so it stands still until
the account has passed what was counted of it.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from trainingrun.api.accounts import ACCOUNTS, Time
from trainingrun.api.status import Status
from trainingrun.controller.clock import Clock
from trainingrun.controller.object_cache import Key

# How long the series of a namespace outlive its last run.
_KEPT_FOR = timedelta(hours=1)


@dataclass(slots=True)
class NamespaceTotals:
    last_seen: datetime
    seconds: dict[str, int] = field(default_factory=lambda: dict.fromkeys(ACCOUNTS, 0))
    gpus: int = 0
    gpus_wanted: int = 0


@dataclass(slots=True)
class _MeteredRun:
    revision: int
    time: Time
    # In the order of ACCOUNTS. What a run had spent when this process first saw it is taken as counted.
    counted: list[int]
    gpus: int = 0
    gpus_wanted: int = 0


class UsageMeter:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._runs: dict[Key, _MeteredRun] = {}
        self._namespaces: dict[str, NamespaceTotals] = {}

    def note(self, key: Key, status: Status) -> None:
        # A parent's children are counted, and another cluster's operator counts what runs there.
        time = None if status.composition or status.remote else status.time
        if key in self._runs and (time is None or self._runs[key].revision != status.revision):
            self.forget(key)
        if time is None or (status.finished and key not in self._runs):
            return
        if (run := self._runs.get(key)) is None:
            run = self._runs[key] = _MeteredRun(status.revision, time, _accounts(time, self._clock()))
        run.time, run.gpus, run.gpus_wanted = time, status.gpus, status.gpus_wanted
        if status.finished:
            self.forget(key)

    def forget(self, key: Key) -> None:
        if run := self._runs.pop(key, None):
            self._count(key[0], run, self._clock())

    def read(self, namespaces: Collection[str]) -> dict[str, NamespaceTotals]:
        """`namespaces` are those that have runs, finished or not."""
        now = self._clock()
        for namespace in namespaces:
            self._seen(namespace, now)
        for usage in self._namespaces.values():
            usage.gpus = usage.gpus_wanted = 0
        for (namespace, _), run in self._runs.items():
            usage = self._count(namespace, run, now)
            usage.gpus += run.gpus
            usage.gpus_wanted += run.gpus_wanted
        self._namespaces = {
            name: usage for name, usage in self._namespaces.items() if now - usage.last_seen < _KEPT_FOR
        }
        return self._namespaces

    def _seen(self, namespace: str, now: datetime) -> NamespaceTotals:
        if (usage := self._namespaces.get(namespace)) is None:
            usage = self._namespaces[namespace] = NamespaceTotals(now)
        usage.last_seen = now
        return usage

    def _count(self, namespace: str, run: _MeteredRun, now: datetime) -> NamespaceTotals:
        usage = self._seen(namespace, now)
        for index, seconds in enumerate(_accounts(run.time, now)):
            if seconds > run.counted[index]:
                usage.seconds[ACCOUNTS[index]] += seconds - run.counted[index]
                run.counted[index] = seconds
        return usage


def _accounts(time: Time, now: datetime) -> list[int]:
    time = time.at(now)
    return [getattr(time, account) for account in ACCOUNTS]
