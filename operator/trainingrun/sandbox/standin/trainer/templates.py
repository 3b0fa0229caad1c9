"""The JobSet that a TrainJob and its runtime stand for, and the Jobs and Service of that JobSet."""

import copy
import hashlib
from collections.abc import Iterator
from typing import Any

from trainingrun.sandbox.kube import Object
from trainingrun.sandbox.standin.trainer.objects import JOBSET_API, Key, child_metadata, suspended

LABEL = "jobset.sigs.k8s.io/"
MAX_NAME_LENGTH = 63


def jobset_for(trainjob: Object, runtime: Object) -> Object:
    """With the defaults that JobSet's webhook would add."""
    template = copy.deepcopy(runtime["spec"]["template"])
    for patch in trainjob["spec"].get("runtimePatches", []):
        template = _patched(template, patch.get("trainingRuntimeSpec", {}).get("template", {}))
    spec = {"successPolicy": {"operator": "All"}, "startupPolicy": {"startupPolicyOrder": "AnyOrder"}}
    jobset: Object = {
        "apiVersion": JOBSET_API,
        "kind": "JobSet",
        "metadata": template.get("metadata", {}) | child_metadata(trainjob, Key.of(trainjob).name),
        "spec": spec | template["spec"] | {"suspend": suspended(trainjob)},
    }
    network = {"enableDNSHostnames": True, "publishNotReadyAddresses": True}
    jobset["spec"]["network"] = network | jobset["spec"].get("network", {})
    for replicated in jobset["spec"]["replicatedJobs"]:
        job = replicated["template"]["spec"]
        job["completions"] = job.setdefault("parallelism", 1)
        job.setdefault("completionMode", "Indexed")
        job["template"]["spec"].setdefault("restartPolicy", "OnFailure")
    return jobset


def _patched(value: Any, patch: Any, field: str = "") -> Any:
    if isinstance(value, dict):
        return value | {key: _patched(value.get(key), part, key) for key, part in patch.items()}
    if field == "replicatedJobs":
        by_name = {part["name"]: part for part in patch}
        return [_patched(each, by_name.get(each["name"], {})) for each in value]
    return patch


def name_refusal(jobset: Object) -> str | None:
    """What JobSet's webhook says when a pod's name would be too long."""
    name = jobset["metadata"]["name"]
    for index, replicated in enumerate(jobset["spec"]["replicatedJobs"]):
        job = f"{name}-{replicated['name']}-{replicated['replicas'] - 1}"
        if len(f"{job}-{replicated['template']['spec']['completions'] - 1}-xxxxx") > MAX_NAME_LENGTH:
            return (
                f'admission webhook "vjobset.kb.io" denied the request: JobSet.jobset.x-k8s.io "{name}" '
                f'is invalid: spec.replicatedJobs[{index}].name: Invalid value: "{job}": JobSet name is too '
                f"long, pod names generated for this JobSet will exceed {MAX_NAME_LENGTH} characters"
            )
    return None


def subdomain(jobset: Object) -> str:
    return str(jobset["spec"].get("network", {}).get("subdomain") or jobset["metadata"]["name"])


def service_for(jobset: Object) -> Object:
    selector = {f"{LABEL}jobset-name": jobset["metadata"]["name"]}
    spec = {"clusterIP": "None", "selector": selector, "publishNotReadyAddresses": True}
    return {"metadata": child_metadata(jobset, subdomain(jobset)), "spec": spec}


def jobs_for(jobset: Object) -> Iterator[Object]:
    key = Key.of(jobset)
    replicas = [(each, i) for each in jobset["spec"]["replicatedJobs"] for i in range(each["replicas"])]
    for global_index, (replicated, index) in enumerate(replicas):
        name = f"{key.name}-{replicated['name']}-{index}"
        group = [(each["name"], i) for each, i in replicas if each["groupName"] == replicated["groupName"]]
        marks = {
            "jobset-name": key.name,
            "jobset-uid": jobset["metadata"]["uid"],
            "restart-attempt": 0,
            "replicatedjob-name": replicated["name"],
            "replicatedjob-replicas": replicated["replicas"],
            "job-index": index,
            "global-replicas": len(replicas),
            "job-global-index": global_index,
            "group-name": replicated["groupName"],
            "group-replicas": len(group),
            "job-group-index": group.index((replicated["name"], index)),
            "job-key": hashlib.sha1(f"{key.namespace}/{name}".encode(), usedforsecurity=False).hexdigest(),
        }
        job = copy.deepcopy(replicated["template"])
        for marked in (job, job["spec"]["template"]):
            given = marked.get("metadata", {})
            marked["metadata"] = {
                field: given.get(field, {}) | {LABEL + mark: str(value) for mark, value in marks.items()}
                for field in ("labels", "annotations")
            }
        job["metadata"] |= child_metadata(jobset, name)
        job["spec"]["suspend"] = suspended(jobset)
        job["spec"]["template"]["spec"]["subdomain"] = subdomain(jobset)
        yield job


def resumed(job: Object, wanted: Object) -> Object:
    """JobSet adds the placement that was patched in meanwhile, and never takes an earlier one away."""
    job = copy.deepcopy(job)
    job["spec"]["suspend"] = False
    pod, wanted_pod = job["spec"]["template"], wanted["spec"]["template"]
    for part, field in (("metadata", "labels"), ("metadata", "annotations"), ("spec", "nodeSelector")):
        pod[part][field] = pod[part].get(field, {}) | wanted_pod[part].get(field, {})
    for field in ("tolerations", "schedulingGates"):
        present = pod["spec"].get(field, [])
        pod["spec"][field] = present + [e for e in wanted_pod["spec"].get(field, []) if e not in present]
    return job
