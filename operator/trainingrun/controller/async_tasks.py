"""Slow calls, run beside the workers so that a hanging server holds none of them."""

import asyncio
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

from trainingrun.api.agent_plan import STORED_CHECKPOINT
from trainingrun.api.results import ExternalError, Reading
from trainingrun.controller.kube import PODS, ApiError, Kube
from trainingrun.controller.object_cache import Key
from trainingrun.controller.runs.clusters import Clusters
from trainingrun.controller.runs.mlflow import MlflowAdapter
from trainingrun.controller.runs.notifier import Notifier
from trainingrun.controller.runs.sampler import Sampler
from trainingrun.controller.runs.secrets import log_tail, masked_log
from trainingrun.controller.runs.stacks import take_stacks
from trainingrun.lifecycle.plan import (
    AsyncTask,
    AwaitCheckpoint,
    Collect,
    FindTrace,
    FollowCurves,
    HandOver,
    Notify,
    OpenExperiment,
    OpenRun,
    Promote,
    ReadLog,
    RegisterModel,
    SuggestPoints,
    TakeStacks,
    Withdraw,
)

log = logging.getLogger(__name__)

_FIRST_RETRY = 0.5
_LAST_RETRY = 20.0
_LAST_NOTIFICATION_RETRY = 120.0
# Of one namespace at a time, so that a burst of endings does not swamp its MLflow server.
_AT_ONCE = 8


@dataclass
class AsyncTasks:
    kube: Kube
    mlflow: MlflowAdapter
    clusters: Clusters
    notifier: Notifier
    wake: Callable[[Key], None]
    # How often the status of a run on another cluster is read, and the curves of a sweep's trials.
    poll_interval: float
    sampler: Sampler = field(default_factory=Sampler)
    # For each run, the tasks that its latest plan lists, with their answers so far.
    _wanted: dict[Key, dict[str, Any]] = field(default_factory=dict)
    _running: dict[tuple[Key, str], asyncio.Task[None]] = field(default_factory=dict)
    _slots: dict[tuple[str, type], asyncio.Semaphore] = field(default_factory=dict)
    _remote_locks: WeakValueDictionary[Key, asyncio.Lock] = field(default_factory=WeakValueDictionary)

    def answers(self, key: Key) -> dict[str, Any]:
        return {name: answer for name, answer in self._wanted.get(key, {}).items() if answer is not None}

    def want(self, key: Key, wanted_tasks: Sequence[AsyncTask[object]]) -> None:
        """A call in flight is left to finish even if it is no longer wanted."""
        before = self._wanted.pop(key, {})
        if wanted_tasks:
            self._wanted[key] = {request.key: before.get(request.key) for request in wanted_tasks}
        for request in wanted_tasks:
            if before.get(request.key) is None and (key, request.key) not in self._running:
                self._running[key, request.key] = asyncio.create_task(self._run(key, request))

    def stop(self) -> None:
        for task in self._running.values():
            task.cancel()
        self.sampler.stop()

    async def _run(self, key: Key, request: AsyncTask[object]) -> None:
        name, delay = request.key, _FIRST_RETRY
        try:
            while True:
                answer = await self._try(key, request)
                if name not in (wanted := self._wanted.get(key, {})):
                    return
                if answer is not None and answer != wanted[name]:
                    wanted[name] = answer
                    self.wake(key)
                if answer is None or isinstance(
                    answer.problem if isinstance(answer, Reading) else answer, ExternalError
                ):
                    await asyncio.sleep(delay)
                    delay = min(
                        delay * 2, _LAST_NOTIFICATION_RETRY if isinstance(request, Notify) else _LAST_RETRY
                    )
                elif isinstance(request, HandOver | FollowCurves | AwaitCheckpoint):
                    await asyncio.sleep(self.poll_interval)
                    delay = _FIRST_RETRY
                else:
                    return
                if name not in self._wanted.get(key, {}):
                    return
        finally:
            del self._running[key, name]

    async def _try(self, key: Key, request: AsyncTask[object]) -> object:
        if isinstance(request, Notify):
            # Outside the namespace's slots, which one receiver that hangs would fill.
            async with self.notifier.turn(request.notification.receiver):
                wanted = request.key in self._wanted.get(key, {})
                return await self.notifier.send(key[0], request) if wanted else None
        if isinstance(request, HandOver | Withdraw):
            # One at a time, or a slow call could put an older spec back, which would train again.
            async with self._remote_locks.setdefault(key, asyncio.Lock()):
                return await self._guarded(key, request) if request.key in self._wanted.get(key, {}) else None
        return await self._guarded(key, request)

    async def _guarded(self, key: Key, request: AsyncTask[object]) -> object:
        try:
            async with self._slots.setdefault((key[0], type(request)), asyncio.Semaphore(_AT_ONCE)):
                return await self._call(key[0], request)
        except ApiError as error:
            log.warning("%s for run %s/%s will be tried again: %s", type(request).__name__, *key, error)
        except Exception:
            log.exception("%s for run %s/%s will be tried again", type(request).__name__, *key)
        return None

    async def _call(self, namespace: str, request: AsyncTask[object]) -> object:
        match request:
            case OpenExperiment():
                return await self.mlflow.open_experiment(namespace, request)
            case OpenRun():
                return await self.mlflow.open_run(namespace, request)
            case Collect():
                return await self.mlflow.collect(namespace, request)
            case FollowCurves():
                return await self.mlflow.read_curves(namespace, request)
            case SuggestPoints():
                return await self.sampler.suggest(request)
            case FindTrace():
                return await self.mlflow.find_trace(namespace, request)
            case RegisterModel():
                return await self.mlflow.register(namespace, request)
            case Promote():
                return await self.mlflow.promote(namespace, request)
            case ReadLog(pod, uid, container):
                return await masked_log(self.kube, namespace, pod, uid, container)
            case AwaitCheckpoint(pod, container):
                lately = {"sinceSeconds": str(math.ceil(self.poll_interval) + 2)}
                return STORED_CHECKPOINT in await log_tail(
                    self.kube, PODS.path(namespace, pod), container, 100, lately
                )
            case TakeStacks():
                return await take_stacks(self.kube, namespace, request)
            case HandOver():
                return await self.clusters.hand_over(namespace, request)
            case Withdraw():
                return await self.clusters.withdraw(namespace, request)
        raise TypeError(request)
