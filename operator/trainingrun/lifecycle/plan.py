"""What a decision asks for.

The status is stored first, under the run's resourceVersion. Actions follow; each names its target, so
repeating one is safe. Tasks are slow calls that run in the background for as long as a plan lists
them, and whose answers come back in `ObservedState.answers`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Generic, Literal, TypeVar

from trainingrun.api.base import Obj
from trainingrun.api.curves import Curve
from trainingrun.api.hashes import digest
from trainingrun.api.mlflow import Register, Tracking
from trainingrun.api.promotion import Claim
from trainingrun.api.results import ExternalError, Reading, Trace
from trainingrun.api.status import LeaderPod, Notification, Output, Promotion, Status
from trainingrun.api.sweep import Objective, Sweep
from trainingrun.api.sweep_status import SweepStatus
from trainingrun.lifecycle.observed.job import Job
from trainingrun.lifecycle.observed.pod import Pod

T_co = TypeVar("T_co", covariant=True)


@dataclass(frozen=True)
class Create:
    attempt: int
    # The job first.
    objects: list[Obj]


@dataclass(frozen=True)
class CreateProbe:
    """A job of placeholder pods. If it is refused, there is no room."""

    job: Obj


@dataclass(frozen=True)
class DeleteJob:
    job: Job


@dataclass(frozen=True)
class DeletePod:
    pod: Pod
    force: bool = False


@dataclass(frozen=True)
class UnlabelPod:
    """Hide a stopping pod from an engine with the quirk `finds_pods_by`."""

    pod: Pod
    label: str


@dataclass(frozen=True)
class TouchJob:
    """Edit an annotation, for an engine with the quirk `retries_when_touched`."""

    job: Job


@dataclass(frozen=True)
class SuspendJob:
    """For an engine with the quirk `restarts_failed_jobs`."""

    job: Job


@dataclass(frozen=True)
class WriteReceipt:
    text: str


@dataclass(frozen=True)
class ApplyChild:
    body: Obj
    # The child that exists already, whose spec is to be replaced.
    uid: str | None


@dataclass(frozen=True)
class AdoptChild:
    """Become the owner of a child that was restored from a backup."""

    name: str
    uid: str


@dataclass(frozen=True)
class DeleteChild:
    name: str
    uid: str


@dataclass(frozen=True)
class SetFinalizer:
    present: bool


Action = (
    Create
    | CreateProbe
    | DeleteJob
    | DeletePod
    | UnlabelPod
    | TouchJob
    | SuspendJob
    | WriteReceipt
    | ApplyChild
    | AdoptChild
    | DeleteChild
    | SetFinalizer
)


@dataclass(frozen=True)
class Tracked:
    """Where an attempt's MLflow runs are."""

    tracking: Tracking
    uid: str
    attempt: int
    leader: str
    run_id: str | None = None
    leader_pod: LeaderPod | None = None
    # These find the revision's earlier attempts, some of which may be from before a restore.
    revision: int | None = None
    former_uids: tuple[str, ...] = ()


class AsyncTask(Generic[T_co]):
    @property
    def key(self) -> str:
        return repr(self)


@dataclass(frozen=True)
class OpenRun(AsyncTask[Reading]):
    of: Tracked
    name: str
    tags: dict[str, str]


@dataclass(frozen=True)
class OpenExperiment(AsyncTask[Reading]):
    tracking: Tracking


@dataclass(frozen=True)
class Collect(AsyncTask[Reading]):
    of: Tracked
    close_as: Literal["FINISHED", "FAILED", "KILLED"]
    # The metrics whose histories are read.
    judged: tuple[str, ...] = ()
    # To be noted in MLflow.
    output: Output | None = None
    stopped: str | None = None


@dataclass(frozen=True)
class FollowCurves(AsyncTask[Mapping[str, Curve] | ExternalError]):
    """Keep reading these trials' objective from MLflow. The answer is by their names."""

    tracking: Tracking
    parent_uid: str
    objective: Objective
    running: tuple[str, ...]
    ended: tuple[str, ...]


@dataclass(frozen=True)
class SuggestPoints(AsyncTask[tuple[int, ...] | ExternalError]):
    """For a Bayesian sweep's next trials; `count` of them, or as many as an earlier request asked for."""

    sweep: Sweep
    status: SweepStatus
    count: int

    @property
    def key(self) -> str:
        """Not of the results, or trials that end in quick succession would keep the next from starting."""
        return f"SuggestPoints({digest([self.sweep.to_json(), self.status.points])})"


@dataclass(frozen=True)
class FindTrace(AsyncTask[Trace | Literal[False] | ExternalError]):
    """Of a TrainingRun that has been deleted. False if MLflow has none."""

    tracking: Tracking
    name: str


@dataclass(frozen=True)
class RegisterModel(AsyncTask[str | ExternalError]):
    of: Tracked
    wanted: Register
    revision_key: str
    output: Output | None
    scores: dict[str, str]
    # Not in the key: for a pipeline or a sweep it is the time of asking.
    trained: datetime = field(repr=False)
    # The server that holds the output.
    endpoint: str | None = None


@dataclass(frozen=True)
class Promote(AsyncTask[Promotion | ExternalError]):
    tracking: Tracking
    claim: Claim


@dataclass(frozen=True)
class ReadLog(AsyncTask[str]):
    """The end of a container's log with secrets masked; empty if it cannot be had."""

    pod: str
    uid: str
    container: str


@dataclass(frozen=True)
class AwaitCheckpoint(AsyncTask[bool]):
    """Whether the agent in this container has just stored a checkpoint. Asked again at every poll."""

    pod: str
    container: str


STACKS_PATIENCE = timedelta(seconds=30)


@dataclass(frozen=True)
class TakeStacks(AsyncTask[dict[str, str]]):
    """These logs by pod UID, once the `equipped` pods have printed their stacks or had STACKS_PATIENCE to."""

    logs: tuple[ReadLog, ...]
    equipped: tuple[str, ...]


@dataclass(frozen=True)
class HandOver(AsyncTask[Status | ExternalError]):
    """Keep a run on another cluster as wanted, and keep reading its status."""

    cluster: str
    name: str
    # None leaves the spec there as it is.
    spec: Obj | None
    labels: dict[str, str]
    annotations: dict[str, str]
    # The receipt to give it, if it has to be created although it has finished.
    finished: Status | None
    # With no spec: `cancel` or `suspend`, to set there.
    stop: str | None = None

    @property
    def key(self) -> str:
        return repr((self.cluster, self.name, self.spec, self.stop))


@dataclass(frozen=True)
class Withdraw(AsyncTask[ExternalError | Literal[True]]):
    cluster: str
    name: str


@dataclass(frozen=True)
class Undeliverable:
    """A refusal that trying again would not change."""

    message: str


@dataclass(frozen=True)
class Notify(AsyncTask[Literal[True] | Undeliverable | ExternalError]):
    run: str
    notification: Notification

    @property
    def key(self) -> str:
        return f"Notify({self.notification.receiver}, {self.notification.id})"


@dataclass(frozen=True)
class Event:
    type: Literal["Normal", "Warning"]
    reason: str
    message: str


@dataclass(frozen=True)
class Plan:
    status: Status
    actions: tuple[Action, ...] = ()
    tasks: tuple[AsyncTask[object], ...] = ()
    events: tuple[Event, ...] = ()
    follow: Tracked | None = None
    wake_after: timedelta | None = None
    # Nothing was decided: read the run, its jobs and its pods afresh, and ask again.
    needs_live_read: bool = False
