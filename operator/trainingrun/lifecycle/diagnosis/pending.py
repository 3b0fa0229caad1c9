"""Why an attempt's pods have not started."""

import re
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import NamedTuple

from trainingrun.api.status import Reason
from trainingrun.engines import registry
from trainingrun.lifecycle.context import ReconcileContext, one_line
from trainingrun.lifecycle.diagnosis.log_patterns import KUBEFLOW_INIT
from trainingrun.lifecycle.observed.job import Job
from trainingrun.lifecycle.observed.pod import Container, Pod
from trainingrun.lifecycle.observed.state import Creation, WarningEvent
from trainingrun.lifecycle.plan import TouchJob

# This one is said of an object that has the job's name but is not watched.
NAMESAKE_REFUSAL = "JobCreationFailed"
REFUSALS = (
    "FailedCreate",
    "FailedCreatePod",
    "FailedCreateService",
    "TrainJobResourcesCreationFailed",
    NAMESAKE_REFUSAL,
)
SET_UP_FAILURES = ("FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox")

_PULL = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_MISSING_SECRET = re.compile(
    r'secret "[^"]+" not found|couldn\'t find key \S+ in Secret \S+|non-existent secret key.*'
)
# Mounts that mend themselves: a busy kubelet's cache, and ConfigMaps that come a moment after the pod.
_PASSING = re.compile(r"not registered|failed to sync \w+ cache|trainingrun-(files|site)|kube-root-ca\.crt")
_TOUCH_EVERY = timedelta(seconds=15)


class Diagnosis(NamedTuple):
    reason: Reason
    message: str


def diagnose(ctx: ReconcileContext, job: Job, pods: Sequence[Pod]) -> Diagnosis:
    wanted = ctx.current.pods
    started = sum(pod.started for pod in pods)
    tally = f" {started} of {wanted} pods have started." if wanted > 1 else ""
    if len(pods) < wanted and (refusal := latest_refusal(ctx)):
        if job.engine.quirks.retries_when_touched:
            ctx.actions.append(TouchJob(job))
            ctx.wake_in(_TOUCH_EVERY)
        reason, message = _refused(refusal_text(refusal))
        # A pod that a queue took back holds its name until it has stopped.
        if not (ctx.current.recalled_until and "already exists" in refusal.message):
            return Diagnosis(reason, message + tally)
    for pod in sorted(pods, key=lambda pod: pod.name):
        for reason, message in () if pod.started else _obstacles(ctx, pod):
            return Diagnosis(reason, message + tally)
    if not pods and ctx.passed(ctx.current.since + ctx.settings.silent_engine_after):
        who, fix = job.engine.controller, registry.alternative(job.engine)
        return Diagnosis(
            Reason.ENGINE_UNAVAILABLE,
            f"Nothing has made pods for {job.kind} {job.name}. Check that {who} runs{fix}.",
        )
    return Diagnosis(Reason.STARTING, awaiting_pods(ctx))


def awaiting_pods(ctx: ReconcileContext) -> str:
    return f"Waiting for the pods of {ctx.job_ref.kind} {ctx.job_ref.name}."


def refusal_text(refusal: WarningEvent) -> str:
    return one_line(re.sub(r'^.*?Error creating: (pods "[^"]*" )?(is )?', "", refusal.message), 700).rstrip(
        "."
    )


def latest_refusal(ctx: ReconcileContext) -> WarningEvent | None:
    jobs = {job.uid for job in ctx.attempt_jobs}
    ours = [
        each for each in ctx.observed.warning_events if each.subject_uid in jobs and each.reason in REFUSALS
    ]
    if ctx.current.recalled_until:
        ours = [each for each in ours if each.time >= (ctx.current.admission.time or ctx.current.since)]
    return max(ours, key=lambda each: (each.time, each.message), default=None)


def _refused(said: str) -> Diagnosis:
    said = one_line(said, 700).rstrip(".")
    if "must specify" in said and "quota" in said:
        return Diagnosis(
            Reason.QUOTA_EXCEEDED,
            f"The namespace's quota refuses the pods: {said}. Set these in resources.",
        )
    if "exceeded quota" in said:
        fix = "The run starts when there is room; to start sooner, ask for less or raise the quota."
        return Diagnosis(Reason.QUOTA_EXCEEDED, f"The namespace's quota is used up: {said}. {fix}")
    if " is invalid: " in said:
        return Diagnosis(
            Reason.INVALID_SPEC, f"The API server refuses the pod: {said}. Correct that field in the spec."
        )
    fix = "Correct the spec, or create what it names."
    if "PodSecurity" in said:
        fix = "Set a securityContext in podTemplate."
        if KUBEFLOW_INIT in said:
            fix = f"Kubeflow's own {KUBEFLOW_INIT} container cannot meet this level: set engine: Job."
    return Diagnosis(Reason.POD_REFUSED, f"The API server refuses the pods: {said}. {fix}")


