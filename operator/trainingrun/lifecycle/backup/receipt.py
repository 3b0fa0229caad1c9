"""The receipt: what a run must not forget, in an annotation.

A restore from backup drops the status and changes the UID, but keeps annotations. Every receipt is bound to
the namespace and the name, so that a copy trains afresh.

Version 1 is a finished run's result. Version 2 is an unfinished run's progress, with that of its children,
which a backup may not hold. It leaves out whatever changes during an attempt, so it is seldom written.
"""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Literal

from pydantic import ValidationError

from trainingrun.api.base import Obj, Record
from trainingrun.api.status import Phase, Reason, Status, StepStatus
from trainingrun.expand.children import child_name
from trainingrun.lifecycle.backup import adoption
from trainingrun.lifecycle.context import ReconcileContext
from trainingrun.lifecycle.equivalence import same_revision
from trainingrun.lifecycle.observed.run import Run
from trainingrun.lifecycle.plan import WriteReceipt

# All of an object's annotations share 256 KiB.
MAX_CHILDREN_BYTES = 96 * 1024
_MAX_FAILED_TRIALS = 32
_MAX_FORMER_UIDS = 5


class _Receipt(Record):
    version: Literal[1, 2]
    namespace: str
    name: str
    status: Status
    uid: str | None = None
    # By name, each child's own receipt without the namespace and the name.
    children: dict[str, Obj] = {}


def keep(ctx: ReconcileContext) -> None:
    """Ask for the receipt before any other action, and claim what a restored one entitles the run to."""
    run, status = ctx.run, ctx.status
    adoption.claim(ctx)
    if _has_result(status) and status.completion_time and not ctx.new_revision:
        text = receipt_text(run.namespace, run.name, status)
    elif _worth_keeping(run, status):
        children = _children(ctx)
        body = _progress(run.uid, status) | ({"children": children} if children else {})
        text = _dump(run.namespace, run.name, body)
    else:
        return
    if text != run.receipt:
        ctx.actions.insert(0, WriteReceipt(text))


def _has_result(status: Status) -> bool:
    return status.finished and bool(status.composition or (status.current and status.current.outcome))


def _worth_keeping(run: Run, status: Status) -> bool:
    """A run that stores and registers nothing loses nothing by starting again, and is spared the write."""
    if not (status.attempt or status.remote):
        return False
    if status.output or status.interrupted or status.composition or status.remote:
        return True
    if not isinstance(run.policy, Exception) and run.policy.register_:
        return True
    return (stale := _read(run)) is not None and stale.version == 2


def receipt_text(namespace: str, name: str, status: Status) -> str:
    """A finished run's. Any change to this text would rewrite every finished run at an upgrade."""
    lasting = status.replace(
        history=[],
        notifications=[],
        observed_generation=-1,
        conditions=[
            each.replace(observed_generation=0) for each in status.conditions if each.type == "Tracked"
        ],
        failure=status.failure and status.failure.replace(log_tail=None, stacks=[]),
    )
    if status.former_uids == [_finished_under(status)]:
        lasting = lasting.replace(
            former_uids=[], revision_uid=None
        )  # `restore` works them out, so spare the write
    return _dump(namespace, name, {"version": 1, "status": lasting.to_json()})


def _finished_under(status: Status) -> str | None:
    """Version 1 names no UID, but the operator's notes do, unless they are another cluster's."""
    notes = status.composition or (None if status.remote else status.current)
    return notes.uid if notes else None


def _dump(namespace: str, name: str, body: Obj) -> str:
    return json.dumps(body | {"namespace": namespace, "name": name}, separators=(",", ":"), sort_keys=True)


