"""What the rest of the operator may ask of an engine."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from trainingrun.api.base import Obj
from trainingrun.api.errors import FieldError
from trainingrun.api.spec import Framework
from trainingrun.expand.attempt import Attempt


@dataclass(frozen=True)
class JobKind:
    api_version: str
    name: str
    plural: str

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def body(self, metadata: Obj, spec: Obj) -> Obj:
        return {"apiVersion": self.api_version, "kind": self.name, "metadata": metadata, "spec": spec}


@dataclass(frozen=True)
class Quirks:
    """Habits of an engine's controller that the lifecycle has to allow for."""

    # It makes a deleted pod again, until it has seen the job end.
    replaces_lost_pods: bool = False
    # It can make two pods for one index, and later deletes either.
    may_duplicate_pods: bool = False
    # An attempt can take several jobs, each of which reports its `completions`.
    may_use_several_jobs: bool = False
    # It retries a refused pod ever more slowly, but at once when the job is edited.
    retries_when_touched: bool = False
    # Its pods belong to Jobs that it makes. It makes a deleted one again, and deletes the others when one fails.
    makes_jobs: bool = False
    # A failed job starts again if what the controller made for it is deleted, unless it is suspended.
    restarts_failed_jobs: bool = False
    # A job that is deleted in the foreground starts its pods once more.
    restarts_deleted_jobs: bool = False
    # The label by which it finds its pods, if it would take one that a queue is still stopping for a new one.
    finds_pods_by: str | None = None


@dataclass(frozen=True, slots=True)
class JobState:
    """What a job says of itself."""

    suspended: bool = False
    # The engine will create no more pods for it.
    finished: bool = False
    # The engine has counted a failure. That is never believed, only looked into.
    failure: str | None = None
    # The indexes whose pods it has seen end, as in "0,2-4", if it tells.
    ended: str = ""
    # How many pods it is to run, if it tells.
    completions: int = 0

    def ended_indexes(self) -> set[str]:
        spans = (span.split("-") for span in self.ended.split(",") if span)
        return {str(index) for span in spans for index in range(int(span[0]), int(span[-1]) + 1)}


class Engine(Protocol):
    # As `spec.engine` spells it.
    name: str
    # What makes its pods, in words that fit "Check that ... runs".
    controller: str
    # Whether every cluster has it. Otherwise its kinds are CRDs, which can come and go.
    built_in: bool
    # The kind of job that it makes for each framework.
    kinds: Mapping[Framework, JobKind]
    # What the operator must be allowed to do with those kinds.
    verbs: Sequence[str]
    # An object of the job's name that must exist before the job and until it is gone, and so cannot belong to it.
    prerequisite: JobKind | None = None
    # Kinds besides Services and ConfigMaps that it renders, which go with the job.
    also_creates: Sequence[JobKind] = ()
    # What it calls the main container of a pod.
    trainer_containers: Sequence[str]
    quirks: Quirks

    def render(self, attempt: Attempt) -> list[Obj]:
        """The job named `attempt.job_name` first, then what else it needs. Raises InvalidSpec."""

    def leader(self, attempt: Attempt) -> str:
        """The pod whose success is the attempt's, as its role and index: `master-0`."""

    def warnings(self, attempt: Attempt) -> Iterable[FieldError]:
        """What will probably go wrong on this engine alone."""

    def outdated(self, refusal: str) -> str | None:
        """The version that is needed, if the API server's words show that the installed one is older."""
        return None

    def read_job(self, body: Obj) -> JobState: ...

    def pod_index(self, metadata: Obj) -> str | None:
        """A pod's index in its role or job. None for a pod of another engine."""


def read_conditions(body: Obj) -> JobState:
    """The part of a job's state that the usual condition types tell."""
    conditions = (body.get("status") or {}).get("conditions") or []
    true = {each["type"]: each.get("message", "") for each in conditions if each["status"] == "True"}
    return JobState(
        finished=bool(true.keys() & {"Succeeded", "Complete", "Failed"}),
        failure=(true["Failed"] or "it failed") if "Failed" in true else None,
    )
