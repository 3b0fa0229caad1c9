"""Deletions that the garbage collector cannot be left to do. They go on after the run itself is gone.

A job's prerequisite has no owner. A deletion in the foreground removes dependents first, and a job whose
prerequisite is gone can no longer be updated, not even to let that deletion end.
"""

from dataclasses import dataclass, field

from trainingrun.api import names
from trainingrun.api.base import Obj
from trainingrun.api.hashes import digest
from trainingrun.controller.kube import JOBS, PREREQUISITES
from trainingrun.controller.object_cache import Key
from trainingrun.controller.runs.executor import Executor
from trainingrun.engines import registry

_NEEDED_BY = {kind.name: registry.kinds_of(engine) for kind, engine in registry.prerequisites().items()}


@dataclass
class Leftovers:
    executor: Executor
    # By run, then by UID: each prerequisite's kind and name.
    _known: dict[Key, dict[str, tuple[str, str]]] = field(default_factory=dict)

    def put(self, body: Obj, deleted: bool = False) -> None:
        metadata = body["metadata"]
        key = metadata["namespace"], metadata["labels"][names.LABEL_UID]
        if deleted:
            self._drop(key, metadata["uid"])
        # Labels can be copied, so the name must be one of the run's too.
        elif metadata["name"].rpartition("-")[0].endswith(f"-{digest(key[1], 8)}"):
            self._known.setdefault(key, {})[metadata["uid"]] = body["kind"], metadata["name"]
            self.executor.cache.wake(key)

    def _drop(self, key: Key, uid: str) -> None:
        self._known.get(key, {}).pop(uid, None)
        if not self._known.get(key, True):
            del self._known[key]

    async def remove(self, key: Key, live_job: str | None) -> None:
        """`live_job` is the name of the live attempt's job, which may be yet to be created."""
        executor, namespace = self.executor, key[0]
        jobs = executor.cache.jobs_of_any_owner(key)
        for job in jobs:
            if job.in_foreground and job.deleting and job.engine.quirks.restarts_deleted_jobs:
                await executor.delete(JOBS[job.kind].path(namespace, job.name), job.uid)
        needed = {live_job, *(job.name for job in jobs)}
        for uid, (kind, name) in list(self._known.get(key, {}).items()):
            if name not in needed and not await self._has_job(namespace, kind, name):
                await executor.delete(PREREQUISITES[kind].path(namespace, name), uid)
                self._drop(key, uid)

    async def _has_job(self, namespace: str, kind: str, name: str) -> bool:
        find = self.executor.kube.find
        return any([await find(JOBS[each.name].path(namespace, name)) for each in _NEEDED_BY[kind]])
