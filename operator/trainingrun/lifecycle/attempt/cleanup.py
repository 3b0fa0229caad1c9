"""Freeing what an ended attempt holds. The outcome is always stored before its evidence goes."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from trainingrun.api.base import duration
from trainingrun.api.status import Reason
from trainingrun.lifecycle.attempt import duplicate_pods
from trainingrun.lifecycle.context import ReconcileContext
from trainingrun.lifecycle.observed.pod import Pod
from trainingrun.lifecycle.plan import Action, DeleteJob, DeletePod, SuspendJob

# How long an engine gets to notice that a job has ended, after which it replaces no pod.
_ENGINE_PATIENCE = timedelta(minutes=1)
# How long after being told to stop a pod counts as stuck.
_STUCK_AFTER = timedelta(seconds=45)
# Endings that leave a pod whose log is worth keeping.
_KEEP = (
    Reason.COMPLETED,
    Reason.TRAINER_FAILED,
    Reason.OUT_OF_MEMORY,
    Reason.INPUT_FAILED,
    Reason.UPLOAD_FAILED,
)


def clear(ctx: ReconcileContext) -> str | None:
    """Remove every attempt so far. Returns what is still awaited."""
    last = ctx.status.attempt
    _delete(ctx, last)
    if pods := sorted(
        (p for p in ctx.observed.pods if p.attempt <= last and _present(ctx, p)), key=lambda p: p.name
    ):
        pod = pods[0]
        message = f"Waiting for pod {pod.name} of attempt {pod.attempt} to stop."
        if pod.deleted and ctx.passed(pod.deleted + _STUCK_AFTER):
            message += (
                f" It is stuck terminating on node {pod.node}: check that node and the pod's finalizers. If the "
                "node is dead, delete the pod with --force, or have TRAININGRUN_FORCE_DELETE_AFTER set."
            )
        return message
    if any(isinstance(each, Pod) and not each.gone for each in ctx.observed.probes):
        return "Waiting for placeholder pods to be deleted."
    if jobs := [job for job in ctx.observed.jobs if job.attempt <= last]:
        return f"Waiting for {jobs[0].kind} {jobs[0].name} to be deleted."
    if ctx.status.current and not ctx.policy.suspend:
        ctx.require_live_read()
    return None


def _present(ctx: ReconcileContext, pod: Pod) -> bool:
    """After a forced deletion only a finalizer can keep a pod, and the administrator chose not to wait."""
    if pod.over and pod.deleted and not pod.forced:
        return False  # its kubelet has stopped it, and takes another second to remove it
    limit = ctx.settings.force_delete_after
    return not pod.gone and not (
        limit is not None and pod.forced and pod.deleted and ctx.passed(pod.deleted + limit)
    )


def tidy_up(ctx: ReconcileContext) -> None:
    status = ctx.status
    outcome = status.current.outcome if status.current else None
    keep = ctx.live or (outcome is not None and outcome.reason in _KEEP and not _expired(ctx))
    # Older attempts can only be here through a write that was still in flight when they ended.
    _delete(ctx, status.attempt - 1 if keep else status.attempt)
    if keep and outcome:
        _stop_survivors(ctx, outcome.reason == Reason.COMPLETED)
        _prevent_restart(ctx)
    if (limit := ctx.settings.force_delete_after) is not None:
        for pod in ctx.observed.pods:
            spared = pod.gone or pod.forced or (ctx.live and pod.attempt == status.attempt)
            if pod.deleted and not spared and ctx.passed(pod.deleted + limit):
                _do(ctx, DeletePod(pod, force=True))


def _expired(ctx: ReconcileContext) -> bool:
    ended = ctx.status.completion_time
    if (
        ended is None
        or not (ctx.observed.jobs or ctx.observed.pods)
        or not (after := ctx.policy.cleanup_after)
    ):
        return False
    return ctx.passed(ended + duration(after))


def _stop_survivors(ctx: ReconcileContext, succeeded: bool) -> None:
    assert ctx.current.outcome is not None
    jobs = [job for job in ctx.observed.jobs if job.attempt == ctx.status.attempt]
    # Until such an engine has seen the end it would make a deleted pod again; deleting a running one ends it.
    replaces = any(job.engine.quirks.replaces_lost_pods and not job.state.finished for job in jobs)
    for pod in ctx.observed.pods:
        ending = (pod.trainer.exit_code is not None or pod.broken) and not pod.lingers
        if pod.attempt != ctx.status.attempt or pod.over or pod.deleted or ending:
            continue
        if not replaces or pod.lingers or (pod.phase == "Running" and not succeeded):
            _do(ctx, DeletePod(pod))
    # A job that has not ended could still start pods, say when a quota is raised.
    if replaces and ctx.passed(ctx.current.outcome.time + _ENGINE_PATIENCE):
        _delete(ctx, ctx.status.attempt)


def _prevent_restart(ctx: ReconcileContext) -> None:
    """The job is kept for its pods' logs, but not if it could train again or hold a place in a queue."""
    assert ctx.current.outcome is not None
    ended, attempt = ctx.current.outcome.time, ctx.status.attempt
    pods = [pod for pod in ctx.observed.pods if pod.attempt == attempt and not pod.gone]
    for job in (each for each in ctx.observed.jobs if each.attempt == attempt and not each.deleting):
        restarts = job.engine.quirks.restarts_failed_jobs
        if job.state.finished:
            if restarts and job.state.failure and not job.state.suspended:
                _do(ctx, SuspendJob(job))
        elif (
            job.state.suspended
            or (restarts and not any(pod.created <= ended for pod in pods))
            or (job.queue and _never_finishes(ctx, pods, ended))
        ):
            _delete(ctx, attempt)


def _never_finishes(ctx: ReconcileContext, pods: Sequence[Pod], ended: datetime) -> bool:
    """With one pod of an index succeeded and another failed, the API server refuses every status of the Job."""
    _, duplicates = duplicate_pods.set_aside(pods)
    if not (ctx.engine.quirks.may_duplicate_pods and duplicates and all(pod.over for pod in pods)):
        return False
    return ctx.passed(max(ended, *(pod.trainer.finished or ended for pod in pods)) + _ENGINE_PATIENCE)


def _delete(ctx: ReconcileContext, up_to: int) -> None:
    jobs = [job for job in ctx.observed.jobs if job.attempt <= up_to]
    for job in jobs:
        if not job.deleting:
            _do(ctx, DeleteJob(job))
    # Quicker than the garbage collector, and needed if the job was deleted without its pods.
    for pod in ctx.observed.pods:
        if pod.attempt <= up_to and not (pod.gone or pod.deleted):
            _do(ctx, DeletePod(pod))


def _do(ctx: ReconcileContext, action: Action) -> None:
    if action not in ctx.actions:
        ctx.actions.append(action)
