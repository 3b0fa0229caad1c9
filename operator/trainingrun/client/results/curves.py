"""A metric's values over the attempts of a run's revision, from MLflow.

The server is the one that the user's MLFLOW_TRACKING_URI names, or else the one in the namespace's defaults.
An address that only the run names is never called, because whoever wrote the run chose it.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from trainingrun.api.base import Obj
from trainingrun.api.defaults import apply_defaults
from trainingrun.api.errors import InvalidSpec, parse
from trainingrun.api.mlflow import Tracking
from trainingrun.client import installation
from trainingrun.client.cluster import Connection
from trainingrun.client.results.mlflow_server import (
    ADDRESS_VARIABLE,
    MlflowFailed,
    MlflowServer,
    own_server,
    server_of,
)
from trainingrun.client.runs import RunView, with_children
from trainingrun.errors import TrainingRunError

_PAGE = 25_000


class MetricPoint(NamedTuple):
    step: int
    value: float
    # Seconds since 1970.
    time: float
    attempt: int


def default_tracking(cluster: Connection) -> Tracking:
    layers = installation.default_layers(cluster, installation.find_operator(cluster))
    try:
        return parse(Tracking, apply_defaults({}, layers).get("tracking", {}), root=("tracking",))
    except InvalidSpec as invalid:
        raise MlflowFailed(str(invalid)) from None


def tracking_of(run: RunView) -> Tracking:
    notes = run.status.current or run.status.composition
    return (notes.tracking if notes else None) or Tracking()


def server_for(cluster: Connection, used: Tracking) -> MlflowServer:
    """`used` is what the run's pods were given."""
    if not cluster.isolated and (own := own_server(retries=1, workspace=used.workspace)):
        return own
    if used.uri == default_tracking(cluster).uri and (server := server_of(cluster, used)):
        return server
    raise MlflowFailed(
        f"This run's MLflow server is not the one in the namespace's defaults. Set {ADDRESS_VARIABLE} to it."
    )


def logged_by(cluster: Connection, run: RunView, metric: str) -> RunView:
    """The run itself; a sweep's best trial; or the last step of a pipeline that has the metric."""
    if not run.status.composition:
        return run
    best = run.status.sweep.best if run.status.sweep else None
    children = [child for child in with_children(cluster, run).children if not child.within]
    chosen = (
        each for each in reversed(children) if (each.name == best.run if best else metric in each.metrics)
    )
    if child := next(chosen, None):
        return logged_by(cluster, child, metric)
    if best:
        raise TrainingRunError(f"The best trial, {best.run}, was deleted. Its curves are still in MLflow.")
    return run


def history(server: MlflowServer, run: RunView, metric: str, samples: int | None = None) -> list[MetricPoint]:
    """By attempt, in the order of logging. With `samples`, MLflow picks about that many steps of each attempt."""
    status = run.status
    attempts = {
        each.run_id: each.attempt
        for each in status.history
        if each.revision == status.revision and each.run_id
    }
    if status.tracking:
        attempts.setdefault(status.tracking.run_id, status.attempt)
    try:
        points = [
            MetricPoint(
                int(each.get("step", 0)), float(each["value"]), int(each["timestamp"]) / 1000, attempt
            )
            for run_id, attempt in attempts.items()
            for each in _logged(server, run_id, metric, samples)
        ]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise server.not_mlflow() from None
    return sorted(points, key=lambda point: (point.attempt, point.time, point.step))


def _logged(server: MlflowServer, run_id: str, metric: str, samples: int | None) -> Iterator[Obj]:
    if samples:
        query = {"run_ids": run_id, "metric_key": metric, "max_results": str(samples)}
        yield from server.get("ajax-api/2.0/mlflow/metrics/get-history-bulk-interval", query).get(
            "metrics", []
        )
        return
    query = {"run_id": run_id, "metric_key": metric, "max_results": str(_PAGE)}
    while True:
        page = server.get("api/2.0/mlflow/metrics/get-history", query)
        yield from page.get("metrics", [])
        if not (token := page.get("next_page_token")):
            return
        query["page_token"] = token


def thinned(values: Sequence[float], most: int) -> list[int]:
    """The positions of at most that many values, which include both ends and each stretch's extremes."""
    if len(values) <= most:
        return list(range(len(values)))
    width, kept = math.ceil(len(values) / (most // 2 - 1)), {0, len(values) - 1}
    for start in range(0, len(values), width):
        stretch = range(start, min(start + width, len(values)))
        finite = [at for at in stretch if math.isfinite(values[at])] or [start]
        kept |= {min(finite, key=values.__getitem__), max(finite, key=values.__getitem__)}
    return sorted(kept)
