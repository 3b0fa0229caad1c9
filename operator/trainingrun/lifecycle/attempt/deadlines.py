"""An attempt's clocks: the three time limits, and the seconds that it is charged."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from trainingrun.api.base import duration
from trainingrun.api.results import SYSTEM_METRICS
from trainingrun.api.status import Reason
from trainingrun.lifecycle.context import ReconcileContext
from trainingrun.lifecycle.diagnosis import stacks
from trainingrun.lifecycle.diagnosis.failure_reasons import log_command
from trainingrun.lifecycle.observed.attempt import LiveAttempt
from trainingrun.lifecycle.observed.pod import Pod
from trainingrun.lifecycle.plan import ReadLog, TakeStacks
from trainingrun.lifecycle.rules import Verdict

_MAX_STACK_PODS = 128


def overdue(ctx: ReconcileContext, attempt: LiveAttempt) -> Verdict | None:
    """The limit that the attempt has passed, if any. No clock runs while it waits for MLflow or a queue."""
    if attempt.job is None or ctx.job_ref.uid is None:
        return None if ctx.status.reason == Reason.WAITING_FOR_TRACKING else start_overdue(ctx)
    if attempt.job.state.suspended:
        return None
    if (since := ctx.current.running_since) is None:
        return start_overdue(ctx)
    return _timed_out(ctx, since) or _no_progress(ctx, since, attempt.pods)


def start_overdue(ctx: ReconcileContext) -> Verdict | None:
    """The clock goes on where a queue or a quota stopped pods that had not started."""
    limit, status, admission = ctx.policy.start_timeout, ctx.status, ctx.current.admission
    since = (status.quota and status.quota.first_refused) or ctx.current.since
    if not limit or not ctx.passed(since + duration(limit) - timedelta(seconds=admission.starting_seconds)):
        return None
    earlier = admission.obstacle if status.reason == Reason.STARTING else None
    cause = earlier or f"{status.reason}: {status.message}"
    return Verdict(
        Reason.START_TIMED_OUT, f"The pods did not start within startTimeout ({limit}). {cause}", final=True
    )


def _timed_out(ctx: ReconcileContext, since: datetime) -> Verdict | None:
    policy = ctx.policy
    spent = timedelta(seconds=ctx.status.running_seconds)
    if policy.timeout and ctx.passed(since + duration(policy.timeout) - spent):
        message = (
            f"Still training after timeout ({policy.timeout}). Raise it; then any how-it-runs edit, such as an "
            "annotation in podMetadata, resumes from the checkpoint, and a new rerun starts afresh."
        )
        return Verdict(Reason.TIMED_OUT, message, final=True)
    return None


def _no_progress(ctx: ReconcileContext, since: datetime, pods: Sequence[Pod]) -> Verdict | None:
    policy = ctx.policy
    if policy.progress_timeout and ctx.follow:
        metrics = ctx.status.tracking.metrics if ctx.status.tracking else {}
        begun = any(not name.startswith(SYSTEM_METRICS) for name in metrics)
        limit = duration(policy.progress_timeout) * (1 if begun else 2)
        left = limit - min(ctx.observed.quiet, ctx.now - since)
        if left <= timedelta():
            what = "no new metric for" if begun else "no metric at all for twice"
            return _hung(ctx, pods, f"The trainer logged {what} progressTimeout ({policy.progress_timeout}).")
        ctx.wake_in(max(left, timedelta(seconds=1)))
    return None


def _hung(ctx: ReconcileContext, pods: Sequence[Pod], message: str) -> Verdict | None:
    """None while the stacks are being taken, which has to happen before the pods are stopped."""
    running = sorted((pod for pod in pods if pod.trainer.running), key=lambda pod: (len(pod.name), pod.name))
    if not (running := running[:_MAX_STACK_PODS]):
        return Verdict(Reason.NO_PROGRESS, message)
    equipped = tuple(pod.uid for pod in running if pod.gives_stacks)
    logs = ctx.ask(
        TakeStacks(tuple(ReadLog(pod.name, pod.uid, pod.trainer.name) for pod in running), equipped)
    )
    if logs is None:
        return None
    where, evidence = stacks.compare(running, logs)
    if where:
        advice = f"{where} {log_command(ctx)} prints the stacks."
    elif equipped:
        advice = "No Python process gave its stack."
    else:
        advice = "Stacks are taken only if progressTimeout is set from the start, and command runs Python or a shell."
    return Verdict(Reason.NO_PROGRESS, f"{message} {advice} If it is only slow, raise the limit.", evidence)


def account(ctx: ReconcileContext, pods: Sequence[Pod]) -> None:
    ctx.set(
        running_seconds=ctx.status.running_seconds + _seconds(ctx.current.running_since, ctx.stamp),
        gpu_seconds=ctx.status.gpu_seconds + gpu_seconds(pods, ctx.stamp),
    )


def gpu_seconds(pods: Sequence[Pod], now: datetime) -> int:
    def released(pod: Pod) -> datetime:
        ends = (each.finished for each in (pod.trainer, *pod.others) if each.finished)
        return max(ends, default=now) if pod.over else now

    return sum(pod.gpus * _seconds(pod.admitted, released(pod)) for pod in pods)


def _seconds(start: datetime | None, end: datetime) -> int:
    return max(0, int((end - start).total_seconds())) if start else 0
