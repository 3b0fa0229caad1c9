"""A sweep's trials with their values and objective, best first, and what stopping some of them saved."""

import math
import statistics
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from trainingrun.api.base import Obj
from trainingrun.api.errors import InvalidSpec, parse
from trainingrun.api.hashes import spec_hashes
from trainingrun.api.merge import tidy
from trainingrun.api.status import Phase
from trainingrun.api.sweep import Objective, Sweep
from trainingrun.client.children import STOPPED, ChildSummary, parts
from trainingrun.client.runs import RunView
from trainingrun.expand.trials import trial_parameters


@dataclass(frozen=True)
class Trial:
    number: int
    summary: ChildSummary
    # Only those that the sweep varies.
    parameters: Obj
    # As text. Of a trial that has not succeeded, the latest value.
    objective: str | None


@dataclass(frozen=True)
class Savings:
    """An estimate: each stopped trial would have taken as long as the average one that succeeded."""

    trials: int
    seconds: float
    gpu_seconds: float


def objective_of(run: RunView) -> Objective | None:
    with suppress(InvalidSpec):
        return parse(Objective, run.spec.get("sweep", {}).get("objective"))
    return None


def leaderboard(run: RunView) -> list[Trial]:
    """Every trial that has started, deleted or not. Those that succeeded come first, as only they can win."""
    state, objective, sweep = run.status.sweep, objective_of(run), _sweep_as_run(run)
    if state is None:
        return []
    varied = [each.get("name") for each in run.spec.get("sweep", {}).get("parameters", [])]
    best = state.best.trial if state.best else None

    def trial(part: ChildSummary) -> Trial:
        number, child = int(part.name.removeprefix("trial-")), part.run
        given = child.spec.get("parameters", {}) if child else {}
        if child is None and sweep:
            given = tidy(trial_parameters(sweep, state, number))
        tracking, value = child.status.tracking if child else None, None
        if state.best and number == best:
            value = state.best.value
        elif tracking and objective:
            value = tracking.value(
                objective.metric, objective.aggregate if part.phase == Phase.SUCCEEDED else "Last"
            )
        if value is None and (score := state.score(number)) is not None:
            value = f"{score:.7g}"
        return Trial(number, part, {name: given[name] for name in varied if name in given}, value)

    def rank(each: Trial) -> tuple[bool, bool, float, int]:
        value = float(each.objective or "nan") * (objective.sign if objective else 1)
        worse = math.inf if math.isnan(value) else -value
        return each.number != best, each.summary.phase != Phase.SUCCEEDED, worse, each.number

    return sorted(map(trial, parts(run)), key=rank)


def _sweep_as_run(run: RunView) -> Sweep | None:
    """None while an edit waits, as the trials are not that spec's."""
    with suppress(InvalidSpec):
        if run.status.trains(spec_hashes(raw := tidy(run.spec)).spec_hash):
            return parse(Sweep, raw.get("sweep"))
    return None


def savings(run: RunView) -> Savings | None:
    """Of the trials whose TrainingRuns exist. None until one has succeeded and one was stopped."""
    every = parts(run) if run.status.sweep else []
    full, stopped = (
        [part.run for part in every if part.run and part.phase == phase]
        for phase in (Phase.SUCCEEDED, STOPPED)
    )
    if not (full and stopped):
        return None

    def saved(cost: Callable[[RunView], int]) -> float:
        usual = statistics.mean(map(cost, full))
        return sum(max(usual - cost(each), 0) for each in stopped)

    return Savings(
        len(stopped),
        saved(lambda each: each.status.running_seconds),
        saved(lambda each: each.status.gpu_seconds),
    )


def trial_record(trial: Trial) -> Obj:
    part, child = trial.summary, trial.summary.run
    return {
        "trial": trial.number,
        "run": child.name if child else None,
        "phase": str(part.phase),
        "objective": trial.objective,
        "parameters": trial.parameters,
        "runningSeconds": child.status.running_seconds if child else None,
        "gpuSeconds": child.status.gpu_seconds if child else None,
        "message": part.message,
    }
