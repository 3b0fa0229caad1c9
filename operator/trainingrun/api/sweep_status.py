"""What the status says of a sweep."""

import base64
import math
import struct

from trainingrun.api.accounts import Seconds
from trainingrun.api.base import Obj, Record

WAITING, RUNNING, SUCCEEDED, FAILED, STOPPED = ".", "r", "s", "f", "x"

_FIRST_RELEASE = {"succeeded", "failed", "running", "best", "last_failure", "trials"}
# A score is a 32-bit float in Base85.
_SCORE_WIDTH = 5
_NO_SCORE = "....."
_LARGEST_SCORE = 3.4e38


class BestTrial(Record):
    run: str
    """The trial's TrainingRun."""
    trial: int
    """Its number, from 0."""
    parameters: dict[str, str] = {}
    """The values that it was given."""
    value: str
    """Its objective."""


class SweepStatus(Record):
    succeeded: int = 0
    """Trials that succeeded."""
    failed: int = 0
    """Trials that failed."""
    stopped: int = 0
    """Trials that were stopped early, at the goal or by hand. They are not failures."""
    running: int = 0
    """Trials under way."""
    best: BestTrial | None = None
    """The best so far."""
    last_failure: str | None = None
    """Why the latest failed trial failed."""
    trials: str = ""
    """A letter for each trial: `.` not started, `r` under way, `s` succeeded, `f` failed, `x` stopped."""
    points: str = ""
    """The values of a Bayesian sweep's trials, packed. Each trial's are here before it starts."""
    scores: str = ""
    """Their objectives, packed, from which the next values are chosen."""
    distinct_from: int | None = None
    """No trial from this number on repeats another. Above 0 only in a sweep that the first release began."""
    stopping: dict[str, str] = {}
    """By number, why each trial that is being stopped is."""
    logged: list[str] = []
    """While there is no best trial, some of the metrics that trials have logged."""
    counted: dict[str, int] = {}
    """By number, what the trials that are being resumed have already added to `gpuSeconds`."""
    counted_time: dict[str, Seconds] = {}
    """Likewise to `time`."""
    picking_from: int | None = None
    """Set while `best` is being picked again after an edit of the objective: the next trial to look at."""

    def score(self, index: int) -> float | None:
        text = self.scores[index * _SCORE_WIDTH : (index + 1) * _SCORE_WIDTH]
        if text in ("", _NO_SCORE):
            return None
        return float(struct.unpack(">f", base64.b85decode(text))[0])

    def scores_with(self, index: int, value: float) -> str:
        bounded = max(-_LARGEST_SCORE, min(value, _LARGEST_SCORE))
        text = _NO_SCORE if math.isnan(value) else base64.b85encode(struct.pack(">f", bounded)).decode()
        start = index * _SCORE_WIDTH
        return self.scores[:start].ljust(start, _NO_SCORE[0]) + text + self.scores[start + _SCORE_WIDTH :]

    def to_json(self) -> Obj:
        """With its counts, even at 0. What the first release stored is written as it was, for its receipt."""
        counts = _FIRST_RELEASE if self.distinct_from is None else _FIRST_RELEASE | {"stopped"}
        return super().to_json() | self.model_dump(mode="json", include=counts, exclude_none=True)
