"""Marking the trials that are to stop. The mark is stored first, and the trial is then cancelled."""

from trainingrun.api.results import ExternalError
from trainingrun.api.spec import Spec
from trainingrun.api.status import Reason
from trainingrun.api.sweep import Sweep
from trainingrun.api.sweep_status import FAILED, RUNNING, STOPPED, SUCCEEDED
from trainingrun.lifecycle.composite.child_runs import find
from trainingrun.lifecycle.composite.stopping_rules import why_stop
from trainingrun.lifecycle.composite.trials import note_score, numbers, state, trial_name, update
from trainingrun.lifecycle.context import ReconcileContext, one_line
from trainingrun.lifecycle.plan import Event, FollowCurves

# Of each kind, trials are compared with the latest this many. It bounds what is read again after a restart.
MAX_PEERS = 100


def stop_laggards(ctx: ReconcileContext, spec: Spec, sweep: Sweep) -> str | None:
    """Returns why trials cannot be compared at present."""
    now = state(ctx)
    running = numbers(ctx, RUNNING)
    if sweep.early_stopping is None or not running or ctx.policy.suspend:
        return None
    succeeded, given_up = numbers(ctx, SUCCEEDED)[-MAX_PEERS:], numbers(ctx, FAILED + STOPPED)[-MAX_PEERS:]
    names = {index: trial_name(ctx, index) for index in (*running, *succeeded, *given_up)}
    ended = tuple(names[index] for index in (*succeeded, *given_up))
    live = tuple(names[index] for index in running)
    found = ctx.ask(FollowCurves(spec.tracking, ctx.first_uid, sweep.objective, live, ended))
    if found is None or isinstance(found, ExternalError):
        return found.message if found else None
    curves = {index: found[name] for index, name in names.items() if name in found}
    finished = [curves[index] for index in succeeded if index in curves]
    for index in running:
        if index not in curves or str(index) in now.stopping:
            continue
        others = [curves[each] for each in (*running, *given_up) if each in curves and each != index]
        why = why_stop(sweep.early_stopping, sweep.objective, curves[index], finished, others)
        if why and not _has_trained(ctx, names[index]):
            rule, metric = sweep.early_stopping.rule, one_line(sweep.objective.metric, 40)
            mark(ctx, index, f"Stopped early by {rule} on {metric}: {why}.")
            note_score(ctx, sweep, index, curves[index].values[-1])
    return None


def _has_trained(ctx: ReconcileContext, name: str) -> bool:
    current = child.status.current if (child := find(ctx, name)) else None
    return bool(
        current
        and (current.leader_done_at or (current.outcome and current.outcome.reason == Reason.COMPLETED))
    )


def mark(ctx: ReconcileContext, index: int, why: str) -> None:
    if str(index) not in state(ctx).stopping:
        update(ctx, stopping=state(ctx).stopping | {str(index): why})
        ctx.events.append(Event("Normal", "TrialStopped", f"Trial {index}: {why}"))
