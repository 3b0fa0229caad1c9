"""Why a job waits in Kueue, whether waiting can mend that, and why it was taken back."""

import re
from datetime import timedelta
from typing import NamedTuple

from trainingrun.api import names
from trainingrun.api.status import Reason
from trainingrun.engines import registry
from trainingrun.lifecycle.context import ReconcileContext, one_line
from trainingrun.lifecycle.observed.job import Job
from trainingrun.lifecycle.observed.workload import KIND, Workload

STUCK = "waiting will not mend this."

_KUEUE_PATIENCE = timedelta(seconds=10)
_PREEMPTION = re.compile(r"due to ([^;]*)(?:; preemptor path: ([^;]*))?")
# Kueue names each flavor that does not do. While one only lacks free quota, there is hope.
_IN_USE = re.compile(r"insufficient unused quota|Pending the preemption")
_FIXES = (
    (r"LocalQueue \S+ doesn't exist", "Correct placement.queueName, or create that LocalQueue."),
    (r"Queue \S+ is inactive", "Ask its administrator to start the queue, or change placement.queueName."),
    (r"ClusterQueue \S+ doesn't exist", "Ask an administrator to create it, or change placement.queueName."),
    (r"maximum capacity", "Ask for less, or have the ClusterQueue's quota raised."),
    (r"unavailable in ClusterQueue", "Have the ClusterQueue cover that resource, or do not ask for it."),
    (
        r"namespace doesn't match",
        "Have the ClusterQueue select this namespace, or change placement.queueName.",
    ),
    (
        r"untolerated taint|doesn't match node affinity",
        "Make placement agree with one of the queue's flavors.",
    ),
    (r"LimitRange|resources validation failed", "Correct resources."),
)


class Outlook(NamedTuple):
    message: str
    # Somebody has to act.
    stuck: bool = False


def explain(ctx: ReconcileContext, job: Job) -> Outlook:
    if not job.queue:
        return Outlook(
            f"{job.kind} {job.name} is suspended, by a queue or by hand. It starts when it is resumed."
        )
    workload = ctx.observed.workloads.get(job.uid)
    cause, fix = _cause(workload) if workload else _no_workload(ctx, job)
    waiting = f"Waiting for queue {job.queue} to admit {job.kind} {job.name}" + (
        f": {cause}." if cause else "."
    )
    unsure = workload is None and KIND in ctx.observed.kinds
    verdict = f"Unless Kueue is only slow, {STUCK}" if unsure else STUCK.capitalize()
    outlook = f"{verdict} {fix}" if fix else "It starts when there is room." if cause else None
    sentences = (_taken_back(ctx), waiting, outlook, _earlier_obstacle(ctx))
    return Outlook(" ".join(filter(None, sentences)), stuck=bool(fix))


def _cause(workload: Workload) -> tuple[str | None, str | None]:
    if not workload.active:
        return f"Workload {workload.name} is deactivated", "Set its spec.active to true."
    if workload.waiting is None:
        checks = ", ".join(workload.checks)
        return (f"it has quota, and awaits the admission checks {checks}" if checks else None), None
    said = one_line(workload.waiting.message, 500).rstrip(".")
    if (
        said == (workload.eviction and one_line(workload.eviction.message, 500).rstrip("."))
        and workload.preemptor_uid
    ):
        return None, None
    said = re.sub(r"couldn't assign flavors to pod set \S+: ", "", said)
    if _IN_USE.search(said):
        # The amount changes with every other job's start, and would cost each waiting run a write.
        return re.sub(r", \S+ more needed", "", said), None
    return said, next((fix for pattern, fix in _FIXES if re.search(pattern, said)), None)


def _no_workload(ctx: ReconcileContext, job: Job) -> tuple[str | None, str | None]:
    if not ctx.passed(job.created + _KUEUE_PATIENCE):
        return None, None
    kind = f"{job.api_version.rpartition('/')[0]}/{job.kind.lower()}"
    listed = f"lists {kind} in integrations.frameworks{registry.alternative(job.engine)}"
    if KIND not in ctx.observed.kinds:
        return (
            "Kueue is not installed, or the operator may not watch its Workloads",
            f"Remove placement.queueName, or install a Kueue that {listed}.",
        )
    spec = ctx.spec
    check = f"that Kueue runs and {listed}"
    if spec and (name := spec.job_metadata.labels.get(names.LABEL_PRIORITY)):
        check = f"that WorkloadPriorityClass {name} exists, and {check}"
    elif spec and (name := spec.placement.priority_class_name):
        check = f"that PriorityClass {name} exists, and {check}"
    return "Kueue has made no Workload for it", f"Check {check}."


def _taken_back(ctx: ReconcileContext) -> str | None:
    last = ctx.status.history[-1] if ctx.status.history else None
    replaced = last and last.reason == Reason.PREEMPTED and last.revision == ctx.status.revision
    return ctx.current.admission.eviction or (last.message if last and replaced else None)


def _earlier_obstacle(ctx: ReconcileContext) -> str | None:
    obstacle = ctx.current.admission.obstacle
    return obstacle and f"When last admitted: {obstacle}"


def explain_eviction(workload: Workload) -> str:
    said = one_line(workload.eviction.message if workload.eviction else "", 300).rstrip(".")
    if not workload.preemptor_uid:
        return f"The queue took the job back: {said}."
    cause = _PREEMPTION.search(said)
    path = cause[2] if cause and cause[2] and cause[2] != "UNKNOWN" else None
    who = workload.preemptor or (
        "a workload" + (f" of ClusterQueue {path.rpartition('/')[2]}" if path else "")
    )
    return f"Preempted by {who}" + (f", due to {cause[1]}." if cause else ".")
