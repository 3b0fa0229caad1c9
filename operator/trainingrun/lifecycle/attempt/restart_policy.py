"""With no attempt live: finish, wait, or begin the next one."""

from dataclasses import dataclass
from datetime import timedelta

from trainingrun.api.errors import InvalidSpec
from trainingrun.api.status import HistoryEntry, Outcome, Phase, Reason
from trainingrun.lifecycle import remote, revisions
from trainingrun.lifecycle.attempt import create
from trainingrun.lifecycle.attempt.cleanup import clear
from trainingrun.lifecycle.attempt.interruptions import CANCELLED
from trainingrun.lifecycle.attempt.monitor import FAILURES
from trainingrun.lifecycle.backup import adoption
from trainingrun.lifecycle.composite import reconcile
from trainingrun.lifecycle.context import HISTORY, ReconcileContext, one_line
from trainingrun.lifecycle.equivalence import canonical_hash
from trainingrun.lifecycle.notifications.outbox import note_ending
from trainingrun.lifecycle.results.gates import conclude
from trainingrun.lifecycle.results.metrics import collect
from trainingrun.lifecycle.rules import ConditionState, PhaseReport, Wait, first_answer
from trainingrun.lifecycle.validation import spec_error

MAX_BACKOFF = timedelta(minutes=5)
_REAL_PROGRESS = timedelta(minutes=1)
_RESUME = "Set suspend to false to resume."


@dataclass(frozen=True)
class _Budget:
    # Its name under `spec.retry`.
    field: str
    used: int
    allowed: int


def finish_or_start(ctx: ReconcileContext) -> None:
    """The first list looks at the revision that the status holds. Only then is an edit taken up."""
    before_edit = (_trained, _failed, _backing_off, _invalid, _edit_is_suspended, _edit_waits_for_pods)
    before_start = (_cancelled, _suspended, _pods_remain, _restored_objects_remain)
    if (answer := first_answer(before_edit, ctx)) is None:
        _take_up_edit(ctx)
        answer = first_answer(before_start, ctx)
    if answer is None:
        _start(ctx)
    elif isinstance(answer, PhaseReport):
        ctx.report(answer)


def _trained(ctx: ReconcileContext) -> PhaseReport | Wait | None:
    if (outcome := _outcome(ctx)) is None or outcome.reason != Reason.COMPLETED:
        return None
    # A model that was trained is judged and registered before a waiting edit moves on. One that was
    # judged already is not: the edit's gates and name are meant for the model that it trains.
    if ctx.new_revision and (ctx.status.completion_time or ctx.policy.update_policy == "Restart"):
        return None
    if isinstance(ctx.run.policy, InvalidSpec):
        return PhaseReport(Phase.FAILED, Reason.INVALID_SPEC, str(ctx.run.policy))
    if not (conclude(ctx) and ctx.new_revision):
        return Wait()
    note_ending(ctx)  # no stored status will show it
    return None


def _failed(ctx: ReconcileContext) -> PhaseReport | None:
    if (outcome := _standing_failure(ctx)) is None:
        return None
    if not outcome.final:
        if (budget := _budget(ctx, outcome)) is None or budget.used <= budget.allowed:
            return None
        spent = f" No retry is left (retry.{budget.field} is {budget.allowed})." if budget.allowed else ""
        outcome = outcome.replace(final=True, message=outcome.message + spent)
        ctx.update_attempt(outcome=outcome)
    ctx.set(completion_time=ctx.status.completion_time or outcome.time)
    return PhaseReport(Phase.FAILED, outcome.reason, outcome.message)


def _backing_off(ctx: ReconcileContext) -> PhaseReport | None:
    if (outcome := _standing_failure(ctx)) is None or ctx.policy.cancel or ctx.policy.suspend:
        return None
    if (budget := _budget(ctx, outcome)) is None or not budget.used or _made_progress(ctx, outcome):
        return None
    due = outcome.time + min(ctx.settings.backoff * 2 ** min(budget.used - 1, 16), MAX_BACKOFF)
    if ctx.passed(due):
        return None
    retry = f"Retry {budget.used} of {budget.allowed} is due at {due:%H:%M:%S} UTC."
    return PhaseReport(Phase.PENDING, Reason.BACKING_OFF, f"{retry} {outcome.reason}: {outcome.message}")


def _made_progress(ctx: ReconcileContext, outcome: Outcome) -> bool:
    """Back-off is for a run that is knocked down as soon as it gets up."""
    since = ctx.current.running_since
    if outcome.reason != Reason.DISRUPTED or since is None:
        return False
    return ctx.status.disruptions_in_a_row <= 1 or outcome.time - since >= _REAL_PROGRESS


def _invalid(ctx: ReconcileContext) -> PhaseReport | None:
    """Nothing else changes, so taking the edit back brings back what was there."""
    invalid = spec_error(ctx)
    return PhaseReport(Phase.FAILED, Reason.INVALID_SPEC, str(invalid)) if invalid else None


def _edit_is_suspended(ctx: ReconcileContext) -> PhaseReport | None:
    """Nothing is given up for an edit until it trains, so it can be taken back."""
    if ctx.policy.suspend and ctx.new_revision and ctx.status.revision and not ctx.policy.cancel:
        return _suspension(clear(ctx) or f"{_RESUME} {revisions.EDIT_WAITS}")
    return None


