"""The points that a sweep can try, numbered.

Each parameter is an axis with a finite number of values, so a point is one whole number. That is what a status
stores of a trial, and it makes "tried before" and "used up" exact. A stored number must always mean the same values.
"""

import base64
import math
from collections.abc import Callable, Container, Iterable, Sequence
from itertools import chain

from trainingrun.api.base import Obj, Parameter
from trainingrun.api.merge import tidy
from trainingrun.api.sweep import SweepParameter, exact


class Axis:
    """One parameter's values by position. A fraction, from 0 to 1, is a place on the parameter's scale."""

    def __init__(self, parameter: SweepParameter) -> None:
        self.name, self.size, self.choices = parameter.name, parameter.size, parameter.choices
        self._spacing, self._log = parameter.spacing, parameter.scale == "Log" and not self.choices
        self._low, self._high = parameter.min or 0.0, parameter.max or 0.0

    def value(self, position: int) -> Parameter:
        if self.choices:
            return self.choices[position]
        step = self._spacing
        number: float = tidy(
            float(exact(self._low) + position * step) if step else self._continuous(position)
        )
        return number

    def position(self, fraction: float) -> int:
        if self._log and self._spacing:
            low, high = self._log_ends()
            nearest = round((math.exp(low + (high - low) * fraction) - self._low) / self._spacing)
        else:
            nearest = int(fraction * self.size)
        return min(max(nearest, 0), self.size - 1)

    def fraction(self, position: int) -> float:
        if self._log and self._spacing:
            low, high = self._log_ends()
            return (math.log(self._low + position * self._spacing) - low) / (high - low)
        return (position + 0.5) / self.size

    def _log_ends(self) -> tuple[float, float]:
        """Half a step beyond each end, so that the ends get their share."""
        step = float(self._spacing or 0)
        below, above = max(self._low - step / 2, self._low / 2), self._low + (self.size - 0.5) * step
        return math.log(below), math.log(min(above, 1e308))

    def _continuous(self, position: int) -> float:
        """With no more digits than it takes to tell it from its neighbours."""
        if position in (0, self.size - 1):
            return self._high if position else self._low
        number = self.between(position / (self.size - 1))
        gap = number - self.between((position - 1) / (self.size - 1))
        return round(number, -math.floor(math.log10(gap))) if gap > 0 else number

    def between(self, fraction: float) -> float:
        if self._log:
            return math.exp(math.log(self._low) * (1 - fraction) + math.log(self._high) * fraction)
        return self._low * (1 - fraction) + self._high * fraction


class SearchSpace:
    """Points are numbered in a grid's order: the last parameter changes fastest."""

    def __init__(self, parameters: Sequence[SweepParameter]) -> None:
        self.axes = [Axis(parameter) for parameter in parameters]
        self.size = math.prod(axis.size for axis in self.axes)
        # Of a packed point, in Base64 digits.
        self._width = max(1, math.ceil((self.size - 1).bit_length() / 6))

    def point(self, positions: Iterable[int]) -> int:
        number = 0
        for axis, position in zip(self.axes, positions, strict=True):
            number = number * axis.size + position
        return number

    def positions(self, point: int) -> list[int]:
        found = []
        for axis in reversed(self.axes):
            point, position = divmod(point, axis.size)
            found.append(position)
        return found[::-1]

    def values(self, point: int) -> Obj:
        return {a.name: a.value(at) for a, at in zip(self.axes, self.positions(point), strict=True)}

    def draw(self, fraction_of: Callable[[str], float]) -> int:
        return self.point(axis.position(fraction_of(axis.name)) for axis in self.axes)

    def points_from(self, start: int) -> Iterable[int]:
        """Every point once."""
        return chain(range(start, self.size), range(start))

    def untried(self, wanted: Iterable[int], tried: Container[int]) -> int:
        """The first of `wanted` that is new, or else the next new point after the last. There must be one."""
        point = 0
        for point in wanted:
            if point not in tried:
                return point
        return next(each for each in self.points_from(point) if each not in tried)

    def pack(self, point: int) -> str:
        return base64.b64encode(point.to_bytes(3 * math.ceil(self._width / 4))).decode()[-self._width :]

    def count(self, packed: str) -> int:
        return len(packed) // self._width

    def unpack(self, packed: str, index: int) -> int:
        digits = packed[index * self._width : (index + 1) * self._width]
        return int.from_bytes(base64.b64decode("A" * (-self._width % 4) + digits))

    def unpack_all(self, packed: str) -> list[int]:
        return [self.unpack(packed, index) for index in range(self.count(packed))]
