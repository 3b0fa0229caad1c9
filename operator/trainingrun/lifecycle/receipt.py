"""The receipt: a finished run's result, in an annotation.

A restore from backup drops the status and changes the UID, but keeps annotations. The receipt is bound
to the namespace, the name and the spec hash, so that a copy under another name does train.
"""

import json

from pydantic import ValidationError

from trainingrun.api.status import Status
from trainingrun.lifecycle.plan import WriteReceipt
from trainingrun.lifecycle.run import Run
from trainingrun.lifecycle.turn import Turn

VERSION = 1


def keep(turn: Turn) -> None:
    run, status = turn.run, turn.status
    if not status.finished or status.completion_time is None or turn.new_revision:
        return
    if (text := receipt_text(run.namespace, run.name, status)) != run.receipt and _worth_keeping(status):
        turn.actions.append(WriteReceipt(text))


def _worth_keeping(status: Status) -> bool:
    return status.finished and bool(status.composition or (status.current and status.current.outcome))


def receipt_text(namespace: str, name: str, status: Status) -> str:
    lasting = status.but(
        history=[],
        observed_generation=-1,
        conditions=[each.but(observed_generation=0) for each in status.conditions if each.type == "Tracked"],
        failure=status.failure and status.failure.but(log_tail=None),
    )
    body = {"version": VERSION, "namespace": namespace, "name": name, "status": lasting.to_json()}
    return json.dumps(body, separators=(",", ":"), sort_keys=True)


def restore(run: Run) -> Status | None:
    if run.status.revision or not run.receipt:
        return None
    try:
        body = json.loads(run.receipt)
        status = Status.model_validate(body["status"])
        ours = (body["namespace"], body["name"], status.spec_hash) == (run.namespace, run.name, run.hashes[0])
    except (ValueError, ValidationError, KeyError, TypeError, RecursionError):
        return None
    return status if ours and _worth_keeping(status) else None
