"""The list of runs. It is searched, sorted and cut into pages here, so the browser holds only one page."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

from trainingrun.api import names
from trainingrun.api.status import Phase
from trainingrun.client.results.comparison import sorted_by_metric
from trainingrun.client.runs import RunView
from trainingrun.ui.dashboard import Dashboard, PageRequest, Rendering

PAGE_SIZE = 50
_FIRST_ANSWER_SECONDS = 1
_MOST_METRICS = 200
_ORDERS: dict[str, Callable[[RunView], Any]] = {
    "name": lambda run: run.name,
    "phase": lambda run: _phase(run),
    "duration": lambda run: run.duration.total_seconds() if run.duration else 0,
    "created": lambda run: run.body["metadata"]["creationTimestamp"],
}


def page(dashboard: Dashboard, request: PageRequest) -> Rendering:
    live, query = dashboard.live, request.query
    live.answered.wait(_FIRST_ANSWER_SECONDS)
    complete, every = live.complete, live.runs
    namespace, phase, words = query.get("namespace"), query.get("phase"), query.get("q", "").lower().split()
    matching = [
        run
        for run in every
        if (query.get("parts") or names.LABEL_PARENT_UID not in _labels(run))
        and namespace in (None, "", run.namespace)
        and (not words or all(map(_searched(run).__contains__, words)))
    ]
    runs = [run for run in matching if phase in (None, "", _phase(run))]
    metrics = Counter(name for run in runs for name in _status(run).get("tracking", {}).get("metrics", ()))

    metric, sort = (
        query.get("metric", ""),
        query.get("sort") or ("metric" if query.get("metric") else "created"),
    )
    ascending = query.get("order") == "ascending"
    runs.sort(
        key=lambda run: (_ORDERS["created"](run), run.name), reverse=not (ascending and sort == "created")
    )
    if sort == "metric" and metric in metrics:
        runs = sorted_by_metric(runs, metric, ascending)
    elif sort in _ORDERS and sort != "created":
        runs.sort(key=_ORDERS[sort], reverse=not ascending)

    pages = max(math.ceil(len(runs) / PAGE_SIZE), 1)
    number = min(max(request.number("page", 1, 10**6), 1), pages)
    counts = Counter(map(_phase, matching))
    values = {
        "runs": runs[(number - 1) * PAGE_SIZE : number * PAGE_SIZE],
        "found": len(runs),
        "known": len(every),
        "complete": complete,
        "phases": {each.value: counts[each] for each in Phase},
        "namespaces": sorted({run.namespace for run in every} | ({namespace} if namespace else set())),
        "scope": live.namespace,
        "metrics": sorted({name for name, _ in metrics.most_common(_MOST_METRICS)} | ({metric} - {""})),
        "metric": metric,
        "sort": sort,
        "ascending": ascending,
        "page": number,
        "pages": pages,
    }
    return Rendering("runs.html", values)


def _status(run: RunView) -> dict[str, Any]:
    """Not parsed, which only the runs that are shown need."""
    return run.body.get("status") or {}


def _phase(run: RunView) -> str:
    return _status(run).get("phase") or Phase.PENDING


def _labels(run: RunView) -> dict[str, str]:
    return run.body["metadata"].get("labels") or {}


def _searched(run: RunView) -> str:
    status, labels = _status(run), (f"{key}={value}" for key, value in _labels(run).items())
    facts = (status.get("reason", ""), status.get("message", ""), run.body["spec"].get("image", ""))
    return " ".join([run.name, *facts, *labels]).lower()
