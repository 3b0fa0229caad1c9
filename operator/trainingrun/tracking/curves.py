"""Reading the curves of a sweep's trials, for early stopping.

One search in each poll shows which of the running trials have moved on. Only their histories are read again, and
that of a trial which has ended is read once.
"""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from trainingrun.api import names
from trainingrun.api.curves import Curve, band
from trainingrun.api.sweep import Objective
from trainingrun.tracking.history import MAX_RUNS, MAX_VALUES, PAGE_SIZE, attempt_of
from trainingrun.tracking.rest import AnswerTooLarge, Rest
from trainingrun.tracking.schema import Metric, Metrics, MlflowRun
from trainingrun.tracking.search import WATCHED, tagged_runs
from trainingrun.tracking.traces import LEADERS

_ENDED = "ended"


@dataclass
class SweepCurves:
    """What has been read of one sweep's trials, by their names."""

    namespace: str
    parent_uid: str
    objective: Objective
    # With each curve, how far the trial had come when it was read.
    _known: dict[str, tuple[object, Curve | None]] = field(default_factory=dict)
    # A request for other trials may come while a slow server still answers the last.
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def read(
        self, rest: Rest, cluster: str, running: Sequence[str], ended: Sequence[str]
    ) -> Mapping[str, Curve]:
        ours = {
            names.TAG_CLUSTER: cluster,
            names.TAG_NAMESPACE: self.namespace,
            names.TAG_PARENT_UID: self.parent_uid,
        }
        open_runs = defaultdict(list)
        for run in await tagged_runs(rest, ours | {names.TAG_MANAGED: WATCHED}):
            open_runs[run.tags.get(names.TAG_RUN)].append(run)
        wanted = {name: self._progress(open_runs[name]) for name in running} | dict.fromkeys(ended, _ENDED)
        self._known = {name: known for name, known in self._known.items() if name in wanted}
        for name, progress in wanted.items():
            if not progress or (name in self._known and self._known[name][0] == progress):
                continue
            runs = open_runs[name]
            if progress == _ENDED or any(attempt_of(run) > 1 for run in runs):
                runs = await tagged_runs(rest, ours | {names.TAG_RUN: name})
            self._known[name] = progress, await read_curve(rest, runs, self.objective)
        return {name: curve for name in wanted if (curve := self._known.get(name, (None, None))[1])}

    def _progress(self, runs: Sequence[MlflowRun]) -> object:
        """Changes when the curve would. With no steps, only the time shows a new value."""
        return {
            (run.info.run_id, band(metric.step), 0 if metric.step else metric.timestamp)
            for run in runs
            for metric in run.data.metrics
            if metric.key == self.objective.metric
        }


async def read_curve(rest: Rest, runs: Sequence[MlflowRun], objective: Objective) -> Curve | None:
    """Over all attempts. One that went back to a checkpoint replaces what was logged from there on."""
    logged: dict[int, float] = {}
    for run in _speaking(runs, objective.metric)[-MAX_RUNS:]:
        if (history := await _history(rest, run, objective.metric)) is None:
            return None
        if steps := by_step(history):
            first = min(steps)
            logged = {step: value for step, value in logged.items() if step < first} | steps
    return Curve.of(logged.items(), objective)


def by_step(history: Sequence[Metric]) -> dict[int, float]:
    """A value that goes back to an earlier step, such as a final score with none, is no part of the curve."""
    ordered = sorted(history, key=lambda point: (point.timestamp, point.step))
    if not any(point.step for point in ordered):
        return {position: point.value for position, point in enumerate(ordered)}
    steps, highest = {}, 0
    for point in ordered:
        if point.step >= highest:
            steps[highest := point.step] = point.value
    return steps


def _speaking(runs: Sequence[MlflowRun], metric: str) -> list[MlflowRun]:
    """Oldest first: the leader's rather than a worker's, and top-level rather than a fold's."""
    own = {run.info.run_id for run in runs}

    def rank(run: MlflowRun) -> tuple[int, bool]:
        replica = run.tags.get(names.TAG_REPLICA, "")
        place = LEADERS.index(replica) if replica in LEADERS else len(LEADERS)
        return place, run.tags.get(names.TAG_PARENT_RUN) in own

    holders = [run for run in runs if any(each.key == metric for each in run.data.metrics)]
    strongest = min(map(rank, holders), default=None)
    return sorted((run for run in holders if rank(run) == strongest), key=lambda run: run.info.start_time)


async def _history(rest: Rest, run: MlflowRun, metric: str) -> list[Metric] | None:
    """None if it is too long to read."""
    query = {"run_id": run.info.run_id, "metric_key": metric, "max_results": PAGE_SIZE}
    points: list[Metric] = []
    try:
        async for page in rest.pages("GET", "metrics/get-history", query, Metrics):
            points += page.metrics
            if len(points) > MAX_VALUES:
                return None
    except AnswerTooLarge:
        return None
    return points
