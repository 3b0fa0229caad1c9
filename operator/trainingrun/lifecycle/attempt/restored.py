"""What the agent reports about the checkpoint that an attempt started from."""

from collections.abc import Sequence
from datetime import UTC, datetime

from trainingrun.api import names
from trainingrun.lifecycle.context import ReconcileContext, one_line
from trainingrun.lifecycle.observed.pod import Pod
from trainingrun.lifecycle.warnings import warn

_FROM_THE_BEGINNING = (
    "A retry began from the start, because no checkpoint was stored. "
    "If the script had saved one, set checkpoint.path to the folder that it saves in."
)


def note_restore(ctx: ReconcileContext, pods: Sequence[Pod]) -> None:
    """Every pod restores the same checkpoint, so the leader speaks for all."""
    leaders = (pod for pod in pods if pod.replica == ctx.current.leader and pod.started)
    for container in (each for pod in leaders for each in pod.others if each.name == names.FETCH_CONTAINER):
        restored, remark = container.report.get("restored"), container.report.get("message")
        ctx.set(resumed_from=one_line(restored, 200) if isinstance(restored, str) else None)
        _note_progress(ctx, container.report.get("stored"))
        if isinstance(remark, str) and container.report.get("ok"):
            warn(ctx, "spec.checkpoint", remark)
        elif not restored and container.report.get("ok") and _should_have_resumed(ctx):
            warn(ctx, "spec.checkpoint", _FROM_THE_BEGINNING)


def _note_progress(ctx: ReconcileContext, stored: object) -> None:
    """`stored` is when the restored checkpoint was. An agent of the first release does not say."""
    if isinstance(stored, int) and 0 < stored < 2**33:
        time = datetime.fromtimestamp(stored, UTC)
        if time != ctx.status.checkpoint_time:
            ctx.set(checkpoint_time=time, disruptions_in_a_row=0)


def _should_have_resumed(ctx: ReconcileContext) -> bool:
    asked = ctx.spec is not None and bool(ctx.spec.checkpoint.path or ctx.spec.checkpoint.resume_args)
    return asked and ctx.status.output is not None and bool(ctx.status.failures or ctx.status.disruptions)
