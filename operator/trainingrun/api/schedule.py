"""The spec and the status of a TrainingSchedule."""

from datetime import timedelta
from enum import StrEnum
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, AwareDatetime, Field, StrictBool, StrictInt

from trainingrun.api.base import Duration, Keyed, Model, Record, Schemaless, duration
from trainingrun.api.cron import Cron, five_fields, time_zone
from trainingrun.api.names import GROUP
from trainingrun.api.status import Condition, FieldWarning

_SHORTEST_DEADLINE = timedelta(seconds=10)


def _is_cron(text: str) -> str:
    five_fields(text)
    return text


def _is_zone(name: str) -> str:
    time_zone(name)
    return name


def _can_be_met(deadline: str) -> str:
    if duration(deadline) < _SHORTEST_DEADLINE:
        raise ValueError(f"is too short to be met; give {_SHORTEST_DEADLINE.seconds}s or more")
    return deadline


def _own_keys(entries: dict[str, str]) -> dict[str, str]:
    if ours := next((key for key in entries if key.startswith(f"{GROUP}/")), None):
        raise ValueError(f"{ours} is set by the operator; remove it")
    return entries


_Entries = Annotated[dict[str, str], Field(max_length=64), AfterValidator(_own_keys)]
_Kept = Annotated[StrictInt, Field(ge=0, le=1000)]


class TemplateMetadata(Model):
    labels: _Entries = {}
    """Labels for every run. Those of the schedule itself are never copied."""
    annotations: _Entries = {}
    """Annotations for every run."""


class RunTemplate(Model):
    metadata: TemplateMetadata = TemplateMetadata()
    """What each run's metadata holds, besides its name."""
    # It is read with the namespace's defaults, as any run's is. The CRD has its whole schema.
    spec: Schemaless
    """A TrainingRun's spec."""


class Keep(Model):
    succeeded: _Kept = 3
    """Runs that succeeded. Default 3."""
    failed: _Kept = 1
    """Runs that failed or were cancelled. Default 1."""


class ScheduleSpec(Model):
    """When to start a run, and which."""

    schedule: Annotated[str, Field(min_length=1, max_length=256), AfterValidator(_is_cron)]
    """A cron expression of five fields, like `0 2 * * *`; or `@hourly`, `@daily`, `@weekly`, `@monthly`, `@yearly`."""
    time_zone: Annotated[str, Field(min_length=1, max_length=64), AfterValidator(_is_zone)] = "UTC"
    """An IANA name, like `Europe/Paris`. Default `UTC`."""
    concurrency_policy: Literal["Forbid", "Replace", "Allow"] = "Forbid"
    """If an earlier run has not ended: `Forbid` (default) waits for it, `Replace` cancels it, `Allow` runs both."""
    starting_deadline: Annotated[Duration, AfterValidator(_can_be_met)] | None = None
    """How late a run may start; 10s at least. Default: until the next time is due."""
    suspend: StrictBool = False
    """Skips every time until this is false again. Runs that have started go on."""
    keep: Keep = Keep()
    """How many ended runs to keep. The newest run stays in any case, and so does the last to take an alias."""
    template: RunTemplate
    """The run to start. An edit applies to later runs only."""

    @cached_property
    def cron(self) -> Cron:
        return Cron(five_fields(self.schedule), time_zone(self.time_zone))


class ScheduleReason(StrEnum):
    SCHEDULED = "Scheduled"
    STARTING = "Starting"
    WAITING_FOR_RUN = "WaitingForRun"
    RUN_REFUSED = "RunRefused"
    SUSPENDED = "Suspended"
    INVALID_SPEC = "InvalidSpec"


class ScheduleStatus(Record):
    """What the operator has started, and will start."""

    reason: str | None = None
    """`Scheduled`, `Starting`, `WaitingForRun`, `RunRefused`, `Suspended` or `InvalidSpec`."""
    message: str | None = None
    """The schedule in words; or the cause and the fix."""
    observed_generation: int = -1
    """The generation that this status speaks of."""
    next_time: AwareDatetime | None = None
    """The next time to come."""
    pending_time: AwareDatetime | None = None
    """A time that has come, and has no run yet."""
    last_time: AwareDatetime | None = None
    """The latest time that got a run. Firing by hand does not move it."""
    last_missed_time: AwareDatetime | None = None
    """The latest time that got none, because of its deadline or because a later one came."""
    last_run: str | None = None
    """The newest run."""
    last_result: str | None = None
    """`Succeeded`, or the reason for which that run failed. Unset until it ends."""
    last_successful_time: AwareDatetime | None = None
    """When a run last succeeded."""
    active: int = 0
    """How many runs have not ended."""
    warnings: list[FieldWarning] = []
    """What is allowed but probably not meant; 10 at most."""
    conditions: Annotated[list[Condition], Keyed("type"), Field(max_length=16)] = []
    """`Ready`, `Reconciling`, `Stalled` and `Suspended`, for `kubectl wait`, Helm, Flux and Argo CD."""

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"active": self.active}
