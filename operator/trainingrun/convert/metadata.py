"""A job's own labels and annotations: which name its queue, which go on the run, and which on its jobs."""

import re

from trainingrun.api import names
from trainingrun.api.base import Obj
from trainingrun.convert.source import SourceJob

_KAI_QUEUE = "kai.scheduler/queue"
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
# Of the tools that apply manifests. On a job, they would make such a tool adopt it, and then prune it.
_RUN_ONLY = re.compile(
    rf"((app\.|config\.|kubectl\.)?kubernetes\.io|(meta\.)?helm\.sh|argocd\.argoproj\.io"
    rf"|[a-z]+\.toolkit\.fluxcd\.io|{re.escape(names.GROUP)})/"
)
_JOB_ONLY = re.compile(r"([a-z]+\.)?(kueue\.x-k8s\.io|volcano\.sh|kai\.scheduler)/")
_LEFT_OUT = {
    re.escape(names.LABEL_QUEUE): "the job has another scheduler, whose queue a run would wait in",
    r"kueue\.x-k8s\.io/(prebuilt-workload-name|multikueue-origin|trainjob-override-idx)": (
        "it belongs to one job, and a run makes a job for each attempt"
    ),
    r"(alpha\.)?jobset\.sigs\.k8s\.io/.*": "only a JobSet reads it. See placement.colocate and placement.spread",
}


def take_queue(job: SourceJob) -> Obj:
    """The `placement` for the queue that a label names."""
    labels, scheduler = job.metadata.get("labels", {}), job.roles[0].template["spec"].get("schedulerName")
    label = _KAI_QUEUE if scheduler == "kai-scheduler" else names.LABEL_QUEUE
    return {"queueName": labels.pop(label)} if label in labels and scheduler != "volcano" else {}


def take_job_metadata(job: SourceJob) -> Obj:
    """Leaves in the job's metadata what the run itself keeps."""
    for_jobs: Obj = {}
    for section in ("labels", "annotations"):
        entries = job.metadata.get(section, {})
        for key, value in list(entries.items()):
            if reason := next((why for known, why in _LEFT_OUT.items() if re.fullmatch(known, key)), None):
                job.note(("metadata", section, key), f"was left out: {reason}")
            elif not _RUN_ONLY.match(key):
                for_jobs.setdefault(section, {})[key] = value
            if reason or _JOB_ONLY.match(key):
                del entries[key]
    return for_jobs


def run_metadata(job: SourceJob) -> Obj:
    job.metadata.get("annotations", {}).pop(_LAST_APPLIED, None)
    for key in ("ownerReferences", "finalizers"):
        if job.metadata.get(key):
            job.note(("metadata", key), "belongs to the job, and was left out")
    kept = ("name", "generateName", "namespace", "labels", "annotations")
    return {key: job.metadata[key] for key in kept if job.metadata.get(key)}
