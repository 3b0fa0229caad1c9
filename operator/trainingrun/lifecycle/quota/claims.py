"""A run's claim on its namespace's quotas: making it, using it, and giving back half a gang."""

from collections.abc import Callable
from datetime import timedelta

from trainingrun.api.base import quantity_text
from trainingrun.api.hashes import digest
from trainingrun.api.quota import QuotaClaim
from trainingrun.api.status import Phase, Reason
from trainingrun.expand.attempt import Attempt
from trainingrun.expand.pod.placement import kueue_queue
from trainingrun.lifecycle.context import ReconcileContext
from trainingrun.lifecycle.diagnosis import pending
from trainingrun.lifecycle.observed.attempt import LiveAttempt
from trainingrun.lifecycle.quota import demand
from trainingrun.lifecycle.quota.turns import Claimant, Shortage, shortages
from trainingrun.lifecycle.rules import Verdict

# How long room is kept for pods that are being made, and how long a part of a gang waits for the rest.
_KEPT_FOR = timedelta(seconds=30)
_PATIENCE = timedelta(seconds=20)
_LONGEST_PAUSE = timedelta(minutes=5)


def is_open(ctx: ReconcileContext) -> bool:
    """Whether the attempt has yet to get its room."""
    claim = ctx.status.quota
    return not ctx.attempt_jobs and (claim is None or claim.state != "Starting")


def others_wait(ctx: ReconcileContext) -> bool:
    lacking = shortages(ctx.observed.quotas, claimants := ctx.observed.claimants)
    hopeless = {uid for uid, each in lacking.items() if each.for_ever}
    return any(each.claim.state != "Lapsed" and each.uid not in hopeless for each in claimants)


def shortage(ctx: ReconcileContext, attempt: Attempt) -> Shortage | None:
    claim = _claim(ctx, attempt)
    return _lacks(ctx, claim) if claim else None


def _claim(ctx: ReconcileContext, attempt: Attempt) -> QuotaClaim | None:
    claim, quotas = ctx.status.quota, ctx.observed.quotas
    # Kueue cannot preempt for a job that it does not see.
    if claim is None and (not quotas or kueue_queue(attempt)):
        return None
    needs = demand.needs(demand.pod_sets(attempt), quotas, claim.extra if claim else {})
    return (claim or _new_claim(ctx)).replace(state="Waiting", needs=needs) if claim or needs else None


def _lacks(ctx: ReconcileContext, claim: QuotaClaim) -> Shortage | None:
    run = ctx.run
    others = (each for each in ctx.observed.claimants if each.uid != run.uid)
    return shortages(ctx.observed.quotas, [*others, Claimant(run.uid, run.name, claim)]).get(run.uid)


def must_wait(ctx: ReconcileContext, attempt: Attempt) -> bool:
    """Before the job is created. If not, the room is kept for it."""
    if not is_open(ctx) or (claim := _claim(ctx, attempt)) is None:
        return False
    lacking = _lacks(ctx, claim)
    # Room that was kept in vain is not kept again, or a job that is always refused would starve the others.
    if not lacking and ctx.status.quota and ctx.status.quota.state == "Lapsed" and not ctx.begun:
        return False
    ctx.set(quota=claim)
    if lacking:
        ctx.set_phase(Phase.PENDING, Reason.QUOTA_EXCEEDED, _explain(lacking))
        return True
    if claim.until and not ctx.passed(claim.until):
        last = ctx.status.history[-1].message if ctx.status.history else ""
        ctx.set_phase(
            Phase.PENDING, Reason.QUOTA_EXCEEDED, f"The next try is at {claim.until:%H:%M:%S} UTC. {last}"
        )
        return True
    ctx.set(quota=claim.replace(state="Starting", until=ctx.stamp + _KEPT_FOR))
    ctx.set_phase(Phase.PENDING, Reason.STARTING, pending.awaiting_pods(ctx))
    return False


def _new_claim(ctx: ReconcileContext) -> QuotaClaim:
    applied = ctx.run.created if ctx.status.revision == 1 else None
    return QuotaClaim(state="Waiting", since=applied or ctx.status.start_time or ctx.stamp)


def _explain(shortage: Shortage) -> str:
    needed, hard = quantity_text(shortage.needed), quantity_text(shortage.hard)
    if shortage.for_ever:
        return (
            f"The run can never fit quota {shortage.quota}: its pods need {needed} {shortage.resource}, and the "
            f"quota allows {hard}. It holds nothing. Ask for less, or raise the quota."
        )
    return (
        f"Waiting for room in quota {shortage.quota}: the pods need {needed} of its {hard} {shortage.resource}. "
        "The run holds nothing, and starts when all of them fit, after the older runs that wait."
    )


def review(ctx: ReconcileContext) -> None:
    """Drop a claim that is of no more use, so that it holds up no other run."""
    status = ctx.status
    if (claim := status.quota) is None:
        return
    pods = [pod for pod in ctx.observed.pods if pod.attempt == status.attempt]
    queued = ctx.live and ctx.current.queued
    made = (queued and not claim.refusals) or (ctx.live and len(pods) >= ctx.current.pods)
    stuck = not ctx.live and any(p.deleted and not p.gone and ctx.passed(p.deleted + _KEPT_FOR) for p in pods)
    if (
        made
        or status.phase != Phase.PENDING
        or status.reason in (Reason.BACKING_OFF, Reason.WAITING_FOR_INPUT)
    ):
        ctx.set(quota=None)
    elif queued or stuck or (claim.state == "Starting" and claim.until and ctx.passed(claim.until)):
        ctx.set(quota=claim.replace(state="Lapsed", until=None))


def give_back(
    ctx: ReconcileContext, live: LiveAttempt, made_from: Callable[[ReconcileContext], Attempt | None]
) -> Verdict | None:
    """End an attempt whose pods a quota lets in only in part. That is charged to no budget."""
    current, refusal = ctx.current, pending.latest_refusal(ctx)
    if (
        refusal is None
        or current.pods == 1
        or len(live.pods) >= current.pods
        or not (attempt := made_from(ctx))
    ):
        return None
    if not (extra := demand.learn(refusal.message, demand.pod_sets(attempt))):
        return None
    # With no pod and no sight of the quota there is nothing to give back, and no line to join.
    if not live.pods and all(quota.name not in extra for quota in ctx.observed.quotas):
        return None
    if not (current.leader_done_at or ctx.passed(current.since + _PATIENCE)):
        return None
    ctx.require_live_read()
    claim = ctx.status.quota or _new_claim(ctx)
    learnt = {name: claim.extra.get(name, {}) | extra.get(name, {}) for name in claim.extra | extra}
    ctx.set(
        quota=claim.replace(
            state="Waiting",
            extra=learnt,
            refusals=claim.refusals + 1,
            first_refused=claim.first_refused or current.since,
            until=ctx.stamp + _pause(ctx, claim.refusals),
        )
    )
    said = pending.refusal_text(refusal)
    return Verdict(
        Reason.QUOTA_EXCEEDED,
        f"A quota let in only {len(live.pods)} of {current.pods} pods, so they were given back: {said}.",
    )


def _pause(ctx: ReconcileContext, earlier: int) -> timedelta:
    """It differs between runs, so that two which collide under a quota that we cannot see do not do so again."""
    spread = 0.5 + int(digest([ctx.run.uid, earlier], 2), 16) / 256
    pause: timedelta = min(ctx.settings.backoff * 2 ** min(earlier, 16), _LONGEST_PAUSE)
    return timedelta(seconds=round(pause.total_seconds() * spread))
