"""What pipelines and sweeps share: keeping one child as wanted, and showing how the children are doing."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from trainingrun.api import names
from trainingrun.api.base import Obj, duration
from trainingrun.api.hashes import digest
from trainingrun.api.status import Composition, Phase, Reason, RunReference, Status
from trainingrun.expand.children import child
from trainingrun.lifecycle.backup import receipt
from trainingrun.lifecycle.backup.adoption import find_child
from trainingrun.lifecycle.context import ReconcileContext
from trainingrun.lifecycle.observed.run import Run
from trainingrun.lifecycle.plan import ApplyChild

_ON_THE_WAY = (Reason.STARTING, Reason.TRAINING, Reason.COLLECTING_RESULTS, Reason.SUSPENDED)
_UNSEEN = Status(phase=Phase.PENDING, reason=Reason.STARTING, message="")


@dataclass(frozen=True)
class Active:
    """An unfinished child, and what to call it in a message."""

    title: str
    status: Status


def notes(ctx: ReconcileContext) -> Composition:
    assert ctx.status.composition is not None
    return ctx.status.composition


def note(ctx: ReconcileContext, **changes: object) -> None:
    ctx.set(composition=notes(ctx).replace(**changes))


def find(ctx: ReconcileContext, name: str) -> Run | None:
    return find_child(ctx, name)


def keep(
    ctx: ReconcileContext,
    part: str,
    label: tuple[str, str],
    spec: Obj,
    stoppable: bool,
    new: bool,
    stop: str | None = None,
) -> Status:
    """Make the child match `spec`, and return its status once that speaks of this spec.

    `new` says that the status being decided is the first to name the child, which proves that it never ran.
    `stop` is why this child alone is to be cancelled.
    """
    run = ctx.run
    if ctx.policy.suspend and not notes(ctx).stopping:
        spec = spec | {"suspend": True}
    if stop or (notes(ctx).stopping and stoppable):
        spec = spec | {"cancel": True}
    body = child(run.namespace, run.name, ctx.first_uid, part, label, spec)
    # Compared with what was last applied, so a user who suspends or cancels one child is not overruled.
    annotations = {names.ANNOTATION_APPLIED: digest(spec)}
    found = find(ctx, body["metadata"]["name"])
    if found and found.annotations.get(names.ANNOTATION_APPLIED) == annotations[names.ANNOTATION_APPLIED]:
        status = found.status if found.status.observed_generation == found.generation else _UNSEEN
        # The parent has checked the spec, so the error is in the defaults. The child starts once they are fixed.
        judged = status.remote or (status.current and status.current.outcome and status.current.outcome.final)
        waits = status.reason == Reason.INVALID_SPEC and not (judged or stop or notes(ctx).stopping)
        return status.replace(phase=Phase.PENDING) if waits else status
    if not new:
        ctx.require_live_read()
    if (tracking := notes(ctx).tracking) and notes(ctx).run_id:
        annotations[names.ANNOTATION_MLFLOW_PARENT] = f"{notes(ctx).run_id} {tracking.uri}"
    if stop:
        annotations[names.ANNOTATION_STOPPED] = stop
    if found is None and (progress := receipt.of_child(ctx, body["metadata"]["name"])):
        annotations[names.ANNOTATION_RECEIPT] = progress
    if not (found and found.deleting):
        body["metadata"]["annotations"] = annotations
        ctx.actions.append(ApplyChild(body, found.uid if found else None))
    if said := ctx.observed.refused_children.get(body["metadata"]["name"]):
        reason = Reason.QUOTA_EXCEEDED if "quota" in said else Reason.POD_REFUSED
        return _UNSEEN.replace(reason=reason, message=f"The API server refuses its TrainingRun: {said}.")
    return _UNSEEN


def hold(ctx: ReconcileContext, name: str, flag: str) -> None:
    """Suspend or cancel a child whose spec can no longer be derived."""
    if (found := find(ctx, name)) and not found.status.finished and not found.raw_spec.get(flag):
        ctx.require_live_read()
        metadata = {"name": name, "annotations": {names.ANNOTATION_APPLIED: "held"}}
        ctx.actions.append(
            ApplyChild({"metadata": metadata, "spec": found.raw_spec | {flag: True}}, found.uid)
        )


def reference(status: Status) -> RunReference | None:
    """Where a child's MLflow runs are; for a sweep, its best trial's."""
    if status.composition:
        return status.composition.source
    if (current := status.current) is None or current.tracking is None:
        return None
    tracking = current.tracking.model_copy(update={"metrics": [], "tags": _parent_tag(current.tracking.tags)})
    revision = status.revision - (status.remote.revisions_before if status.remote else 0)
    return RunReference(
        tracking=tracking,
        uid=current.uid,
        attempt=status.attempt_there,
        revision=revision if status.attempt_there > 1 else None,
        leader=current.leader,
        leader_pod=current.leader_pod,
        run_id=current.run_id,
    )


def _parent_tag(tags: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in tags.items() if key == names.TAG_PARENT_RUN}


def settled(status: Status) -> bool:
    """Finished, with its final results. A success does not wait for MLflow, but whoever compares it must."""
    current = status.current
    late = (
        status.phase == Phase.SUCCEEDED and current is not None and current.tracking and not current.collected
    )
    return status.finished and not late


def show_progress(ctx: ReconcileContext, active: Sequence[Active], tally: str, begun: bool) -> None:
    running = [each for each in active if each.status.phase == Phase.RUNNING]
    keep_time(ctx, bool(running))
    phase = Phase.RUNNING if running or begun else Phase.PENDING
    stuck = next((e for e in active if not e.status.finished and e.status.reason not in _ON_THE_WAY), None)
    if ctx.policy.suspend and not notes(ctx).stopping and not running:
        ctx.set_phase(
            Phase.SUSPENDED, Reason.SUSPENDED, f"Suspended. {tally} Set suspend to false to resume."
        )
    elif stuck:
        ctx.set_phase(
            phase, stuck.status.reason or "", f"{stuck.title} is waiting: {stuck.status.message} {tally}"
        )
    elif unread := next((each for each in active if each.status.finished), None):
        why = tracked.message if (tracked := unread.status.condition("Tracked")) else ""
        ctx.set_phase(
            phase, Reason.COLLECTING_RESULTS, f"{unread.title} waits for its results. {why} {tally}"
        )
    else:
        titles = ", ".join(each.title for each in active[:5]) + (" and more" if len(active) > 5 else "")
        doing = f"Under way: {titles}. " if active else ""
        ctx.set_phase(phase, Reason.TRAINING if phase == Phase.RUNNING else Reason.STARTING, doing + tally)


def _deadline(ctx: ReconcileContext) -> datetime | None:
    """When `timeout` is used up, if the clock runs."""
    since, limit = notes(ctx).running_since, ctx.policy.timeout
    if not (since and limit):
        return None
    return since + duration(limit) - timedelta(seconds=ctx.status.running_seconds)


def notice_timeout(ctx: ReconcileContext) -> None:
    if not notes(ctx).stopping and (due := _deadline(ctx)) and ctx.passed(due):
        note(ctx, stopping=Reason.TIMED_OUT)


def keep_time(ctx: ReconcileContext, running: bool) -> None:
    since = notes(ctx).running_since
    if running and since is None:
        note(ctx, running_since=ctx.stamp)
        # Quiet children cause no other reconcile.
        if due := _deadline(ctx):
            ctx.wake_in(max(due - ctx.now, timedelta(milliseconds=1)))
    elif since and not running:
        ctx.set(running_seconds=ctx.status.running_seconds + int((ctx.stamp - since).total_seconds()))
        note(ctx, running_since=None)
