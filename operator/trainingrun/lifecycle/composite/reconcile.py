"""A run with `steps` or `sweep`. It trains nothing itself: it makes child runs and reads their statuses."""

from collections.abc import Sequence
from datetime import timedelta

from trainingrun.api import names
from trainingrun.api.errors import InvalidSpec
from trainingrun.api.merge import tidy
from trainingrun.api.spec import Spec
from trainingrun.api.status import Composition, HistoryEntry, Phase, Reason, TrackingStatus
from trainingrun.expand.children import Node, child_name, graph
from trainingrun.lifecycle import revisions
from trainingrun.lifecycle.composite import child_runs, pipeline, sweep
from trainingrun.lifecycle.composite.aggregate import sum_up
from trainingrun.lifecycle.composite.blocked import hold_edit, hold_invalid, hold_suspended
from trainingrun.lifecycle.composite.child_runs import find, note, notes
from trainingrun.lifecycle.composite.trials import trial_name
from trainingrun.lifecycle.context import HISTORY, ReconcileContext, one_line
from trainingrun.lifecycle.equivalence import with_step_hashes
from trainingrun.lifecycle.plan import Collect, DeleteChild, OpenRun, Tracked
from trainingrun.lifecycle.results.metrics import LATE_RESULTS
from trainingrun.lifecycle.rules import ConditionState
from trainingrun.lifecycle.validation import spec_error

# Children are grouped under the parent's MLflow run, but an outage must not keep them from starting.
_PARENT_RUN_PATIENCE = timedelta(seconds=5)


def open_composition(ctx: ReconcileContext, spec: Spec) -> None:
    tracking = spec.tracking if spec.tracking.uri and spec.tracking.run_policy != "None" else None
    ctx.set(
        composition=Composition(uid=ctx.run.uid, since=ctx.stamp, tracking=tracking), start_time=ctx.stamp
    )
    _advance(ctx, spec, revised=True)


def compose(ctx: ReconcileContext) -> None:
    """Leaves `status.composition` unset if the spec is no longer a pipeline or a sweep."""
    status = ctx.status
    if (ctx.edited or status.reason == Reason.INVALID_SPEC) and (invalid := spec_error(ctx)):
        return hold_invalid(ctx, invalid)
    if isinstance(spec := ctx.run.spec, InvalidSpec):
        return hold_invalid(ctx, spec)
    if not ctx.new_revision:
        return _advance(ctx, spec, revised=False)
    ctx.require_live_read()
    if not ctx.run.status.revision:
        # Just restored. Its children are adopted first, or the edit would leave them running.
        return ctx.wake_in(timedelta(milliseconds=1))
    if ctx.policy.suspend and not ctx.policy.cancel and (status.completion_time or not notes(ctx).stopping):
        return hold_suspended(ctx)
    nodes = _nodes(ctx, spec, revised=True)
    if waiting := pipeline.edit_must_wait(ctx, nodes) or sweep.edit_must_wait(ctx):
        return hold_edit(ctx, waiting)
    reason, message = _ending(ctx)
    entry = HistoryEntry(
        revision=status.revision,
        attempt=status.attempt,
        reason=reason,
        message=message,
        completion_time=status.completion_time or ctx.stamp,
        summary=status.summary,
        output_uri=status.output.uri if status.output else None,
        model=status.model.reference if status.model else None,
    )
    history = [*status.history, entry][-HISTORY:]
    if not spec.composite:
        return _dissolve(ctx, history)
    ctx.status = revisions.lasting(status).replace(
        revision=status.revision + 1,
        spec_hash=ctx.run.hashes.spec_hash,
        start_time=ctx.stamp,
        steps=status.steps if spec.steps else [],
        composition=notes(ctx).replace(stopping=None, running_since=None, objective=None, source=None),
        tracking=status.tracking and status.tracking.replace(metrics={}, extremes={}, params={}),
        history=history,
    )
    return _advance(ctx, spec, revised=True)


def _nodes(ctx: ReconcileContext, spec: Spec, revised: bool) -> list[Node]:
    nodes = graph(spec, tidy(ctx.run.raw_spec)) if spec.steps else []
    return with_step_hashes(nodes, ctx.status.steps, revised)


def _ending(ctx: ReconcileContext) -> tuple[str, str]:
    """How the revision that an edit replaces has ended."""
    status = ctx.status
    if status.finished:
        return status.reason or Reason.SUPERSEDED, one_line(status.message or "", 300)
    if notes(ctx).stopping == Reason.TIMED_OUT:
        return Reason.TIMED_OUT, "Still running after timeout, and replaced by an edit."
    return Reason.SUPERSEDED, "Replaced by an edit."


def _dissolve(ctx: ReconcileContext, history: list[HistoryEntry]) -> None:
    _delete_children(ctx, ())
    if ctx.observed.children:
        return ctx.set_phase(
            Phase.PENDING, Reason.STARTING, "Waiting for the runs of the last revision to be deleted."
        )
    ctx.status = revisions.lasting(ctx.status).replace(history=history)
    return None


def _delete_children(ctx: ReconcileContext, wanted: Sequence[str]) -> None:
    for name in sorted(set(ctx.observed.children) - set(wanted)):
        # A stale parent would take the children of its next revision for leftovers.
        ctx.require_live_read()
        if (found := find(ctx, name)) and not found.deleting:
            ctx.actions.append(DeleteChild(name, found.uid))


