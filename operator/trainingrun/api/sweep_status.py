"""What the status says of a sweep."""

from trainingrun.api.base import Record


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
    running: int = 0
    """Trials under way."""
    best: BestTrial | None = None
    """The best so far."""
    last_failure: str | None = None
    """Why the latest failed trial failed."""
    trials: str = ""
    """A letter for each trial: `.` not started, `r` under way, `s` succeeded, `f` failed."""
    counted: dict[str, int] = {}
    """By number, what the trials that are being resumed have already added to `gpuSeconds`."""
    picking_from: int | None = None
    """Set while `best` is being picked again after an edit of the objective: the next trial to look at."""
