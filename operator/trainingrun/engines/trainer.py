"""The Kubeflow Trainer v2 engine: a TrainJob, and a TrainingRuntime of the same name that holds its pods.

A TrainJob's own fields and patches cannot express a whole pod, but a runtime passes one through. This one has no
`mlPolicy`, so Trainer injects nothing and a script sees the same variables as on the other engines.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import get_args

from trainingrun.api import names
from trainingrun.api.base import Obj
from trainingrun.api.errors import FieldError
from trainingrun.api.spec import Framework
from trainingrun.engines.protocol import Engine, JobKind, JobState, Quirks, read_conditions
from trainingrun.expand import indexed
from trainingrun.expand.attempt import Attempt, Replica
from trainingrun.expand.pod.environment import INDEX, from_field
from trainingrun.expand.pod.placement import VOLCANO, VOLCANO_QUEUE, kueue_queue, scheduler
from trainingrun.expand.pod.template import pod_template

_API_VERSION = "trainer.kubeflow.org/v1alpha1"
_JOB = JobKind(_API_VERSION, "TrainJob", "trainjobs")
_RUNTIME = JobKind(_API_VERSION, "TrainingRuntime", "trainingruntimes")

# JobSet numbers its Jobs within their role, and over all roles.
_JOB_INDEX = "jobset.sigs.k8s.io/job-index"
_GLOBAL_INDEX = "jobset.sigs.k8s.io/job-global-index"
_RANK = "TRAININGRUN_NODE_RANK"


class KubeflowTrainer(Engine):
    name = "Trainer"
    controller = "Kubeflow Trainer with JobSet"
    built_in = False
    kinds = dict.fromkeys(get_args(Framework), _JOB)
    verbs = ("get", "list", "watch", "create", "patch", "delete")
    prerequisite = _RUNTIME
    trainer_containers = (names.TRAINER,)
    quirks = Quirks(
        may_duplicate_pods=True, makes_jobs=True, restarts_failed_jobs=True, restarts_deleted_jobs=True
    )

    def render(self, attempt: Attempt) -> list[Obj]:
        name, roles = attempt.job_name, indexed.roles(attempt.spec)
        metadata = attempt.job_metadata(name)
        job: Obj = {"runtimeRef": {"kind": _RUNTIME.name, "name": name}}
        # Labels do not descend, so each level has its own.
        template: Obj = {
            "metadata": {"labels": attempt.labels},
            "spec": {"replicatedJobs": [_replicated_job(attempt, role, roles) for role in roles]},
        }
        runtime: Obj = {"template": template}
        if queue := kueue_queue(attempt):
            metadata["labels"][names.LABEL_QUEUE] = queue
            job["suspend"] = True
        elif scheduler(attempt) == VOLCANO:
            runtime["podGroupPolicy"] = {"volcano": {}}
            if queue := attempt.spec.placement.queue_name:
                template["metadata"]["annotations"] = {VOLCANO_QUEUE: queue}
        return [_JOB.body(metadata, job), _RUNTIME.body(attempt.metadata(name), runtime)]

    def leader(self, attempt: Attempt) -> str:
        return f"{indexed.roles(attempt.spec)[0].role}-0"

    def warnings(self, attempt: Attempt) -> Iterable[FieldError]:
        return ()

    def read_job(self, body: Obj) -> JobState:
        return replace(read_conditions(body), suspended=bool((body.get("spec") or {}).get("suspend")))

    def pod_index(self, metadata: Obj) -> str | None:
        """A role has either one Job, or one for each pod."""
        job = (metadata.get("labels") or {}).get(_JOB_INDEX)
        within = (metadata.get("annotations") or {}).get(indexed.INDEX_ANNOTATION)
        index: str | None = within if job == "0" else job
        return index


def _name(role: Replica, roles: list[Replica]) -> str:
    """Short, because JobSet puts it into every pod's host name."""
    return "node" if len(roles) == 1 else "leader" if role.leads else role.role.replace("evaluator", "eval")


def _replicated_job(attempt: Attempt, role: Replica, roles: list[Replica]) -> Obj:
    name, spec = attempt.job_name, attempt.spec
    first_jobs = {f"{name}-{_name(each, roles)}-0": each for each in roles}
    master = f"{next(iter(first_jobs))}-0.{name}"
    index, jobs = indexed.completion_index(), 1
    if spec.framework == "TensorFlow":
        wiring = indexed.tensorflow_variables(attempt, role.role, first_jobs)
    elif role.leads:
        wiring = indexed.pytorch_variables(spec, master, indexed.OWN_INDEX)
    else:
        # A worker's rank is its index plus one, and a variable does no sums. A Job's number among all is that.
        index, jobs = from_field(INDEX, f"metadata.labels['{_JOB_INDEX}']"), role.count
        rank = from_field(_RANK, f"metadata.labels['{_GLOBAL_INDEX}']")
        wiring = [rank, *indexed.pytorch_variables(spec, master, f"$({_RANK})")]
    pod = pod_template(attempt, role, names.TRAINER, index, wiring)
    job = {"metadata": {"labels": attempt.labels}, "spec": indexed.job_spec(role.count // jobs, pod)}
    return {"name": _name(role, roles), "replicas": jobs, "template": job}
