"""GPUs held and waited for, as `trainingrun top` counts them."""

from datetime import UTC, datetime

from trainingrun.client.usage import Usage, rank, usage_by_namespace
from trainingrun.ui.dashboard import Dashboard, PageRequest, Rendering

_MOST_RUNS = 100


def page(dashboard: Dashboard, _: PageRequest) -> Rendering:
    dashboard.live.answered.wait(1)
    complete = dashboard.live.complete
    namespaces = usage_by_namespace(dashboard.live.runs, datetime.now(UTC))
    active = sorted(
        (r for each in namespaces for r in each.runs if r.usage.gpus or r.usage.gpus_wanted), key=rank
    )
    values = {
        "namespaces": namespaces,
        "total": sum((each.usage for each in namespaces), Usage()),
        "widest": max((each.usage.gpus + each.usage.gpus_wanted for each in namespaces), default=0) or 1,
        "active": active[:_MOST_RUNS],
        "more": max(len(active) - _MOST_RUNS, 0),
        "complete": complete,
    }
    return Rendering("gpus.html", values)
