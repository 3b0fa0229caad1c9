"""Ranks runs by a metric, and gives the parameters and metrics to compare them by."""

import json
import math
from collections.abc import Sequence
from dataclasses import replace

from trainingrun.api.base import Obj, scalar_text
from trainingrun.api.mlflow import aggregate_name
from trainingrun.client.results.arguments import submitted_arguments
from trainingrun.client.runs import RunView
from trainingrun.errors import TrainingRunError


def ranked_trials(sweep: RunView) -> list[RunView]:
    """Best first. Only a trial that succeeded can be the best."""
    if not (trials := list(sweep.children)):
        raise TrainingRunError(f"the sweep {sweep.name!r} has no trials to compare. {sweep.explanation}")
    objective = sweep.spec["sweep"]["objective"]
    metric, aggregate = objective["metric"], objective.get("aggregate", "Last")
    trials = [replace(trial, judged_by=(metric, aggregate)) for trial in trials]
    name = aggregate_name(metric, aggregate)
    if any(name in trial.scores for trial in trials):
        trials = sorted_by_metric(trials, name, objective.get("direction") == "Minimize")
    return sorted(trials, key=lambda trial: not trial.succeeded)


def sorted_by_metric(runs: list[RunView], metric: str, ascending: bool) -> list[RunView]:
    if not any(metric in run.scores for run in runs):
        known = ", ".join(sorted({name for run in runs for name in run.scores})) or "none yet"
        raise TrainingRunError(f"no run has the metric {metric!r}. They have: {known}")

    def rank(run: RunView) -> float:
        value = float(run.scores.get(metric, "nan"))
        return math.inf if math.isnan(value) else value if ascending else -value

    return sorted(runs, key=rank)


def differing(records: Sequence[Obj]) -> list[str]:
    """The names of the parameters that are not the same in all of these `comparison_record`s."""
    every = sorted({name for record in records for name in record["parameters"]})
    return [name for name in every if len({record["parameters"].get(name) for record in records}) > 1]


def comparison_record(run: RunView) -> Obj:
    swept = {each.get("name") for each in run.spec.get("sweep", {}).get("parameters", [])}
    arguments = submitted_arguments(run.spec).items()
    asked = {name: json.dumps(value, ensure_ascii=False) for name, value in arguments if name not in swept}
    asked |= {name: scalar_text(value) for name, value in run.spec.get("parameters", {}).items()}
    if run.status.sweep and run.status.sweep.best:
        asked |= run.status.sweep.best.parameters
    logged = run.status.tracking.params if run.status.tracking else {}
    # What the script logged wins, as it belongs with the metrics even while an edit waits. Argument
    # parsers turn --batch-size into batch_size.
    asked = {name: value for name, value in asked.items() if name.replace("-", "_") not in logged}
    return {
        "name": run.name,
        "phase": run.status.phase,
        "reason": run.status.reason,
        "parameters": dict(sorted((asked | logged).items())),
        "metrics": run.scores,
    }
