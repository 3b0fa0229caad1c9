"""A PyTorchJob's or TFJob's own settings: retries, deadlines, queues, elasticity and processes per node."""

import re

from trainingrun.api.base import Obj
from trainingrun.api.errors import Path
from trainingrun.convert.metadata import take_queue
from trainingrun.convert.pods import gpu_of
from trainingrun.convert.source import SourceJob, as_count, as_map

ASSUMED_RETRIES = 3
RESTARTS_WHOLE = "A run restarts all of its pods together, not only the one that failed"
NPROC_FLAG = re.compile(r"--nproc[-_]per[-_]node")

TORCHRUN = re.compile(r"torchrun|torch\.distributed\.(run|launch)")
# Older versions of the API had these directly under `spec`.
_RUN_POLICY = "activeDeadlineSeconds backoffLimit cleanPodPolicy schedulingPolicy ttlSecondsAfterFinished"
_NO_EQUIVALENT = {
    "successPolicy": "the leader decides the outcome, and the workers then get a few minutes to finish",
    "enableDynamicWorker": "a run has a fixed size, and restarts whole when it loses a worker",
    "minAvailable": "all of a run's pods make up its gang",
}


def policy_fields(job: SourceJob) -> Obj:
    older = {key: job.rest.pop(key) for key in _RUN_POLICY.split() if key in job.rest}
    policy = older | as_map(job.rest.pop("runPolicy", {}), ("spec", "runPolicy"))

    def at(key: str) -> Path:
        return ("spec", key) if key in older else ("spec", "runPolicy", key)

    elastic = as_map(job.rest.pop("elasticPolicy", {}), ("spec", "elasticPolicy"))
    spec: Obj = {"nodes": sum(role.replicas for role in job.roles if role.name in ("Leader", "Worker"))}
    if job.kind == "PyTorchJob":
        spec["processesPerNode"] = _processes(job, elastic)
    spec["retry"] = _retry(job, policy, at("backoffLimit"), elastic)
    _note_elasticity(job, elastic, spec["nodes"])
    scheduling = as_map(policy.pop("schedulingPolicy", {}), at("schedulingPolicy"))
    spec["placement"] = _placement(job, scheduling)
    _report(job, at("schedulingPolicy"), scheduling)
    if policy.pop("cleanPodPolicy", None) == "All":
        spec["cleanupAfter"] = "0s"
    for theirs, ours in (("activeDeadlineSeconds", "timeout"), ("ttlSecondsAfterFinished", "cleanupAfter")):
        if theirs in policy:
            spec.setdefault(ours, duration_text(as_count(policy.pop(theirs), at(theirs))))
    # A job is handed to Kueue suspended, and the operator does that itself.
    if policy.pop("suspend", False) is True and "queueName" not in spec["placement"]:
        spec["suspend"] = True
    _report(job, ("spec", "runPolicy"), policy)
    _report(job, ("spec",), job.rest)
    return spec


def duration_text(seconds: int) -> str:
    parts = {"d": seconds // 86400, "h": seconds // 3600 % 24, "m": seconds // 60 % 60, "s": seconds % 60}
    return "".join(f"{count}{unit}" for unit, count in parts.items() if count) or "0s"


def _report(job: SourceJob, path: Path, unused: Obj) -> None:
    for key, value in unused.items():
        if value is not False and value != "":
            job.note(
                (*path, key), f"was left out: {_NO_EQUIVALENT.get(key, 'a TrainingRun has nothing like it')}"
            )


def _retry(job: SourceJob, policy: Obj, limit_at: Path, elastic: Obj) -> Obj:
    restarting = next((role for role in job.roles if role.restarts), None)
    limit, restarts = policy.pop("backoffLimit", None), elastic.pop("maxRestarts", None)
    restarts_at = ("spec", "elasticPolicy", "maxRestarts")
    change = RESTARTS_WHOLE
    if restarting and limit is not None:
        where, retries = limit_at, as_count(limit, limit_at)
        if restarts is not None:
            job.note(restarts_at, "was left out: retry.maxFailures comes from backoffLimit")
    elif restarts is not None:
        where, retries = restarts_at, as_count(restarts, restarts_at)
    elif restarting:
        where, retries = (*restarting.path, "restartPolicy"), ASSUMED_RETRIES
        change = f"Kubeflow would retry without limit. {change}"
    else:
        if limit:
            job.note(
                limit_at,
                "was left out, as it has no effect under restartPolicy: Never. See retry.maxFailures",
            )
        return {}
    if not (retries := min(retries, 10_000)):
        return {}
    job.note(where, f"became retry.maxFailures: {retries}. {change}")
    return {"maxFailures": retries}


def _note_elasticity(job: SourceJob, elastic: Obj, nodes: int) -> None:
    path = ("spec", "elasticPolicy")
    if not job.role("Leader") and job.kind == "PyTorchJob" and nodes > 1:
        job.note(
            job.roles[0].path, "one of these becomes the Master, and every pod gets MASTER_ADDR and RANK"
        )
    low, high = elastic.pop("minReplicas", nodes), elastic.pop("maxReplicas", nodes)
    if (low, high) != (nodes, nodes):
        job.note(path, f"the elastic range {low} to {high} cannot carry over: the run has nodes: {nodes}")
    if rendezvous := [key for key in elastic if key.startswith("rdzv") or key == "standalone"]:
        job.note(
            path, f"left out {', '.join(rendezvous)}: torchrun meets at MASTER_ADDR, with no other service"
        )
    _report(job, path, {key: value for key, value in elastic.items() if key not in rendezvous})


def _processes(job: SourceJob, elastic: Obj) -> int:
    path: Path = ("spec", "nprocPerNode")
    if "nProcPerNode" in elastic:
        path = ("spec", "elasticPolicy", "nProcPerNode")
    written = elastic.pop("nProcPerNode", job.rest.pop("nprocPerNode", None))
    if written not in (None, "auto", "gpu", "cpu"):
        return as_count(written, path)
    trainer = (job.role("Worker") or job.roles[0]).trainer
    command = " ".join(map(str, [*trainer.get("command", []), *trainer.get("args", [])]))
    if NPROC_FLAG.search(command):
        return 1  # the flag beats the variable, and WORLD_SIZE stays what it was
    gpus = found[1]["count"] if (found := gpu_of(trainer)) else 0
    launched = bool(TORCHRUN.search(command))
    if launched and gpus and written != "cpu":
        return int(gpus)
    if launched or written or gpus > 1:
        job.note(
            path,
            f"under `{written or 'auto'}` torchrun starts a process for each GPU or core, but this run has "
            "1 on each node. If torchrun starts the script, set processesPerNode",
        )
    return 1


def _placement(job: SourceJob, scheduling: Obj) -> Obj:
    pods, placement = [role.template["spec"] for role in job.roles], take_queue(job)
    if not placement and "queue" in scheduling and pods[0].get("schedulerName") in (None, "volcano"):
        placement = {"queueName": scheduling.pop("queue"), "schedulerName": "volcano"}
    if "priorityClass" in scheduling and not any("priorityClassName" in pod for pod in pods):
        placement["priorityClassName"] = scheduling.pop("priorityClass")
    return placement
