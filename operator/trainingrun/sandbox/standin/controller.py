"""The stand-in's reconcile loop. Every pass reads live, so it needs no cache and no expectations."""

import asyncio
from dataclasses import dataclass, field
from typing import NamedTuple

from trainingrun.sandbox.kube import EventRecorder, Object, SandboxApiError, SandboxKube, core
from trainingrun.sandbox.standin.replicas import API_VERSION, KINDS, LABEL, PYTORCH, KubeflowJob, WorkerInit
from trainingrun.sandbox.standin.status import Event, JobStatus, pod_events
from trainingrun.sandbox.standin.work_queue import RetryQueue

# On a job or its namespace; the real controller has only flags for these.
INIT_IMAGE_ANNOTATION = "standin.trainingrun.dev/init-image"
INIT_COMMAND_ANNOTATION = "standin.trainingrun.dev/init-command"
_RESTART_POLICY_WARNING = (
    "Warning",
    "SetPodTemplateRestartPolicy",
    "Restart policy in pod template will be overwritten by restart policy in replica spec",
)


class JobKey(NamedTuple):
    kind: str
    namespace: str
    name: str

    @property
    def path(self) -> str:
        return f"/apis/{API_VERSION}/namespaces/{self.namespace}/{KINDS[self.kind].plural}/{self.name}"


@dataclass
class _Memory:
    uid: str
    first_version: str
    recorder: EventRecorder
    reported: set[Event] = field(default_factory=set)


class StandIn:
    def __init__(self, kube: SandboxKube, init: WorkerInit) -> None:
        self._kube = kube
        self._init = init
        self._memories: dict[JobKey, _Memory] = {}
        self._queue = RetryQueue(self.reconcile)

    async def run(self) -> None:
        def job_changed(job: Object, _gone: bool) -> None:
            self._queue.add(JobKey(job["kind"], job["metadata"]["namespace"], job["metadata"]["name"]))

        def child_changed(child: Object, _gone: bool) -> None:
            for owner in child["metadata"].get("ownerReferences", []):
                if owner["kind"] in KINDS:
                    self._queue.add(JobKey(owner["kind"], child["metadata"]["namespace"], owner["name"]))

        watch = self._kube.watch
        await asyncio.gather(
            *(watch(f"/apis/{API_VERSION}/{kind.plural}", job_changed) for kind in KINDS.values()),
            watch("/api/v1/pods", child_changed, labelSelector=f"{LABEL}operator-name"),
            watch("/api/v1/services", child_changed, labelSelector=f"{LABEL}operator-name"),
            self._queue.run(),
        )

    async def reconcile(self, key: JobKey) -> None:
        """Make one pass. A refused pod or Service raises ApiError, and so no status is written."""
        body = await self._kube.find(key.path)
        if body is None or "deletionTimestamp" in body["metadata"]:
            self._memories.pop(key, None)
            return
        job = KubeflowJob(body)
        status = JobStatus(job)
        if status.finished:
            self._memories.pop(key, None)
            return
        memory = self._recall(key, job)
        # The real controller adds Created to its cached copy alone, and an edit replaces that copy.
        if "status" not in body and body["metadata"]["resourceVersion"] == memory.first_version:
            status.create()
        if job.suspended:
            await self._delete_replicas(job, memory.recorder)
            status.suspend()
        else:
            status.resume()
            status.judge(await self._create_replicas(job, memory))
        if status.body != body.get("status"):
            await self._kube.call("PUT", f"{key.path}/status", body | {"status": status.body})
        for event in status.events:
            await memory.recorder.record(*event)

    def _recall(self, key: JobKey, job: KubeflowJob) -> _Memory:
        if key not in self._memories or self._memories[key].uid != job.uid:
            metadata = job.body["metadata"]
            recorder = EventRecorder(self._kube, job.kind.controller, API_VERSION, job.kind.name, metadata)
            self._memories[key] = _Memory(job.uid, metadata["resourceVersion"], recorder)
        return self._memories[key]

    async def _child(self, job: KubeflowJob, kind: str, name: str) -> Object | None:
        child = await self._kube.find(core(job.namespace, f"{kind.lower()}s", name))
        if child is None or child["metadata"].get("labels", {}).get(f"{LABEL}job-name") != job.name:
            return None
        owners = child["metadata"].get("ownerReferences", [])
        return child if any(owner["uid"] == job.uid for owner in owners) else None

    async def _create_replicas(self, job: KubeflowJob, memory: _Memory) -> dict[str, Object]:
        pods = {}
        for role in job.roles:
            names = {index: job.replica_name(role, index) for index in job.indexes(role)}
            for index, name in names.items():
                if pod := await self._child(job, "Pod", name):
                    pods[name] = pod
                    for event in set(pod_events(job, pod)) - memory.reported:
                        memory.reported.add(event)
                        await memory.recorder.record(*event)
                else:
                    if job.roles[role]["template"]["spec"].get("restartPolicy"):
                        await memory.recorder.record(*_RESTART_POLICY_WARNING)
                    pod = job.pod(role, index, await self._worker_init(job))
                    await self._create(job, "Pod", pod, memory.recorder)
            for index, name in names.items():
                if not await self._child(job, "Service", name):
                    await self._create(job, "Service", job.service(role, index), memory.recorder)
        return pods

    async def _worker_init(self, job: KubeflowJob) -> WorkerInit:
        if job.kind is not PYTORCH:
            return self._init
        namespace = await self._kube.call("GET", f"/api/v1/namespaces/{job.namespace}")
        given = namespace["metadata"].get("annotations", {}) | job.body["metadata"].get("annotations", {})
        return WorkerInit(
            given.get(INIT_IMAGE_ANNOTATION) or self._init.image,
            given.get(INIT_COMMAND_ANNOTATION) or self._init.command,
        )

    async def _create(self, job: KubeflowJob, kind: str, child: Object, recorder: EventRecorder) -> None:
        try:
            await self._kube.call("POST", core(job.namespace, f"{kind.lower()}s"), child)
        except SandboxApiError as error:
            await recorder.record("Warning", f"FailedCreate{kind}", f"Error creating: {error}")
            raise
        name = child["metadata"]["name"]
        await recorder.record("Normal", f"SuccessfulCreate{kind}", f"Created {kind.lower()}: {name}")

    async def _delete_replicas(self, job: KubeflowJob, recorder: EventRecorder) -> None:
        for name in (job.replica_name(role, index) for role in job.roles for index in job.indexes(role)):
            for kind in ("Pod", "Service"):
                child = await self._child(job, kind, name)
                if child and "deletionTimestamp" not in child["metadata"]:
                    await self._kube.call("DELETE", core(job.namespace, f"{kind.lower()}s", name))
                    await recorder.record(
                        "Normal", f"SuccessfulDelete{kind}", f"Deleted {kind.lower()}: {name}"
                    )
