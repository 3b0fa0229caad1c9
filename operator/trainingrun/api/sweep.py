"""The `sweep` field: which parameters to try, when to give a trial up, and how to pick the best."""

import math
from fractions import Fraction
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import Field, StrictInt, model_validator

from trainingrun.api.base import PATTERN_HELP, Count, Keyed, Model, Number, Parameter, rules
from trainingrun.api.data import StepName
from trainingrun.api.merge import tidy
from trainingrun.api.mlflow import Aggregate, MetricName

MAX_TRIALS = 1000
# A range of real numbers with no step has this many values to choose from. Stored points depend on it.
REAL_VALUES = 4096
# As for 20 such ranges. This bounds what a status needs to hold one point.
_MAX_POINT_BITS = 240
# Above this, JSON's numbers skip whole numbers.
_MAX_WHOLE = 2**53

PARAMETER_NAME = r"^[^-=\s][^=\s]*$"
PATTERN_HELP[PARAMETER_NAME] = "write the name without leading dashes, spaces or '='"
ParameterName = Annotated[str, Field(pattern=PARAMETER_NAME, max_length=250)]

_HALF_A_RANGE = "set values, or both min and max"


def exact(number: float) -> Fraction:
    """The number as it was written, so that three steps of 0.1 make 0.3."""
    return Fraction(repr(number))


class SweepParameter(Model):
    model_config = rules(("has(self.min) == has(self.max)", _HALF_A_RANGE))

    name: ParameterName
    """The parameter. Each trial gets one value of it, on top of the run's `parameters`."""
    values: Annotated[list[Parameter], Field(min_length=1, max_length=MAX_TRIALS)] | None = None
    """The values to try."""
    min: Number | None = None
    """The low end of a range, which is included."""
    max: Number | None = None
    """The high end of that range, likewise."""
    type: Literal["Real", "Integer"] = "Real"
    """Which numbers the range holds. Default `Real`."""
    step: Number | None = None
    """The range holds only `min`, `min` + `step` and so on, on either scale. Default 1 for an `Integer`."""
    scale: Literal["Linear", "Log"] = "Linear"
    """How the range is sampled. On `Log`, 1 to 10 is as likely as 10 to 100. Default `Linear`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.min is None) != (self.max is None) or (self.values is None) == (self.min is None):
            raise ValueError(_HALF_A_RANGE)
        if self.min is None or self.max is None:
            if self.step is not None or self.type == "Integer":
                raise ValueError("type and step are for a range; remove them, or set min and max")
            return self
        if self.min > self.max:
            raise ValueError("min is above max; swap them")
        if self.scale == "Log" and self.min <= 0:
            raise ValueError("a Log scale needs a min above 0")
        if self.step is not None and self.step <= 0:
            raise ValueError("step must be above 0")
        if self.type == "Integer":
            for field, number in (("min", self.min), ("max", self.max), ("step", self.step or 1.0)):
                if not number.is_integer() or abs(number) >= _MAX_WHOLE:
                    raise ValueError(f"{field} of an Integer must be a whole number, of 15 digits at most")
        elif self.step and self.step < max(abs(self.min), abs(self.max)) * 1e-12:
            raise ValueError("step is too small to tell the values apart; raise it, or remove it")
        if self.step and self.min < self.max and self.size == 1:
            raise ValueError("step is larger than the range, so only min would be tried; lower it")
        return self

    @cached_property
    def spacing(self) -> Fraction | None:
        """Between neighbours in a range. None if it is continuous."""
        return exact(self.step) if self.step else Fraction(1) if self.type == "Integer" else None

    @cached_property
    def choices(self) -> list[Parameter]:
        """`values`, each once."""
        return list({repr(tidy(value)): value for value in self.values or ()}.values())

    @property
    def size(self) -> int:
        """How many values it has."""
        if self.min is None or self.max is None:
            return len(self.choices)
        if self.spacing:
            return (exact(self.max) - exact(self.min)) // self.spacing + 1
        # The ends of a narrower range are the same number, as far as a trainer can tell.
        return REAL_VALUES if self.max - self.min > max(abs(self.min), abs(self.max)) * 1e-9 else 1


class Objective(Model):
    metric: MetricName
    """The MLflow metric that trials are compared by."""
    aggregate: Aggregate = "Last"
    """Which of its values, over all attempts of a trial: the one logged `Last` (default), `Min` or `Max`."""
    direction: Literal["Maximize", "Minimize"] = "Maximize"
    """Which way is better. Default `Maximize`."""
    goal: Number | None = None
    """The sweep ends when a trial succeeds with this value or a better one. Trials under way are stopped."""

    @property
    def sign(self) -> int:
        """A value times this is higher when it is better."""
        return 1 if self.direction == "Maximize" else -1


class EarlyStopping(Model):
    rule: Literal["Median", "Halving"]
    """`Median` stops a trial that is below the median of those that succeeded. `Halving` keeps the best third."""
    min_steps: Annotated[StrictInt, Field(ge=1, le=10**15)] = 1
    """No trial is stopped before it has logged the objective at this MLflow step. Default 1."""


_NEEDS_AN_END = "a Random or Bayesian sweep needs maxTrials"


class Sweep(Model):
    model_config = rules(
        ("!has(self.strategy) || self.strategy == 'Grid' || has(self.maxTrials)", _NEEDS_AN_END)
    )

    strategy: Literal["Grid", "Random", "Bayesian"] = "Grid"
    """`Grid` (default) tries every combination in order. `Random` draws trials; `Bayesian` learns from them."""
    parameters: Annotated[list[SweepParameter], Field(min_length=1, max_length=20), Keyed()]
    """What varies."""
    objective: Objective
    """What makes a trial the best. An edit picks again among the finished trials."""
    early_stopping: EarlyStopping | None = None
    """Stops trials whose objective lags behind the others' at the same step. Default: none is stopped."""
    max_trials: Annotated[StrictInt, Field(ge=1, le=MAX_TRIALS)] | None = None
    """How many trials to run; default: the whole grid. Raising it keeps the finished ones."""
    parallelism: Annotated[StrictInt, Field(ge=1, le=100)] = 1
    """How many trials run at once. Default 1."""
    max_failed_trials: Count | None = None
    """The sweep fails when more trials than this have failed. Default: no limit."""
    seed: StrictInt = 0
    """The same seed gives the same trials; with `Bayesian`, given the same results too. Default 0."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.strategy != "Grid" and self.max_trials is None:
            raise ValueError(_NEEDS_AN_END)
        continuous = next((each for each in self.parameters if not (each.values or each.spacing)), None)
        if self.strategy == "Grid" and continuous:
            raise ValueError(
                f"a Grid cannot step through the range of {continuous.name}; give values, a step or "
                "type: Integer, or use Random"
            )
        if self.max_trials is None and self.size > MAX_TRIALS:
            raise ValueError(
                f"the grid has {self.size} points, over the limit of {MAX_TRIALS}; set maxTrials"
            )
        if self.strategy == "Bayesian" and self.size > 2**_MAX_POINT_BITS:
            raise ValueError(
                f"the parameters have over 2^{_MAX_POINT_BITS} combinations; give the widest ranges a larger step"
            )
        return self

    @property
    def size(self) -> int:
        """How many different points there are to try."""
        return math.prod(parameter.size for parameter in self.parameters)


class ParametersFrom(Model):
    step: StepName
    """A sweep step, for its best trial's values; or a step that writes `parameters.json` to its output."""
