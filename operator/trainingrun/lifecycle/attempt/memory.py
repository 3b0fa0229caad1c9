"""`retry.maxMemory`: more memory for the attempt after one that was killed for it."""

from collections.abc import Sequence
from dataclasses import replace

from trainingrun.api.base import quantity, quantity_text
from trainingrun.api.status import Reason
from trainingrun.lifecycle.context import ReconcileContext
from trainingrun.lifecycle.observed.pod import Pod
from trainingrun.lifecycle.rules import Verdict


def raise_limit(ctx: ReconcileContext, verdict: Verdict, pods: Sequence[Pod]) -> Verdict | None:
    """The verdict to store instead, if the limit can be raised. More of the host's memory does nothing for a GPU."""
    most, failure = ctx.policy.retry.max_memory, verdict.failure
    if not (most and failure and verdict.reason == Reason.OUT_OF_MEMORY and failure.reason == "OOMKilled"):
        return None
    killed = (pod.trainer for pod in pods if (pod.name, pod.trainer.name) == (failure.pod, failure.container))
    if not (limit := next((each.memory_limit for each in killed), None)):
        return None
    doubled = min(2 * quantity(limit), quantity(most))
    # A limit in podTemplate wins over ours, and would be tried for ever.
    if doubled <= max(quantity(limit), quantity(ctx.status.memory or "0")):
        return None
    ctx.set(memory=quantity_text(doubled))
    said = (
        f"Pod {failure.pod} exceeded its memory limit of {limit}. The next attempt gets {ctx.status.memory}."
    )
    return replace(verdict, message=said)
