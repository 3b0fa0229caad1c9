"""The accounts of a run that has pods of its own. They change only with its reason, and so cost no write."""

from datetime import datetime, timedelta

from trainingrun.api.accounts import Activity, Interruption, LiveGpuTime, Time
from trainingrun.api.status import Phase, Reason
from trainingrun.expand.attempt import replicas
from trainingrun.lifecycle.attempt.deadlines import gpu_seconds
from trainingrun.lifecycle.composite.accounts import count_gpus
from trainingrun.lifecycle.context import ReconcileContext
from trainingrun.lifecycle.observed.pod import Pod

_NO_ROOM = (Reason.QUEUED, Reason.QUOTA_EXCEEDED, Reason.UNSCHEDULABLE)
_QUEUED = (*_NO_ROOM, Reason.WAITING_FOR_INPUT)
# A script that opens its MLflow run later than this has probably been training meanwhile.
_LONGEST_IMPORT = timedelta(minutes=5)


def keep(ctx: ReconcileContext) -> None:
    if ctx.status.composition:
        count_gpus(ctx)
    elif not ctx.status.remote:
        _keep_time(ctx)
        _keep_gpus(ctx)


def _keep_gpus(ctx: ReconcileContext) -> None:
    status = ctx.status
    placed = (pod for pod in ctx.observed.pods if pod.node and not pod.over)
    held = 0 if status.finished else sum(pod.gpus for pod in placed)
    wanted = max(_gpus_needed(ctx) - held, 0) if status.reason in _NO_ROOM else 0
    live = status.live_gpu_time
    if not ctx.live or ctx.current.queued or not (held or live):
        live = None
    elif live is None or held != status.gpus or status.gpu_seconds != ctx.initial.gpu_seconds:
        recalled = ctx.current.recalled_until
        pods = [pod for pod in _pods(ctx) if not recalled or pod.created > recalled]
        live = LiveGpuTime(seconds=gpu_seconds(pods, ctx.stamp), since=ctx.stamp)
    if (held, wanted, live) != (status.gpus, status.gpus_wanted, status.live_gpu_time):
        ctx.set(gpus=held, gpus_wanted=wanted, live_gpu_time=live)


def _gpus_needed(ctx: ReconcileContext) -> int:
    if (spec := ctx.spec) is None:
        return 0
    roles = replicas(spec.model_copy(update={"nodes": ctx.status.nodes or spec.nodes}))
    return sum(role.count * role.gpu.count for role in roles if role.gpu)


def _keep_time(ctx: ReconcileContext) -> None:
    before = ctx.status.time or Time()
    time = _less_imports(ctx, before)
    if (activity := _activity(ctx, time)) != time.activity:
        time = _move_on(ctx, time, activity)
    if time is not before:
        # Or it would say 0 for as long as the first training that is kept goes on.
        known = time.training or ctx.status.finished
        ctx.set(time=time, goodput=time.goodput_text if known else None)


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
    if activity == "training" or _trained(ctx) or ctx.status.output is None:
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
