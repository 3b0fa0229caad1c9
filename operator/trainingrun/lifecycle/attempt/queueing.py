"""An attempt whose job a queue suspends and resumes.

The job is kept, because its Workload holds the run's place in the queue. The gang returns in the same attempt,
from its checkpoint. Only a job that could not start all of its pods again gives way to a new one.
"""

from collections.abc import Sequence
from datetime import datetime

from trainingrun.api.status import Phase, Reason
from trainingrun.engines import registry
from trainingrun.lifecycle.attempt import deadlines
from trainingrun.lifecycle.context import ReconcileContext, one_line
from trainingrun.lifecycle.diagnosis import queue
from trainingrun.lifecycle.observed.attempt import LiveAttempt
from trainingrun.lifecycle.observed.job import Job
from trainingrun.lifecycle.observed.pod import Pod
from trainingrun.lifecycle.observed.workload import Workload
from trainingrun.lifecycle.plan import Event, UnlabelPod
from trainingrun.lifecycle.rules import Finding, PhaseReport, Verdict

_GAVE_UP = "DeactivatedDueToRequeuingLimitExceeded"


def own_pods(ctx: ReconcileContext) -> list[Pod]:
    """Less those that a queue took back, before the job was admitted again, and those that came too late."""
    pods = [pod for pod in _all_pods(ctx) if not (recalled(ctx, pod) and (pod.troubled or pod.gone))]
    needless = _admitted_after_the_end(ctx)
    return [pod for pod in pods if not (needless and pod.created >= needless)]


def _admitted_after_the_end(ctx: ReconcileContext) -> datetime | None:
    """When the queue started the other pods once more, although the leader had trained."""
    leaders = (pod for pod in _all_pods(ctx) if pod.replica == ctx.current.leader and pod.trained)
    done = next((pod.trainer.finished for pod in leaders), ctx.current.leader_done_at)
    admitted = ctx.current.admission.time
    return admitted if done and admitted and done < admitted else None


def ran_whole(ctx: ReconcileContext, leader: Pod) -> bool:
    """For a leader whose success is seen only after its queue has taken the other pods."""
    return (recalled(ctx, leader) and ctx.current.admission.started) or bool(_admitted_after_the_end(ctx))


def _all_pods(ctx: ReconcileContext) -> list[Pod]:
    return [pod for pod in ctx.observed.pods if pod.attempt == ctx.status.attempt and pod.job]


def recalled(ctx: ReconcileContext, pod: Pod) -> bool:
    until = ctx.current.recalled_until
    return until is not None and pod.created <= until


def _note(ctx: ReconcileContext, **changes: object) -> None:
    ctx.update_attempt(admission=ctx.current.admission.replace(**changes))


def follow(ctx: ReconcileContext, job: Job) -> None:
    """Catch up with the queue, before any pod is judged."""
    if workload := ctx.observed.workloads.get(job.uid):
        _note_eviction(ctx, workload)
        if workload.admitted and not job.state.suspended and workload.admitted != ctx.current.admission.time:
            _note_unseen_return(ctx, job, workload, workload.admitted)
            _note(ctx, time=workload.admitted)
    if label := job.engine.quirks.finds_pods_by:
        for pod in _all_pods(ctx):
            if recalled(ctx, pod) and pod.deleted and not (pod.gone or pod.unlabelled):
                ctx.actions.append(UnlabelPod(pod, label))


def _note_eviction(ctx: ReconcileContext, workload: Workload) -> None:
    if workload.evictions > ctx.current.admission.evictions:
        _note(ctx, eviction=(said := queue.explain_eviction(workload)))
        ctx.events.append(Event("Warning", Reason.PREEMPTED, said))
    if workload.evictions != ctx.current.admission.evictions:
        _note(ctx, evictions=workload.evictions)


def _note_unseen_return(ctx: ReconcileContext, job: Job, workload: Workload, admitted: datetime) -> None:
    """The job was suspended and resumed between two looks."""
    seen_before = ctx.current.admission.time is not None
    if not (seen_before or workload.evictions) or ctx.current.leader_done_at:
        return
    earlier = [
        pod
        for pod in own_pods(ctx)
        if (pod.created <= admitted and (pod.deleted or pod.gone)) or (pod.created < admitted and pod.over)
    ]
    if (seen_before or earlier) and not any(p.replica == ctx.current.leader and p.trained for p in earlier):
        ctx.require_live_read()
        _recall(ctx, job, earlier, had_pods=True)


