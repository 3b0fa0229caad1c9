"""A run in full: the cause first, then the evidence."""

from datetime import UTC, datetime

from trainingrun.api.base import Obj, scalar_text
from trainingrun.api.mlflow import aggregate_name
from trainingrun.api.names import LABEL_SCHEDULE
from trainingrun.api.status import HistoryEntry
from trainingrun.cli.printers.children import part_table
from trainingrun.cli.printers.runs import duration_text, phase_cell, pod_table
from trainingrun.cli.printers.tables import Cell, headings, table
from trainingrun.cli.printers.text import one_line, paint, printable, short_number, wrapped
from trainingrun.cli.printers.trials import leaderboard_lines, savings_text
from trainingrun.cli.printers.usage import usage_facts
from trainingrun.client.children import failure_of, troubled_parts
from trainingrun.client.durations import age, span
from trainingrun.client.pods.ranks import PodView
from trainingrun.client.runs import RunView
from trainingrun.client.usage import usage_of

_MOST_PODS = 20
_MOST_EVENTS = 12
_MOST_STEPS = 64
_MOST_TRIALS = 20
_MOST_TRIALS_OF_A_STEP = 6
_MOST_TROUBLES = 3
_MOST_WARNINGS = 10


def description(run: RunView, namespace: str, pods: list[PodView], events: list[Obj]) -> str:
    steps = [] if run.status.sweep else part_table(run, _MOST_STEPS, "  ", with_names=True)
    title = [Cell(f"{namespace}/{run.name}", "bold"), phase_cell(run.status.phase), run.status.reason]
    blocks = [
        [*table([title]), *wrapped(run.explanation), *_tracking_trouble(run)],
        section("Warnings", [line for each in warnings(run) for line in wrapped(each, "  ")]),
        section("Steps", steps),
        *(_trials(each, each is not run) for each in (run, *run.children) if each.status.sweep),
        *_troubled_parts(run, namespace),
        failure_lines(run),
        table([*_facts(run), *result_rows(run)]),
        section("Needs of quotas", _quota_needs(run)),
        section("Avoided nodes", _avoided_nodes(run)),
        section("Parameters", table([[k, scalar_text(v)] for k, v in _parameters(run).items()], "  ")),
        section("Metrics", _metrics(run)),
        section("Pods", pod_table(pods, _MOST_PODS, "  ") if pods else []),
        section("Notifications", _notifications(run)),
        section("Earlier attempts", _history(run, namespace)),
        section("Events", event_lines(run.uid, events)),
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _trials(sweep: RunView, is_step: bool) -> list[str]:
    lines = leaderboard_lines(sweep, _MOST_TRIALS_OF_A_STEP if is_step else _MOST_TRIALS, "  ")
    lines += wrapped(f"Saved {saved}.", "  ") if (saved := savings_text(sweep)) else []
    return section(f"Trials of {sweep.part}" if is_step else "Trials", lines)


def _troubled_parts(run: RunView, namespace: str) -> list[list[str]]:
    blocks, troubled = [], troubled_parts(run)
    for part in troubled[:_MOST_TROUBLES]:
        cause = ": ".join(filter(None, (part.reason, part.message)))
        said = not part.ended and part.message and part.message in run.explanation
        lines = [] if said else wrapped(cause or "Its TrainingRun, which had the cause, was deleted.", "  ")
        if part.run:
            lines.append(f"  More: trainingrun describe {part.run.name} -n {namespace}")
        blocks.append(section(one_line(f"{part.name} {'failed' if part.ended else 'waits'}"), lines))
    if rest := troubled[_MOST_TROUBLES:]:
        blocks.append([f"... and {len(rest)} more with trouble"])
    return blocks


def warnings(run: RunView) -> list[str]:
    return run.warnings[:_MOST_WARNINGS]


def failure_lines(run: RunView) -> list[str]:
    part, failure = failure_of(run)
    if failure is None:
        return []
    facts = {
        "pod": failure.pod,
        "attempt": failure.attempt,
        "rank": failure.rank,
        "container": failure.container,
        "node": failure.node,
        "exit code": failure.exit_code,
        "reason": failure.reason,
    }
    where = ", ".join(f"{name} {value}" for name, value in facts.items() if value is not None)
    tail = [] if failure.stacks else _quoted(failure.log_tail)
    for group in failure.stacks:
        tail += [*wrapped(f"{group.ranks} (pod {group.pod}):", "  "), *_quoted(group.stack)]
        tail += ["  Its log ends:", *_quoted(group.log_tail)] if group.log_tail else []
    return section(
        one_line(f"Last failure of {part.name}" if part else "Last failure"), [*wrapped(where, "  "), *tail]
    )


def _quoted(text: str | None) -> list[str]:
    return [f"  {paint('|', 'dim')} {printable(line)}" for line in (text or "").splitlines()]


def result_rows(run: RunView) -> list[list[object]]:
    status = run.status
    alias = f" (@{status.model.alias})" if status.model and status.model.alias else ""
    best = status.sweep.best if status.sweep else None
    rows = {
        "Best trial": best and " ".join([best.run, *(f"{k}={v}" for k, v in best.parameters.items())]),
        "MLflow": status.tracking and status.tracking.url,
        "Output": status.output and status.output.files is not None and status.output.uri,
        "Model": status.model and f"{status.model.name}/{status.model.version}{alias}",
        "Promotion": status.model and status.model.message,
    }
    return [[Cell(name, "bold"), value] for name, value in rows.items() if value]


def _notifications(run: RunView) -> list[str]:
    rows = [
        [f"{age(each.time)} ago", each.event, f"to {each.receiver}", each.state, each.message]
        for each in run.status.notifications
    ]
    return table(rows, "  ")


def section(title: str, lines: list[str]) -> list[str]:
    return [paint(title, "bold"), *lines] if lines else []


def _tracking_trouble(run: RunView) -> list[str]:
    tracked = run.status.condition("Tracked")
    if not tracked or tracked.status != "False" or tracked.message in run.explanation:
        return []
    return wrapped(f"MLflow: {tracked.message}")


def _parameters(run: RunView) -> dict[str, str | float | bool]:
    return dict(sorted(run.spec.get("parameters", {}).items()))


def _facts(run: RunView) -> list[list[object]]:
    status = run.status
    # Only children are retried, so a parent's counts are always 0.
    preemptions = f", preemptions {status.preemptions}" if status.preemptions else ""
    counts = f" (failures {status.failures}, disruptions {status.disruptions}{preemptions})"
    counts = "" if status.composition else counts
    ended = f", ended {age(status.completion_time)} ago" if status.completion_time else ""
    unmade = ", once there is room" if status.live_here and _quota_needs(run) else ""
    rows = {
        "Schedule": run.body["metadata"].get("labels", {}).get(LABEL_SCHEDULE),
        "Image": run.spec.get("image"),
        "Cluster": status.remote and f"{status.remote.cluster}, as TrainingRun {status.remote.name}",
        "Job": status.job and f"{status.job.kind} {status.job.name}{unmade}",
        "Attempt": status.attempt and f"{status.attempt}, of revision {status.revision}{counts}",
        "Nodes": _nodes(run),
        "Memory": status.memory and f"{status.memory}, raised by retry.maxMemory",
        "Commits": ", ".join(f"{field} {commit[:12]}" for field, commit in status.commits.items()),
        "Resumed from": status.resumed_from and f"checkpoint {status.resumed_from}",
        "Duration": duration_text(run) and f"{duration_text(run)}{ended}",
        **usage_facts(run, usage_of(run, datetime.now(UTC))),
    }
    return [[Cell(name, "bold"), value] for name, value in rows.items() if value]


def _nodes(run: RunView) -> str:
    """Its defaults may hold the fields that its own spec lacks."""
    most, least = run.spec.get("nodes"), run.spec.get("minNodes")
    limits = (f" of {most}" if most else "") + (f" (minNodes {least})" if least else "")
    return f"{run.status.nodes}{limits}" if run.status.nodes else ""


def _quota_needs(run: RunView) -> list[str]:
    claim = run.status.quota
    rows = [
        [quota, ", ".join(f"{resource}={amount}" for resource, amount in needs.items())]
        for quota, needs in (claim.needs if claim and claim.state == "Waiting" else {}).items()
    ]
    return table(rows, "  ")


def _avoided_nodes(run: RunView) -> list[str]:
    """A finished run's are its history."""
    rows = []
    for node in run.status.avoided_nodes:
        left = 0 if run.status.finished else (node.until - datetime.now(UTC)).total_seconds()
        rows.append([node.name, (f"For another {span(left)}. " if left > 0 else "") + node.message])
    return table(rows, "  ")


def _metrics(run: RunView) -> list[str]:
    gates: dict[str, list[str]] = {}
    for gate in run.spec.get("gates", []):
        gates.setdefault(aggregate_name(gate["metric"], gate.get("aggregate", "Last")), []).extend(
            f"{side} {gate[side]}" for side in ("min", "max") if side in gate
        )
    rows = [
        [name, short_number(value), f"gate: {', '.join(gates[name])}" if name in gates else None]
        for name, value in (dict.fromkeys(gates, "<none>") | run.scores).items()
    ]
    omitted = run.status.tracking.omitted_metrics if run.status.tracking else 0
    return [*table(rows, "  "), *([f"  ... and {omitted} more in MLflow"] if omitted else [])]


def _history(run: RunView, namespace: str) -> list[str]:
    rows = [
        [each.attempt, each.revision, age(each.completion_time), each.reason, _result(each)]
        for each in run.status.history
    ]
    lines = table([headings("ATTEMPT", "REVISION", "AGE", "REASON", "RESULT"), *rows], "  ") if rows else []
    if any(each.storage_uri or each.failure for each in run.status.history):
        lines.append(f"  An attempt's log: trainingrun logs {run.name} --attempt N -n {namespace}")
    return lines


def _result(entry: HistoryEntry) -> str:
    """A failed attempt's last metrics must not hide its cause."""
    return entry.message if entry.failure else entry.summary or entry.message


def event_lines(uid: str, events: list[Obj]) -> list[str]:
    events = events[-_MOST_EVENTS:]
    width = max((len(one_line(event.get("reason", ""))) for event in events), default=0)
    lines = []
    for event in events:
        about = event["involvedObject"]
        subject = "" if about.get("uid") == uid else f"{about.get('name')}: "
        first, *rest = wrapped(subject + event.get("message", ""), " " * (width + 13)) or [""]
        reason = Cell(event.get("reason"), "yellow" if event.get("type") == "Warning" else "")
        lines += [*table([[age(event["at"]), reason, first]], "  ", at_least=[5, width], fold=False), *rest]
    return lines
