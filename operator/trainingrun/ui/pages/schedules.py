"""Schedules, and one with its history and champion."""

from trainingrun.api import names
from trainingrun.client import schedules
from trainingrun.client.runs import RunView
from trainingrun.expand.attempt import run_label
from trainingrun.ui.actions import schedule_offers
from trainingrun.ui.dashboard import Dashboard, PageRequest, Rendering

_MOST_RUNS = 100


def list_page(dashboard: Dashboard, _: PageRequest) -> Rendering:
    dashboard.live.answered.wait(1)
    found = schedules.list_schedules(dashboard.cluster, all_namespaces=dashboard.live.namespace is None)
    runs: dict[tuple[str, str], list[RunView]] = {}
    for run in dashboard.live.runs:
        if label := run.body["metadata"].get("labels", {}).get(names.LABEL_SCHEDULE):
            runs.setdefault((run.namespace, label), []).append(run)
    rows = [
        (each, schedules.champion(runs.get((each.namespace, run_label(each.name)), []))) for each in found
    ]
    return Rendering("schedules.html", {"rows": rows})


def page(dashboard: Dashboard, request: PageRequest) -> Rendering:
    cluster = dashboard.cluster.within(request.path["namespace"])
    schedule = schedules.get_schedule(cluster, request.path["name"])
    runs = schedules.runs_of(cluster, schedule)
    values = {
        "schedule": schedule,
        "runs": runs[::-1][:_MOST_RUNS],
        "champion": schedules.champion(runs),
        "offers": schedule_offers(dashboard, schedule),
    }
    return Rendering("schedule.html", values)
