"""Everything outside a run that a decision about it may depend on."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from trainingrun.api.results import Reading
from trainingrun.expand.attempt import OperatorConfig
from trainingrun.lifecycle.observed.job import Job
from trainingrun.lifecycle.observed.pod import Pod
from trainingrun.lifecycle.observed.quota import Quota
from trainingrun.lifecycle.observed.run import Run
from trainingrun.lifecycle.observed.workload import Workload
from trainingrun.lifecycle.quota.turns import Claimant


@dataclass(frozen=True, slots=True)
class WarningEvent:
    """A Warning Event. For some causes it is the only sign."""

    subject_uid: str
    reason: str
    message: str
    time: datetime


@dataclass(frozen=True)
class Creation:
    """How this process's last try at creating an attempt's objects went."""

    attempt: int
    time: datetime
    # The HTTP status of a refusal; 0 if the API server gave no answer.
    refused: int | None = None
    message: str = ""


@dataclass(frozen=True)
class LifecycleSettings:
    config: OperatorConfig = field(default_factory=OperatorConfig)
    backoff: timedelta = timedelta(seconds=10)
    finish_grace: timedelta = timedelta(minutes=5)
    grow_after: timedelta = timedelta(minutes=2)
    silent_engine_after: timedelta = timedelta(minutes=5)
    force_delete_after: timedelta | None = None
    remote_give_up_after: timedelta = timedelta(minutes=5)
    # Whether a cluster, by name, is registered for a namespace.
    may_use: Callable[[str, str], bool] = lambda _cluster, _namespace: False
    # Whether the operator may call this MLflow address.
    may_call: Callable[[str], bool] = lambda _: True
    # The receivers of notifications that a namespace may use.
    receivers: Callable[[str], Collection[str]] = lambda _: ()


@dataclass(frozen=True)
class ObservedState:
    jobs: Sequence[Job] = ()
    # Those that an engine made for them.
    inner_jobs: Sequence[Job] = ()
    pods: Sequence[Pod] = ()
    # The job and the pods that look for room. They are not among the above.
    probes: Sequence[Job | Pod] = ()
    # The run, its jobs and its pods were read from the API server just now, not from a cache.
    fresh: bool = False
    warning_events: Sequence[WarningEvent] = ()
    # By their job's UID.
    workloads: Mapping[str, Workload] = field(default_factory=dict)
    # The namespace's ResourceQuotas, and the runs that claim room in them.
    quotas: Sequence[Quota] = ()
    claimants: Collection[Claimant] = ()
    creation: Creation | None = None
    # The kinds that the cluster serves, of jobs and of Kueue.
    kinds: frozenset[str] = frozenset()
    # The latest poll of MLflow, and for how long polls have shown nothing new.
    reading: Reading | None = None
    quiet: timedelta = timedelta()
    # By the task's key.
    answers: Mapping[str, Any] = field(default_factory=dict)
    # The names of the runs that this one owns.
    children: Collection[str] = ()
    # By name, why the API server last refused a child.
    refused_children: Mapping[str, str] = field(default_factory=dict)
    # Another run of the namespace, by name. Its next change reconciles this one again.
    neighbour: Callable[[str], Run | None] = lambda _: None
    # The jobs and pods that carry a UID in their label, whoever owns them. Their next change reconciles this run.
    labelled: Callable[[str], Sequence[Job | Pod]] = lambda _: ()
