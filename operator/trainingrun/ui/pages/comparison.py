"""Chosen runs on one chart, with the parameters that differ."""

from trainingrun.client.results.comparison import comparison_record, differing
from trainingrun.client.runs import get_run
from trainingrun.errors import TrainingRunError
from trainingrun.ui.dashboard import Dashboard, PageRequest, Rendering, split_reference
from trainingrun.ui.pages.curves import MOST_RUNS


def page(dashboard: Dashboard, request: PageRequest) -> Rendering:
    chosen = list(map(split_reference, dict.fromkeys(request.query.getall("run", []))))
    if len(chosen) > MOST_RUNS:
        raise TrainingRunError(f"At most {MOST_RUNS} runs can be compared, and {len(chosen)} are chosen.")
    runs = [get_run(dashboard.cluster.within(namespace), name) for namespace, name in chosen]
    records = list(map(comparison_record, runs))
    for run, record in zip(runs, records, strict=True):
        mask = dashboard.recall(("masks", run.uid), lambda: dashboard.secrets(run, dashboard.pods(run))).mask  # noqa: B023
        record["parameters"] = {name: mask(value) for name, value in record["parameters"].items()}
    metrics = list(dict.fromkeys(name for run in runs for name in run.metrics))
    parameters = differing(records)
    values = {
        "runs": runs,
        "records": records,
        "parameters": parameters,
        "same": len({name for record in records for name in record["parameters"]}) - len(parameters),
        "scores": list(dict.fromkeys(name for record in records for name in record["metrics"])),
        "metrics": metrics,
        "metric": request.query.get("metric") or next(iter(metrics), None),
    }
    return Rendering("comparison.html", values)
