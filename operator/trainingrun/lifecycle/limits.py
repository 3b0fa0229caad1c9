"""An attempt's clocks: the three time limits, and the seconds that it is charged."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from trainingrun.api.base import duration
from trainingrun.api.status import Reason
from trainingrun.lifecycle.blame import Verdict
from trainingrun.lifecycle.pods import Pod
from trainingrun.lifecycle.turn import Turn


def start_overdue(turn: Turn) -> Verdict | None:
    limit = turn.policy.start_timeout
    if not limit or not turn.passed(turn.current.since + duration(limit)):
        return None
    message = (
        f"The pods did not start within startTimeout ({limit}). {turn.status.reason}: {turn.status.message}"
    )
    return Verdict(Reason.START_TIMED_OUT, message, final=True)


def run_overdue(turn: Turn) -> Verdict | None:
    policy, since = turn.policy, turn.current.running_since
    assert since is not None
    spent = timedelta(seconds=turn.status.running_seconds)
    if policy.timeout and turn.passed(since + duration(policy.timeout) - spent):
        message = (
            f"Still training after timeout ({policy.timeout}). Raise it; then any how-it-runs edit, such as an "
            "annotation in podMetadata, resumes from the checkpoint, and a new rerun starts afresh."
        )
        return Verdict(Reason.TIMED_OUT, message, final=True)
    if policy.progress_timeout and turn.follow:
        begun = turn.status.tracking is not None and turn.status.tracking.metrics
        limit = duration(policy.progress_timeout) * (1 if begun else 2)
        left = limit - min(turn.seen.quiet, turn.now - since)
        if left <= timedelta():
            what = "no new metric for" if begun else "no metric at all for twice"
            return Verdict(
                Reason.NO_PROGRESS,
                f"The trainer logged {what} progressTimeout ({policy.progress_timeout}). "
                "Look for a rank that hangs, or raise the limit.",
            )
        turn.wake_in(max(left, timedelta(seconds=1)))
    return None


def account(turn: Turn, pods: Sequence[Pod]) -> None:
    def seconds(start: datetime | None, end: datetime | None) -> int:
        return max(0, int(((end or turn.stamp) - start).total_seconds())) if start else 0

    def released(pod: Pod) -> datetime | None:
        return (
            max((c.finished for c in (pod.trainer, *pod.others) if c.finished), default=None)
            if pod.over
            else None
        )

    turn.set(
        running_seconds=turn.status.running_seconds + seconds(turn.current.running_since, None),
        gpu_seconds=turn.status.gpu_seconds
        + sum(pod.gpus * seconds(pod.admitted, released(pod)) for pod in pods),
    )
