"""Why a sweep starts no more trials, and what it then says."""

import difflib
from collections.abc import Collection

from trainingrun.api.base import scalar_text
from trainingrun.api.results import SYSTEM_METRICS
from trainingrun.api.sweep import Sweep
from trainingrun.api.sweep_status import FAILED, SUCCEEDED, WAITING, SweepStatus
from trainingrun.expand.trials import trial_count
from trainingrun.lifecycle.context import one_line

_NAMES_SHOWN = 8
# One trial without the objective may just have ended early, unless it logged a name that is this much alike.
_ALIKE = 0.8
_TRIALS_WITHOUT_OBJECTIVE = 3


def is_over(sweep: Sweep, now: SweepStatus) -> bool:
    """Whether it is pointless to start the trials that remain."""
    return too_many_failed(sweep, now) or reached_goal(sweep, now) or _objective_is_wrong(sweep, now)


def too_many_failed(sweep: Sweep, now: SweepStatus) -> bool:
    return sweep.max_failed_trials is not None and now.trials.count(FAILED) > sweep.max_failed_trials


def reached_goal(sweep: Sweep, now: SweepStatus) -> bool:
    goal, sign = sweep.objective.goal, sweep.objective.sign
    if goal is None or now.best is None or now.picking_from is not None:
        return False
    return sign * float(now.best.value) >= sign * goal


def likeliest(metric: str, logged: Collection[str]) -> list[str]:
    """The names to keep in `logged`: those most like the objective's."""
    own = {name for name in logged if name == metric or not name.startswith(SYSTEM_METRICS)}
    return difflib.get_close_matches(metric, own, _NAMES_SHOWN, 0)


def _objective_is_wrong(sweep: Sweep, now: SweepStatus) -> bool:
    metric = sweep.objective.metric
    if now.best or now.picking_from is not None or not now.logged or metric in now.logged:
        return False
    misspelt = difflib.get_close_matches(metric.lower(), map(str.lower, now.logged), 1, _ALIKE)
    return bool(misspelt) or now.trials.count(SUCCEEDED) >= _TRIALS_WITHOUT_OBJECTIVE


def missing_objective(sweep: Sweep, now: SweepStatus) -> str | None:
    if now.best or now.picking_from is not None or not now.succeeded:
        return None
    metric = sweep.objective.metric
    if metric in now.logged:
        return f"No trial logged a number for {metric}, only NaN."
    if not now.logged:
        return f"No trial logged {metric}, or any other metric. Log it to MLflow in the script."
    logged = ", ".join(one_line(name, 60) for name in now.logged)
    return f"No trial logged {metric}; they logged {logged}. Correct sweep.objective.metric: the trials are kept."


def failure(sweep: Sweep, now: SweepStatus) -> str | None:
    last = f" {now.last_failure}" if now.failed and now.last_failure else ""
    if too_many_failed(sweep, now):
        return f"{now.failed} trials failed, more than maxFailedTrials ({sweep.max_failed_trials}).{last}"
    if now.best:
        return None
    if missing := missing_objective(sweep, now):
        return missing + last
    if now.stopped:
        return f"No trial succeeded: {now.stopped} were stopped, and {now.failed} failed.{last}"
    return f"Every trial failed.{last}"


def success(sweep: Sweep, now: SweepStatus) -> str:
    message = f"The best trial is {now.best.run if now.best else 'unknown'}."
    if sweep.objective.goal is not None:
        verb = "reached" if reached_goal(sweep, now) else "did not reach"
        message += f" It {verb} the goal of {scalar_text(sweep.objective.goal)}."
    if WAITING not in now.trials and trial_count(sweep, now) < (sweep.max_trials or 0):
        message += (
            f" The search space is used up: all {sweep.size} of its points were tried, so the sweep ended "
            f"before maxTrials ({sweep.max_trials})."
        )
    return message
