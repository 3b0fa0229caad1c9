"""The geometry of the figures that templates draw: a pipeline's graph, parallel coordinates and a timeline."""

import math
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from trainingrun.api.base import Obj, scalar_text
from trainingrun.client.children import ChildSummary, parts
from trainingrun.client.results.trials import Trial, objective_of
from trainingrun.client.runs import RunView
from trainingrun.client.text import short_number

BOX_WIDTH, BOX_HEIGHT = 190, 60
_GAP_X, _GAP_Y = 60, 24
_MOST_LINES = 300
_MOST_TICKS = 8


class StepBox(NamedTuple):
    step: ChildSummary
    x: int
    y: int


class PipelineGraph(NamedTuple):
    boxes: list[StepBox]
    # Each from a step to one that waits for it, unless other edges imply that.
    edges: list[tuple[StepBox, StepBox]]
    width: int
    height: int
    box_width: int = BOX_WIDTH
    box_height: int = BOX_HEIGHT


def pipeline_graph(run: RunView) -> PipelineGraph | None:
    """Each step stands one column to the right of the last that it waits for."""
    steps = {step["name"]: step for step in run.spec.get("steps", [])}
    after = {name: sorted(_waits_for(step) & steps.keys()) for name, step in steps.items()}
    try:
        order = list(TopologicalSorter(after).static_order())
    except CycleError:
        return None
    columns: dict[str, int] = {}
    upstream: dict[str, set[str]] = {}
    for name in order:
        implied = set[str]().union(*(upstream[each] for each in after[name]))
        upstream[name] = implied | set(after[name])
        after[name] = [each for each in after[name] if each not in implied]
        columns[name] = max((columns[each] + 1 for each in after[name]), default=0)
    known, heights, placed, boxes = (
        {each.name: each for each in parts(run)},
        Counter(columns.values()),
        Counter[int](),
        {},
    )
    tallest = max(heights.values(), default=0)
    for name in steps:
        column = columns[name]
        row = placed[column] + (tallest - heights[column]) / 2
        placed[column] += 1
        step = known.get(name) or ChildSummary(name, "Pending")
        boxes[name] = StepBox(step, column * (BOX_WIDTH + _GAP_X), round(row * (BOX_HEIGHT + _GAP_Y)))
    edges = [(boxes[earlier], boxes[name]) for name in steps for earlier in after[name]]
    size = len(heights) * (BOX_WIDTH + _GAP_X) - _GAP_X, tallest * (BOX_HEIGHT + _GAP_Y) - _GAP_Y
    return PipelineGraph(list(boxes.values()), edges, *size) if steps else None


def _waits_for(step: Obj) -> set[str]:
    taken = (each.get("step") for each in (*step.get("inputs", []), *step.get("parametersFrom", [])))
    return {*step.get("after", []), *filter(None, taken)}


class CoordinateAxis(NamedTuple):
    name: str
    # Heights run from 0 at the bottom to 1 at the top.
    ticks: list[tuple[str, float]]
    heights: list[float]


class ParallelCoordinates(NamedTuple):
    # The last is the objective's.
    axes: list[CoordinateAxis]
    # Best first, in the order of each axis's `heights`.
    trials: list[Trial]


def parallel_coordinates(run: RunView, ranked: Sequence[Trial]) -> ParallelCoordinates | None:
    varied, objective = run.spec.get("sweep", {}).get("parameters", []), objective_of(run)
    trials = [
        trial
        for trial in ranked
        if math.isfinite(float(trial.objective or "nan")) and len(trial.parameters) == len(varied)
    ][:_MOST_LINES]
    if not (trials and objective):
        return None
    axes = [
        axis(each["name"], [trial.parameters[each["name"]] for trial in trials], each.get("scale") == "Log")
        for each in varied
    ]
    return ParallelCoordinates(
        [*axes, axis(objective.metric, [float(str(t.objective)) for t in trials])], trials
    )


def axis(name: str, values: Sequence[object], logarithmic: bool = False) -> CoordinateAxis:
    numbers = [float(each) for each in values if isinstance(each, int | float) and not isinstance(each, bool)]
    if len(numbers) < len(values):
        texts = [scalar_text(each) for each in values]  # type: ignore[arg-type]
        kinds = sorted(set(texts))
        at = {text: index / (len(kinds) - 1) if len(kinds) > 1 else 0.5 for index, text in enumerate(kinds)}
        return CoordinateAxis(
            name, list(at.items())[:: math.ceil(len(at) / _MOST_TICKS)], [at[t] for t in texts]
        )
    low, high = min(numbers), max(numbers)

    def height(number: float) -> float:
        # Halves, as the difference of two large numbers could overflow.
        lowest, own, highest = (
            math.log(n) if logarithmic and low > 0 else n / 2 for n in (low, number, high)
        )
        return (own - lowest) / (highest - lowest) if highest > lowest else 0.5

    ticks = [(short_number(repr(each)), height(each)) for each in sorted({low, high})]
    return CoordinateAxis(name, ticks, list(map(height, numbers)))


class AttemptSpan(NamedTuple):
    attempt: int
    reason: str | None
    message: str
    seconds: float
    # As shares of the whole timeline.
    start: float
    length: float


def timeline(run: RunView, now: datetime) -> list[AttemptSpan]:
    """The attempts of this revision that status remembers. Each runs from the end of the one before it."""
    status = run.status
    if status.start_time is None or status.composition:
        return []
    ends = [
        (each.attempt, each.reason, each.message, each.completion_time)
        for each in status.history
        if each.revision == status.revision and each.completion_time and each.attempt != status.attempt
    ]
    latest = [*ends, (status.attempt, status.reason, "", status.completion_time or now)]
    whole, spans, start = max((latest[-1][3] - status.start_time).total_seconds(), 1), [], 0.0
    for attempt, reason, message, moment in latest:
        end = max((moment - status.start_time).total_seconds(), start)
        spans.append(AttemptSpan(attempt, reason, message, end - start, start / whole, (end - start) / whole))
        start = end
    return spans
