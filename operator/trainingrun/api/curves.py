"""A trial's objective over its steps, as early stopping compares it."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from trainingrun.api.sweep import Objective

_SIGNIFICANT_BITS = 6


def band(step: int) -> int:
    """Each step below 64 is a band of its own, and later ones share bands of at most 3% of their size."""
    dropped = max(step.bit_length() - _SIGNIFICANT_BITS, 0)
    return step >> dropped << dropped


@dataclass(frozen=True)
class Curve:
    """Only the first step of each band, so that a curve is short and trials that log alike keep the same steps."""

    steps: tuple[int, ...]
    # At each step, what the objective would be had the trial ended there, and the best that it has been.
    values: tuple[float, ...]
    bests: tuple[float, ...]
    # The highest step that it has logged.
    end: int

    @classmethod
    def of(cls, logged: Iterable[tuple[int, float]], objective: Objective) -> Self | None:
        """From (step, value) in the order of the steps."""
        kept: list[tuple[int, float, float]] = []
        value = best = math.nan
        end = 0
        for end, latest in logged:
            if objective.aggregate == "Last":
                value = latest
            else:
                value = _better(value, latest, 1 if objective.aggregate == "Max" else -1)
            best = _better(best, value, objective.sign)
            if not kept or band(end) != band(kept[-1][0]):
                kept.append((end, value, best))
        if not kept:
            return None
        steps, values, bests = zip(*kept, strict=True)
        return cls(steps, values, bests, end)

    def value_at(self, step: int) -> float | None:
        """The latest by then. None if it has not come that far, or began later."""
        position = bisect_right(self.steps, step) - 1
        return self.values[position] if position >= 0 and step <= self.end else None

    def first_from(self, step: int) -> int:
        """Its first step at or after one that it has reached."""
        return self.steps[bisect_left(self.steps, step)]


def _better(known: float, new: float, sign: int) -> float:
    return new if math.isnan(known) or sign * new > sign * known else known
