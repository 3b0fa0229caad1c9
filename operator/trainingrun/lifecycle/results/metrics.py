"""MLflow's results and the agent's report, cut down to what a status can hold."""

import math
import re
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Literal

from trainingrun.api import handed_on
from trainingrun.api.hashes import digest
from trainingrun.api.mlflow import Aggregate, aggregate_name
from trainingrun.api.names import ANNOTATION_STOPPED
from trainingrun.api.results import Reading, Results, metric_text
from trainingrun.api.status import Reason, TrackingStatus
from trainingrun.lifecycle.context import ReconcileContext, one_line
from trainingrun.lifecycle.observed.pod import Pod
from trainingrun.lifecycle.plan import Collect, Tracked
from trainingrun.lifecycle.results.judged import warn_of_doubts, with_judged
from trainingrun.lifecycle.rules import ConditionState
from trainingrun.lifecycle.warnings import warn

# Besides the metrics that the spec names.
MAX_METRICS = 30
MAX_PARAMS = 30
MAX_BYTES = 1500
MAX_PARAM_LENGTH = 100
# How long results that nothing waits for are still asked for.
LATE_RESULTS = timedelta(days=1)

_HEADLINE = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"^((val|valid|validation|test|eval)[_/.])?(accuracy|acc)$",
        r"(^|[_/.])(accuracy|acc|f1|auc|map|r2|score)($|[_/.])",
        r"^((val|valid|validation|test|eval)[_/.])?loss$",
        r"loss|error|rmse|mse|mae|perplexity",
    )
]
_KILLED = (
    Reason.CANCELLED,
    Reason.SUSPENDED,
    Reason.SUPERSEDED,
    Reason.PREEMPTED,
    Reason.RESIZED,
    Reason.UNSCHEDULABLE,
    Reason.QUOTA_EXCEEDED,
    Reason.DISRUPTED,
    Reason.TIMED_OUT,
)


def tracked(ctx: ReconcileContext) -> Tracked | None:
    current = ctx.status.current
    if current is None or (tracking := current.tracking) is None:
        return None
    # Corrected credentials take effect at once, as long as they are for the same server.
    if ctx.spec and ctx.spec.tracking.uri == tracking.uri:
        keys = ("secret_name", "username_key", "password_key", "token_key")
        tracking = tracking.model_copy(update={key: getattr(ctx.spec.tracking, key) for key in keys})
    status = ctx.status
    return Tracked(
        *(tracking, current.uid, status.attempt, current.leader, current.run_id, current.leader_pod),
        revision=status.revision,
        former_uids=tuple(status.former_uids),
    )


def _named(ctx: ReconcileContext) -> list[str]:
    tracking = ctx.spec.tracking if ctx.spec else ctx.current.tracking
    return list(dict.fromkeys([*(tracking.metrics if tracking else ()), *ctx.policy.judged_metrics]))


def _judged(ctx: ReconcileContext) -> tuple[str, ...]:
    """The metrics whose histories decide something. A sweep tells its trials of its own in tracking.metrics."""
    if (outcome := ctx.current.outcome) is None or outcome.reason != Reason.COMPLETED:
        return ()
    return tuple(_named(ctx) if ctx.run.child else dict.fromkeys(ctx.policy.judged_metrics))


def _asked_for(ctx: ReconcileContext) -> str:
    judged = _judged(ctx)
    return digest([_named(ctx), judged] if judged else _named(ctx), 8)


def take(ctx: ReconcileContext, reading: Reading, final: bool = False) -> None:
    assert ctx.current.tracking is not None
    server, workspace = ctx.current.tracking.uri, ctx.current.tracking.workspace
    if reading.results:
        named = _named(ctx)
        ctx.set(tracking=bounded(reading.results, named), summary=summary(reading.results.metrics, named))
        warn_of_doubts(ctx, reading.results.judged, None if ctx.status.resumed_from else ctx.status.attempt)
    if reading.problem:
        ctx.tracked = ConditionState("False", reading.problem.reason, reading.problem.message)
        ctx.wake_in(timedelta(minutes=1))  # to read a Secret that was corrected
    elif reading.results:
        ctx.tracked = ConditionState("True", "RunFound", f"Results are read from {server}.")
    elif final:
        ctx.tracked = ConditionState(
            "False",
            "RunNotFound",
            f"{server} has no MLflow run with this attempt's tags. Log with mlflow.start_run() to that server."
            + (f" Only a recent MLflow 3 client logs to workspace {workspace}." if workspace else ""),
        )
    else:
        ctx.tracked = ConditionState("Unknown", "Searching", f"No MLflow run yet at {server}.")


def collected(ctx: ReconcileContext) -> bool:
    """Whether the status holds every final metric that the spec asks about."""
    stored, kept = ctx.status.tracking, ctx.current.collected
    if kept is None:
        return False
    if stored is None:
        return not _judged(ctx) or ctx.status.attempt == 1 or kept == _asked_for(ctx)
    shown = not stored.omitted_metrics or stored.metrics.keys() >= set(_named(ctx))
    return (shown and stored.extremes.keys() >= set(_judged(ctx))) or kept == _asked_for(ctx)


