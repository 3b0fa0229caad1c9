"""A pipeline or a sweep whose spec is invalid, or whose edit has to wait.

With no spec to derive children from, what runs is left to finish, nothing starts, and only stopping works.
"""

from trainingrun.api.faults import InvalidSpec
from trainingrun.api.status import Phase, Reason
from trainingrun.expand.children import child_name
from trainingrun.lifecycle import children
from trainingrun.lifecycle.children import find, notes
from trainingrun.lifecycle.turn import Turn


def hold_edit(turn: Turn, waiting: str) -> None:
    _pass_on_stop(turn)
    turn.show(Phase.RUNNING, Reason.TRAINING, f"{_overdue(turn)}An edit is waiting for {waiting} to end.")


def hold_invalid(turn: Turn, invalid: InvalidSpec) -> None:
    _pass_on_stop(turn)
    if _running(turn):
        message = f"{_overdue(turn)}Nothing more starts until this is mended: {invalid}"
        return turn.show(Phase.RUNNING, Reason.INVALID_SPEC, message)
    return turn.show(Phase.FAILED, Reason.INVALID_SPEC, f"{_overdue(turn)}{invalid}")


def _running(turn: Turn) -> bool:
    return any((run := find(turn, name)) and run.status.phase == Phase.RUNNING for name in turn.seen.children)


def _overdue(turn: Turn) -> str:
    if notes(turn).stopping != Reason.TIMED_OUT or turn.status.completion_time:
        return ""
    return f"The timeout ({turn.policy.timeout}) is used up. " if turn.policy.timeout else "It timed out. "


def _pass_on_stop(turn: Turn) -> None:
    if not (turn.policy.cancel or turn.status.completion_time):
        children.notice_timeout(turn)
    children.keep_time(turn, _running(turn) and not turn.status.completion_time)
    timed_out, spared = notes(turn).stopping == Reason.TIMED_OUT, _tear_downs(turn)
    for name in turn.seen.children:
        if turn.policy.cancel or (timed_out and name not in spared):
            children.hold(turn, name, "cancel")
        elif turn.policy.suspend:
            children.hold(turn, name, "suspend")


def _tear_downs(turn: Turn) -> set[str]:
    """Read from the raw spec, of which only the CRD's schema can be assumed."""
    steps = turn.run.raw_spec.get("steps") or ()
    return {
        child_name(turn.run.name, turn.run.uid, step["name"])
        for step in steps
        if step.get("when") == "Always"
    }
