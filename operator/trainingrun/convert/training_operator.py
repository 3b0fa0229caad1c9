"""Reads a PyTorchJob or a TFJob."""

from trainingrun.api.base import Obj
from trainingrun.api.errors import Path
from trainingrun.convert.policy import policy_fields
from trainingrun.convert.source import SourceJob, SourceRole, as_count, as_map, pod_template, refusal

KINDS = {"PyTorchJob": "pytorch", "TFJob": "tf"}

_ROLES = {
    "PyTorchJob": {"master": "Leader", "worker": "Worker"},
    "TFJob": {
        "chief": "Leader",
        "master": "Leader",
        "worker": "Worker",
        "ps": "PS",
        "evaluator": "Evaluator",
    },
}
_ORDER = ("Leader", "Worker", "PS", "Evaluator")


def read(job: SourceJob) -> None:
    if "replicaSpecs" in job.rest:
        raise refusal(("spec", "replicaSpecs"), "is the v1alpha1 layout. Rewrite the job as kubeflow.org/v1")
    path = ("spec", f"{KINDS[job.kind]}ReplicaSpecs")
    for key, written in as_map(job.rest.pop(path[1], None), path).items():
        _add_role(job, (*path, key), as_map(written, (*path, key)))
    job.roles.sort(key=lambda role: _ORDER.index(role.name))
    if not job.role("Leader") and not job.role("Worker"):
        raise refusal(path, "needs a Master, Chief or Worker with at least one replica")
    job.fields = policy_fields(job)
    if job.kind == "TFJob":
        job.fields["framework"] = "TensorFlow"


def _add_role(job: SourceJob, path: Path, written: Obj) -> None:
    known, called = _ROLES[job.kind], str(path[-1]).lower()
    if called not in known:
        raise refusal(path, f"is no role of a {job.kind}. Use {', '.join(map(str.title, known))}")
    if not (replicas := as_count(written.get("replicas", 1), (*path, "replicas"))):
        job.note(path, "has no replicas, and was left out")
        return
    if job.role(known[called]) or (known[called] == "Leader" and replicas > 1):
        raise refusal(
            path, "a job has one Master or Chief pod, and names each role once. Add Workers instead"
        )
    if (job.kind, called) == ("TFJob", "master"):
        job.note(path, "becomes the chief, so TF_CONFIG says `chief` where it said `master`")
    for key in written.keys() - {"replicas", "restartPolicy", "template"}:
        job.note((*path, key), "is no field of a role, so Kubeflow ignores it too. It was left out")
    restarts = written.get("restartPolicy", "OnFailure" if job.kind == "PyTorchJob" else "Never") != "Never"
    at, main = (*path, "template"), "pytorch" if job.kind == "PyTorchJob" else "tensorflow"
    template = pod_template(job, at, as_map(written.get("template"), at), main)
    job.written.append((at, written["template"]))
    job.roles.append(SourceRole(known[called], replicas, restarts, template, path))