def collect(ctx: ReconcileContext) -> Reading | None:
    """Read the ended attempt's final results and close its runs. None until MLflow has answered."""
    where, outcome = tracked(ctx), ctx.current.outcome
    if where is None or outcome is None:
        return None
    close_as: Literal["FINISHED", "FAILED", "KILLED"] = (
        "FINISHED"
        if outcome.reason == Reason.COMPLETED
        else "KILLED"
        if outcome.reason in _KILLED
        else "FAILED"
    )
    output = ctx.status.output if ctx.run.child and close_as == "FINISHED" else None
    stopped = ctx.run.annotations.get(ANNOTATION_STOPPED) if outcome.reason == Reason.CANCELLED else None
    if (reading := ctx.ask(Collect(where, close_as, _judged(ctx), output, stopped))) is not None:
        take(ctx, reading, final=True)
        if reading.problem is None:
            ctx.update_attempt(collected=_asked_for(ctx))
    return reading


def collect_late(ctx: ReconcileContext) -> None:
    """For an attempt whose verdict did not wait for MLflow. Its trainers must have stopped logging."""
    current = ctx.status.current
    if current is None or current.outcome is None or current.collected or not current.tracking:
        return
    if any(isinstance(task, Collect) for task in ctx.tasks):
        return
    logging = any(pod.trainer.running and not pod.gone for pod in ctx.observed.pods)
    awaited = ctx.run.child and current.outcome.reason == Reason.COMPLETED
    if not logging and (awaited or ctx.now < current.outcome.time + LATE_RESULTS):
        collect(ctx)


def _rank(name: str) -> tuple[int, bool, str]:
    if name.startswith("system/"):
        return len(_HEADLINE) + 1, True, name
    rank = next((n for n, pattern in enumerate(_HEADLINE) if pattern.search(name)), len(_HEADLINE))
    return rank, not name.startswith(("val", "test", "eval")), name


def bounded(results: Results, named: Sequence[str]) -> TrackingStatus:
    metrics = results.metrics
    kept = bounded_texts({name: metric_text(value) for name, value in metrics.items()}, named)
    params = {
        name: one_line(results.params[name], MAX_PARAM_LENGTH) for name in sorted(results.params)[:MAX_PARAMS]
    }
    stored = TrackingStatus(
        run_id=one_line(results.run_id, 100),
        experiment_id=one_line(results.experiment_id, 100),
        url=one_line(results.url, 1300),
        artifact_uri=one_line(results.artifact_uri),
        metrics=kept,
        params=_fitting(params),
        omitted_metrics=len(metrics) - len(kept),
    )
    return with_judged(stored, results.judged)


def bounded_texts(metrics: Mapping[str, str], named: Sequence[str]) -> dict[str, str]:
    rest = sorted(metrics.keys() - set(named), key=_rank)[:MAX_METRICS]
    return {name: metrics[name] for name in named if name in metrics} | _fitting(
        {n: metrics[n] for n in rest}
    )


def _fitting(items: Mapping[str, str]) -> dict[str, str]:
    room, kept = MAX_BYTES, {}
    for name, value in items.items():
        if name.isprintable() and (size := len(f"{name}{value}".encode())) <= room:
            room, kept[name] = room - size, value
    return kept


def summary(metrics: Mapping[str, float], named: Sequence[str]) -> str | None:
    shown = [name for name in named if name in metrics][:3] or sorted(metrics, key=_rank)[:1]
    return " ".join(f"{one_line(name, 40)}={_short(metrics[name])}" for name in shown) or None


def summarise_judged(ctx: ReconcileContext, first: Sequence[str]) -> None:
    """Show the values that the verdict rests on, after the metrics that the user put `first`."""
    if (stored := ctx.status.tracking) is None:
        return
    gated: dict[str, Aggregate] = {gate.metric: gate.aggregate for gate in reversed(ctx.policy.gates)}
    values = {
        aggregate_name(name, gated.get(name, "Last")): float(text)
        for name in (*first, *ctx.policy.judged_metrics)
        if (text := stored.value(name, gated.get(name, "Last"))) is not None
    }
    if values:
        ctx.set(summary=summary(values, list(values)))


def _short(value: float) -> str:
    whole = math.isfinite(value) and 1000 <= abs(value) < 1e9
    return f"{value:.0f}" if whole else f"{value:.4g}" if math.isfinite(value) else metric_text(value)


def take_output(ctx: ReconcileContext, leader: Pod) -> None:
    if ctx.status.output is None or leader.sync is None:
        return
    report = leader.sync.report
    files, paths = report.get("files"), report.get("paths")
    output = ctx.status.output.replace(
        files=files if isinstance(files, int) else 0,
        paths=[path for path in paths if isinstance(path, str)] if isinstance(paths, list) else [],
        complete=report.get("complete") is True,
    )
    if ctx.run.child:
        found = (
            handed_on.checked(report["parameters"])
            if "parameters" in report
            else report.get("parametersError")
        )
        output = output.replace(
            parameters=found if isinstance(found, dict) and "parameters" in report else None,
            parameters_error=one_line(found, 300) if isinstance(found, str) else None,
        )
    ctx.set(output=output)
    if not output.files and output.complete and ctx.spec and ctx.spec.output.path:
        fix = "Set output.path to where the script writes its model, or use `trainingrun checkpoint pull`."
        warn(ctx, "spec.output", f"The output is empty. {fix}")
