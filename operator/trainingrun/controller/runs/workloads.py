"""Kueue's Workloads. They carry none of our labels, so all are watched, and those of our jobs are kept."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from trainingrun.api.base import Obj
from trainingrun.controller.kube import WORKLOADS, ApiError, Kube, items
from trainingrun.controller.object_cache import AfterList, resource_version
from trainingrun.controller.runs.cache import OUR_NAMES, Cache
from trainingrun.lifecycle.observed.job import Job
from trainingrun.lifecycle.observed.workload import LABEL_JOB_UID, Workload, workload_from_json


@dataclass(frozen=True, slots=True)
class _Seen:
    namespace: str
    version: int
    job_uid: str
    # Its job's kind and name.
    owner: str
    # None for another program's job.
    workload: Workload | None


@dataclass
class Workloads:
    cache: Cache
    _entries: dict[str, _Seen] = field(default_factory=dict)
    # By a job's UID, that of its newest Workload.
    _of_job: dict[str, str] = field(default_factory=dict)

    def put(self, body: Obj, deleted: bool = False) -> None:
        metadata = body["metadata"]
        uid, version = metadata["uid"], resource_version(body)
        known = self._entries.get(uid)
        if deleted or "deletionTimestamp" in metadata:
            return self._drop(uid)
        if not metadata.get("ownerReferences") or (known and known.version >= version):
            return None
        job = metadata["ownerReferences"][0]
        workload = workload_from_json(body) if OUR_NAMES.search(job["name"]) else None
        owner = f"{job['kind']} {job['name']}"
        self._entries[uid] = _Seen(metadata["namespace"], version, job["uid"], owner, workload)
        rival = self._entries.get(self._of_job.get(job["uid"], ""))
        if workload and (rival is None or rival.version <= version):
            self._of_job[job["uid"]] = uid
            if known is None or known.workload != workload:
                self.cache.wake_owner(job["uid"])
        return None

    def _drop(self, uid: str) -> None:
        if (entry := self._entries.pop(uid, None)) and self._of_job.get(entry.job_uid) == uid:
            del self._of_job[entry.job_uid]
            self.cache.wake_owner(entry.job_uid)

    def before_list(self, namespace: str | None) -> AfterList:
        known = {uid for uid, entry in self._entries.items() if namespace in (None, entry.namespace)}

        def after_list(existing: set[str]) -> None:
            for uid in known - existing:
                self._drop(uid)

        return after_list

    def of(self, jobs: Iterable[Job]) -> dict[str, Workload]:
        entries = (self._entries[self._of_job[job.uid]] for job in jobs if job.uid in self._of_job)
        return {
            entry.job_uid: replace(entry.workload, preemptor=self._preemptor(entry))
            for entry in entries
            if entry.workload
        }

    def _preemptor(self, victim: _Seen) -> str | None:
        """Another namespace's names are not the run's to show."""
        other = self._entries.get((victim.workload and victim.workload.preemptor_uid) or "")
        if other is None or other.namespace != victim.namespace:
            return None
        run = self.cache.run_label(other.job_uid)
        return f"TrainingRun {run}" if run else other.owner

    async def read(self, kube: Kube, namespace: str, job: Job) -> None:
        query = {"labelSelector": f"{LABEL_JOB_UID}={job.uid}"}
        for kind in WORKLOADS:
            try:
                page = await kube.find(kind.path(namespace), query)
            except ApiError as error:
                if error.code != 403:
                    raise
                return
            if page is not None:
                for body in items(page, kind):
                    self.put(body)
                return
