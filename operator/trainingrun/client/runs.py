"""A run and its children as users see them, and the ways to look them up."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property

from pydantic import ValidationError

from trainingrun.api import names
from trainingrun.api.mlflow import Aggregate, aggregate_name
from trainingrun.api.status import Phase, Status
from trainingrun.client.cluster import Connection, runs_path
from trainingrun.client.views import ObjectView
from trainingrun.expand.children import child_name

_OPERATOR_PATIENCE = timedelta(seconds=30)


@dataclass(frozen=True)
class RunView(ObjectView):
    # Its steps or trials, once `with_children` has read them. A step that is a sweep is followed by its trials.
    children: tuple["RunView", ...] = ()
    # For a trial, its sweep's objective.
    judged_by: tuple[str, Aggregate] | None = None
    # For a trial among a pipeline's children, its step.
    within: str = ""

    @property
    def part(self) -> str:
        """What it is to its parent: a step's name, or such as trial-3 or tune/trial-3. Empty if it has none."""
        labels = self.body["metadata"].get("labels", {})
        trial = labels.get(names.LABEL_TRIAL)
        return f"{self.within}/trial-{trial}".lstrip("/") if trial else str(labels.get(names.LABEL_STEP, ""))

    @cached_property
    def status(self) -> Status:
        try:
            return Status.model_validate(self.body.get("status", {}))
        except ValidationError:
            return Status(
                message="This status cannot be read. Use the trainingrun version that the operator has."
            )

    @property
    def observed(self) -> bool:
        """Whether the status speaks of the present spec."""
        return bool(self.status.observed_generation == self.body["metadata"]["generation"])

    @property
    def edited(self) -> datetime:
        metadata = self.body["metadata"]
        managers = metadata.get("managedFields", [])
        edits = [each.get("time", "") for each in managers if "f:spec" in each.get("fieldsV1", {})]
        return datetime.fromisoformat(max([metadata["creationTimestamp"], *edits]))

    @property
    def neglected(self) -> bool:
        return not self.observed and datetime.now(UTC) - self.edited > _OPERATOR_PATIENCE

    @property
    def settled(self) -> bool:
        return self.observed and self.status.finished

    @property
    def succeeded(self) -> bool:
        return self.status.phase == Phase.SUCCEEDED

    @property
    def explanation(self) -> str:
        if self.observed or (self.status.message and not self.status.phase):
            return self.status.message or ""
        if self.neglected:
            return "The operator has not answered this spec. `trainingrun doctor` checks whether it runs."
        return "Waiting for the operator."

    @property
    def duration(self) -> timedelta | None:
        start = self.status.start_time
        return (self.status.completion_time or datetime.now(UTC)) - start if start else None

    @property
    def warnings(self) -> list[str]:
        """Those of its steps and trials too, each once."""
        every = (each for source in (self, *self.children) for each in source.status.warnings)
        return list(dict.fromkeys(f"{each.field}: {each.message}" for each in every))

    @property
    def metrics(self) -> dict[str, str]:
        """Those that the spec or the summary names come first."""
        metrics = self.status.tracking.metrics if self.status.tracking else {}
        named = [
            *self.spec.get("tracking", {}).get("metrics", []),
            *(gate["metric"] for gate in self.spec.get("gates", [])),
            *(name for name in metrics if f" {name}=" in f" {self.status.summary}"),
        ]
        return {name: metrics[name] for name in (*named, *sorted(metrics)) if name in metrics}

    @property
    def scores(self) -> dict[str, str]:
        """Its metrics, after any extremes that it is judged by, under names such as `max(accuracy)`."""
        tracking, objective = self.status.tracking, self.spec.get("sweep", {}).get("objective")
        rules = [each for each in (objective, *self.spec.get("gates", [])) if each]
        judged = [
            *filter(None, [self.judged_by]),
            *((r["metric"], r.get("aggregate", "Last")) for r in rules),
        ]
        return {
            aggregate_name(metric, aggregate): text
            for metric, aggregate in judged
            if tracking and aggregate != "Last" and (text := tracking.value(metric, aggregate))
        } | self.metrics


def get_run(cluster: Connection, name: str) -> RunView:
    return RunView(cluster.get(runs_path(cluster.namespace, name)))


def list_runs(
    cluster: Connection, selector: str | None = None, all_namespaces: bool = False
) -> list[RunView]:
    path = runs_path(None if all_namespaces else cluster.namespace)
    return [RunView(body) for body in cluster.items(path, labelSelector=selector)]


def select_runs(cluster: Connection, named: Sequence[str], selector: str | None) -> list[RunView]:
    """The named runs and those that the selector matches, each once. With neither, all."""
    runs = [get_run(cluster, name) for name in dict.fromkeys(named)]
    if selector or not named:
        runs += [run for run in list_runs(cluster, selector) if run.name not in named]
    return runs


def with_children(cluster: Connection, run: RunView) -> RunView:
    """Only those that the status counts as started: others are left from before an edit."""
    status = run.status
    first_uid = (*status.former_uids, run.uid)[0]
    started = [step.run for step in status.steps if step.run] + [
        child_name(run.name, first_uid, f"{status.revision}-{index}")
        for index, letter in enumerate(status.sweep.trials if status.sweep else "")
        if letter != "."
    ]
    if not started:
        return run
    listed = cluster.items(
        runs_path(cluster.namespace), labelSelector=f"{names.LABEL_PARENT_UID}={first_uid}"
    )
    found = {child.name: child for child in map(RunView, listed)}
    children: list[RunView] = []
    for child in (found[name] for name in started if name in found):
        step = with_children(cluster, child) if child.status.sweep else child
        children += [step, *(replace(trial, within=step.part) for trial in step.children)]
    return replace(run, children=tuple(children))
