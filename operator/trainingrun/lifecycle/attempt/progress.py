"""Rules for an attempt that has lost nothing: how far it has come."""

from datetime import timedelta

from trainingrun.api.errors import InvalidSpec
from trainingrun.api.status import Phase, Reason
from trainingrun.lifecycle.attempt import bad_nodes, create, queueing, resizing
from trainingrun.lifecycle.context import ReconcileContext
from trainingrun.lifecycle.diagnosis import pending
from trainingrun.lifecycle.observed.attempt import LiveAttempt
from trainingrun.lifecycle.quota import claims
from trainingrun.lifecycle.rules import Finding, PhaseReport, Verdict, Wait

_RETRY_CREATE = timedelta(seconds=5)


def not_created(ctx: ReconcileContext, attempt: LiveAttempt) -> Finding | None:
    if ctx.job_ref.uid is None:
        return retry_creation(ctx) or Wait()
    return None if attempt.job else Wait()


def starting(ctx: ReconcileContext, attempt: LiveAttempt) -> Finding | None:
    assert attempt.job is not None
    _record_admission(ctx, attempt)
    if ctx.current.running_since or sum(pod.started for pod in attempt.pods) >= ctx.current.pods:
        return None
    if (
        verdict := claims.give_back(ctx, attempt, create.as_created)
        or resizing.shrink(ctx, attempt)
        or bad_nodes.nowhere_else(ctx, attempt)
    ):
        return verdict
    reason, message = pending.diagnose(ctx, attempt.job, attempt.pods)
    if reason == Reason.INVALID_SPEC:
        return Verdict(reason, message, final=True)
    return PhaseReport(Phase.PENDING, reason, message)


def training(ctx: ReconcileContext, attempt: LiveAttempt) -> Finding:
    if ctx.current.running_since is None:
        ctx.update_attempt(running_since=ctx.stamp)
        queueing.note_start(ctx)
    if verdict := resizing.grow(ctx, attempt):
        return verdict
    count = f"{ctx.current.pods} pods" if ctx.current.pods > 1 else "1 pod"
    return PhaseReport(
        Phase.RUNNING, Reason.TRAINING, f"Training in {count} of {ctx.job_ref.kind} {ctx.job_ref.name}."
    )


def _record_admission(ctx: ReconcileContext, attempt: LiveAttempt) -> None:
    if ctx.current.queued:
        ctx.update_attempt(queued=False, since=ctx.stamp)
    if len(attempt.pods) == ctx.current.pods and any(pod.started for pod in attempt.pods):
        ctx.update_attempt(pods_digest=attempt.pods_digest)


def retry_creation(ctx: ReconcileContext) -> Verdict | None:
    """Ask for the attempt's objects again, unless they can never be made."""
    creation = ctx.observed.creation
    if creation and creation.attempt == ctx.status.attempt:
        if creation.refused is None:
            return None
        reason, message = pending.explain_refusal(ctx, creation)
        if reason == Reason.INVALID_SPEC:
            return Verdict(reason, message, final=True)
        ctx.set_phase(Phase.PENDING, reason, message)
        if not ctx.passed(creation.time + _RETRY_CREATE):
            return None
    if ctx.new_revision or ctx.new_runtime:
        ctx.require_live_read()
        return Verdict(Reason.SUPERSEDED, "Replaced by an edit before it started.")
    if not (ctx.policy.suspend or ctx.policy.cancel):
        try:
            if isinstance(spec := ctx.run.spec, InvalidSpec):
                raise spec
            create.create(ctx, spec)
        except InvalidSpec:
            ctx.require_live_read()
            return Verdict(Reason.SUPERSEDED, "Its defaults became invalid before it started.")
    return None