def _recall(ctx: ReconcileContext, job: Job, pods: Sequence[Pod], had_pods: bool) -> None:
    current = ctx.current
    if not current.queued:
        deadlines.account(ctx, pods)
        ctx.set(preemptions=ctx.status.preemptions + bool(job.queue and had_pods))
        if had_pods and current.running_since is None:
            spent = current.admission.starting_seconds + max(
                0, int((ctx.stamp - current.since).total_seconds())
            )
            stood = ctx.status.reason not in (Reason.STARTING, Reason.QUEUED)
            obstacle = f"{ctx.status.reason}: {one_line(ctx.status.message or '', 500)}" if stood else None
            _note(ctx, starting_seconds=spent, obstacle=obstacle or current.admission.obstacle)
        _note(ctx, started=current.running_since is not None)
        ctx.update_attempt(queued=True, running_since=None, pods_digest=None)
    if pods:
        ctx.update_attempt(recalled_until=max(pod.created for pod in pods))


def queued(ctx: ReconcileContext, attempt: LiveAttempt) -> Finding | None:
    job = attempt.job
    assert job is not None
    if not job.state.suspended:
        return None
    pods = [*attempt.pods, *attempt.duplicates]
    if not all(recalled(ctx, pod) for pod in pods):
        ctx.require_live_read()  # they may be the next admission's
    _recall(ctx, job, pods, had_pods=bool(pods or ctx.current.running_since or ctx.current.admission.time))
    _note(ctx, time=None)
    _end_mlflow_runs(ctx)
    workload = ctx.observed.workloads.get(job.uid)
    if workload and not workload.active and workload.eviction and workload.eviction.reason == _GAVE_UP:
        said = f"Kueue gave up waiting for the pods to be ready. {ctx.current.admission.obstacle or ''}"
        return Verdict(Reason.START_TIMED_OUT, said, final=True)
    wait = queue.explain(ctx, job)
    if wait.stuck and queue.STUCK not in (ctx.status.message or "").lower():
        ctx.events.append(Event("Warning", Reason.QUEUED, one_line(wait.message)))
    return PhaseReport(Phase.PENDING, Reason.QUEUED, wait.message)


def _end_mlflow_runs(ctx: ReconcileContext) -> None:
    """Once the trainers have stopped, so that no exit hook of theirs marks a run as finished afterwards."""
    leader = ctx.current.leader_pod
    if leader is None or (leader.interrupted_before and leader.interrupted_before > leader.created):
        return
    if not any(pod.trainer.running and not pod.gone for pod in _all_pods(ctx)) and ctx.stamp > leader.created:
        ctx.update_attempt(leader_pod=leader.replace(interrupted_before=ctx.stamp))


def note_start(ctx: ReconcileContext) -> None:
    """All pods run, so earlier admissions' troubles are over."""
    # An eviction that has not yet suspended the job is still news.
    admitted = all(workload.admitted for workload in ctx.observed.workloads.values())
    _note(
        ctx, starting_seconds=0, obstacle=None, eviction=None if admitted else ctx.current.admission.eviction
    )


def returned_in_part(ctx: ReconcileContext, attempt: LiveAttempt) -> Verdict | None:
    ended = [pod for pod in _ended_for_good(ctx) if recalled(ctx, pod)]
    return _replace_job(ctx) if ended and not ctx.current.leader_done_at else None


def cannot_return_whole(ctx: ReconcileContext, attempt: LiveAttempt) -> Verdict | None:
    if attempt.job is None or not attempt.job.state.suspended:
        return None
    if not (_ended_for_good(ctx) or any(job.state.ended for job in ctx.attempt_jobs)):
        return None
    ctx.require_live_read()
    _recall(ctx, attempt.job, attempt.pods, had_pods=True)
    return _replace_job(ctx)


def _ended_for_good(ctx: ReconcileContext) -> list[Pod]:
    """An Indexed Job never runs an index again whose pod ended before the suspension."""
    if ctx.engine.quirks.replaces_lost_pods:
        return []
    return [pod for pod in _all_pods(ctx) if pod.over and not (pod.deleted or pod.gone)]


def _replace_job(ctx: ReconcileContext) -> Verdict:
    cause = ctx.current.admission.eviction or "The job was suspended."
    return Verdict(Reason.PREEMPTED, f"{cause} A pod had ended before, so the gang returns as a new job.")


def split_by_default_queue(ctx: ReconcileContext, attempt: LiveAttempt) -> Verdict | None:
    job = attempt.job
    if not (job and job.queue and ctx.engine.quirks.may_use_several_jobs):
        return None
    if job.state.completions >= ctx.current.pods or ctx.current.running_since or ctx.current.leader_done_at:
        return None
    return Verdict(
        Reason.INVALID_SPEC,
        f"spec.engine: LocalQueue {job.queue} takes every {job.kind} of this namespace, and would admit those of "
        f"this run's roles one by one; use engine: {registry.one_job_engines()}.",
        final=True,
    )
