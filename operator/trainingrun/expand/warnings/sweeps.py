"""Forms of `sweep` that would try other values than their author means, or pick the worst."""

from collections.abc import Iterator

from trainingrun.api.base import scalar_text
from trainingrun.api.errors import FieldError
from trainingrun.api.sweep import Sweep, SweepParameter
from trainingrun.expand.trials import STARTUP_TRIALS
from trainingrun.expand.warnings.registration import LOWER_IS_BETTER


def warnings(sweep: Sweep) -> Iterator[FieldError]:
    objective = sweep.objective
    if "direction" not in objective.model_fields_set and LOWER_IS_BETTER.search(objective.metric):
        yield FieldError(
            ("spec", "sweep", "objective"),
            f"the trial with the highest {objective.metric} would be the best; set direction: Minimize",
        )
    for position, parameter in enumerate(sweep.parameters):
        if message := _about(parameter):
            yield FieldError(("spec", "sweep", "parameters", position), message)
    trials, blind = sweep.max_trials or 0, max(STARTUP_TRIALS, sweep.parallelism)
    if sweep.strategy == "Bayesian" and trials <= blind < sweep.size:
        yield FieldError(
            ("spec", "sweep", "maxTrials"),
            f"the first {blind} trials are drawn at random, so none of these {trials} would learn from another; "
            f"raise maxTrials{', or lower parallelism' if sweep.parallelism > STARTUP_TRIALS else ''}",
        )


def _about(parameter: SweepParameter) -> str | None:
    low, high = parameter.min, parameter.max
    if low is None or high is None:
        repeated = len(parameter.values or ()) > parameter.size
        return (
            "a value is listed twice, and no point is tried twice; to repeat a trial, vary a seed"
            if repeated
            else None
        )
    undecided = "type" not in parameter.model_fields_set and parameter.step is None
    if undecided and low < high and low.is_integer() and high.is_integer():
        return (
            f"{parameter.name} gets fractions between {scalar_text(low)} and {scalar_text(high)}; "
            "set type: Integer for whole numbers, or type: Real if fractions are meant"
        )
    return None
