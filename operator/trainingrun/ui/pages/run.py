"""One run: its overview, its checkpoints and its manifest."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

from trainingrun.api import names
from trainingrun.api.errors import InvalidSpec, parse
from trainingrun.api.mlflow import Gate, aggregate_name
from trainingrun.client.children import failure_of, parts
from trainingrun.client.events import recent_events
from trainingrun.client.pods.ranks import without_successes
from trainingrun.client.results.comparison import comparison_record
from trainingrun.client.results.trials import leaderboard, objective_of, savings
from trainingrun.client.runs import RunView
from trainingrun.client.storage.checkpoints import StoredCheckpoints
from trainingrun.client.usage import usage_of
from trainingrun.errors import TrainingRunError
from trainingrun.lifecycle.results.judged import failed_gates
from trainingrun.manifest import dump
from trainingrun.ui import figures
from trainingrun.ui.actions import run_offers
from trainingrun.ui.dashboard import Dashboard, PageRequest, Rendering

_MOST_CHARTS = 4
_MOST_OVERLAID = 10
_MOST_TRIALS = 100
_MOST_PODS = 50
_MOST_EVENTS = 15
_NOT_THE_AUTHORS = ("kubectl.kubernetes.io/last-applied-configuration", names.ANNOTATION_RECEIPT)


class GateRow(NamedTuple):
    name: str
    gate: Gate
    value: str | None
    passes: bool


def heading(dashboard: Dashboard, run: RunView) -> dict[str, Any]:
    """What all of a run's pages show at their top."""
    owners = run.body["metadata"].get("ownerReferences") or ()
    sections = {names.KIND: "runs", names.SCHEDULE_KIND: "schedules"}
    parent = next(
        ((sections[each["kind"]], each["name"]) for each in owners if each["kind"] in sections), None
    )
    return {"run": run, "parent": parent, "offers": run_offers(dashboard, run)}


def overview(dashboard: Dashboard, request: PageRequest) -> Rendering:
    run, now = dashboard.run(request.path["namespace"], request.path["name"]), datetime.now(UTC)
    cluster, pods = dashboard.cluster.within(run.namespace), dashboard.pods(run)
    secrets = dashboard.secrets(run, pods)
    events = dashboard.recall(("events", run.uid), lambda: recent_events(cluster, run, pods))
    trials, objective = leaderboard(run), objective_of(run)
    # A sweep's chart has its best trials.
    charted = [each.summary.run for each in trials if each.summary.run][:_MOST_OVERLAID] or [run]
    metrics = list(dict.fromkeys([*([objective.metric] if objective else []), *charted[0].metrics]))
    chosen = request.query.get("metric")
    values = {
        "failure": failure_of(run),
        "usage": usage_of(run, now),
        "attempts": figures.timeline(run, now),
        "gates": list(_gates(run)),
        "parameters": {
            name: secrets.mask_parameter(value)
            for name, value in comparison_record(run)["parameters"].items()
        },
        "metrics": metrics,
        "charts": [chosen] if chosen else metrics[: 1 if trials else _MOST_CHARTS],
        "charted": charted,
        "graph": figures.pipeline_graph(run),
        "parts": parts(run),
        "trials": trials[:_MOST_TRIALS],
        "more_trials": max(len(trials) - _MOST_TRIALS, 0),
        "objective": objective,
        "coordinates": figures.parallel_coordinates(run, trials),
        "savings": savings(run),
        "pods": without_successes(run, pods)[:_MOST_PODS],
        "events": [(each, secrets.mask(each.get("message", ""))) for each in events[::-1][:_MOST_EVENTS]],
    }
    return Rendering("run_overview.html", heading(dashboard, run) | values)


def _gates(run: RunView) -> Iterator[GateRow]:
    tracking = run.status.tracking
    for written in run.spec.get("gates", []):
        with suppress(InvalidSpec):  # the run's own message then says why
            gate = parse(Gate, written)
            value = tracking.value(gate.metric, gate.aggregate) if tracking else None
            passes = not any(failed_gates([gate], tracking))
            yield GateRow(aggregate_name(gate.metric, gate.aggregate), gate, value, passes)


def checkpoints(dashboard: Dashboard, request: PageRequest) -> Rendering:
    run = dashboard.run(request.path["namespace"], request.path["name"])
    listing, problem = None, None
    try:
        listing = StoredCheckpoints.of(dashboard.cluster.within(run.namespace), run).listing()
    except TrainingRunError as error:
        problem = str(error)
    return Rendering(
        "run_checkpoints.html", heading(dashboard, run) | {"listing": listing, "problem": problem}
    )


def manifest(dashboard: Dashboard, request: PageRequest) -> Rendering:
    run = dashboard.run(request.path["namespace"], request.path["name"])
    stored = run.body["metadata"]
    annotations = {k: v for k, v in stored.get("annotations", {}).items() if k not in _NOT_THE_AUTHORS}
    metadata = {
        "name": run.name,
        "namespace": run.namespace,
        "labels": stored.get("labels"),
        "annotations": annotations,
    }
    written = {
        "apiVersion": names.API_VERSION,
        "kind": names.KIND,
        "metadata": {k: v for k, v in metadata.items() if v},
    }
    masked = dashboard.secrets(run, dashboard.pods(run)).mask_within(written | {"spec": run.spec})
    return Rendering("run_manifest.html", heading(dashboard, run) | {"text": dump.to_yaml([masked])})
