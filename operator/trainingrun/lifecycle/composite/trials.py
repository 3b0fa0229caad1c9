"""A sweep's record of its trials.

`status.sweep.trials` has one letter for each, so a deleted child is never run again and a reconcile looks only
at the trials that are under way.
"""

from trainingrun.api.sweep_status import SweepStatus
from trainingrun.expand.children import child_name
from trainingrun.lifecycle.context import ReconcileContext

WAITING, RUNNING, SUCCEEDED, FAILED = ".", "r", "s", "f"


def state(ctx: ReconcileContext) -> SweepStatus:
    return ctx.status.sweep or SweepStatus()


def update(ctx: ReconcileContext, **changes: object) -> None:
    ctx.set(sweep=state(ctx).replace(**changes))


def part(ctx: ReconcileContext, index: int) -> str:
    return f"{ctx.status.revision}-{index}"


def trial_name(ctx: ReconcileContext, index: int) -> str:
    return child_name(ctx.run.name, ctx.first_uid, part(ctx, index))
