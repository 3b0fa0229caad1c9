"""Keeping later attempts off a machine that seems to be at fault, unless the run has nowhere else to go."""

import re
from datetime import timedelta

from trainingrun.api.recovery import AvoidedNode
from trainingrun.api.status import Failure, Reason
from trainingrun.lifecycle.context import ReconcileContext
from trainingrun.lifecycle.diagnosis.log_patterns import HARDWARE_FAULT
from trainingrun.lifecycle.observed.attempt import LiveAttempt
from trainingrun.lifecycle.plan import Event
from trainingrun.lifecycle.rules import Verdict

EVENT_REASON = "NodeAvoided"
MAX_AVOIDED = 10

_AVOIDED_FOR = timedelta(hours=6)
_REPEATS = 2
# How long to wait for room on the other nodes.
_PATIENCE = timedelta(minutes=2)
# As `failure.reason` has them. The second is a kubelet's word for a device that it could not hand out.
_FAULTY = (HARDWARE_FAULT, "UnexpectedAdmissionError")
_BUSY = re.compile(r"Insufficient|Too many pods|free ports|anti-affinity|topology spread|cannot allocate")
_BY_THE_NODE = ("Evicted", "TerminationByKubelet")


def note(ctx: ReconcileContext, verdict: Verdict) -> None:
    failure, status = verdict.failure, ctx.status
    if failure is None or not (node := failure.node) or not _may_be_the_node(verdict.reason, failure):
        return
    count = 1 + sum(
        (entry.revision, entry.failure.node) == (status.revision, node)
        and _may_be_the_node(entry.reason, entry.failure)
        for entry in status.history
        if entry.failure
    )
    if failure.reason not in _FAULTY and count < _REPEATS:
        return
    if verdict.reason != Reason.DISRUPTED and status.failures >= ctx.policy.retry.max_failures:
        return
    cause = (
        f"Attempt {status.attempt} met a hardware fault there."
        if failure.reason in _FAULTY
        else f"{count} failures began there."
    )
    entry = AvoidedNode(name=node, message=cause, until=ctx.stamp + _AVOIDED_FOR)
    others = [each for each in status.avoided_nodes if each.name != node]
    ctx.set(avoided_nodes=[*others, entry][-MAX_AVOIDED:])
    ctx.events.append(Event("Warning", EVENT_REASON, f"Later attempts stay off node {node}. {cause}"))


def _may_be_the_node(reason: str, failure: Failure) -> bool:
    if reason == Reason.DISRUPTED:
        return failure.reason in (*_FAULTY, *_BY_THE_NODE)
    return reason in (Reason.TRAINER_FAILED, Reason.INPUT_FAILED)


def forget_expired(ctx: ReconcileContext) -> None:
    if ctx.status.avoided_nodes:
        ctx.set(avoided_nodes=[each for each in ctx.status.avoided_nodes if each.until > ctx.now])


def nowhere_else(ctx: ReconcileContext, attempt: LiveAttempt) -> Verdict | None:
    """At once if no other node could ever take the pod, and after a while if the others are only full."""
    said = [
        pod.unscheduled.message
        for pod in attempt.pods
        if pod.unscheduled and pod.unscheduled.reason == "Unschedulable"
    ]
    if not (ctx.status.avoided_nodes and said):
        return None
    if all(map(_may_pass, said)) and not ctx.passed(ctx.current.since + _PATIENCE):
        return None
    ctx.require_live_read()
    nodes = ", ".join(each.name for each in ctx.status.avoided_nodes)
    ctx.set(avoided_nodes=[])
    return Verdict(Reason.UNSCHEDULABLE, f"No other node takes the pods, so {nodes} may be used again.")


def _may_pass(said: str) -> bool:
    """Only Kubernetes' own scheduler says why each node will not do."""
    return "nodes are available" not in said or bool(_BUSY.search(said))
