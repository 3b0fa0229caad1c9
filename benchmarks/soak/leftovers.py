"""The claims about preemption, and about what a run leaves behind in queues, quotas and Trainer."""

from collections.abc import Iterator

from soak.evidence import Evidence, status_of
from soak.queues import claim_on_quota
from trainingrun.api import names


def charged_for_preemption(evidence: Evidence) -> Iterator[str]:
    statuses = {run["info"]["run_id"]: run["info"]["status"] for run in evidence.mlflow_runs}
    for name, preemption in evidence.preemptions.items():
        status, gang = status_of(evidence.runs.get(name, {})), preemption.gang
        if not preemption.struck:
            yield f"{name} was never preempted"
            continue
        found = {field: status.get(field) for field in ("reason", "failures", "disruptions")}
        if found != {"reason": "Completed", "failures": 0, "disruptions": 0}:
            yield f"{name} was only preempted, and shows {found}: {status.get('message')}"
        if preemption.returns and status.get("preemptions") != 1:
            yield f"{name} was preempted once, and counts {status.get('preemptions')}"
        # With runPolicy Create, a gang that returns in the same attempt goes on in the same MLflow run.
        resumed = any(each.run_id == gang.run_id for each in evidence.history(name))
        if not resumed and statuses[gang.run_id] != "KILLED":
            yield f"the MLflow run of {name}'s preempted pods is {statuses[gang.run_id]}"


def quota_kept(evidence: Evidence) -> Iterator[str]:
    for workload in evidence.workloads:
        if claim := claim_on_quota(workload):
            yield f"Workload {workload['metadata']['name']} {claim} quota"
    for quota in evidence.quotas:
        if set((used := quota["status"].get("used", {})).values()) != {"0"}:
            yield f"the ResourceQuota of {quota['metadata']['namespace']} has in use {used}"
    for name, run in evidence.runs.items():
        if claim := status_of(run).get("quota"):
            yield f"{name} keeps a place in line for the ResourceQuota: {claim}"


def left_behind(evidence: Evidence) -> Iterator[str]:
    """A runtime needs its TrainJob, and whatever else was made for a run needs its owners and that run."""
    everything = [*evidence.runs.values(), *evidence.jobs, *evidence.workloads, *evidence.accessories]
    alive = {each["metadata"]["uid"] for each in everything}
    train_jobs = {job["metadata"]["name"] for job in evidence.jobs if job["kind"] == "TrainJob"}
    for each in (*evidence.workloads, *evidence.accessories):
        metadata = each["metadata"]
        needed = {owner["uid"] for owner in metadata.get("ownerReferences", [])}
        needed |= {metadata.get("labels", {}).get(names.LABEL_UID)} - {None}
        if needed - alive or (each["kind"] == "TrainingRuntime" and metadata["name"] not in train_jobs):
            yield f"{each['kind']} {metadata['name']} has outlived its job or its run"
