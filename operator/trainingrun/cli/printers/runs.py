"""What several commands show of a run and its pods."""

from trainingrun.cli.printers.tables import Cell, headings, table
from trainingrun.cli.printers.text import say
from trainingrun.client.durations import age, span
from trainingrun.client.errors import ClusterError
from trainingrun.client.follow import OUTAGE_SECONDS
from trainingrun.client.pods.ranks import PodView
from trainingrun.client.runs import RunView

_PHASE_COLOURS = {
    "Succeeded": "green",
    "Failed": "red",
    "Running": "cyan",
    "Skipped": "dim",
    "Stopped": "dim",
}
_POD_COLOURS = {"succeeded": "green", "failed": "red", "running": "cyan", "waiting": "yellow"}


def phase_cell(phase: str | None) -> Cell:
    return Cell(phase or "New", _PHASE_COLOURS.get(phase or "", "yellow"))


def duration_text(run: RunView) -> str:
    return "" if (duration := run.duration) is None else span(duration.total_seconds())


def say_outage(error: ClusterError) -> None:
    say(f"Trying again for {span(OUTAGE_SECONDS)}: {error}")


def pod_table(pods: list[PodView], most: int, indent: str = "") -> list[str]:
    # In a large run the few pods in trouble matter most.
    kept = pods if len(pods) <= most else sorted(pods, key=lambda pod: pod.state.health != "failed")[:most]
    rows = [
        [
            pod.name,
            Cell(pod.state.text, _POD_COLOURS[pod.state.health]),
            pod.body["spec"].get("nodeName"),
            age(pod.body["metadata"]["creationTimestamp"]),
        ]
        for pod in kept
    ]
    more = [f"{indent}... and {len(pods) - most} more"] if len(pods) > most else []
    return [*table([headings("POD", "STATE", "NODE", "AGE"), *rows], indent, fold=False), *more]