def explain_refusal(ctx: ReconcileContext, creation: Creation) -> Diagnosis:
    """Why the job, or something that it needs, could not be created."""
    kind, said = ctx.job_ref.kind, one_line(creation.message, 700).rstrip(".")
    if version := ctx.engine.outdated(creation.message):
        return Diagnosis(
            Reason.ENGINE_UNAVAILABLE,
            f"This cluster's {kind} CRD is older than {version}: {said}. "
            f"Upgrade {ctx.engine.controller} to {version} or later{registry.alternative(ctx.engine)}.",
        )
    if creation.refused in (400, 413, 422):
        return Diagnosis(
            Reason.INVALID_SPEC,
            f"The API server refuses the {kind}: {said}. Correct that field in the spec.",
        )
    if creation.refused in (403, 409):
        if "quota" in said:
            return _refused(said)
        return Diagnosis(
            Reason.POD_REFUSED,
            f"The API server refuses the {kind}: {said}. It is tried again until it passes.",
        )
    if creation.refused == 429:
        return Diagnosis(
            Reason.ENGINE_UNAVAILABLE,
            f"The API server is too busy to create the {kind}: {said}. It is tried again until it passes.",
        )
    engine = ctx.engine
    if not engine.built_in and kind not in ctx.observed.kinds:
        return missing_definition(kind)
    fix = "" if engine.built_in else f" Check that {engine.controller} runs{registry.alternative(engine)}."
    return Diagnosis(Reason.ENGINE_UNAVAILABLE, f"The {kind} cannot be created: {said}.{fix}")


def missing_definition(kind: str) -> Diagnosis:
    engine = registry.for_kind(kind)
    message = f"This cluster has no {kind} CRD. Install {engine.controller}{registry.alternative(engine)}."
    return Diagnosis(Reason.ENGINE_UNAVAILABLE, message)


def _obstacles(ctx: ReconcileContext, pod: Pod) -> Iterator[Diagnosis]:
    if pod.unscheduled:
        reason, said = pod.unscheduled
        if reason == "SchedulingGated":
            yield Diagnosis(Reason.QUEUED, f"Pod {pod.name} is held by a scheduling gate.")
        # The rest is the scheduler's account of preemption, which says nothing about the cause.
        said = re.split(r"\s*(no new claims to deallocate|preemption:)", said)[0].rstrip(".,")
        yield Diagnosis(
            Reason.UNSCHEDULABLE,
            f"Pod {pod.name} fits no node: {one_line(said, 700)}. {_scheduling_fix(said)}",
        )
    for container in (*pod.others, pod.trainer):
        yield from _container_obstacles(pod, container)
    if not any(each.running or each.exit_code is not None for each in pod.others):
        for event in sorted(ctx.observed.warning_events, key=lambda each: each.time, reverse=True):
            if event.subject_uid == pod.uid and not _PASSING.search(event.message):
                yield _cannot_set_up(pod, event.message)


def _scheduling_fix(said: str) -> str:
    if "ReadWriteOncePod" in said:
        return "The claim admits one pod at a time: wait for the other to end, or use a ReadWriteMany claim."
    if "unbound immediate PersistentVolumeClaims" in said:
        return "Its claim has no volume yet; `kubectl describe pvc` says why."
    if "persistentvolumeclaim" in said.lower():
        return "Create the claim in this namespace, or correct its name in volumes or the pvc:// address."
    if "Insufficient" in said:
        return "It starts when a node has room; if none is that large, lower gpu or resources, or correct gpu.class."
    return "Check placement against the nodes' labels and taints."


def _container_obstacles(pod: Pod, container: Container) -> Iterator[Diagnosis]:
    if container.reason in _PULL:
        fix = "Check the name, the tag and imagePullSecrets."
        if container.name == KUBEFLOW_INIT:
            fix = (
                "Kubeflow's training operator adds this container: point its --pytorch-init-container-image "
                "at an image that can be pulled, or set engine: Job."
            )
        # The kubelet alternates between two wordings of one cause.
        said = one_line(container.message.rpartition("ErrImagePull: ")[2], 500).rstrip(".")
        where = f"container {container.name} of pod {pod.name}"
        yield Diagnosis(Reason.IMAGE_PULL_FAILED, f"Cannot pull {container.image} for {where}: {said}. {fix}")
    elif container.reason in ("CreateContainerConfigError", "CreateContainerError"):
        yield _cannot_set_up(pod, container.message)
    elif container.sidecar and (container.restarts or container.failed) and not container.running:
        logs = f"kubectl logs {pod.name} -c {container.name}"
        yield Diagnosis(
            Reason.STARTING, f"Sidecar {container.name} of pod {pod.name} keeps exiting. See `{logs}`."
        )


def _cannot_set_up(pod: Pod, said: str) -> Diagnosis:
    if missing := _MISSING_SECRET.search(said):
        fix = "Create it in this namespace, and the pod starts by itself."
        return Diagnosis(Reason.SECRET_MISSING, f"Pod {pod.name} cannot start: {missing[0]}. {fix}")
    said = one_line(said, 700).rstrip(".")
    fix = "Correct the spec, or create what it names."
    if "Multi-Attach" in said:
        fix = (
            "A ReadWriteOnce claim serves one node at a time. Use a ReadWriteMany claim, or keep "
            "the pods that share it on one node with placement.colocate."
        )
    return Diagnosis(Reason.POD_REFUSED, f"The node cannot set up pod {pod.name}: {said}. {fix}")
