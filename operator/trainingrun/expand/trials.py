"""A sweep's trials: how many there are, and the values of each.

Those of a Grid or a Random sweep follow from the spec and the trial's number, so more can be added later.
A Bayesian sweep's depend on results, so its status stores them.
"""

import math
from collections.abc import Container
from functools import lru_cache
from itertools import chain

from trainingrun.api.base import Obj, Parameter
from trainingrun.api.hashes import digest
from trainingrun.api.merge import tidy
from trainingrun.api.sweep import MAX_TRIALS, Sweep, SweepParameter
from trainingrun.api.sweep_status import SweepStatus
from trainingrun.expand.search_space import Axis, SearchSpace

# A Bayesian sweep draws this many trials at random, to have something to learn from.
STARTUP_TRIALS = 10
_REDRAWS = 8


def trial_count(sweep: Sweep, status: SweepStatus) -> int:
    """`maxTrials`, or fewer if the points run out first."""
    limit, kept = sweep.max_trials or MAX_TRIALS, first_release_trials(status)
    if not kept:
        return min(limit, sweep.size)
    if sweep.strategy == "Grid":
        return min(limit, math.prod(len(each.values or ()) for each in sweep.parameters))
    return (
        limit
        if limit <= max(sweep.size, kept)
        else min(limit, max(kept, sweep.size + _draws(sweep, kept).repeats()))
    )


def first_release_trials(status: SweepStatus) -> int:
    """How many trials that release planned. They keep their values, repeats included."""
    return len(status.trials) if status.distinct_from is None else status.distinct_from


def trial_parameters(sweep: Sweep, status: SweepStatus, index: int) -> Obj:
    """Of a Bayesian sweep, only for a trial whose point is stored."""
    kept = first_release_trials(status)
    if sweep.strategy == "Random":
        return _draws(sweep, kept).values(index)
    if kept and sweep.strategy == "Grid":
        return _first_release_grid(sweep, index)
    space = SearchSpace(sweep.parameters)
    return space.values(index if sweep.strategy == "Grid" else space.unpack(status.points, index))


def random_point(space: SearchSpace, seed: int, index: int, tried: Container[int]) -> int:
    def draw(again: int) -> int:
        return space.draw(lambda name: _uniform(seed, index, name, again))

    return space.untried(map(draw, range(_REDRAWS)), tried)


def foreseeable(sweep: Sweep, most: int = MAX_TRIALS) -> list[Obj]:
    """The values of a new sweep's trials, as far as no result decides them."""
    count = min(most, trial_count(sweep, SweepStatus()))
    if sweep.strategy != "Bayesian":
        return [trial_parameters(sweep, SweepStatus(), index) for index in range(count)]
    space, points = SearchSpace(sweep.parameters), list[int]()
    for index in range(min(count, STARTUP_TRIALS)):
        points.append(random_point(space, sweep.seed, index, points))
    return [space.values(point) for point in points]


def _uniform(seed: int, index: int, name: str, again: int) -> float:
    """From a hash, because `random` does not promise the same numbers in every Python."""
    return int(digest([seed, index, name, again] if again else [seed, index, name], 13), 16) / 16**13


def _first_release_grid(sweep: Sweep, index: int) -> Obj:
    chosen = {}
    for parameter in reversed(sweep.parameters):
        values = parameter.values or []
        index, position = divmod(index, len(values))
        chosen[parameter.name] = values[position]
    return chosen


class _Draws:
    """A Random sweep's trials. Whether one is drawn again depends on all before it, so that is remembered."""

    def __init__(self, sweep: Sweep, kept: int) -> None:
        self._sweep, self._kept, self._space = sweep, kept, SearchSpace(sweep.parameters)
        self._seen: set[str] = set()
        # For each trial, how often it was drawn again; or, past _REDRAWS, that plus its point.
        self._choices: list[int] = []

    def values(self, index: int) -> Obj:
        while len(self._choices) <= index:
            self._choose(len(self._choices))
        return self._candidate(index, self._choices[index])

    def repeats(self) -> int:
        return self._kept - len({self._key(index, 0) for index in range(self._kept)})

    def _choose(self, index: int) -> None:
        start = self._space.draw(lambda name: _uniform(self._sweep.seed, index, name, _REDRAWS))
        for choice in chain(range(_REDRAWS), (_REDRAWS + each for each in self._space.points_from(start))):
            if (key := self._key(index, choice)) not in self._seen or index < self._kept:
                break
        self._seen.add(key)
        self._choices.append(choice)

    def _key(self, index: int, choice: int) -> str:
        return digest(tidy(self._candidate(index, choice)))

    def _candidate(self, index: int, choice: int) -> Obj:
        if choice >= _REDRAWS:
            return self._space.values(choice - _REDRAWS)
        return {
            axis.name: _draw(parameter, axis, _uniform(self._sweep.seed, index, axis.name, choice))
            for parameter, axis in zip(self._sweep.parameters, self._space.axes, strict=True)
        }


def _draws(sweep: Sweep, kept: int) -> _Draws:
    return _remembered(sweep.model_dump_json(exclude_none=True), kept)


@lru_cache(maxsize=64)
def _remembered(sweep: str, kept: int) -> _Draws:
    return _Draws(Sweep.model_validate_json(sweep), kept)


def _draw(parameter: SweepParameter, axis: Axis, uniform: float) -> Parameter:
    """For listed values and continuous ranges, as the first release drew them."""
    if parameter.values:
        return parameter.values[int(uniform * len(parameter.values))]
    if parameter.spacing:
        return axis.value(axis.position(uniform))
    low, high, value = parameter.min or 0.0, parameter.max or 0.0, axis.between(uniform)
    return min(max(float(f"{value:.4g}"), low), high) if high - low > abs(high) / 100 else value
