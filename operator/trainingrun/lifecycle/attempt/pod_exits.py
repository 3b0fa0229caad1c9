"""Rules for an attempt in which some pod has failed, been stopped, or trained to the end."""

from datetime import timedelta

from trainingrun.api.status import Phase, Reason
from trainingrun.lifecycle.attempt import create, deadlines, interruptions, losses, progress, queueing
from trainingrun.lifecycle.context import ReconcileContext
from trainingrun.lifecycle.diagnosis import late_master, pending, root_cause
from trainingrun.lifecycle.observed.attempt import LiveAttempt
from trainingrun.lifecycle.observed.pod import Pod
from trainingrun.lifecycle.quota import claims
from trainingrun.lifecycle.results.metrics import take_output
from trainingrun.lifecycle.rules import Finding, PhaseReport, Verdict, Wait

_NODE_PATIENCE = timedelta(minutes=2)


def master_is_late(ctx: ReconcileContext, attempt: LiveAttempt) -> Finding | None:
    job, master = attempt.job, attempt.leader
    if not attempt.troubled or job is None or job.deleting or job.state.suspended:
        return None
    if not late_master.gave_up(attempt.troubled, master):
        return None
    if master is None or master.started:
        return interruptions.interrupt_or(ctx, late_master.restart(ctx))
    reason, message = pending.diagnose(ctx, job, attempt.pods)
    ctx.set_phase(
        Phase.PENDING, reason, f"{message} The workers gave up on the master, and start again once it is up."
    )
    return interruptions.interrupt_or(ctx, deadlines.start_overdue(ctx)) or Wait()


def pod_failed(ctx: ReconcileContext, attempt: LiveAttempt) -> Finding | None:
    """No answer for pods that were stopped because their job was suspended."""
    if not attempt.troubled:
        return None
    verdict = root_cause.find(ctx, attempt.troubled, attempt.pods, attempt.duplicates)
    if verdict is None or verdict.reason != Reason.DISRUPTED:
        return verdict or Wait()
    ctx.require_live_read()  # the job's suspension or deletion comes through another watch
    if attempt.job is None or attempt.job.deleting:
        return losses.deletion(ctx)
    return None if attempt.job.state.suspended else verdict


def leader_trained(ctx: ReconcileContext, attempt: LiveAttempt) -> Finding | None:
    leader = attempt.trained_leader
    if attempt.troubled or not (leader or ctx.current.leader_done_at):
        return None
    # Both facts are stored now, because the pods that show them may be gone by the time that the others end.
    if _all_started(ctx, attempt):
        _note_whole_gang(ctx)
    if leader and ctx.current.leader_done_at is None:
        if not leader.succeeded:
            return _await_upload(ctx, leader)
        ctx.update_attempt(leader_done_at=ctx.stamp)
        if queueing.ran_whole(ctx, leader):
            _note_whole_gang(ctx)
        take_output(ctx, leader)
    return _await_others(ctx, attempt)


def _note_whole_gang(ctx: ReconcileContext) -> None:
    ctx.update_attempt(running_since=ctx.current.running_since or ctx.stamp)


def _await_upload(ctx: ReconcileContext, leader: Pod) -> Finding:
    """A kubelet ends the upload within the grace period, so silence after that means the node is lost."""
    if cancellation := interruptions.cancelled(ctx):
        ctx.require_live_read()
        return cancellation
    if ctx.passed((leader.trainer.finished or ctx.now) + timedelta(seconds=leader.grace) + _NODE_PATIENCE):
        ctx.require_live_read()
        return Verdict(
            Reason.DISRUPTED,
            f"Pod {leader.name} trained, but node {leader.node} fell silent during the upload.",
        )
    return PhaseReport(
        Phase.RUNNING, Reason.COLLECTING_RESULTS, f"Pod {leader.name} is uploading its output."
    )


def _await_others(ctx: ReconcileContext, attempt: LiveAttempt) -> Finding:
    pods, current = attempt.pods, ctx.current
    assert current.leader_done_at is not None
    late = [pod.name for pod in pods if pod.role != "ps" and not (pod.succeeded or pod.troubled)]
    if not _all_started(ctx, attempt):
        return _await_start(ctx, attempt)
    if not late:
        return Verdict(Reason.COMPLETED, "Training finished.", final=True)
    who = ", ".join(sorted(late)[:3])
    if ctx.policy.cancel or ctx.passed(current.leader_done_at + ctx.settings.finish_grace):
        return Verdict(Reason.COMPLETED, f"The leader finished, and the wait for {who} ran out.", final=True)
    return PhaseReport(Phase.RUNNING, Reason.TRAINING, f"The leader has finished. Waiting for {who}.")


def _all_started(ctx: ReconcileContext, attempt: LiveAttempt) -> bool:
    """A parameter server that comes after the end is not missed. Jobs remember pods that were deleted unseen."""
    job, wanted = attempt.job, ctx.current.pods
    if ctx.current.running_since or sum(pod.started or pod.role == "ps" for pod in attempt.pods) >= wanted:
        return True
    if job is None or any(not pod.started and not pod.gone for pod in attempt.pods):
        return False
    ended = sum(len(each.state.ended_indexes()) for each in ctx.attempt_jobs if not each.state.failure)
    return ended >= wanted


def _await_start(ctx: ReconcileContext, attempt: LiveAttempt) -> Finding:
    """A leader that ran without its gang has not trained the model that was asked for."""
    job, current = attempt.job, ctx.current
    assert current.leader_done_at is not None
    if verdict := interruptions.cancelled(ctx) or claims.give_back(ctx, attempt, create.as_created):
        ctx.require_live_read()
        return verdict
    if job is None or job.deleting:
        ctx.require_live_read()
        return losses.deletion(ctx)
    if job.state.suspended:
        return Verdict(Reason.PREEMPTED, "The job was suspended before all of its pods had started.")
    if ctx.job_ref.uid is None:
        progress.retry_creation(ctx)
    reason, cause = pending.diagnose(ctx, job, attempt.pods)
    if ctx.passed(current.leader_done_at + ctx.settings.finish_grace):
        ctx.require_live_read()
        said = f"The leader ended, but not all of the other pods ever started. {reason}: {cause}"
        return Verdict(Reason.START_TIMED_OUT, said, final=True)
    return PhaseReport(Phase.RUNNING, Reason.TRAINING, f"The leader has finished. {cause}")
