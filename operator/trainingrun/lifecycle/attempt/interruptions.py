"""What a user can do to a live attempt: cancel it, suspend it, or edit its spec."""

from trainingrun.api.names import ANNOTATION_STOPPED
from trainingrun.api.status import Phase, Reason
from trainingrun.lifecycle.context import ReconcileContext, one_line
from trainingrun.lifecycle.rules import Verdict, first_answer
from trainingrun.lifecycle.validation import spec_error

CANCELLED = "Cancelled. To train again, remove cancel and change rerun."


def interrupt_or(ctx: ReconcileContext, otherwise: Verdict | None) -> Verdict | None:
    """These take priority over a timeout. Neither is acted on from a cache, which may hide a success."""
    if verdict := first_answer((cancelled, _suspended, _replaced_by_edit), ctx) or otherwise:
        ctx.require_live_read()
    return verdict


def cancelled(ctx: ReconcileContext) -> Verdict | None:
    message = ctx.run.annotations.get(ANNOTATION_STOPPED, CANCELLED)
    return Verdict(Reason.CANCELLED, one_line(message), final=True) if ctx.policy.cancel else None


def _suspended(ctx: ReconcileContext) -> Verdict | None:
    return Verdict(Reason.SUSPENDED, "Suspended.") if ctx.policy.suspend else None


def _replaced_by_edit(ctx: ReconcileContext) -> Verdict | None:
    edited = ctx.new_revision or ctx.new_runtime
    at_once = ctx.status.phase != Phase.RUNNING or (
        ctx.new_revision and ctx.policy.update_policy == "Restart"
    )
    if edited and at_once and spec_error(ctx) is None:
        return Verdict(Reason.SUPERSEDED, "Replaced by an edit.")
    return None


def mention_edit(ctx: ReconcileContext) -> None:
    """Say in the status's message what becomes of an edit that leaves the attempt running."""
    if not (ctx.new_revision or ctx.new_runtime or ctx.spec is None):
        return
    if invalid := spec_error(ctx):
        remark = f"The latest edit is invalid and is not applied: {invalid}"
    elif ctx.new_revision:
        remark = "An edit is waiting for this attempt to end; updatePolicy: Restart would apply it now."
    else:
        remark = "An edit of how it runs will apply to the next attempt, if there is one."
    if ctx.status.message and one_line(remark) not in ctx.status.message:
        ctx.set(message=f"{ctx.status.message} {one_line(remark)}"[:2000])
