"""A sweep: following its trials, and starting the next."""

from datetime import timedelta

from trainingrun.api import names
from trainingrun.api.base import Obj
from trainingrun.api.spec import Spec
from trainingrun.api.status import Phase, Reason, Status
from trainingrun.api.sweep import Sweep
from trainingrun.api.sweep_status import FAILED, RUNNING, STOPPED, SUCCEEDED, WAITING
from trainingrun.expand.children import trial_spec
from trainingrun.expand.trials import first_release_trials, trial_count, trial_parameters
from trainingrun.lifecycle.composite import accounts, best_trial, child_runs, early_stopping, sweep_ending
from trainingrun.lifecycle.composite.child_runs import Active, find, notes
from trainingrun.lifecycle.composite.next_points import with_values
from trainingrun.lifecycle.composite.trials import numbers, part, set_letter, state, trial_name, update
from trainingrun.lifecycle.context import ReconcileContext, one_line


def edit_must_wait(ctx: ReconcileContext) -> str | None:
    if ctx.policy.update_policy == "Restart":
        return None
    names_ = (trial_name(ctx, index) for index in numbers(ctx, RUNNING))
    return next(
        (name for name in names_ if (run := find(ctx, name)) and run.status.phase == Phase.RUNNING), None
    )


def replan(ctx: ReconcileContext, sweep: Sweep) -> bool:
    """Take up an edit. Returns whether it leaves trials to run."""
    update(ctx, distinct_from=first_release_trials(state(ctx)))
    trials, count = state(ctx).trials, trial_count(sweep, state(ctx))
    if ctx.new_runtime and ctx.status.reason not in (Reason.COMPLETED, Reason.GATE_FAILED):
        trials = trials.replace(FAILED, WAITING)
    update(ctx, trials=trials.rstrip(WAITING).ljust(count, WAITING))
    best_trial.notice_objective(ctx, sweep)
    return WAITING in state(ctx).trials[:count] and not sweep_ending.is_over(sweep, state(ctx))


def advance(ctx: ReconcileContext, spec: Spec, raw: Obj, may_start: bool) -> bool:
    """Follow, stop and start trials. Returns whether the sweep has ended."""
    sweep, stopping = spec.sweep, notes(ctx).stopping
    assert sweep is not None
    trouble = None if stopping else early_stopping.stop_laggards(ctx, spec, sweep)
    active = [each for index in numbers(ctx, RUNNING) if (each := _keep(ctx, spec, raw, index, new=False))]
    picking = best_trial.pick_again(ctx, spec, sweep)
    _stop_at_goal(ctx, sweep)

    count = trial_count(sweep, state(ctx))
    over = stopping or sweep_ending.is_over(sweep, state(ctx))
    waiting = [] if over else [index for index in numbers(ctx, WAITING) if index < count]
    # What is being picked again may end the sweep, or change what is tried next.
    undecided = picking and (
        sweep.strategy == "Bayesian" or sweep.objective.goal is not None or state(ctx).best is None
    )
    unchosen = None
    if may_start and not ctx.policy.suspend and not undecided:
        due, unchosen = with_values(ctx, sweep, waiting[: max(sweep.parallelism - len(active), 0)])
        active += [each for index in due if (each := _keep(ctx, spec, raw, index, new=True))]
        waiting = waiting[len(due) :]
        if due and waiting and len(active) < sweep.parallelism:
            ctx.wake_in(timedelta(milliseconds=1))  # a trial that was to resume may have ended at once

    letters = state(ctx).trials
    ended = {"succeeded": SUCCEEDED, "failed": FAILED, "stopped": STOPPED}
    update(ctx, running=len(active), **{name: letters.count(letter) for name, letter in ended.items()})
    if picking and not (active or stopping) and (undecided or not waiting) and not ctx.policy.suspend:
        child_runs.keep_time(ctx, running=False)
        ctx.set_phase(Phase.RUNNING, Reason.COLLECTING_RESULTS, f"Picking the best trial again. {picking}")
        return False
    if not (active or waiting or (picking and not stopping)):
        return True
    remarks = [
        _tally(ctx, count),
        sweep_ending.missing_objective(sweep, state(ctx)),
        trouble and f"No trial can be stopped early: {trouble}",
        unchosen and f"The next trial cannot be chosen: {unchosen}",
    ]
    begun = any(letter in letters for letter in ended.values())
    child_runs.show_progress(ctx, active, " ".join(filter(None, remarks)), begun)
    return False


def _tally(ctx: ReconcileContext, count: int) -> str:
    now = state(ctx)
    stopped = f", {now.stopped} stopped" if now.stopped else ""
    failed = f", and {now.failed} failed" if now.failed else ""
    return f"{now.succeeded} of {count} trials have succeeded{stopped}{failed}."


def _stop_at_goal(ctx: ReconcileContext, sweep: Sweep) -> None:
    if (best := state(ctx).best) is None or not sweep_ending.reached_goal(sweep, state(ctx)):
        return
    for index in numbers(ctx, RUNNING):
        if str(index) not in state(ctx).stopping:
            early_stopping.mark(ctx, index, f"Stopped, because trial {best.trial} reached the goal.")
            ctx.wake_in(timedelta(milliseconds=1))


def _keep(ctx: ReconcileContext, spec: Spec, raw: Obj, index: int, new: bool) -> Active | None:
    """None once the trial has ended."""
    assert spec.sweep is not None
    own = trial_spec(spec, raw, trial_parameters(spec.sweep, state(ctx), index))
    label, stop = (names.LABEL_TRIAL, str(index)), state(ctx).stopping.get(str(index))
    # The write of a new mark shows that the parent is not stale, which spares listing all trials.
    marked_now = stop is not None and str(index) not in (ctx.initial.sweep or state(ctx)).stopping
    status = child_runs.keep(ctx, part(ctx, index), label, own, True, new or marked_now, stop)
    accounts.follow_trial(ctx, index, new)
    if child_runs.settled(status) or (status.finished and notes(ctx).stopping):
        _record(ctx, spec.sweep, index, status)
        return None
    set_letter(ctx, index, RUNNING)
    return Active(f"Trial {index}", status)


def _record(ctx: ReconcileContext, sweep: Sweep, index: int, status: Status) -> None:
    accounts.add_trial(ctx, index, status)
    stopping = dict(state(ctx).stopping)
    marked, cancelled = stopping.pop(str(index), None), status.reason == Reason.CANCELLED
    update(ctx, stopping=stopping)
    if status.phase == Phase.SUCCEEDED:
        set_letter(ctx, index, SUCCEEDED)
        best_trial.offer(ctx, sweep, index, status)
    elif marked or (cancelled and not notes(ctx).stopping):
        set_letter(ctx, index, STOPPED)
    else:
        # Also what the sweep's own timeout cut short, which an edit can resume.
        set_letter(ctx, index, FAILED)
        if not cancelled:
            cause = f"Trial {index} ({trial_name(ctx, index)}): {status.reason}: {status.message}"
            update(ctx, last_failure=one_line(cause, 600))
