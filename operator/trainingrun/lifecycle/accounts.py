"""The accounts of a run that has pods of its own. They change only with its reason, and so cost no write."""

from datetime import datetime, timedelta

from trainingrun.api.accounts import Activity, Interruption, Time
from trainingrun.api.status import Phase, Reason
from trainingrun.lifecycle.context import ReconcileContext
from trainingrun.lifecycle.observed.pod import Pod

_QUEUED = (Reason.QUEUED, Reason.QUOTA_EXCEEDED, Reason.UNSCHEDULABLE, Reason.WAITING_FOR_INPUT)
# A script that opens its MLflow run later than this has probably been training meanwhile.
_LONGEST_IMPORT = timedelta(minutes=5)


def keep(ctx: ReconcileContext) -> None:
    status = ctx.status
    if status.composition or status.remote:
        return
    held = (pod for pod in ctx.observed.pods if pod.node and not pod.over)
    if (gpus := 0 if status.finished else sum(pod.gpus for pod in held)) != status.gpus:
        ctx.set(gpus=gpus)
    before = status.time or Time()
    time = _less_imports(ctx, before)
    if (activity := _activity(ctx, time)) != time.activity:
        time = _move_on(ctx, time, activity)
    if time is not before:
        ctx.set(time=time, goodput=None if time.goodput is None else f"{time.goodput:.2f}")


def _activity(ctx: ReconcileContext, time: Time) -> Activity | None:
    if ctx.status.phase == Phase.RUNNING:
        return "training" if ctx.live else None
    if ctx.status.phase != Phase.PENDING:
        return None
    if ctx.status.reason in _QUEUED:
        return "queued"
    return "recovering" if time.activity == "training" or time.interruption else "starting"


def _move_on(ctx: ReconcileContext, before: Time, activity: Activity | None) -> Time:
    time = before.at(ctx.stamp)
    if before.activity == "training" and not _trained(ctx):
        time = time.replace(
            interruption=Interruption(time=ctx.stamp, seconds=time.training - before.training)
        )
    elif before.activity == "starting" and before.since and before.starting == before.before_pods:
        first = min((pod.admitted for pod in _pods(ctx) if pod.admitted), default=ctx.stamp)
        time = time.replace(before_pods=min(time.starting, time.before_pods + _seconds(before.since, first)))
    if activity == "training" or _trained(ctx):
        time = _count_loss(ctx, time)
    return time.replace(activity=activity, since=activity and ctx.stamp)


def _trained(ctx: ReconcileContext) -> bool:
    current = ctx.status.current
    return bool(current and current.outcome and current.outcome.reason == Reason.COMPLETED)


def _pods(ctx: ReconcileContext) -> list[Pod]:
    return [pod for pod in ctx.observed.pods if pod.attempt == ctx.status.attempt]


def _count_loss(ctx: ReconcileContext, time: Time) -> Time:
    """Only the restore shows how much of the interrupted training was kept."""
    if (stop := time.interruption) is None:
        return time
    saved = ctx.status.checkpoint_time if ctx.status.resumed_from else None
    lost = (
        min(stop.seconds, _seconds(saved, stop.time))
        if saved
        else 0
        if ctx.status.resumed_from
        else stop.seconds
    )
    return time.replace(training=time.training - lost, lost=time.lost + lost, interruption=None)


def _less_imports(ctx: ReconcileContext, time: Time) -> Time:
    """A running pod does not train yet. The nearest sign that it does is that its script has opened an MLflow run."""
    reading = ctx.observed.reading
    opened = reading.results.opened if reading and reading.results else None
    if not (opened and time.since and time.activity == "training" and ctx.live and ctx.current.running_since):
        return time
    if time.since != ctx.current.running_since or not time.since < opened <= min(
        ctx.stamp, time.since + _LONGEST_IMPORT
    ):
        return time
    account = "recovering" if time.training or time.lost else "starting"
    return time.replace(activity=account).at(opened).replace(activity="training")


def _seconds(start: datetime, end: datetime) -> int:
    return max(0, int((end - start).total_seconds()))
