"""What the MLflow layer hands to the lifecycle."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from trainingrun.api.base import scalar_text
from trainingrun.api.status import Output

# MLflow logs these from a thread of its own, also while the script hangs.
SYSTEM_METRICS = "system/"


def metric_text(value: float) -> str:
    """Exact, so that gates can be judged again from the status alone."""
    if math.isfinite(value):
        return scalar_text(value) if abs(value) < 1e16 else repr(value)
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


@dataclass(frozen=True)
class MetricValues:
    """What a metric's history holds, over all attempts of a revision."""

    # By the time at which it was logged, whatever its step.
    last: float
    # NaN only if every value is. None if the history was too long to read, and `last` is then of the part read.
    min: float | None
    max: float | None
    # The attempt that logged `last`.
    attempt: int


@dataclass(frozen=True)
class Trace:
    """A TrainingRun's last attempt, as the tags of its MLflow runs have it."""

    uid: str
    attempt: int
    revision: int | None
    leader: str
    output: Output | None


@dataclass(frozen=True)
class Results:
    """One attempt's MLflow runs, merged by key."""

    run_id: str
    experiment_id: str
    url: str
    artifact_uri: str
    metrics: Mapping[str, float] = field(default_factory=dict)
    params: Mapping[str, str] = field(default_factory=dict)
    # Changes whenever any metric is logged, even one that repeats its value.
    progress: str = ""
    # Of the metrics that were asked for by name, those that exist.
    judged: Mapping[str, MetricValues] = field(default_factory=dict)
    # When the main run began, in whole seconds.
    opened: datetime | None = None


@dataclass(frozen=True)
class ExternalError:
    """Why MLflow gave no answer. The message names the cause and the fix, and holds no secret."""

    reason: str
    message: str
    # Waiting will not help: somebody has to change the spec or the server.
    permanent: bool = False


@dataclass(frozen=True)
class Reading:
    """One look at MLflow. With neither field set, the server answered and has no such run."""

    results: Results | None = None
    problem: ExternalError | None = None
