"""A schedule as users see it: looking it up, pausing it, and firing it by hand."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import NamedTuple

from pydantic import ValidationError

from trainingrun.api import names
from trainingrun.api.errors import InvalidSpec
from trainingrun.api.schedule import ScheduleReason, ScheduleStatus
from trainingrun.client import control
from trainingrun.client.cluster import MERGE_PATCH, Connection, runs_path, schedules_path
from trainingrun.client.errors import Forbidden, NotFound
from trainingrun.client.runs import RunView, list_runs
from trainingrun.client.views import ObjectView
from trainingrun.errors import InvalidManifest, TrainingRunError
from trainingrun.expand.attempt import run_label
from trainingrun.expand.scheduled_run import scheduled_run
from trainingrun.lifecycle.schedule.observed import Schedule, ScheduledRun, replaced


class StillActive(TrainingRunError):
    """The schedule forbids a second run beside the one that has not ended."""


@dataclass(frozen=True)
class ScheduleView(ObjectView):
    @cached_property
    def status(self) -> ScheduleStatus:
        try:
            return ScheduleStatus.model_validate(self.body.get("status", {}))
        except ValidationError:
            return ScheduleStatus()

    @property
    def observed(self) -> bool:
        return bool(self.status.observed_generation == self.body["metadata"]["generation"])

    @property
    def explanation(self) -> str:
        if self.observed:
            return self.status.message or ""
        return (
            "The operator has not answered this spec yet. If that lasts, its log says why: "
            "after an upgrade it may lack the right to watch schedules."
        )


class Firing(NamedTuple):
    run: RunView
    # The names of the runs that gave way to it.
    cancelled: list[str]


def get_schedule(cluster: Connection, name: str) -> ScheduleView:
    return ScheduleView(cluster.get(schedules_path(cluster.namespace, name)))


def find_schedule(cluster: Connection, name: str) -> ScheduleView | None:
    """For commands that are about runs, and must work without the CRD or the right to read it."""
    try:
        return get_schedule(cluster, name)
    except (NotFound, Forbidden):
        return None


def list_schedules(
    cluster: Connection, selector: str | None = None, all_namespaces: bool = False
) -> list[ScheduleView]:
    path = schedules_path(None if all_namespaces else cluster.namespace)
    return [ScheduleView(body) for body in cluster.items(path, labelSelector=selector)]


def runs_of(cluster: Connection, schedule: ScheduleView) -> list[RunView]:
    """Oldest first."""
    runs = list_runs(cluster, f"{names.LABEL_SCHEDULE}={run_label(schedule.name)}")
    return sorted(runs, key=lambda run: run.body["metadata"]["creationTimestamp"])


def champion(runs: Sequence[RunView]) -> RunView | None:
    """The last of a schedule's runs to take the alias."""
    took = [run for run in runs if run.status.model and run.status.model.alias and run.status.completion_time]
    return max(took, key=lambda run: (str(run.status.completion_time), run.name), default=None)


def delete_schedule(cluster: Connection, schedule: ScheduleView) -> None:
    options = {"preconditions": {"uid": schedule.uid}, "propagationPolicy": "Background"}
    cluster.send("DELETE", schedules_path(cluster.namespace, schedule.name), options)


def set_suspended(cluster: Connection, schedule: ScheduleView, suspended: bool) -> bool:
    """Whether that changed it. Resuming removes the field, so that the spec matches its file again."""
    if bool(schedule.spec.get("suspend")) == suspended:
        return False
    patch = {"metadata": {"uid": schedule.uid}, "spec": {"suspend": suspended or None}}
    path = schedules_path(cluster.namespace, schedule.name)
    cluster.send("PATCH", path, patch, MERGE_PATCH, fieldManager="trainingrun")
    return True


def fire(cluster: Connection, view: ScheduleView, overlap: bool = False) -> Firing:
    """Start a run now, also of a suspended schedule. With `overlap`, as if its concurrencyPolicy were Allow."""
    schedule = Schedule(view.body["metadata"], view.spec, view.status)
    if isinstance(spec := schedule.spec, InvalidSpec):
        raise InvalidManifest(f"{view.name} is not valid: {spec}")
    if view.observed and view.status.reason == ScheduleReason.INVALID_SPEC:
        raise InvalidManifest(f"{view.name} is not valid: {view.status.message}")
    runs = {} if overlap else {run.name: run for run in runs_of(cluster, view)}
    active = [each for run in runs.values() if (each := ScheduledRun.from_json(run.body)).active]
    if active and spec.concurrency_policy == "Forbid":
        raise StillActive(
            f"{active[0].name} has not ended, and {view.name} has concurrencyPolicy: Forbid. "
            "Wait for it, cancel it, or add --overlap to train beside it"
        )
    body = scheduled_run(schedule.metadata, spec.template, datetime.now(UTC), by_hand=True)
    options = {"fieldManager": "trainingrun", "fieldValidation": "Strict"}
    made = RunView(cluster.send("POST", runs_path(cluster.namespace), body, **options))
    cancelled = [run.name for run in replaced(schedule, active) if spec.concurrency_policy == "Replace"]
    for name in cancelled:
        control.cancel(cluster, runs[name])
    return Firing(made, cancelled)
