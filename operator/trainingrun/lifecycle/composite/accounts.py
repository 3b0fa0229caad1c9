"""A pipeline's or a sweep's accounts: the time of the children that have ended, and the GPUs of the others.

A child is added once, when it ends, so the sums outlive it. One that is taken up again goes on from its own
accounts, so the parent remembers what it has added of those.
"""

from trainingrun.api.accounts import Seconds, Time
from trainingrun.api.status import Phase, Status, StepStatus
from trainingrun.api.sweep_status import RUNNING
from trainingrun.lifecycle.backup.adoption import find_child
from trainingrun.lifecycle.backup.receipt import child_status
from trainingrun.lifecycle.composite.trials import numbers, state, trial_name, update
from trainingrun.lifecycle.context import ReconcileContext


def count_gpus(ctx: ReconcileContext) -> None:
    children = (find_child(ctx, name) for name in _under_way(ctx))
    statuses = [child.status for child in children if child]
    held, wanted = sum(each.gpus for each in statuses), sum(each.gpus_wanted for each in statuses)
    if (held, wanted) != (ctx.status.gpus, ctx.status.gpus_wanted):
        ctx.set(gpus=held, gpus_wanted=wanted)


def _under_way(ctx: ReconcileContext) -> list[str]:
    if ctx.status.finished:
        return []
    steps = (step for step in ctx.status.steps if step.phase not in (Phase.SUCCEEDED, Phase.FAILED))
    trials = (trial_name(ctx, index) for index in numbers(ctx, RUNNING))
    return [*(step.run for step in steps if step.run), *trials]


def follow_step(ctx: ReconcileContext, step: StepStatus) -> StepStatus:
    """Forget what was counted of a child that has begun again from 0."""
    if not (step.gpu_seconds or step.time):
        return step
    if (child := child_status(ctx, step.run)) is None:
        return step.replace(gpu_seconds=0, time=None)
    return step if _holds(child, step.time) else step.replace(time=None)


def add_step(ctx: ReconcileContext, step: StepStatus, ended: Status) -> StepStatus:
    _add(ctx, ended, step.gpu_seconds, step.time)
    return step.replace(gpu_seconds=ended.gpu_seconds, time=_reading(ended))


def follow_trial(ctx: ReconcileContext, index: int, new: bool) -> None:
    """A trial that resumes goes on counting, and one that is made again starts from 0."""
    key, before = str(index), state(ctx)
    if not (new or key in before.counted or key in before.counted_time):
        return
    if (child := child_status(ctx, trial_name(ctx, index))) is None:
        _note_counted(ctx, key, 0, None)
    elif new:
        _note_counted(ctx, key, child.gpu_seconds, _reading(child))
    elif not _holds(child, before.counted_time.get(key)):
        _note_counted(ctx, key, before.counted.get(key, 0), None)


def add_trial(ctx: ReconcileContext, index: int, ended: Status) -> None:
    key = str(index)
    _add(ctx, ended, state(ctx).counted.get(key, 0), state(ctx).counted_time.get(key))
    _note_counted(ctx, key, 0, None)


def _note_counted(ctx: ReconcileContext, key: str, gpu_seconds: int, time: Seconds | None) -> None:
    counted, counted_time = state(ctx).counted | {key: gpu_seconds}, state(ctx).counted_time | {key: time}
    update(
        ctx,
        counted={trial: each for trial, each in counted.items() if each},
        counted_time={trial: each for trial, each in counted_time.items() if each},
    )


def _reading(child: Status) -> Seconds | None:
    return child.time and Seconds().plus(child.time)


def _holds(child: Status, counted: Seconds | None) -> bool:
    """Not so after a restore from a backup, which brings back an unfinished run without its time."""
    return counted is None or (child.time or Time()).total >= counted.total


def _add(ctx: ReconcileContext, ended: Status, counted_gpu_seconds: int, counted: Seconds | None) -> None:
    ctx.set(gpu_seconds=ctx.status.gpu_seconds + ended.gpu_seconds - counted_gpu_seconds)
    if ended.time:
        time = (ctx.status.time or Time()).plus(ended.time, less=counted)
        ctx.set(time=time, goodput=time.goodput_text)
