"""Chosen runs on one chart, with the parameters that differ."""

from trainingrun.client.cluster import runs_path
from trainingrun.client.results.comparison import comparison_record, differing
from trainingrun.client.runs import RunView
from trainingrun.errors import TrainingRunError
from trainingrun.ui.dashboard import Dashboard, PageRequest, Rendering, split_reference
from trainingrun.ui.pages.curves import MOST_RUNS


def page(dashboard: Dashboard, request: PageRequest) -> Rendering:
    chosen = list(map(split_reference, dict.fromkeys(request.query.getall("run", []))))
    if len(chosen) > MOST_RUNS:
        raise TrainingRunError(f"At most {MOST_RUNS} runs can be compared, and {len(chosen)} are chosen.")
    found = {each: dashboard.cluster.find(runs_path(*each)) for each in chosen}
    runs = [RunView(body) for body in found.values() if body]
    records = list(map(comparison_record, runs))
    for run, record in zip(runs, records, strict=True):
        secrets = dashboard.recall(("masks", run.uid), lambda: dashboard.secrets(run, dashboard.pods(run)))  # noqa: B023
        record["parameters"] = {
            name: secrets.mask_parameter(value) for name, value in record["parameters"].items()
        }
    metrics = list(dict.fromkeys(name for run in runs for name in run.metrics))
    parameters = differing(records)
    values = {
        "runs": runs,
        "gone": ["/".join(each) for each, body in found.items() if body is None],
        "records": records,
        "parameters": parameters,
        "same": len({name for record in records for name in record["parameters"]}) - len(parameters),
        "scores": list(dict.fromkeys(name for record in records for name in record["metrics"])),
        "metrics": metrics,
        "metric": request.query.get("metric") or next(iter(metrics), None),
    }
    return Rendering("comparison.html", values)
