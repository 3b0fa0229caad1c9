"""Moving to the next revision, and back to the checkpoint of one that an edit cut short."""

from trainingrun.api.status import InterruptedRevision, Output, Reason, Status

MAX_INTERRUPTED = 3
EDIT_WAITS = "Resuming applies the edit of what is trained; take it back first to keep the progress."


def lasting(status: Status) -> Status:
    """What outlives every revision."""
    return Status(
        revision=status.revision,
        attempt=status.attempt,
        history=status.history,
        conditions=status.conditions,
        interrupted=status.interrupted,
        former_uids=status.former_uids,
    )


def next_revision(status: Status, spec_hash: str, canonical_hash: str | None) -> Status:
    """`status` still has its last attempt in `current`, if nothing has retired it."""
    hashes = {spec_hash, canonical_hash} - {None}
    earlier = next(
        (each for each in status.interrupted if hashes & {each.spec_hash, each.canonical_hash}), None
    )
    others = [each for each in status.interrupted if each is not earlier]
    return lasting(status).replace(
        revision=status.revision + 1,
        interrupted=[*others, *_resumable(status)][-MAX_INTERRUPTED:],
        output=Output(uri=earlier.output_uri) if earlier else None,
        inputs=earlier.inputs if earlier else {},
        commits=earlier.commits if earlier else {},
        requirements=earlier.requirements if earlier else [],
    )


def _resumable(status: Status) -> list[InterruptedRevision]:
    """Never a revision that has a result: training there again would overwrite it."""
    outcome = status.current.outcome if status.current else None
    over = (outcome.reason if outcome else status.reason) in (Reason.COMPLETED, Reason.CANCELLED)
    if over or status.spec_hash is None or status.output is None or status.output.files is not None:
        return []
    return [
        InterruptedRevision(
            spec_hash=status.spec_hash,
            canonical_hash=status.canonical.trained if status.canonical else None,
            output_uri=status.output.uri,
            inputs=status.inputs,
            commits=status.commits,
            requirements=status.requirements,
        )
    ]
