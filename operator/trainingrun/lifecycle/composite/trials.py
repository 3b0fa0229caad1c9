"""A sweep's record of its trials.

`status.sweep.trials` has one letter for each, so a deleted child is never run again and a reconcile looks only
at the trials that are under way.
"""

from trainingrun.api.sweep import Sweep
from trainingrun.api.sweep_status import SweepStatus
from trainingrun.expand.children import child_name
from trainingrun.lifecycle.context import ReconcileContext


def state(ctx: ReconcileContext) -> SweepStatus:
    return ctx.status.sweep or SweepStatus()


def update(ctx: ReconcileContext, **changes: object) -> None:
    ctx.set(sweep=state(ctx).replace(**changes))


def numbers(ctx: ReconcileContext, letters: str) -> list[int]:
    return [index for index, letter in enumerate(state(ctx).trials) if letter in letters]


def set_letter(ctx: ReconcileContext, index: int, letter: str) -> None:
    trials = state(ctx).trials
    update(ctx, trials=trials[:index] + letter + trials[index + 1 :])


def note_score(ctx: ReconcileContext, sweep: Sweep, index: int, value: float) -> None:
    if sweep.strategy == "Bayesian":
        update(ctx, scores=state(ctx).scores_with(index, value))


def part(ctx: ReconcileContext, index: int) -> str:
    return f"{ctx.status.revision}-{index}"


def trial_name(ctx: ReconcileContext, index: int) -> str:
    return child_name(ctx.run.name, ctx.first_uid, part(ctx, index))
