"""Judging a live attempt by its pods. The job's own conditions are hints at most."""

from collections.abc import Sequence

from trainingrun.api.status import LeaderPod, Outcome, Reason
from trainingrun.lifecycle.attempt import (
    bad_nodes,
    deadlines,
    duplicate_pods,
    interruptions,
    losses,
    memory,
    pod_exits,
    progress,
    queueing,
    requirements,
)
from trainingrun.lifecycle.attempt.commits import note_commits
from trainingrun.lifecycle.attempt.restored import note_restore
from trainingrun.lifecycle.context import ReconcileContext, one_line
from trainingrun.lifecycle.observed.attempt import LiveAttempt
from trainingrun.lifecycle.observed.job import Job
from trainingrun.lifecycle.observed.pod import Pod
from trainingrun.lifecycle.plan import DeletePod, Event
from trainingrun.lifecycle.results.metrics import take, tracked
from trainingrun.lifecycle.rules import Finding, PhaseReport, Verdict, first_answer

# The endings that are charged to `retry.maxFailures`.
FAILURES = (
    Reason.TRAINER_FAILED,
    Reason.OUT_OF_MEMORY,
    Reason.NO_PROGRESS,
    Reason.INPUT_FAILED,
    Reason.UPLOAD_FAILED,
)

# Every check of a live attempt, in order. Of each list, the first rule with an answer wins.
_POD_EXITS = (
    queueing.split_by_default_queue,
    queueing.returned_in_part,
    pod_exits.master_is_late,
    pod_exits.pod_failed,
    pod_exits.leader_trained,
)
_LOSSES = (
    losses.job_deleted,
    queueing.cannot_return_whole,
    losses.pod_replaced,
    losses.job_ended,
    losses.ended_pod_missing,
    losses.sibling_job_missing,
)
_PROGRESS = (
    progress.not_created,
    queueing.queued,
    requirements.versions_differ,
    progress.starting,
    progress.training,
)


def monitor(ctx: ReconcileContext) -> None:
    """Store the attempt's outcome, or else show where it stands."""
    if job := _own_job(ctx):
        queueing.follow(ctx, job)
    pods = queueing.own_pods(ctx)
    attempt = _observe(ctx, job, pods)
    _record(ctx, attempt)
    if verdict := _judge(ctx, attempt):
        _end(ctx, verdict, pods)
    elif not ctx.current.leader_done_at:
        interruptions.mention_edit(ctx)


def _judge(ctx: ReconcileContext, attempt: LiveAttempt) -> Verdict | None:
    if finding := first_answer(_POD_EXITS, ctx, attempt):
        return _apply(ctx, finding)
    _accept_either_duplicate(ctx, attempt)
    if loss := first_answer(_LOSSES, ctx, attempt):
        ctx.require_live_read()
        return loss
    verdict = _apply(ctx, first_answer(_PROGRESS, ctx, attempt)) or deadlines.overdue(ctx, attempt)
    return interruptions.interrupt_or(ctx, verdict)


def _apply(ctx: ReconcileContext, finding: Finding | None) -> Verdict | None:
    if isinstance(finding, PhaseReport):
        ctx.report(finding)
    return finding if isinstance(finding, Verdict) else None


def _own_job(ctx: ReconcileContext) -> Job | None:
    job = next((each for each in ctx.observed.jobs if each.name == ctx.job_ref.name), None)
    return job if job and ctx.job_ref.uid in (None, job.uid) else None


def _observe(ctx: ReconcileContext, job: Job | None, own: list[Pod]) -> LiveAttempt:
    pods, duplicates = duplicate_pods.set_aside(own) if ctx.engine.quirks.may_duplicate_pods else (own, [])
    leaders = [pod for pod in pods if pod.replica == ctx.current.leader]
    trained = next((pod for pod in leaders if pod.trained), None)
    return LiveAttempt(
        job=job,
        pods=pods,
        duplicates=duplicates,
        leader=next(iter(leaders), None),
        trained_leader=trained,
        troubled=[pod for pod in pods if pod.troubled and not _harmless(ctx, pod, trained)],
    )


