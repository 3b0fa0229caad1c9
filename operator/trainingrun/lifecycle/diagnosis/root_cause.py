"""Which pod failed first. `failure_reasons` then says why.

When one rank dies its peers fail too, often in the same second, and their kubelets may report first.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from trainingrun.api.status import Failure, Reason
from trainingrun.lifecycle.attempt import duplicate_pods
from trainingrun.lifecycle.context import ReconcileContext
from trainingrun.lifecycle.diagnosis import log_patterns
from trainingrun.lifecycle.diagnosis.failure_reasons import explain_failure, log_lines
from trainingrun.lifecycle.diagnosis.ranks import first_failure
from trainingrun.lifecycle.observed.pod import Pod
from trainingrun.lifecycle.plan import ReadLog
from trainingrun.lifecycle.rules import Verdict

# How long to wait for the other pods' reports, and how long when the only failures so far are echoes.
_SETTLE = timedelta(seconds=2)
_SETTLE_ECHO = timedelta(seconds=20)
_MAX_LOGS = 16


def find(
    ctx: ReconcileContext, troubled: Sequence[Pod], pods: Sequence[Pod], duplicates: Sequence[Pod]
) -> Verdict | None:
    """None while the evidence is still coming in."""
    suspects = sorted(troubled, key=lambda pod: (_order(ctx, pod, pods), pod.name))[:_MAX_LOGS]
    if _interrupted(suspects[0]):
        return _disruption(suspects[0])
    logs = {pod.uid: _log(ctx, pod) for pod in suspects}
    if None in logs.values():
        return None
    causes = [pod for pod in suspects if not _echo(pod, logs[pod.uid] or "")]
    first = (causes or suspects)[0]
    if _interrupted(first):
        return _disruption(first)
    if any(not (pod.troubled or pod.trained) for pod in pods):
        since = min(pod.troubled_since or ctx.now for pod in troubled)
        if not ctx.passed(since + (_SETTLE if causes else _SETTLE_ECHO)):
            return None
        if not causes:
            # A launcher can outlive its failed rank for as long as it gives the others to stop.
            running = [pod for pod in pods if pod.trainer.running and not pod.troubled][:_MAX_LOGS]
            logs |= {pod.uid: _log(ctx, pod) for pod in running}
            if None in logs.values():
                return None
            causes = [pod for pod in running if _rank_failed(logs[pod.uid] or "")]
            first = (causes or suspects)[0]
    verdict = explain_failure(ctx, first, logs[first.uid] or "")
    if (
        not causes
        and len(pods) > 1
        and (duplicate := duplicate_pods.culprit(duplicates, _when(first, ctx.now)))
    ):
        return Verdict(Reason.DISRUPTED, _doubled(duplicate), verdict.failure)
    return verdict


def _interrupted(pod: Pod) -> bool:
    # Between the trainer's end and the upload's, the cluster can still take the pod away.
    cut_short = (
        pod.trained and bool(pod.evicted or pod.deleted) and not (pod.sync and pod.sync.report.get("message"))
    )
    return pod.disrupted or cut_short


def _order(ctx: ReconcileContext, pod: Pod, pods: Sequence[Pod]) -> datetime:
    """An engine that deletes the other Jobs when one fails can do so within the same second."""
    if ctx.engine.quirks.makes_jobs and pod.disrupted and pod.deleted and not pod.evicted:
        failed = (each for each in pods if each.broken and not each.disrupted and each.job != pod.job)
        if any(_when(each, ctx.now) <= pod.deleted for each in failed):
            return pod.deleted + timedelta(seconds=0.5)
    return _when(pod, ctx.now)


def _when(pod: Pod, now: datetime) -> datetime:
    ended = pod.broken or pod.trainer
    when = (pod.deleted if pod.disrupted else None) or ended.finished or pod.troubled_since or now
    # No peer's failure causes these two, so they win what clocks with whole seconds cannot decide.
    return when - timedelta(seconds=1.5 if pod.disrupted or ended.reason == "OOMKilled" else 0)


def _log(ctx: ReconcileContext, pod: Pod) -> str | None:
    if pod.gone or pod.disrupted or pod.trained:
        return ""
    return ctx.ask(ReadLog(pod.name, pod.uid, (pod.broken or pod.trainer).name))


def _echo(pod: Pod, log: str) -> bool:
    if pod.broken is None or pod.disrupted or pod.broken.reason == "OOMKilled":
        return False
    if rank := first_failure(log_lines(log)):
        return rank.echo
    return pod.broken.name == log_patterns.KUBEFLOW_INIT or log_patterns.lost_a_peer(log)


def _rank_failed(log: str) -> bool:
    rank = first_failure(log_lines(log))
    return rank is not None and not rank.echo


def _disruption(pod: Pod) -> Verdict:
    reason, detail = pod.evicted or ("Deleted", "")
    where = f"Pod {pod.name} on {pod.node}" if pod.node else f"Pod {pod.name}"
    message = (
        f"{where} was stopped by the cluster ({reason}): {detail}" if pod.evicted else f"{where} was deleted."
    )
    return Verdict(Reason.DISRUPTED, message, Failure(pod=pod.name, node=pod.node, reason=reason))


def _doubled(duplicate: Pod) -> str:
    return (
        f"Kubernetes started two pods for index {duplicate.index} of Job {duplicate.job}, and the ranks lost each "
        "other. It can do that when its API server fails to answer."
    )
