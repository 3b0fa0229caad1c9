"""A pipeline's steps and a sweep's trials, from the parent's status and the children's own."""

import re
from dataclasses import dataclass

from trainingrun.api.names import ANNOTATION_STOPPED
from trainingrun.api.status import Failure, Phase, Reason
from trainingrun.client.runs import RunView

STOPPED = "Stopped"
_LETTERS = {"r": Phase.RUNNING, "s": Phase.SUCCEEDED, "f": Phase.FAILED, "x": STOPPED}
# How the operator's messages name a part.
_NAMED = re.compile(r"\bTrial (\d+) (?:\(|is waiting)|\bStep (\S+) (?:failed|is waiting)")
_NO_TROUBLE = (None, Reason.STARTING, Reason.TRAINING, Reason.COLLECTING_RESULTS, Reason.SUSPENDED)


@dataclass(frozen=True)
class ChildSummary:
    """The parent's record of a step or trial, with the details that only the child has."""

    name: str
    phase: str
    reason: str | None = None
    message: str | None = None
    summary: str | None = None
    # None before it starts, and once somebody has deleted it.
    run: RunView | None = None

    @property
    def ended(self) -> bool:
        return self.phase in (Phase.SUCCEEDED, Phase.FAILED, "Skipped", STOPPED)

    @property
    def troubled(self) -> bool:
        if self.ended:
            return self.phase == Phase.FAILED and self.reason != Reason.CANCELLED
        return self.reason not in _NO_TROUBLE


def parts(run: RunView) -> list[ChildSummary]:
    """Every step, or the trials that have been started."""
    children = {child.part: child for child in run.children}
    trials = run.status.sweep.trials if run.status.sweep else ""
    recorded = [
        *(ChildSummary(s.name, s.phase, s.reason, s.message, s.summary) for s in run.status.steps),
        *(
            ChildSummary(f"trial-{n}", _LETTERS[letter])
            for n, letter in enumerate(trials)
            if letter in _LETTERS
        ),
    ]
    return [_with_child(part, children.get(part.name)) for part in recorded]


def troubled_parts(run: RunView) -> list[ChildSummary]:
    """First the one that the run's own message speaks of, then those that wait, then those that failed."""
    last_failure = run.status.sweep.last_failure if run.status.sweep else None
    named = _NAMED.search(run.explanation) or _NAMED.search(last_failure or "")
    first = named and (named[2] or f"trial-{named[1]}")
    return sorted((p for p in parts(run) if p.troubled), key=lambda part: (part.name != first, part.ended))


def _with_child(part: ChildSummary, child: RunView | None) -> ChildSummary:
    if child is None:
        return part
    status = child.status
    if part.phase == STOPPED:
        why = child.body["metadata"].get("annotations", {}).get(ANNOTATION_STOPPED, "Cancelled by hand.")
        return ChildSummary(part.name, STOPPED, None, why, status.summary, child)
    if child.observed and status.phase and (not part.ended or status.phase == part.phase):
        return ChildSummary(part.name, status.phase, status.reason, status.message, status.summary, child)
    return ChildSummary(part.name, part.phase, part.reason, part.message, part.summary, child)


def failure_of(run: RunView) -> tuple[ChildSummary | None, Failure | None]:
    """The latest evidence, and the step or trial that it is from.

    A sweep keeps none of its own, and a pipeline none until it ends.
    """
    part = next(iter(troubled_parts(run)), None)
    if part and part.run and part.run.status.sweep:
        return failure_of(part.run)
    return part, (part.run if part and part.run else run).status.failure
