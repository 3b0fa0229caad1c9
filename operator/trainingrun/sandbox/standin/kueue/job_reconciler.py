"""Gives a job its Workload, reports the job's progress there, and starts or stops the job as that says."""

import copy

from trainingrun.api.names import LABEL_QUEUE
from trainingrun.sandbox.kube import EventRecorder, Object
from trainingrun.sandbox.standin.kueue.cache import KueueCache
from trainingrun.sandbox.standin.kueue.jobs import BatchJob, QueuedJob
from trainingrun.sandbox.standin.kueue.kinds import FLAVOR, GROUP, WORKLOAD, WORKLOAD_PRIORITY, KueueKind
from trainingrun.sandbox.standin.kueue.workload import FINALIZER, JOB_UID_LABEL, WorkloadRecord

PRIORITY_LABEL = f"{GROUP}/priority-class"
POD_PRIORITY = KueueKind("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses")


class JobReconciler:
    def __init__(self, cache: KueueCache, job: QueuedJob) -> None:
        self._cache = cache
        self._job = job

    async def reconcile(self) -> None:
        """Take one step. Each write leads to another call."""
        job, cache = self._job, self._cache
        await job.load(cache.kube)
        end = job.condition("Complete", "Succeeded", "Failed")
        if not (cached := cache.get(WORKLOAD, job.namespace, job.workload_name)):
            # Asked live, or a restart of the stand-in would stop every job that it lists before its Workload.
            if not end and not await cache.kube.find(WORKLOAD.path(job.namespace, job.workload_name)):
                await self._create_workload()
            return
        workload = WorkloadRecord(cached)
        if workload.has("Finished"):
            await remove_finalizer(cache, cached)
        elif end:
            reason = "Failed" if end["type"] == "Failed" else "Succeeded"
            workload.set("Finished", True, reason, end.get("message", ""))
        elif workload.deleted:
            if await self._stop(workload, "Workload is deleted"):
                await remove_finalizer(cache, cached)
        else:
            await self._follow(workload)
        if workload.changed:
            await cache.save(WORKLOAD, workload.body, "status")

    async def _follow(self, workload: WorkloadRecord) -> None:
        job = self._job
        if ended := job.reclaimable():
            workload.status["reclaimablePods"] = [{"name": name, "count": n} for name, n in ended.items()]
        workload.report_pods(job.ready())
        if workload.changed:
            return
        if workload.has("Evicted") and workload.cluster_queue:
            if await self._stop(workload, workload.condition("Evicted")["message"]):
                workload.release()
        elif workload.has("Admitted"):
            if job.suspended:
                await self._start(workload)
        elif not job.suspended:
            await self._stop(workload, "Not admitted by cluster queue")
        elif workload.spec["queueName"] != job.labels[LABEL_QUEUE]:
            moved = workload.spec | {"queueName": job.labels[LABEL_QUEUE]}
            await self._cache.save(WORKLOAD, workload.body | {"spec": moved})

    async def _create_workload(self) -> None:
        job = self._job
        if not job.suspended:
            await self._suspend("Missing Workload; unable to restore pod templates")
            return
        owner = {"apiVersion": job.kind.api_version, "kind": job.kind.name, "name": job.name, "uid": job.uid}
        metadata = {
            "namespace": job.namespace,
            "name": job.workload_name,
            "labels": {JOB_UID_LABEL: job.uid},
            "finalizers": [FINALIZER],
            "ownerReferences": [owner | {"controller": True, "blockOwnerDeletion": True}],
        }
        pod_sets = [{"name": name, "count": n, "template": pod} for name, (n, pod) in job.pod_sets().items()]
        spec = {"active": True, "queueName": job.labels[LABEL_QUEUE], "podSets": pod_sets}
        body = {"apiVersion": WORKLOAD.api_version, "kind": WORKLOAD.name, "metadata": metadata}
        await self._cache.create(WORKLOAD, body | {"spec": spec | await self._priority()})
        await self._record("CreatedWorkload", f"Created Workload: {job.namespace}/{job.workload_name}")

    async def _priority(self) -> Object:
        """Raises if the class is missing, and so the job has no Workload until the class exists."""
        kind, name = WORKLOAD_PRIORITY, self._job.labels.get(PRIORITY_LABEL)
        if not name:
            named = (
                template["spec"].get("priorityClassName") for _, template in self._job.pod_sets().values()
            )
            kind, name = POD_PRIORITY, next(filter(None, named), None)
        if not name:
            return {"priority": 0}
        found = await self._cache.kube.call("GET", kind.path(name=name))
        reference = {"group": kind.group, "kind": kind.name, "name": name}
        return {"priority": found["value"], "priorityClassRef": reference}

    async def _start(self, workload: WorkloadRecord) -> None:
        additions = {}
        for assignment in workload.status["admission"]["podSetAssignments"]:
            selector: dict[str, str] = {}
            for name in assignment["flavors"].values():
                selector |= (self._cache.get(FLAVOR, "", name) or {}).get("spec", {}).get("nodeLabels", {})
            labels = {
                f"{GROUP}/podset": assignment["name"],
                f"{GROUP}/local-queue-name": workload.spec["queueName"],
                f"{GROUP}/cluster-queue-name": workload.cluster_queue,
            }
            additions[assignment["name"]] = {
                "metadata": {"labels": labels, "annotations": {f"{GROUP}/workload": workload.name}},
                "spec": {"nodeSelector": selector} if selector else {},
            }
        self._job.set_templates(_templates(workload), additions)
        self._job.suspend(False)
        await self._cache.save(self._job.kind, self._job.body)
        await self._record("Started", f"Admitted by clusterQueue {workload.cluster_queue}")

    async def _stop(self, workload: WorkloadRecord, message: str) -> bool:
        """Whether the job has stopped. Its pods may still be terminating."""
        job = self._job
        if not job.suspended:
            await self._suspend(message)
        if job.active():
            return False
        # The template of a Job that has a start time cannot be changed.
        if isinstance(job, BatchJob) and job.status.pop("startTime", None):
            await self._cache.save(job.kind, job.body, "status")
        before = copy.deepcopy(job.spec)
        job.set_templates(_templates(workload), {})
        if job.spec != before:
            await self._cache.save(job.kind, job.body)
        return True

    async def _suspend(self, message: str) -> None:
        self._job.suspend(True)
        await self._cache.save(self._job.kind, self._job.body)
        await self._record("Stopped", message)

    async def _record(self, reason: str, message: str) -> None:
        kind, metadata = self._job.kind, self._job.body["metadata"]
        recorder = EventRecorder(self._cache.kube, "kueue", kind.api_version, kind.name, metadata)
        await recorder.record("Normal", reason, message)


async def remove_finalizer(cache: KueueCache, workload: Object) -> None:
    if FINALIZER in (finalizers := workload["metadata"].get("finalizers", [])):
        others = [name for name in finalizers if name != FINALIZER]
        await cache.save(WORKLOAD, workload | {"metadata": workload["metadata"] | {"finalizers": others}})


def _templates(workload: WorkloadRecord) -> dict[str, Object]:
    return {pod_set["name"]: pod_set["template"] for pod_set in workload.spec["podSets"]}
