"""Reads a map field by field, and remembers what nobody asked for."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from trainingrun.api.base import Obj, scalar_text
from trainingrun.api.errors import Path
from trainingrun.convert.source import SourceJob, as_count, as_map, refusal


class Fields:
    """Each getter takes its field away, and raises InvalidSpec for a value of the wrong type."""

    def __init__(self, value: Any, path: Path) -> None:
        self.rest = dict(as_map(value, path))
        self.path = path
        self._opened: list[Fields] = []

    def __contains__(self, key: str) -> bool:
        return key in self.rest

    def at(self, key: str) -> Path:
        return (*self.path, key)

    def take(self, key: str, default: Any = None) -> Any:
        return self.rest.pop(key, default)

    def take_all(self) -> Obj:
        taken, self.rest = self.rest, {}
        return taken

    def discard(self) -> None:
        """For a map whose loss has been reported as a whole."""
        self.rest, self._opened = {}, []

    def map(self, key: str) -> Fields:
        self._opened.append(Fields(self.take(key, {}), self.at(key)))
        return self._opened[-1]

    def items(self, key: str) -> list[Any]:
        if not isinstance(items := self.take(key, []), list):
            raise refusal(self.at(key), "must be a list")
        return items

    def maps(self, key: str) -> list[Fields]:
        opened = [Fields(item, (*self.at(key), position)) for position, item in enumerate(self.items(key))]
        self._opened += opened
        return opened

    def text(self, key: str, default: str | None = None) -> str:
        """With no default, the field is required."""
        if (value := self.take(key, default)) is None:
            raise refusal(self.at(key), "is required; add it")
        if not isinstance(value, str | int | float):
            raise refusal(self.at(key), "must be text")
        return scalar_text(value)

    def count(self, key: str) -> int | None:
        return as_count(self.take(key), self.at(key)) if key in self else None

    def report(self, job: SourceJob, reasons: Mapping[str, str]) -> None:
        """Notes what is left here, and in every map that was opened from here."""
        for path in self._left():
            reason = reasons.get(str(path[-1]), "a TrainingRun has nothing like it")
            job.note(path, f"was left out: {reason}")

    def _left(self) -> Iterator[Path]:
        for key, value in self.rest.items():
            if value is not False and value not in ("", [], {}):
                yield self.at(key)
        for opened in self._opened:
            yield from opened._left()
