"""One decision in the making: its inputs, and the plan so far."""

import re
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, TypeVar

from pydantic import ValidationError

from trainingrun.api.spec import Policy, Spec
from trainingrun.api.status import (
    Announced,
    Current,
    JobReference,
    Notification,
    Phase,
    Status,
    whole_seconds,
)
from trainingrun.engines import registry
from trainingrun.engines.protocol import Engine
from trainingrun.lifecycle.observed.job import Job
from trainingrun.lifecycle.observed.run import Run
from trainingrun.lifecycle.observed.state import LifecycleSettings, ObservedState
from trainingrun.lifecycle.plan import Action, AsyncTask, Event, Plan, Tracked
from trainingrun.lifecycle.rules import ConditionState, PhaseReport

T = TypeVar("T")

HISTORY = 10
MAX_MESSAGE = 1000
_CONTROL = re.compile(
    r"\x1b\[[0-9;?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(\x07|\x1b\\)|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]"
)


class NeedsLiveRead(Exception):
    """The decision rests on an absence, which a cache cannot prove."""


def printable(text: str) -> str:
    return _CONTROL.sub("", text)


def one_line(text: str, limit: int = MAX_MESSAGE) -> str:
    text = " ".join(printable(text).split())
    return text if len(text) <= limit else f"{text[: limit - 3]}..."


@dataclass
class ReconcileContext:
    run: Run
    observed: ObservedState
    settings: LifecycleSettings
    now: datetime
    status: Status
    actions: list[Action] = field(default_factory=list)
    tasks: list[AsyncTask[Any]] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    follow: Tracked | None = None
    wake_after: timedelta | None = None
    # The Tracked condition, if this reconcile learnt anything about it.
    tracked: ConditionState | None = None
    # The status that the decision began with: the stored one, or a receipt's.
    initial: Status = field(init=False)
    # Apart from `status` until the end, because rules replace that whole.
    outbox: list[Notification] = field(init=False)
    announced: Announced | None = field(init=False)

    def __post_init__(self) -> None:
        self.initial = self.status
        self.outbox, self.announced = list(self.run.status.notifications), self.status.announced

    @property
    def stamp(self) -> datetime:
        return whole_seconds(self.now)

    @property
    def current(self) -> Current:
        assert self.status.current is not None
        return self.status.current

    @property
    def job_ref(self) -> JobReference:
        assert self.status.job is not None
        return self.status.job

    @property
    def engine(self) -> Engine:
        """The latest attempt's, which an edit of the spec does not change."""
        return registry.for_kind(self.job_ref.kind)

    @property
    def attempt_jobs(self) -> list[Job]:
        """The latest attempt's, with those that its engine made."""
        jobs = (*self.observed.jobs, *self.observed.inner_jobs)
        return [job for job in jobs if job.attempt == self.status.attempt]

    @property
    def live(self) -> bool:
        return self.status.live_here

    @property
    def objects_created(self) -> bool:
        """Whether this process has created all of the latest attempt's objects."""
        creation = self.observed.creation
        return creation is not None and creation.attempt == self.status.attempt and creation.refused is None

    @property
    def first_uid(self) -> str:
        """Children are named and labelled after it, so that a restore from backup finds them."""
        return (*self.status.former_uids, self.run.uid)[0]

    @property
    def begun(self) -> bool:
        """Whether this decision begins an attempt."""
        return self.status.attempt != self.run.status.attempt

    @property
    def edited(self) -> bool:
        return self.status.observed_generation != self.run.generation

    @cached_property
    def policy(self) -> Policy:
        """The policy; while it is invalid, only what the manifest itself says about stopping."""
        if isinstance(policy := self.run.policy, Policy):
            return policy
        raw = self.run.raw_spec
        flags = {flag: raw.get(flag) is True for flag in ("suspend", "cancel")}
        try:
            return Policy.model_validate(flags | {"timeout": raw.get("timeout")})
        except ValidationError:
            return Policy.model_validate(flags)

    @property
    def spec(self) -> Spec | None:
        return self.run.spec if isinstance(self.run.spec, Spec) else None

    @property
    def new_revision(self) -> bool:
        return not self.status.trains(self.run.hashes.spec_hash)

    @property
    def new_runtime(self) -> bool:
        return self.run.hashes.runtime_hash != self.status.runtime_hash

    def set(self, **changes: Any) -> None:
        self.status = self.status.replace(**changes)

    def update_attempt(self, **changes: Any) -> None:
        self.set(current=self.current.replace(**changes))

    def set_phase(self, phase: Phase, reason: str, message: str) -> None:
        self.set(phase=str(phase), reason=str(reason), message=one_line(message))

    def report(self, report: PhaseReport) -> None:
        self.set_phase(report.phase, report.reason, report.message)

    def require_live_read(self) -> None:
        if not self.observed.fresh:
            raise NeedsLiveRead

    def ask(self, task: AsyncTask[T]) -> T | None:
        self.tasks.append(task)
        answer: T | None = self.observed.answers.get(task.key)
        return answer

    def wake_in(self, delay: timedelta) -> None:
        self.wake_after = min(delay, self.wake_after or delay)

    def passed(self, deadline: datetime) -> bool:
        """Whether the time has come. If not, the run is looked at again when it has."""
        if self.now < deadline:
            self.wake_in(deadline - self.now)
        return self.now >= deadline

    def plan(self) -> Plan:
        return Plan(
            status=self.status,
            actions=tuple(self.actions),
            tasks=tuple(self.tasks),
            events=tuple(self.events),
            follow=self.follow,
            wake_after=self.wake_after,
        )
