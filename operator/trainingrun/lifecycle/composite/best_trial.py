"""Keeping a sweep's best trial, and picking again after an edit of the objective.

A sweep's status has no room for every trial's metrics. So picking again goes through the trials that
succeeded, a few at a time, and asks MLflow for what their statuses lack or for a trial that has been deleted.
"""

import math
from dataclasses import dataclass
from itertools import islice

from trainingrun.api import names
from trainingrun.api.base import scalar_text
from trainingrun.api.hashes import digest
from trainingrun.api.mlflow import aggregate_name
from trainingrun.api.results import ExternalError
from trainingrun.api.spec import Spec
from trainingrun.api.status import Output, Phase, RunReference, Status, TrackingStatus
from trainingrun.api.sweep import Sweep
from trainingrun.api.sweep_status import SUCCEEDED, BestTrial
from trainingrun.expand.trials import trial_parameters
from trainingrun.lifecycle.backup.receipt import child_status
from trainingrun.lifecycle.composite.child_runs import note, notes, reference
from trainingrun.lifecycle.composite.child_values import READING, tracked_at, with_histories
from trainingrun.lifecycle.composite.sweep_ending import likeliest
from trainingrun.lifecycle.composite.trials import note_score, state, trial_name, update
from trainingrun.lifecycle.context import ReconcileContext, one_line
from trainingrun.lifecycle.plan import Collect, FindTrace
from trainingrun.lifecycle.results.metrics import bounded
from trainingrun.lifecycle.warnings import JUDGED_FIELD, warn

# `pickingFrom` while the trial that was best is scored again, from what the sweep kept of it.
_THE_BEST = -1
_AT_ONCE = 8
_UNKNOWN = TrackingStatus(run_id="")


@dataclass(frozen=True)
class _Result:
    tracking: TrackingStatus
    source: RunReference | None = None
    output: Output | None = None
    doubt: str | None = None


def notice_objective(ctx: ReconcileContext, sweep: Sweep) -> None:
    ranking = {name: value for name, value in sweep.objective.to_json().items() if name != "goal"}
    if notes(ctx).objective != (objective := digest(ranking, 8)):
        note(ctx, objective=objective)
        update(ctx, picking_from=_THE_BEST if SUCCEEDED in state(ctx).trials else None, scores="", logged=[])


def offer(ctx: ReconcileContext, sweep: Sweep, index: int, status: Status) -> None:
    """A trial that has just succeeded. One that `pick_again` has yet to reach is left to it."""
    if (cursor := state(ctx).picking_from) is None or index < cursor:
        _consider(ctx, sweep, index, _Result(status.tracking or _UNKNOWN, reference(status), status.output))


def pick_again(ctx: ReconcileContext, spec: Spec, sweep: Sweep) -> str | None:
    """Returns what is still awaited."""
    if state(ctx).picking_from == _THE_BEST and (waiting := _score_the_best(ctx, sweep)):
        return waiting
    while (cursor := state(ctx).picking_from) is not None:
        best = state(ctx).best
        ahead = islice(enumerate(state(ctx).trials), cursor, None)
        due = (index for index, letter in ahead if letter == SUCCEEDED and not (best and best.trial == index))
        results = {index: _read(ctx, spec, sweep, index) for index in islice(due, _AT_ONCE)}
        for index, result in results.items():
            if isinstance(result, str):
                return result
            _consider(ctx, sweep, index, result)
            update(ctx, picking_from=index + 1)
        if not results:
            update(ctx, picking_from=None)
    return None


def _score_the_best(ctx: ReconcileContext, sweep: Sweep) -> str | None:
    best, source, output = state(ctx).best, notes(ctx).source, ctx.status.output
    kept = with_histories(ctx, ctx.status.tracking, source, [sweep.objective.metric]) if best else _UNKNOWN
    if isinstance(kept, str):
        return kept
    update(ctx, best=None, picking_from=0)
    ctx.set(summary=None, output=None)
    if best:
        _consider(ctx, sweep, best.trial, _Result(kept, source, output))
    return None


def _read(ctx: ReconcileContext, spec: Spec, sweep: Sweep, index: int) -> _Result | str:
    status = child_status(ctx, trial_name(ctx, index))
    if status is None or status.phase != Phase.SUCCEEDED:
        return _read_deleted(ctx, spec, sweep, index)
    tracking = with_histories(ctx, status.tracking, reference(status), [sweep.objective.metric])
    return tracking if isinstance(tracking, str) else _Result(tracking, reference(status), status.output)


def _read_deleted(ctx: ReconcileContext, spec: Spec, sweep: Sweep, index: int) -> _Result | str:
    trace = ctx.ask(FindTrace(spec.tracking, trial_name(ctx, index))) if spec.tracking.uri else False
    if trace is None or isinstance(trace, ExternalError):
        return trace.message if trace else READING
    if trace is False:
        message = (
            f"Trial {index} was left out when the best was picked again: it is deleted, and not in MLflow."
        )
        warn(ctx, JUDGED_FIELD, message)
        return _Result(_UNKNOWN)
    group = {names.TAG_PARENT_RUN: parent} if (parent := notes(ctx).run_id) else {}
    source = RunReference(
        tracking=spec.tracking.model_copy(update={"metrics": [], "tags": group}),
        uid=trace.uid,
        attempt=trace.attempt,
        revision=trace.revision if trace.attempt > 1 else None,
        leader=trace.leader,
    )
    reading = ctx.ask(Collect(tracked_at(source), "FINISHED", (sweep.objective.metric,)))
    if reading is None or reading.problem:
        return reading.problem.message if reading and reading.problem else READING
    named = [sweep.objective.metric, *spec.judged_metrics, *spec.tracking.metrics]
    lost = spec.storage.uri and trace.output is None
    doubt = f"Trial {index} is deleted, and MLflow does not say where its output is." if lost else None
    return _Result(
        bounded(reading.results, named) if reading.results else _UNKNOWN, source, trace.output, doubt
    )


def _consider(ctx: ReconcileContext, sweep: Sweep, index: int, result: _Result) -> None:
    metric, aggregate, best = sweep.objective.metric, sweep.objective.aggregate, state(ctx).best
    text, sign = result.tracking.value(metric, aggregate), sweep.objective.sign
    note_score(ctx, sweep, index, value := float(text or "nan"))
    if text is None or math.isnan(value):
        if best is None:
            update(ctx, logged=likeliest(metric, [*state(ctx).logged, *result.tracking.metrics]))
        return
    # Of equals the first trial wins, in whatever order they finish.
    if best and (sign * float(best.value), -best.trial) >= (sign * value, -index):
        return
    parameters = {
        name: one_line(scalar_text(each), 100)
        for name, each in trial_parameters(sweep, state(ctx), index).items()
    }
    update(
        ctx,
        best=BestTrial(run=trial_name(ctx, index), trial=index, parameters=parameters, value=text),
        logged=[],
    )
    # Kept here, because the trial may be deleted before the sweep is judged.
    kept = {name: getattr(result.tracking, name) for name in ("metrics", "extremes", "omitted_metrics")}
    note(ctx, source=result.source)
    ctx.set(
        tracking=(ctx.status.tracking or _UNKNOWN).replace(**kept),
        summary=f"{one_line(aggregate_name(metric, aggregate), 40)}={value:.4g}",
        output=result.output
        and result.output.replace(paths=[], complete=False, parameters=None, parameters_error=None),
    )
    if result.doubt:
        warn(ctx, JUDGED_FIELD, result.doubt)
