"""The stand-in's loop. One task makes every write, so quota is never given out twice."""

import asyncio
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from trainingrun.api.names import LABEL_QUEUE
from trainingrun.sandbox.kube import Object, SandboxApiError, SandboxKube
from trainingrun.sandbox.standin.kueue import webhook
from trainingrun.sandbox.standin.kueue.cache import KueueCache
from trainingrun.sandbox.standin.kueue.eviction import evict_if_due, requeue_if_due
from trainingrun.sandbox.standin.kueue.job_reconciler import JobReconciler, remove_finalizer
from trainingrun.sandbox.standin.kueue.jobs import JOB_TYPES, is_part_of_a_job_set
from trainingrun.sandbox.standin.kueue.kinds import CLUSTER_QUEUE, FLAVOR, LOCAL_QUEUE, WORKLOAD
from trainingrun.sandbox.standin.kueue.queues import (
    ClusterQueue,
    active_condition,
    route,
    stop_policy,
    why_inadmissible,
)
from trainingrun.sandbox.standin.kueue.scheduler import queue_status, schedule
from trainingrun.sandbox.standin.kueue.workload import JOB_UID_LABEL, WorkloadRecord

TICK_SECONDS = 0.5  # for timeouts, and for trying again after an error
PAUSE_SECONDS = 0.02  # lets a burst of changes share one pass

log = logging.getLogger(__name__)


async def run(kube: SandboxKube) -> None:
    cache = KueueCache(kube)
    await asyncio.gather(
        *(cache.watch(kind) for kind in (WORKLOAD, LOCAL_QUEUE, CLUSTER_QUEUE, FLAVOR)),
        *(cache.watch(job_type.kind, labelSelector=LABEL_QUEUE) for job_type in JOB_TYPES),
        webhook.serve(kube),
        _Controller(cache).run(),
    )


class _Controller:
    def __init__(self, cache: KueueCache) -> None:
        self._cache = cache
        self._reconciled: dict[str, tuple[str, list[str]]] = {}
        self._errors: dict[str, str] = {}

    async def run(self) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._cache.changed.wait(), TICK_SECONDS)
            await asyncio.sleep(PAUSE_SECONDS)
            self._cache.changed.clear()
            await self._reconcile_jobs()
            for workload in self._unfinished():
                with self._logging_errors(workload.body):
                    await self._reconcile_workload(workload)
            await self._schedule()
            for queue in self._cache.all(LOCAL_QUEUE):
                with self._logging_errors(queue):
                    await self._reconcile_local_queue(queue)

    @contextmanager
    def _logging_errors(self, subject: Object) -> Iterator[None]:
        """Log each object's error once, however often it recurs. A conflict is no error."""
        uid, name = subject["metadata"]["uid"], subject["metadata"]["name"]
        try:
            yield
        except Exception as error:
            refused = isinstance(error, SandboxApiError)
            if getattr(error, "code", None) != 409 and self._errors.get(uid) != str(error):
                self._errors[uid] = str(error)
                log.warning("%s %s: %s", subject["kind"], name, error, exc_info=not refused)

    async def _reconcile_jobs(self) -> None:
        """Reconcile each job that has changed, or whose Workload has; then let go of orphaned Workloads."""
        cache, before, self._reconciled = self._cache, self._reconciled, {}
        workloads: defaultdict[str, list[Object]] = defaultdict(list)
        for workload in cache.all(WORKLOAD):
            workloads[workload["metadata"].get("labels", {}).get(JOB_UID_LABEL)].append(workload)
        for job_type in JOB_TYPES:
            for job in cache.all(job_type.kind):
                if "deletionTimestamp" in job["metadata"] or is_part_of_a_job_set(job):
                    continue
                uid = job["metadata"]["uid"]
                versions = _version(job), [_version(each) for each in workloads.pop(uid, [])]
                with self._logging_errors(job):
                    if before.get(uid) != versions:
                        await JobReconciler(cache, job_type(job)).reconcile()
                    self._reconciled[uid] = versions
        for orphan in (each for group in workloads.values() for each in group):
            if "deletionTimestamp" in orphan["metadata"]:
                with self._logging_errors(orphan):
                    await remove_finalizer(cache, orphan)

    async def _reconcile_workload(self, workload: WorkloadRecord) -> None:
        if workload.active and workload.has("DeactivationTarget"):
            await self._cache.save(WORKLOAD, workload.body | {"spec": workload.spec | {"active": False}})
            return
        queues = route(self._cache, workload)
        evict_if_due(workload, queues, time.time())
        requeue_if_due(workload, queues, time.time())
        if not workload.cluster_queue and (why := why_inadmissible(workload, queues)):
            workload.set("QuotaReserved", False, "Inadmissible", why)
        if workload.changed:
            await self._cache.save(WORKLOAD, workload.body, "status")

    async def _schedule(self) -> None:
        admitted: defaultdict[str, list[WorkloadRecord]] = defaultdict(list)
        admissible: defaultdict[str, list[WorkloadRecord]] = defaultdict(list)
        pending: Counter[str] = Counter()
        for workload in self._unfinished():
            with self._logging_errors(workload.body):
                if workload.cluster_queue:
                    admitted[workload.cluster_queue].append(workload)
                elif workload.active and (queues := route(self._cache, workload)).cluster:
                    pending[queues.cluster.name] += 1
                    held = workload.deleted or workload.condition("Requeued").get("status") == "False"
                    if not held and not why_inadmissible(workload, queues):
                        admissible[queues.cluster.name].append(workload)
        for body in self._cache.all(CLUSTER_QUEUE):
            with self._logging_errors(body):
                queue = ClusterQueue(self._cache, body)
                schedule(queue, admitted[queue.name], admissible[queue.name])
                for workload in admitted[queue.name] + admissible[queue.name]:
                    if workload.changed:
                        await self._cache.save(WORKLOAD, workload.body, "status")
                status = queue_status(queue, admitted[queue.name], pending[queue.name])
                if status != body.get("status"):
                    await self._cache.save(CLUSTER_QUEUE, body | {"status": status}, "status")

    async def _reconcile_local_queue(self, queue: Object) -> None:
        cluster = self._cache.get(CLUSTER_QUEUE, "", queue["spec"]["clusterQueue"])
        active = bool(cluster and ClusterQueue(self._cache, cluster).active) and stop_policy(queue) == "None"
        if (status := {"conditions": [active_condition(queue, active)]}) != queue.get("status"):
            await self._cache.save(LOCAL_QUEUE, queue | {"status": status}, "status")

    def _unfinished(self) -> list[WorkloadRecord]:
        workloads = (WorkloadRecord(each) for each in self._cache.all(WORKLOAD) if "spec" in each)
        return [workload for workload in workloads if not workload.has("Finished")]


def _version(item: Object) -> str:
    return str(item["metadata"]["resourceVersion"])
