"""`minNodes`: a smaller attempt when some pods find no node, and a larger one when room has lasted.

The operator reads no nodes. To learn whether there is room it asks the scheduler, with placeholder pods that it
removes at once. It does so straight after a checkpoint, so that growing then loses next to nothing.
"""

from collections.abc import Sequence
from datetime import timedelta

from trainingrun.api.recovery import Resizing
from trainingrun.api.status import Reason
from trainingrun.expand.pod.helper import room_job
from trainingrun.expand.pod.placement import KAI, VOLCANO, scheduler
from trainingrun.lifecycle.attempt import create
from trainingrun.lifecycle.context import ReconcileContext
from trainingrun.lifecycle.observed.attempt import LiveAttempt
from trainingrun.lifecycle.observed.job import Job
from trainingrun.lifecycle.observed.pod import Pod
from trainingrun.lifecycle.plan import AwaitCheckpoint, CreateProbe, DeleteJob, DeletePod
from trainingrun.lifecycle.quota import claims
from trainingrun.lifecycle.rules import Verdict

# How long pods get to find a node, and placeholders to be made and judged.
_PATIENCE = timedelta(seconds=10)
_NODE_ROLES = ("master", "chief", "worker")


def _elastic(ctx: ReconcileContext, attempt: LiveAttempt) -> bool:
    """A queue admits a job at one size, and placeholders would pass it by."""
    return bool(ctx.status.nodes and attempt.job and not attempt.job.queue)


def shrink(ctx: ReconcileContext, attempt: LiveAttempt) -> Verdict | None:
    if not _elastic(ctx, attempt) or len(attempt.pods) < ctx.current.pods:
        return None
    pods = [pod for pod in attempt.pods if pod.role in _NODE_ROLES]
    if not any(map(_refused, pods)) or not ctx.passed(max(pod.created for pod in pods) + _PATIENCE):
        return None
    if (made := create.as_created(ctx)) is None or not made.spec.min_nodes:
        return None
    placed, least = sum(not _refused(pod) for pod in pods), made.spec.min_nodes
    # A gang scheduler places all or none.
    size = least if scheduler(made) in (VOLCANO, KAI) else placed
    if not least <= size < len(pods):
        return None
    ctx.require_live_read()
    ctx.set(resizing=Resizing(nodes=size))
    return Verdict(
        Reason.RESIZED, f"Only {placed} of {len(pods)} nodes could be had, so the run goes on with {size}."
    )


def _refused(pod: Pod) -> bool:
    return pod.unscheduled is not None and pod.unscheduled.reason == "Unschedulable"


def grow(ctx: ReconcileContext, attempt: LiveAttempt) -> Verdict | None:
    spec, size, leader = ctx.spec, ctx.status.nodes or 0, attempt.leader
    if not (_elastic(ctx, attempt) and spec and size < spec.nodes and leader and leader.sync):
        return None
    notes = ctx.status.resizing or Resizing()
    if notes.probing_since:
        return _judge_room(ctx, notes, size, spec.nodes)
    if notes.probed and not ctx.passed(notes.probed + ctx.settings.grow_after):
        return None
    # Room that another run waits for is not ours to take.
    if claims.others_wait(ctx) or _probes(ctx):
        ctx.wake_in(_PATIENCE)
    elif ctx.ask(AwaitCheckpoint(leader.name, leader.sync.name)) and (made := create.as_created(ctx)):
        ctx.set(resizing=notes.replace(probing_since=ctx.stamp))
        ctx.actions.append(CreateProbe(room_job(made, spec.nodes - size)))
        ctx.wake_in(_PATIENCE)
    return None


def _judge_room(ctx: ReconcileContext, notes: Resizing, size: int, most: int) -> Verdict | None:
    assert notes.probing_since is not None
    pods = [each for each in _probes(ctx) if isinstance(each, Pod) and not each.deleted]
    answered = sum(bool(pod.node) or _refused(pod) for pod in pods) >= most - size
    if not (answered or ctx.passed(notes.probing_since + _PATIENCE)):
        return None
    room = min(sum(bool(pod.node) for pod in pods), most - size)
    if not (lasting := min(room, notes.room)) or ctx.new_revision or ctx.new_runtime:
        ctx.set(resizing=notes.replace(probing_since=None, probed=ctx.stamp, room=room))
        return None
    ctx.require_live_read()
    ctx.set(resizing=Resizing(nodes=size + lasting))
    return Verdict(
        Reason.RESIZED, f"There is room for more, so the run grows from {size} to {size + lasting} nodes."
    )


def _probes(ctx: ReconcileContext) -> Sequence[Job | Pod]:
    return [each for each in ctx.observed.probes if not (isinstance(each, Pod) and each.gone)]


def remove_probes(ctx: ReconcileContext) -> None:
    notes = ctx.status.resizing
    if notes and not ctx.live and notes != Resizing(nodes=notes.nodes):
        ctx.set(resizing=(notes := Resizing(nodes=notes.nodes)))
    for each in () if notes and notes.probing_since else _probes(ctx):
        if isinstance(each, Job) and not each.deleting:
            ctx.actions.append(DeleteJob(each))
        elif isinstance(each, Pod) and not each.deleted:
            ctx.actions.append(DeletePod(each))
