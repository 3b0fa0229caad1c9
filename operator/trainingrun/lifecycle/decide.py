"""From a run, what was observed and the time, to a plan. Start reading here.

An attempt is live from the write that stores its number to the write that stores its outcome.
"""

from datetime import datetime

from trainingrun.api.status import Reason
from trainingrun.lifecycle import accounts, remote
from trainingrun.lifecycle.attempt import cleanup, monitor, resizing, restart_policy
from trainingrun.lifecycle.backup import receipt
from trainingrun.lifecycle.composite.child_runs import settled
from trainingrun.lifecycle.composite.reconcile import close_parent_run, compose
from trainingrun.lifecycle.conditions import announce, set_conditions
from trainingrun.lifecycle.context import NeedsLiveRead, ReconcileContext
from trainingrun.lifecycle.equivalence import accept_equivalent_spec, keep_canonical_hashes
from trainingrun.lifecycle.notifications import outbox
from trainingrun.lifecycle.observed.run import Run
from trainingrun.lifecycle.observed.state import LifecycleSettings, ObservedState
from trainingrun.lifecycle.plan import Plan
from trainingrun.lifecycle.quota import claims
from trainingrun.lifecycle.results.metrics import collect_late
from trainingrun.lifecycle.rules import first_answer
from trainingrun.lifecycle.warnings import announce_warnings, review_manifest


def decide(run: Run, observed: ObservedState, settings: LifecycleSettings, now: datetime) -> Plan:
    """A rule whose business has just ended gives no answer, so that the next can go on in the same write."""
    rules = (
        _deleting,
        _finished,
        accept_equivalent_spec,
        _on_another_cluster,
        _has_children,
        _attempt_is_live,
    )
    restored = None if run.deleting else receipt.restore(run)
    ctx = ReconcileContext(run, observed, settings, now, restored or run.status)
    try:
        return first_answer(rules, ctx) or _no_attempt_is_live(ctx)
    except NeedsLiveRead:
        return Plan(run.status, needs_live_read=True)


def _deleting(ctx: ReconcileContext) -> Plan | None:
    if not ctx.run.deleting:
        return None
    remote.release(ctx)
    return ctx.plan()


def _finished(ctx: ReconcileContext) -> Plan | None:
    """A finished run is judged again only after an edit: not for new defaults, nor by a new release.

    An invalid one is the exception, because the mistake may lie in the defaults.
    """
    status = ctx.status
    if not status.finished or ctx.edited or status.reason == Reason.INVALID_SPEC:
        return None
    return None if status.remote and not settled(status) else _plan(ctx, review=False)


def _on_another_cluster(ctx: ReconcileContext) -> Plan | None:
    if ctx.status.remote:
        remote.mirror(ctx)
    return _plan(ctx) if ctx.status.remote else None


def _has_children(ctx: ReconcileContext) -> Plan | None:
    if ctx.status.composition:
        compose(ctx)
    return _plan(ctx) if ctx.status.composition else None


def _attempt_is_live(ctx: ReconcileContext) -> Plan | None:
    if ctx.live:
        monitor.monitor(ctx)
    return _plan(ctx) if ctx.live else None


def _no_attempt_is_live(ctx: ReconcileContext) -> Plan:
    restart_policy.finish_or_start(ctx)
    return _plan(ctx)


def _plan(ctx: ReconcileContext, review: bool = True) -> Plan:
    """Add what follows from the new status, whichever rule made it."""
    if review:
        keep_canonical_hashes(ctx)
        review_manifest(ctx)
        outbox.warn_of_unknown_receivers(ctx)
        outbox.note_ending(ctx)
    outbox.deliver(ctx)
    claims.review(ctx)
    resizing.remove_probes(ctx)
    accounts.keep(ctx)
    if ctx.status.remote is None:
        collect_late(ctx)
        close_parent_run(ctx)
        cleanup.tidy_up(ctx)
    remote.release(ctx)
    set_conditions(ctx)
    announce(ctx)
    announce_warnings(ctx)
    receipt.keep(ctx)
    return ctx.plan()
