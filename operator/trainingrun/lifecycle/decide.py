"""From a run, what was seen and the time, to a plan.

An attempt is live from the write that stores its number to the write that stores its outcome.
`following` judges a live attempt; `between` says what comes after one; `cleanup` frees what is left.
"""

from datetime import datetime

from trainingrun.api.status import Reason
from trainingrun.lifecycle import receipt
from trainingrun.lifecycle.between import between
from trainingrun.lifecycle.cleanup import tidy_up
from trainingrun.lifecycle.conditions import announce, set_conditions
from trainingrun.lifecycle.following import follow
from trainingrun.lifecycle.plan import Plan
from trainingrun.lifecycle.results import collect_late
from trainingrun.lifecycle.run import Run
from trainingrun.lifecycle.seen import Seen, Settings
from trainingrun.lifecycle.turn import Turn, Unsure


def decide(run: Run, seen: Seen, settings: Settings, now: datetime) -> Plan:
    if run.deleting:
        return Plan(run.status)
    turn = Turn(run, seen, settings, now, receipt.restore(run) or run.status)
    try:
        if not _at_rest(turn):
            if turn.live:
                follow(turn)
            if not turn.live:
                between(turn)
        collect_late(turn)
        tidy_up(turn)
    except Unsure:
        return Plan(run.status, unsure=True)
    set_conditions(turn)
    announce(turn)
    receipt.keep(turn)
    return Plan(
        status=turn.status,
        actions=tuple(turn.actions),
        errands=tuple(turn.errands),
        events=tuple(turn.events),
        follow=turn.follow,
        wake_after=turn.wake_after,
    )


def _at_rest(turn: Turn) -> bool:
    """A finished run is judged again only after an edit: not for new defaults, nor by a new release.

    An invalid one is the exception, because the fault may lie in the defaults.
    """
    status = turn.status
    return (
        status.finished
        and status.observed_generation == turn.run.generation
        and status.reason != Reason.INVALID_SPEC
    )
