"""The Job engine: Indexed Jobs and a headless Service, with the variables that Kubeflow would set.

A Job has one pod template, and a variable can hold a pod's index but do no sums with it. So PyTorch
takes one Job when its pods are alike and else one for each pod, and TensorFlow one for each role.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import get_args

from trainingrun.api import names
from trainingrun.api.base import Obj
from trainingrun.api.errors import FieldError, refuse
from trainingrun.api.spec import Framework
from trainingrun.engines.protocol import Engine, JobKind, JobState, Quirks, read_conditions
from trainingrun.expand.attempt import Attempt, Replica, replicas
from trainingrun.expand.pod import launchers
from trainingrun.expand.pod.environment import INDEX, from_field, variable
from trainingrun.expand.pod.placement import VOLCANO, kueue_queue, scheduler
from trainingrun.expand.pod.template import pod_template

INDEX_ANNOTATION = "batch.kubernetes.io/job-completion-index"

_TENSORFLOW_PORT = 2222


class IndexedJob(Engine):
    name = "Job"
    controller = "the cluster's Job controller"
    built_in = True
    kinds = dict.fromkeys(get_args(Framework), JobKind("batch/v1", "Job", "jobs"))
    verbs = ("get", "list", "watch", "create", "delete")
    trainer_containers = (names.TRAINER,)
    quirks = Quirks(may_duplicate_pods=True, may_use_several_jobs=True)

    def render(self, attempt: Attempt) -> list[Obj]:
        groups = _groups(attempt)
        if len(groups) > 1 and kueue_queue(attempt):
            raise refuse(
                ("placement", "queueName"),
                "roles that differ take several Jobs, which Kueue would admit one by one; use engine: TrainingOperator",
            )
        service = {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": attempt.metadata(attempt.job_name),
            "spec": {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": attempt.labels},
        }
        return [*(_job(attempt, group, groups) for group in groups), service]

    def leader(self, attempt: Attempt) -> str:
        return f"{_groups(attempt)[0].replica.role}-0"

    def warnings(self, attempt: Attempt) -> Iterable[FieldError]:
        return ()

    def read_job(self, body: Obj) -> JobState:
        spec, status, state = body.get("spec") or {}, body.get("status") or {}, read_conditions(body)
        failed = status.get("failedIndexes")
        return JobState(
            suspended=bool(spec.get("suspend")),
            finished=state.finished,
            failure=state.failure or (f"the pods of indexes {failed} failed" if failed else None),
            ended=",".join(filter(None, (status.get("completedIndexes"), failed))),
            completions=spec.get("completions") or 0,
        )

    def pod_index(self, metadata: Obj) -> str | None:
        index: str | None = (metadata.get("annotations") or {}).get(INDEX_ANNOTATION)
        return index


@dataclass(frozen=True)
class _Group:
    name: str
    replica: Replica
    rank: str = f"$({INDEX})"


def _groups(attempt: Attempt) -> list[_Group]:
    name, (first, *rest) = attempt.job_name, replicas(attempt.spec)
    if attempt.spec.framework == "TensorFlow" or not rest:
        return [_Group(name, first), *(_Group(f"{name}-{each.role[:4]}", each) for each in rest)]
    (workers,) = rest
    if (first.resources, first.gpu, first.pod_template) == (
        workers.resources,
        workers.gpu,
        workers.pod_template,
    ):
        return [_Group(name, replace(workers, count=attempt.spec.nodes, leads=True))]
    single = replace(workers, count=1)
    return [
        _Group(name, first),
        *(_Group(f"{name}-r{n}", single, str(n)) for n in range(1, attempt.spec.nodes)),
    ]


def _job(attempt: Attempt, group: _Group, groups: list[_Group]) -> Obj:
    pytorch = attempt.spec.framework == "PyTorch"
    wiring = _pytorch(attempt, group) if pytorch else _tensorflow(attempt, group, groups)
    index = (
        variable(INDEX, str(int(group.rank) - 1))
        if group.rank.isdigit()
        else from_field(INDEX, f"metadata.annotations['{INDEX_ANNOTATION}']")
    )
    template = pod_template(attempt, group.replica, names.TRAINER, index, wiring)
    template["spec"]["subdomain"] = attempt.job_name
    metadata, count = attempt.job_metadata(group.name), group.replica.count
    body = {
        "completionMode": "Indexed",
        "completions": count,
        "parallelism": count,
        # No pod is replaced, and unlike with backoffLimit, one failure leaves the others to us.
        "backoffLimitPerIndex": 0,
        "podReplacementPolicy": "Failed",
        "template": template,
    }
    if queue := kueue_queue(attempt):
        metadata["labels"][names.LABEL_QUEUE] = queue
        body["suspend"] = True
    elif scheduler(attempt) == VOLCANO:
        metadata.setdefault("annotations", {})["scheduling.volcano.sh/group-min-member"] = str(count)
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": body}


def _pytorch(attempt: Attempt, group: _Group) -> list[Obj]:
    master = f"{attempt.job_name}-0.{attempt.job_name}"
    values = launchers.wiring(attempt.spec, master, group.rank) | {"NODE_RANK": group.rank}
    return [{"name": name, "value": value} for name, value in values.items()]


def _tensorflow(attempt: Attempt, group: _Group, groups: list[_Group]) -> list[Obj]:
    if sum(each.replica.count for each in groups) == 1:
        return []
    domain = f"{attempt.job_name}.{attempt.namespace}.svc:{_TENSORFLOW_PORT}"
    cluster = {g.replica.role: [f"{g.name}-{n}.{domain}" for n in range(g.replica.count)] for g in groups}
    config = {"cluster": cluster, "task": {"type": group.replica.role, "index": None}, "environment": "cloud"}
    text = json.dumps(config, separators=(",", ":")).replace('"index":null', f'"index":$({INDEX})')
    return [{"name": "TF_CONFIG", "value": text}]