def _advance(ctx: ReconcileContext, spec: Spec, revised: bool) -> None:
    run, raw = ctx.run, tidy(ctx.run.raw_spec)
    nodes = _nodes(ctx, spec, revised)
    edited = revised or ctx.edited or ctx.status.reason == Reason.INVALID_SPEC
    edited = edited or notes(ctx).edit_due
    note(ctx, edit_due=edited and not revised and pipeline.setting_up_or_tearing_down(ctx, nodes))
    if edited and run.child and ctx.new_runtime and notes(ctx).stopping and not ctx.policy.cancel:
        # A pipeline's timeout cancels a step that is a sweep, and the pipeline decides whether it goes on.
        note(ctx, stopping=Reason.TIMED_OUT)
    if edited and not notes(ctx).edit_due and notes(ctx).stopping != Reason.CANCELLED:
        ended = ctx.status.completion_time is not None
        timed_out = notes(ctx).stopping == Reason.TIMED_OUT and not ctx.new_runtime
        resuming = ended and notes(ctx).stopping == Reason.TIMED_OUT and ctx.new_runtime
        more = (
            (not timed_out and sweep.replan(ctx, spec.sweep))
            if spec.sweep
            else pipeline.replan(ctx, nodes, revised, resuming)
        )
        if revised or (more and (ended or spec.steps)):
            ctx.set(attempt=ctx.status.attempt + 1, completion_time=None)
            if ended or notes(ctx).stopping:
                ctx.set(running_seconds=0)
                note(ctx, running_since=None)
            note(ctx, stopping=None, closed=None)
        ctx.set(runtime_hash=run.hashes.runtime_hash)
    if edited or notes(ctx).leftovers:
        state = ctx.status.sweep
        wanted = [child_name(run.name, ctx.first_uid, node.name) for node in nodes]
        wanted += [trial_name(ctx, index) for index in range(len(state.trials) if state else 0)]
        _delete_children(ctx, wanted)
        note(ctx, leftovers=bool(set(ctx.observed.children) - set(wanted)))
    _notice_stop(ctx)
    may_start = _open_parent_run(ctx)
    ended = (
        sweep.advance(ctx, spec, raw, may_start) if spec.sweep else pipeline.advance(ctx, nodes, may_start)
    )
    if ended:
        child_runs.keep_time(ctx, running=False)
        sum_up(ctx, spec, nodes)


def _notice_stop(ctx: ReconcileContext) -> None:
    if notes(ctx).stopping or ctx.status.completion_time:
        return
    if ctx.policy.cancel:
        note(ctx, stopping=Reason.CANCELLED)
    child_runs.notice_timeout(ctx)


def _parent_run(ctx: ReconcileContext) -> Tracked | None:
    """Attempt 0, because one MLflow run serves all of the parent's executions."""
    own = notes(ctx)
    return Tracked(own.tracking, own.uid, 0, "parent", own.run_id) if own.tracking else None


def _open_parent_run(ctx: ReconcileContext) -> bool:
    """Returns whether children may start."""
    if (where := _parent_run(ctx)) is None or where.run_id or ctx.status.completion_time:
        return True
    tags = where.tracking.tags | {
        names.TAG_MANAGED: "true",
        names.TAG_CLUSTER: ctx.settings.config.cluster,
        names.TAG_NAMESPACE: ctx.run.namespace,
        names.TAG_RUN: ctx.run.name,
        names.TAG_UID: where.uid,
        names.TAG_ATTEMPT: "0",
        names.TAG_REPLICA: where.leader,
    }
    # A sweep that is a step goes under its pipeline's run.
    outer_run, _, server = ctx.run.annotations.get(names.ANNOTATION_MLFLOW_PARENT, "").partition(" ")
    if server == where.tracking.uri:
        tags |= {names.TAG_PARENT_RUN: outer_run}
    if ctx.run.parent_uid:
        tags |= {names.TAG_PARENT_UID: ctx.run.parent_uid}
    if (reading := ctx.ask(OpenRun(where, ctx.run.name, tags))) is None:
        return ctx.passed(notes(ctx).since + _PARENT_RUN_PATIENCE)
    if results := reading.results:
        note(ctx, run_id=results.run_id)
        link = {"run_id": results.run_id, "experiment_id": results.experiment_id, "url": results.url}
        ctx.set(tracking=(ctx.status.tracking or TrackingStatus(run_id="")).replace(**link))
        ctx.tracked = ConditionState(
            "True", "RunFound", f"The children's MLflow runs are grouped at {where.tracking.uri}."
        )
    elif reading.problem:
        ctx.tracked = ConditionState("False", reading.problem.reason, reading.problem.message)
    return True


def close_parent_run(ctx: ReconcileContext) -> None:
    status = ctx.status
    if status.composition is None or not status.finished or status.completion_time is None:
        return
    where, own = _parent_run(ctx), notes(ctx)
    if (
        where
        and where.run_id
        and own.closed != status.phase
        and ctx.now < status.completion_time + LATE_RESULTS
    ):
        task = Collect(
            where, "FINISHED" if status.phase == Phase.SUCCEEDED else "KILLED" if own.stopping else "FAILED"
        )
        if (reading := ctx.ask(task)) and reading.problem is None:
            note(ctx, closed=status.phase)
