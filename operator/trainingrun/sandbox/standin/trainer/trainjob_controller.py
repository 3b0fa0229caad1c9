"""Keeps a JobSet for each TrainJob, and reports that JobSet's state."""

import json
from typing import ClassVar

from trainingrun.sandbox.kube import Object, SandboxApiError, SandboxKube, core
from trainingrun.sandbox.standin.trainer.objects import (
    JOBSET_API,
    TRAINER_API,
    Key,
    child_metadata,
    runtime_not_found,
    runtime_path,
    set_condition,
    suspended,
    true_condition,
)
from trainingrun.sandbox.standin.trainer.reconciler import StandInReconciler
from trainingrun.sandbox.standin.trainer.templates import jobset_for, name_refusal

_APPLY = "application/apply-patch+yaml"


class TrainJobController(StandInReconciler):
    api_version = TRAINER_API
    kind = "TrainJob"
    children: ClassVar = {f"/apis/{JOBSET_API}/jobsets": ""}

    def __init__(self, kube: SandboxKube) -> None:
        super().__init__(kube)
        self._remade: set[str] = set()

    async def reconcile(self, body: Object, before: Object) -> None:
        jobset = await self._kube.find(Key.of(body).jobset)
        if jobset is None and "deletionTimestamp" in body["metadata"]:
            # Trainer won this race with the garbage collector once in each recording. We could win it for long.
            if body["metadata"]["uid"] in self._remade:
                return
            self._remade.add(body["metadata"]["uid"])
        try:
            # As in Trainer, neither a failure nor a deletion in progress stops the JobSet being made again.
            if not true_condition(body, "Complete"):
                jobset = await self._apply_jobset(body, jobset)
        except SandboxApiError as error:
            message = f"TrainJob resources reconciliation failed: {error}"
            await self._record(body, "Warning", "TrainJobResourcesCreationFailed", message)
            raise
        finally:
            _update_status(body, jobset)
            await self._save_status(body, before)

    async def _apply_jobset(self, trainjob: Object, existing: Object | None) -> Object:
        jobset = jobset_for(trainjob, await self._runtime(trainjob))
        if existing and not suspended(existing) and not suspended(trainjob):
            return existing
        if refusal := name_refusal(jobset):
            raise SandboxApiError(403, refusal)
        path = f"{Key.of(trainjob).jobset}?fieldManager=trainer&force=true"
        return await self._kube.call("PATCH", path, jobset, _APPLY)

    async def _runtime(self, trainjob: Object) -> Object:
        """The runtime as it was on the first pass."""
        key = Key.of(trainjob)
        metadata = child_metadata(trainjob, f"{key.name}-runtime-snapshot")
        if snapshot := await self._kube.find(core(key.namespace, "configmaps", metadata["name"])):
            if snapshot["metadata"].get("ownerReferences") != metadata["ownerReferences"]:
                reason = "a snapshot configmap exists but is owned by another object"
                raise SandboxApiError(
                    409, f"unable to get runtime snapshot: invalid runtime snapshot: {reason}"
                )
            return dict(json.loads(snapshot["data"]["runtime"]))
        if (runtime := await self._kube.find(runtime_path(trainjob))) is None:
            reason = "TrainingRuntime specified in TrainJob is not found"
            raise SandboxApiError(404, f"{reason}: {runtime_not_found(trainjob)}")
        data = {"runtime": json.dumps({"spec": runtime["spec"]})}
        snapshot = {"metadata": metadata, "data": data}
        await self._kube.call("POST", core(key.namespace, "configmaps"), snapshot)
        return runtime


def _update_status(trainjob: Object, jobset: Object | None) -> None:
    if suspended(trainjob):
        set_condition(trainjob, "Suspended", True, "Suspended", "TrainJob is suspended")
    else:
        set_condition(trainjob, "Suspended", False, "Resumed", "TrainJob is resumed")
    status = trainjob.get("status", {})
    # Failed is worked out anew on every pass, so it goes with the JobSet. Complete stays.
    conditions = [each for each in status.get("conditions", []) if each["type"] != "Failed"]
    counts = status.get("jobsStatus")
    if jobset:
        counts = jobset.get("status", {}).get("replicatedJobsStatus")
        if (completed := true_condition(jobset, "Completed")) and not true_condition(trainjob, "Complete"):
            conditions.append(completed | {"type": "Complete"})
        if failed := true_condition(jobset, "Failed"):
            conditions.append(failed)
    status = {key: value for key, value in (("conditions", conditions), ("jobsStatus", counts)) if value}
    if status or "status" in trainjob:
        trainjob["status"] = status
