"""The lines of a chart. However long a metric's history is, the browser gets a bounded number of points."""

import itertools
import math

from trainingrun.api.base import Obj
from trainingrun.client.results import curves
from trainingrun.client.results.curves import MetricPoint
from trainingrun.client.runs import RunView, get_run
from trainingrun.client.text import visible
from trainingrun.errors import TrainingRunError
from trainingrun.ui.dashboard import Dashboard, PageRequest, split_reference

MOST_RUNS = 20
MOST_POINTS = 1000


def data(dashboard: Dashboard, request: PageRequest) -> Obj:
    """One run has a line for each attempt. Several have one line each."""
    chosen, metric = request.query.getall("run", []), request.query.get("metric", "")
    if not metric or not 1 <= len(chosen) <= MOST_RUNS:
        raise TrainingRunError(f"A chart takes a metric, and from 1 to {MOST_RUNS} runs.")
    lines: list[tuple[str, list[MetricPoint]]] = []
    runs = [get_run(dashboard.cluster.within(space), name) for space, name in map(split_reference, chosen)]
    for run, label in zip(runs, _labels(runs), strict=True):
        points = _points(dashboard, run, metric)
        if len(chosen) > 1:
            lines.append((label, without_redone(points)))
        else:
            attempts = itertools.groupby(points, key=lambda point: point.attempt)
            lines += [(f"attempt {attempt}", list(own)) for attempt, own in attempts]
    # A script that gives no step logs everything at step 0.
    stepless = all(len({point.step for point in points}) <= 1 for _, points in lines)
    stepless &= any(len(points) > 1 for _, points in lines)
    return {
        "axis": "value number" if stepless else "step",
        "lines": [line(*each, stepless) for each in lines],
    }


def _labels(runs: list[RunView]) -> list[str]:
    """The shortest kind of name that tells them all apart."""
    kinds = ([run.part or run.name for run in runs], [run.name for run in runs])
    full = [f"{run.namespace}/{run.name}" for run in runs]
    return next((names for names in kinds if len(set(names)) == len(runs)), full)


def _points(dashboard: Dashboard, run: RunView, metric: str) -> list[MetricPoint]:
    cluster = dashboard.cluster.within(run.namespace)
    run = curves.logged_by(cluster, run, metric)
    if run.status.tracking is None and not run.status.history:
        return []
    used = curves.tracking_of(run)
    key = "mlflow", run.namespace, used.model_dump_json()
    return curves.history(
        dashboard.recall(key, lambda: curves.server_for(cluster, used)), run, metric, MOST_POINTS // 2
    )


def without_redone(points: list[MetricPoint]) -> list[MetricPoint]:
    """Leaves out the steps that a later attempt did again, so that one line does not run back."""
    kept: list[MetricPoint] = []
    for _, group in itertools.groupby(points, key=lambda point: point.attempt):
        own = list(group)
        kept = [*(point for point in kept if point.step < own[0].step), *own]
    return kept


def line(name: str, points: list[MetricPoint], stepless: bool) -> Obj:
    kept = curves.thinned([point.value for point in points], MOST_POINTS)
    return {
        "name": visible(name),
        "x": [at + 1 if stepless else points[at].step for at in kept],
        # JSON has no NaN, and a chart draws null as a gap.
        "y": [points[at].value if math.isfinite(points[at].value) else None for at in kept],
    }
