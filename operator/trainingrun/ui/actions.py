"""What the user can do to a run or a schedule, and which of it is offered."""

from collections.abc import Callable
from typing import NamedTuple

from trainingrun.api import names
from trainingrun.api.base import Obj
from trainingrun.client import control, schedules
from trainingrun.client.cluster import Connection
from trainingrun.client.control import ControlResult
from trainingrun.client.runs import RunView, get_run
from trainingrun.client.schedules import ScheduleView
from trainingrun.errors import TrainingRunError
from trainingrun.ui.dashboard import Dashboard, PageRequest
from trainingrun.ui.rendering import address_of

_OF_RUNS: dict[str, tuple[Callable[[Connection, RunView], ControlResult], str]] = {
    "suspend": (control.suspend, "is suspended"),
    "resume": (control.resume, "is resumed"),
    "cancel": (control.cancel, "is cancelled"),
    "rerun": (control.rerun, "will train again"),
    "delete": (control.delete, "is deleted"),
}
_KEPT = "What is in storage and in MLflow stays."


class Offer(NamedTuple):
    action: str
    label: str
    # What would be lost. If anything, the user is asked first.
    loss: str | None = None


def run_offers(dashboard: Dashboard, run: RunView) -> list[Offer]:
    status, offers = run.status, []
    labels = run.body["metadata"].get("labels", {})
    trains = status.phase == "Running"
    if dashboard.may("patch", names.PLURAL, run.namespace, run.name):
        if not run.settled and not run.spec.get("cancel"):
            unsaved = (
                "Training since its last checkpoint will be done again."
                if status.output or run.children
                else None
            )
            loss = unsaved or "It has no storage, so it will start again from the beginning."
            offers.append(
                Offer("resume", "Resume")
                if run.spec.get("suspend")
                else Offer("suspend", "Suspend", loss if trains else None)
            )
            offers.append(Offer("cancel", "Cancel", "It ends as Failed, with no model."))
        # A sweep would not take a trial's new result.
        if names.LABEL_TRIAL not in labels:
            offers.append(
                Offer(
                    "rerun", "Rerun", "It trains again from the start, and the new result replaces this one."
                )
            )
    if dashboard.may("delete", names.PLURAL, run.namespace, run.name):
        stops = "" if status.finished else "Training stops. "
        offers.append(
            Offer("delete", "Delete", f"{stops}Its status, pods, steps and trials are deleted. {_KEPT}")
        )
    return offers


def schedule_offers(dashboard: Dashboard, schedule: ScheduleView) -> list[Offer]:
    offers, where = [], (names.SCHEDULE_PLURAL, schedule.namespace, schedule.name)
    policy = schedule.spec.get("concurrencyPolicy", "Forbid") if schedule.status.active else "Allow"
    if policy != "Forbid" and dashboard.may("create", names.PLURAL, schedule.namespace):
        offers.append(
            Offer("fire", "Run now", "The run under way is cancelled." if policy == "Replace" else None)
        )
    if dashboard.may("patch", *where):
        offers.append(
            Offer("resume", "Resume") if schedule.spec.get("suspend") else Offer("suspend", "Suspend")
        )
    if dashboard.may("delete", *where):
        offers.append(
            Offer("delete", "Delete", f"Its runs are deleted with it, also one that trains. {_KEPT}")
        )
    return offers


def perform(dashboard: Dashboard, request: PageRequest) -> Obj:
    """The answer has `done`, a sentence, and perhaps `next`, the page to go to."""
    cluster = dashboard.cluster.within(request.path["namespace"])
    name, action = request.path["name"], request.path["action"]
    target = (
        get_run(cluster, name) if request.path["kind"] == "runs" else schedules.get_schedule(cluster, name)
    )
    if target.uid != request.query.get("uid"):
        raise TrainingRunError(f"{name} is not the one that this page showed: it was deleted and made again.")
    if isinstance(target, ScheduleView):
        return _on_schedule(cluster, target, action)
    if action not in _OF_RUNS:
        raise TrainingRunError(f"A run has no action {action!r}.")
    change, done = _OF_RUNS[action]
    result = change(cluster, target)
    if result.unchanged_because:
        raise TrainingRunError(f"{name} is unchanged: {result.unchanged_because}.")
    later = ", once the running attempt has ended" if result.deferred else ""
    return {"done": f"{name} {done}{later}.", "next": "/" if action == "delete" else None}


def _on_schedule(cluster: Connection, schedule: ScheduleView, action: str) -> Obj:
    match action:
        case "fire":
            run = schedules.fire(cluster, schedule).run
            return {"done": f"{run.name} is started.", "next": address_of(run)}
        case "suspend" | "resume":
            schedules.set_suspended(cluster, schedule, action == "suspend")
            return {"done": f"{schedule.name} {_OF_RUNS[action][1]}."}
        case "delete":
            schedules.delete_schedule(cluster, schedule)
            return {"done": f"{schedule.name} is deleted.", "next": "/schedules"}
    raise TrainingRunError(f"A schedule has no action {action!r}.")