def _harmless(ctx: ReconcileContext, pod: Pod, leader: Pod | None) -> bool:
    """Once the leader has trained, losing a helper is no reason to train again."""
    done = leader.trainer.finished if leader else ctx.current.leader_done_at
    if done is None or pod is leader:
        return False
    return pod.role == "ps" or (pod.disrupted and (pod.deleted or ctx.now) >= done)


def _record(ctx: ReconcileContext, attempt: LiveAttempt) -> None:
    """What is noted and done before any rule is asked."""
    _record_leader(ctx, attempt)
    note_restore(ctx, attempt.pods)
    note_commits(ctx, attempt.pods)
    requirements.note_versions(ctx, attempt.pods)
    ctx.follow = tracked(ctx)
    if ctx.follow and ctx.observed.reading:
        take(ctx, ctx.observed.reading)
    if attempt.job:
        _record_job(ctx, attempt.job, attempt.pods)
    for pod in attempt.pods:
        if pod.lingers and pod.uploading and not pod.deleted:
            ctx.actions.append(DeletePod(pod))  # or the agent is never told to upload


def _record_leader(ctx: ReconcileContext, attempt: LiveAttempt) -> None:
    """So that MLflow's results are taken neither from its duplicate nor from a pod that a queue took back."""
    current, pod = ctx.current, attempt.leader
    queued = current.recalled_until or (attempt.job and attempt.job.queue)
    if not (pod and pod.started and current.tracking and not current.leader_done_at):
        return
    if ctx.engine.quirks.may_duplicate_pods or queued:
        before = current.leader_pod.interrupted_before if current.leader_pod else None
        if (current.recalled_until or current.admission.evictions) and not queueing.recalled(ctx, pod):
            before = min(each.created for each in attempt.pods if not queueing.recalled(ctx, each))
        ctx.update_attempt(
            leader_pod=LeaderPod(name=pod.name, created=pod.created, interrupted_before=before)
        )


def _record_job(ctx: ReconcileContext, job: Job, pods: Sequence[Pod]) -> None:
    """The UID says that all of the attempt's objects were created, so none is ever created again."""
    # The leader's job can finish before the jobs of the other roles exist.
    whole = not ctx.engine.quirks.may_use_several_jobs or len(pods) >= ctx.current.pods
    over = job.state.finished and whole
    if ctx.job_ref.uid is None and (ctx.objects_created or ctx.new_revision or ctx.new_runtime or over):
        ctx.set(job=ctx.job_ref.replace(uid=job.uid))
        ctx.update_attempt(since=max(ctx.current.since, job.created))


def _accept_either_duplicate(ctx: ReconcileContext, attempt: LiveAttempt) -> None:
    """The engine may keep either of two pods, so another UID does not show a replacement."""
    quirks, whole = ctx.engine.quirks, len(attempt.pods) == ctx.current.pods
    if attempt.job and whole and quirks.may_duplicate_pods and not quirks.makes_jobs:
        ctx.update_attempt(pods_digest=ctx.current.pods_digest and attempt.pods_digest)


def _end(ctx: ReconcileContext, verdict: Verdict, pods: list[Pod]) -> None:
    if not ctx.current.queued:
        deadlines.account(ctx, pods)
    if raised := memory.raise_limit(ctx, verdict, pods):
        verdict = raised
    bad_nodes.note(ctx, verdict)
    status, message = ctx.status, one_line(verdict.message)
    failure = verdict.failure and verdict.failure.replace(attempt=status.attempt)
    ctx.update_attempt(
        outcome=Outcome(reason=str(verdict.reason), message=message, time=ctx.stamp, final=verdict.final)
    )
    ctx.set(
        failures=status.failures + (verdict.reason in FAILURES and not raised),
        disruptions=status.disruptions + (verdict.reason == Reason.DISRUPTED),
        disruptions_in_a_row=status.disruptions_in_a_row + (verdict.reason == Reason.DISRUPTED),
        failure=None if verdict.reason == Reason.COMPLETED else failure or status.failure,
    )
    if verdict.reason in (*FAILURES, Reason.DISRUPTED):
        ctx.events.append(Event("Warning", verdict.reason, message))
    if verdict.reason == Reason.TIMED_OUT:
        # Or an edit from before the timeout would start the clock again.
        ctx.set(runtime_hash=ctx.run.hashes.runtime_hash)
    ctx.actions.clear()
    ctx.follow = None
