"""Keeps the Jobs and the Service of each JobSet, and judges it by its Jobs."""

from typing import ClassVar, NamedTuple

from trainingrun.sandbox.kube import MERGE, Object, SandboxApiError, core
from trainingrun.sandbox.standin.trainer.objects import (
    JOBSET_API,
    Key,
    set_condition,
    suspended,
    true_condition,
)
from trainingrun.sandbox.standin.trainer.reconciler import StandInReconciler
from trainingrun.sandbox.standin.trainer.templates import LABEL, jobs_for, resumed, service_for, subdomain


class JobSetCondition(NamedTuple):
    kind: str
    value: bool
    reason: str
    message: str


SUSPENDED = JobSetCondition("Suspended", True, "SuspendedJobs", "jobset is suspended")
RESUMED = JobSetCondition("Suspended", False, "ResumeJobs", "jobset is resumed")
COMPLETED = JobSetCondition("Completed", True, "AllJobsCompleted", "jobset completed successfully")


class JobSetController(StandInReconciler):
    api_version = JOBSET_API
    kind = "JobSet"
    children: ClassVar = {"/apis/batch/v1/jobs": f"{LABEL}jobset-name", "/api/v1/services": ""}

    async def reconcile(self, body: Object, before: Object) -> None:
        if "deletionTimestamp" in body["metadata"]:
            return
        owned = f"{Key.of(body).jobs}?labelSelector={LABEL}jobset-uid%3D{body['metadata']['uid']}"
        jobs = (await self._kube.call("GET", owned))["items"]
        status = body.setdefault("status", {"restarts": 0})
        status["replicatedJobsStatus"] = [
            _counts(each["name"], [job for job in jobs if _replicated_job(job) == each["name"]])
            for each in body["spec"]["replicatedJobs"]
        ]
        if "terminalState" in status:
            await self._delete_unfinished(jobs)
            await self._save_status(body, before)
            return
        if condition := _outcome(body, jobs):
            status["terminalState"] = condition.kind
        else:
            await self._create_service(body)
            await self._sync_jobs(body, {job["metadata"]["name"]: job for job in jobs})
            condition = SUSPENDED if suspended(body) else RESUMED
        changed = set_condition(body, *condition)
        await self._save_status(body, before)
        if changed:
            severity = "Warning" if condition.kind == "Failed" else "Normal"
            await self._record(body, severity, condition.reason, condition.message)

    async def _delete_unfinished(self, jobs: list[Object]) -> None:
        for job in jobs:
            if not _finished(job) and "deletionTimestamp" not in job["metadata"]:
                await self._kube.call("DELETE", _job_path(job), {"propagationPolicy": "Foreground"})

    async def _create_service(self, jobset: Object) -> None:
        services = core(Key.of(jobset).namespace, "services")
        if await self._kube.find(f"{services}/{subdomain(jobset)}"):
            return
        try:
            await self._kube.call("POST", services, service_for(jobset))
        except SandboxApiError as error:
            await self._record(jobset, "Warning", "HeadlessServiceCreationFailed", str(error))
            raise

    async def _sync_jobs(self, jobset: Object, existing: dict[str, Object]) -> None:
        for wanted in jobs_for(jobset):
            job = existing.get(wanted["metadata"]["name"])
            if job is None:
                await self._create_job(jobset, wanted)
            elif _finished(job) or suspended(job) == suspended(jobset):
                continue
            elif suspended(jobset):
                await self._kube.call("PATCH", _job_path(job), {"spec": {"suspend": True}}, MERGE)
            else:
                if "startTime" in job["status"]:  # the pod template is immutable while this is set
                    unstarted = {"status": {"startTime": None}}
                    job = await self._kube.call("PATCH", f"{_job_path(job)}/status", unstarted, MERGE)
                await self._kube.call("PUT", _job_path(job), resumed(job, wanted))

    async def _create_job(self, jobset: Object, job: Object) -> None:
        try:
            await self._kube.call("POST", Key.of(jobset).jobs, job)
        except SandboxApiError as error:
            message = f'job "{job["metadata"]["name"]}" creation failed with error: {error}'
            await self._record(jobset, "Warning", "JobCreationFailed", message)
            raise


def _job_path(job: Object) -> str:
    return f"{Key.of(job).jobs}/{job['metadata']['name']}"


def _replicated_job(job: Object) -> str:
    return str(job["metadata"]["labels"][f"{LABEL}replicatedjob-name"])


def _finished(job: Object) -> bool:
    return bool(true_condition(job, "Complete") or true_condition(job, "Failed"))


def _counts(name: str, jobs: list[Object]) -> Object:
    def ready(job: Object) -> bool:
        return bool(
            job["status"].get("ready", 0) + job["status"].get("succeeded", 0) >= job["spec"]["parallelism"]
        )

    unfinished = [job for job in jobs if not _finished(job)]
    return {
        "name": name,
        "ready": sum(map(ready, unfinished)),
        "active": sum(bool(job["status"].get("active")) for job in unfinished),
        "suspended": sum(map(suspended, unfinished)),
        "succeeded": sum(bool(true_condition(job, "Complete")) for job in jobs),
        "failed": sum(bool(true_condition(job, "Failed")) for job in jobs),
    }


def _outcome(jobset: Object, jobs: list[Object]) -> JobSetCondition | None:
    failures = [
        (failed["lastTransitionTime"], job["metadata"]["name"])
        for job in jobs
        if (failed := true_condition(job, "Failed"))
    ]
    if failures:
        message = f"jobset failed due to one or more job failures (first failed job: {min(failures)[1]})"
        return JobSetCondition("Failed", True, "FailedJobs", message)
    policy = jobset["spec"].get("successPolicy", {})
    replicas = {each["name"]: each["replicas"] for each in jobset["spec"]["replicatedJobs"]}
    targets = policy.get("targetReplicatedJobs") or list(replicas)
    needed = 1 if policy.get("operator") == "Any" else sum(replicas[name] for name in targets)
    succeeded = [job for job in jobs if _replicated_job(job) in targets and true_condition(job, "Complete")]
    return COMPLETED if len(succeeded) >= needed else None