def _progress(uid: str, status: Status) -> Obj:
    """The status as if the live attempt had been lost, at nobody's charge."""
    kept = status.replace(
        message=None,
        observed_generation=-1,
        history=[],
        conditions=[],
        failure=None,
        warnings=[],
        notifications=[],
        resumed_from=None,
        # These change as the attempt goes on, and each change would cost a write.
        **dict.fromkeys(("quota", "live_gpu_time", "checkpoint_time", "resizing")),
        **dict.fromkeys(() if status.composition else ("time", "goodput")),
        gpus=0,
        gpus_wanted=0,
        steps=[_step(step) for step in status.steps],
        composition=status.composition and status.composition.replace(running_since=None),
        remote=status.remote and status.remote.replace(history_before=[]),
    )
    if status.completion_time is None:
        kept = kept.replace(phase=None, reason=None, remote=kept.remote and kept.remote.replace(reason=None))
    if not (status.composition or (status.current and status.current.outcome)):
        kept = kept.replace(current=None, job=None, tracking=None, summary=None)
    return {"version": 2, "uid": uid, "status": kept.to_json()}


def _step(step: StepStatus) -> StepStatus:
    under_way = step.phase in (Phase.RUNNING, Phase.SUSPENDED, Phase.PENDING)
    return step.replace(phase=Phase.PENDING, reason=None) if under_way else step


def _children(ctx: ReconcileContext) -> dict[str, Obj]:
    if ctx.status.composition is None:
        return {}
    before = earlier.children if (earlier := _read(ctx.run)) else {}
    kept, room = {}, MAX_CHILDREN_BYTES
    for name in _needed_children(ctx):
        child = adoption.find_child(ctx, name)
        if child is None or not child.status.revision:
            body = before.get(name)
        elif child.status.phase == Phase.SUCCEEDED or _worth_keeping(child, child.status):
            body = _progress(child.uid, child.status)
        else:
            continue
        if body and (size := len(name) + len(json.dumps(body))) <= room:
            kept[name], room = body, room - size
    return kept


def _needed_children(ctx: ReconcileContext) -> Iterator[str]:
    """The most needed first. Of its finished trials a sweep keeps what it needs by itself."""
    status = ctx.status
    steps = sorted(status.steps, key=lambda step: (step.phase == Phase.FAILED, step.phase == Phase.SUCCEEDED))
    yield from (step.run for step in steps if step.run)
    for wanted, most in (("r", None), ("f", _MAX_FAILED_TRIALS)):
        trials = enumerate(status.sweep.trials if status.sweep else "")
        for index in islice((index for index, letter in trials if letter == wanted), most):
            yield child_name(ctx.run.name, ctx.first_uid, f"{status.revision}-{index}")


def _read(run: Run) -> _Receipt | None:
    receipt = _parse(run.receipt)
    return receipt if receipt and (receipt.namespace, receipt.name) == (run.namespace, run.name) else None


def _parse(text: str | None) -> _Receipt | None:
    try:
        return _Receipt.model_validate(json.loads(text)) if text else None
    except (ValueError, ValidationError, RecursionError):
        return None


def restore(run: Run) -> Status | None:
    """The status that a run without one starts from."""
    if run.status.revision or (receipt := _read(run)) is None:
        return None
    status = receipt.status
    if receipt.version == 1:
        if not same_revision(run, status) or not _has_result(status):
            return None
        uid = _finished_under(status)
    elif status.revision and receipt.uid:
        # The spec may have been edited since, which is then taken up like any other edit.
        uid = receipt.uid
        status = status.replace(
            phase=status.phase or Phase.PENDING,
            reason=status.reason or Reason.STARTING,
            message="Restored from its receipt.",
        )
    else:
        return None
    if uid is None or uid == run.uid or uid in status.former_uids:
        return status
    first, *later = [*status.former_uids, uid]
    return status.replace(
        former_uids=[first, *later[1 - _MAX_FORMER_UIDS :]], revision_uid=status.revision_uid or uid
    )


def of_child(ctx: ReconcileContext, name: str) -> str | None:
    """The receipt for a child that a restored parent has to make again."""
    receipt = _read(ctx.run) if ctx.status.former_uids else None
    body = receipt.children.get(name) if receipt else None
    return _dump(ctx.run.namespace, name, body) if body else None


def child_status(ctx: ReconcileContext, name: str | None) -> Status | None:
    """A child's status; for one that did not come back from a backup, the last that was known."""
    if name is None:
        return None
    if (child := adoption.find_child(ctx, name)) and child.status.revision:
        return child.status
    if (receipt := _parse(of_child(ctx, name))) is not None:
        return receipt.status
    return child.status if child else None
