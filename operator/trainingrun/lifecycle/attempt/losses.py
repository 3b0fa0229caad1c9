"""Rules for losses that left no pod to tell of them. Each rests on an absence, so the monitor confirms it live."""

from trainingrun.api.status import Reason
from trainingrun.lifecycle.context import ReconcileContext
from trainingrun.lifecycle.observed.attempt import LiveAttempt
from trainingrun.lifecycle.observed.job import Job
from trainingrun.lifecycle.rules import Verdict


def deletion(ctx: ReconcileContext) -> Verdict:
    return Verdict(Reason.DISRUPTED, f"{ctx.job_ref.kind} {ctx.job_ref.name} was deleted.")


def job_deleted(ctx: ReconcileContext, attempt: LiveAttempt) -> Verdict | None:
    existed = ctx.job_ref.uid or ctx.objects_created or attempt.pods
    return deletion(ctx) if (attempt.job.deleting if attempt.job else existed) else None


def pod_replaced(ctx: ReconcileContext, attempt: LiveAttempt) -> Verdict | None:
    if (job := _active_job(attempt)) is None:
        return None
    if len(attempt.pods) > ctx.current.pods or ctx.current.pods_digest not in (None, attempt.pods_digest):
        return Verdict(Reason.DISRUPTED, f"A pod of {job.kind} {job.name} was deleted or replaced.")
    return None


def job_ended(ctx: ReconcileContext, attempt: LiveAttempt) -> Verdict | None:
    job, current = _active_job(attempt), ctx.current
    if job is None or not (job.state.failure or (job.state.finished and len(attempt.pods) < current.pods)):
        return None
    if current.recalled_until and not current.running_since:
        # Kubeflow fails a job that is admitted again while it still finds its old pods.
        return Verdict(
            Reason.PREEMPTED, "The queue admitted the job again too early, so it returns as a new job."
        )
    cause = job.state.failure or "its pods were deleted"
    return Verdict(Reason.DISRUPTED, f"{job.kind} {job.name} ended, and no pod says why: {cause}")


def ended_pod_missing(ctx: ReconcileContext, attempt: LiveAttempt) -> Verdict | None:
    """An evicted pod that exits with 0 is a success to its Job, which leaves the others waiting for it."""
    for job in ctx.attempt_jobs if _active_job(attempt) else ():
        alone = job.state.completions == 1
        known = {"0" if alone else pod.index for pod in ctx.observed.pods if pod.job == job.name}
        if not job.state.ended_indexes() <= known:
            return Verdict(Reason.DISRUPTED, f"A pod of {job.kind} {job.name} ended and was deleted unseen.")
    return None


def sibling_job_missing(ctx: ReconcileContext, attempt: LiveAttempt) -> Verdict | None:
    job, wanted = _active_job(attempt), ctx.current.pods
    if not (
        job and ctx.job_ref.uid and ctx.engine.quirks.may_use_several_jobs and len(attempt.pods) < wanted
    ):
        return None
    jobs = (each for each in ctx.observed.jobs if each.attempt == ctx.status.attempt and not each.deleting)
    if sum(each.state.completions for each in jobs) < wanted:
        return Verdict(Reason.DISRUPTED, f"A {job.kind} that runs beside {job.kind} {job.name} was deleted.")
    return None


def _active_job(attempt: LiveAttempt) -> Job | None:
    """A suspended job is meant to have no pods."""
    return attempt.job if attempt.job and not attempt.job.state.suspended else None
