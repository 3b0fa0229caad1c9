"""What the engines that end in Indexed Jobs share: the Job's spec, and the variables that Kubeflow v1 would set."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

from trainingrun.api.base import Obj
from trainingrun.api.spec import Spec
from trainingrun.expand.attempt import Attempt, Replica, replicas
from trainingrun.expand.pod import launchers
from trainingrun.expand.pod.environment import INDEX, from_field

INDEX_ANNOTATION = "batch.kubernetes.io/job-completion-index"
OWN_INDEX = f"$({INDEX})"

_TENSORFLOW_PORT = 2222


def roles(spec: Spec) -> list[Replica]:
    """A PyTorch leader that is like its workers becomes the first of them, so that one Job holds all."""
    first, *rest = replicas(spec)
    if spec.framework == "PyTorch" and rest and _shape(first) == _shape(rest[0]):
        return [replace(rest[0], count=spec.nodes, leads=True)]
    return [first, *rest]


def _shape(replica: Replica) -> tuple[object, ...]:
    return replica.resources, replica.gpu, replica.pod_template


def completion_index() -> Obj:
    return from_field(INDEX, f"metadata.annotations['{INDEX_ANNOTATION}']")


def job_spec(count: int, template: Obj) -> Obj:
    return {
        "completionMode": "Indexed",
        "completions": count,
        "parallelism": count,
        # No pod is replaced, and unlike with backoffLimit, one failure leaves the others to us.
        "backoffLimitPerIndex": 0,
        "podReplacementPolicy": "Failed",
        "template": template,
    }


def pytorch_variables(spec: Spec, master: str, rank: str) -> list[Obj]:
    values = launchers.wiring(spec, master, rank) | {"NODE_RANK": rank}
    return [{"name": name, "value": value} for name, value in values.items()]


def tensorflow_variables(attempt: Attempt, role: str, jobs: Mapping[str, Replica]) -> Sequence[Obj]:
    """`jobs` has each role under the name of its Job."""
    if sum(each.count for each in jobs.values()) == 1:
        return ()
    domain = f"{attempt.job_name}.{attempt.namespace}.svc:{_TENSORFLOW_PORT}"
    cluster = {each.role: [f"{job}-{n}.{domain}" for n in range(each.count)] for job, each in jobs.items()}
    config = {"cluster": cluster, "task": {"type": role, "index": None}, "environment": "cloud"}
    text = json.dumps(config, separators=(",", ":")).replace('"index":null', f'"index":{OWN_INDEX}')
    return [{"name": "TF_CONFIG", "value": text}]