def _edit_waits_for_pods(ctx: ReconcileContext) -> PhaseReport | None:
    if (ctx.new_revision or ctx.new_runtime) and _outcome(ctx) and (waiting := clear(ctx)):
        return (
            _suspension(waiting)
            if ctx.policy.suspend
            else PhaseReport(Phase.PENDING, Reason.STARTING, waiting)
        )
    return None


def _cancelled(ctx: ReconcileContext) -> PhaseReport | None:
    if not ctx.policy.cancel:
        return None
    ctx.set(completion_time=ctx.status.completion_time or ctx.stamp)
    if ctx.status.current is None:
        return PhaseReport(
            Phase.FAILED, Reason.CANCELLED, "Cancelled before it started. Remove cancel to start it."
        )
    ctx.update_attempt(
        outcome=Outcome(reason=str(Reason.CANCELLED), message=CANCELLED, time=ctx.stamp, final=True)
    )
    return PhaseReport(Phase.FAILED, Reason.CANCELLED, CANCELLED)


def _suspended(ctx: ReconcileContext) -> PhaseReport | None:
    if not ctx.policy.suspend:
        return None
    ctx.set(resizing=None)
    return _suspension(clear(ctx) or _RESUME)


def _pods_remain(ctx: ReconcileContext) -> PhaseReport | None:
    if not (waiting := clear(ctx)):
        return None
    cause = f" {outcome.reason}: {outcome.message}" if (outcome := _outcome(ctx)) else ""
    return PhaseReport(Phase.PENDING, Reason.STARTING, waiting + cause)


def _restored_objects_remain(ctx: ReconcileContext) -> PhaseReport | None:
    if (stray := next(adoption.strays(ctx), None)) is None:
        return None
    message = f"Waiting for {stray.name}, which is from before the restore, to be deleted."
    return PhaseReport(Phase.PENDING, Reason.STARTING, message)


def _outcome(ctx: ReconcileContext) -> Outcome | None:
    return ctx.status.current.outcome if ctx.status.current else None


def _standing_failure(ctx: ReconcileContext) -> Outcome | None:
    """The last attempt's outcome, unless it is a success or an edit leads on from it."""
    if (outcome := _outcome(ctx)) is None or outcome.reason == Reason.COMPLETED:
        return None
    # A parent's timeout cancels its children, and the parent decides whether they go on.
    cancelled = outcome.reason == Reason.CANCELLED and (ctx.policy.cancel or not ctx.run.child)
    return None if ctx.new_revision or (ctx.new_runtime and not cancelled) else outcome


def _budget(ctx: ReconcileContext, outcome: Outcome) -> _Budget | None:
    """What the outcome is charged to. None if it is free, or while the policy is invalid."""
    if isinstance(ctx.run.policy, InvalidSpec):
        return None
    if outcome.reason in FAILURES:
        return _Budget("maxFailures", ctx.status.failures, ctx.policy.retry.max_failures)
    if outcome.reason == Reason.DISRUPTED:
        retry, status = ctx.policy.retry, ctx.status
        written = "max_disruptions" in retry.model_fields_set
        used = status.disruptions if written else status.disruptions_in_a_row
        return _Budget("maxDisruptions", used, retry.max_disruptions)
    return None


def _suspension(detail: str) -> PhaseReport:
    return PhaseReport(Phase.SUSPENDED, Reason.SUSPENDED, f"Suspended. {detail}")


def _take_up_edit(ctx: ReconcileContext) -> None:
    """A new revision, or fresh budgets."""
    if not (ctx.new_revision or ctx.new_runtime):
        return
    ended, hashes = ctx.status, ctx.run.hashes
    _retire(ctx)
    if ctx.new_revision:
        begun = revisions.next_revision(ended, hashes.spec_hash, canonical_hash(ctx.run))
        ctx.status = begun.replace(history=ctx.status.history, spec_hash=hashes.spec_hash)
    ctx.set(
        runtime_hash=hashes.runtime_hash,
        failures=0,
        disruptions=0,
        disruptions_in_a_row=0,
        memory=None,
        resizing=None,
        quota=None,
        running_seconds=0,
        completion_time=None,
    )


def _start(ctx: ReconcileContext) -> None:
    _retire(ctx)
    ctx.set(completion_time=None)
    assert ctx.spec is not None
    if ctx.spec.composite:
        reconcile.open_composition(ctx, ctx.spec)
    elif ctx.spec.cluster_name:
        remote.hand_over(ctx, ctx.spec)
    else:
        create.begin(ctx, ctx.spec)


def _retire(ctx: ReconcileContext) -> None:
    """Move the ended attempt into history."""
    status = ctx.status
    if status.current is None or (outcome := status.current.outcome) is None:
        return
    if status.current.collected is None:
        collect(ctx)  # one try at closing its MLflow runs; the sweep for orphans is the second
        status = ctx.status
    judged = ctx.current.verdict or outcome
    entry = HistoryEntry(
        revision=status.revision,
        attempt=status.attempt,
        reason=judged.reason,
        message=one_line(judged.message, 300),
        completion_time=outcome.time,
        summary=status.summary,
        run_id=status.tracking.run_id if status.tracking else None,
        output_uri=status.output.uri if status.output and status.output.files is not None else None,
        model=status.model.reference if status.model else None,
        failure=status.latest_failure,
        storage_uri=status.output.uri if status.output else None,
    )
    ctx.set(history=[*status.history, entry][-HISTORY:], current=None, job=None, tracking=None, summary=None)
    ctx.tracked = ConditionState("Unknown", "NotStarted", "The next attempt has not started.")
