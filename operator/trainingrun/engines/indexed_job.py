"""The Job engine: Indexed Jobs and a headless Service, with the variables that Kubeflow would set.

A Job has one pod template, and a variable can hold a pod's index but do no sums with it. So PyTorch
takes one Job when its pods are alike and else one for each pod, and TensorFlow one for each role.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import get_args

from trainingrun.api import names
from trainingrun.api.base import Obj
from trainingrun.api.errors import FieldError, refuse
from trainingrun.api.spec import Framework
from trainingrun.engines.protocol import Engine, JobKind, JobState, Quirks, read_conditions
from trainingrun.expand import indexed
from trainingrun.expand.attempt import Attempt, Replica
from trainingrun.expand.pod.environment import INDEX, variable
from trainingrun.expand.pod.placement import KAI, VOLCANO, kueue_queue, scheduler
from trainingrun.expand.pod.template import pod_template

_POD_GROUP = JobKind("scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups")
# On a Job, these make its pods one gang.
_GANG_SIZE = {VOLCANO: "scheduling.volcano.sh/group-min-member", KAI: "kai.scheduler/batch-min-member"}
_ONE_JOB = "use engine: TrainingOperator or Trainer"


class IndexedJob(Engine):
    name = "Job"
    controller = "the cluster's Job controller"
    built_in = True
    kinds = dict.fromkeys(get_args(Framework), JobKind("batch/v1", "Job", "jobs"))
    verbs = ("get", "list", "watch", "create", "delete")
    also_creates = (_POD_GROUP,)
    trainer_containers = (names.TRAINER,)
    quirks = Quirks(may_duplicate_pods=True, may_use_several_jobs=True)

    def render(self, attempt: Attempt) -> list[Obj]:
        groups = _groups(attempt)
        if len(groups) > 1 and kueue_queue(attempt):
            raise refuse(
                ("placement", "queueName"),
                f"roles that differ take several Jobs, which Kueue would admit one by one; {_ONE_JOB}",
            )
        service = {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": attempt.metadata(attempt.job_name),
            "spec": {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": attempt.labels},
        }
        jobs = [_job(attempt, group, groups) for group in groups]
        return [*jobs, service, *_pod_groups(attempt, jobs)]

    def leader(self, attempt: Attempt) -> str:
        return f"{_groups(attempt)[0].replica.role}-0"

    def warnings(self, attempt: Attempt) -> Iterator[FieldError]:
        if scheduler(attempt) == KAI and len(_groups(attempt)) > 1:
            yield FieldError(
                ("spec", "engine"),
                f"roles that differ take several Jobs, which KAI schedules one by one; {_ONE_JOB}",
            )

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
        index: str | None = (metadata.get("annotations") or {}).get(indexed.INDEX_ANNOTATION)
        return index


@dataclass(frozen=True)
class _Group:
    name: str
    replica: Replica
    rank: str = indexed.OWN_INDEX


def _groups(attempt: Attempt) -> list[_Group]:
    name, (first, *rest) = attempt.job_name, indexed.roles(attempt.spec)
    if attempt.spec.framework == "TensorFlow" or not rest:
        return [_Group(name, first), *(_Group(f"{name}-{each.role[:4]}", each) for each in rest)]
    single = replace(rest[0], count=1)
    return [
        _Group(name, first),
        *(_Group(f"{name}-r{n}", single, str(n)) for n in range(1, attempt.spec.nodes)),
    ]


def _job(attempt: Attempt, group: _Group, groups: list[_Group]) -> Obj:
    name, count = attempt.job_name, group.replica.count
    wiring = (
        indexed.pytorch_variables(attempt.spec, f"{name}-0.{name}", group.rank)
        if attempt.spec.framework == "PyTorch"
        else indexed.tensorflow_variables(attempt, group.replica.role, {g.name: g.replica for g in groups})
    )
    index = variable(INDEX, str(int(group.rank) - 1)) if group.rank.isdigit() else indexed.completion_index()
    template = pod_template(attempt, group.replica, names.TRAINER, index, wiring)
    template["spec"]["subdomain"] = name
    metadata, body = attempt.job_metadata(group.name), indexed.job_spec(count, template)
    if queue := kueue_queue(attempt):
        metadata["labels"][names.LABEL_QUEUE] = queue
        body["suspend"] = True
    elif annotation := _GANG_SIZE.get(scheduler(attempt) or ""):
        metadata["annotations"] = {annotation: str(count)} | metadata.get("annotations", {})
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": body}


def _pod_groups(attempt: Attempt, jobs: list[Obj]) -> list[Obj]:
    """Volcano would make a gang of each Job, unless their pods name one group."""
    if len(jobs) == 1 or scheduler(attempt) != VOLCANO:
        return []
    for job in jobs:
        job["spec"]["template"]["metadata"]["annotations"]["scheduling.k8s.io/group-name"] = attempt.job_name
    placement = attempt.spec.placement
    wanted = {
        "minMember": sum(job["spec"]["completions"] for job in jobs),
        "queue": placement.queue_name,
        "priorityClassName": placement.priority_class_name,
    }
    return [_POD_GROUP.body(attempt.metadata(attempt.job_name), {k: v for k, v in wanted.items() if v})]
