"""What runs hold and have used, up to this moment. It is all worked out from their statuses."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from trainingrun.api import names
from trainingrun.api.accounts import ACCOUNTS, Seconds, Time
from trainingrun.api.base import Obj
from trainingrun.api.status import Phase
from trainingrun.api.sweep_status import RUNNING
from trainingrun.client.runs import RunView
from trainingrun.expand.children import child_name

# By the namespace and the first UID of their parent.
_Children = Mapping[tuple[str, str], Sequence[RunView]]


@dataclass(frozen=True)
class Usage:
    gpus: int = 0
    gpus_wanted: int = 0
    gpu_seconds: int = 0
    time: Seconds = field(default_factory=Seconds)

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.gpus + other.gpus,
            self.gpus_wanted + other.gpus_wanted,
            self.gpu_seconds + other.gpu_seconds,
            self.time.plus(other.time),
        )

    def to_json(self) -> Obj:
        goodput = self.time.goodput
        return {
            "gpus": self.gpus,
            "gpusWanted": self.gpus_wanted,
            "gpuSeconds": self.gpu_seconds,
            "goodput": None if goodput is None else round(goodput, 4),
            "time": {account: getattr(self.time, account) for account in ACCOUNTS},
        }


@dataclass(frozen=True)
class RunUsage:
    namespace: str
    run: RunView
    usage: Usage

    def to_json(self) -> Obj:
        status = self.run.status
        facts = {"name": self.run.name, "phase": status.phase, "reason": status.reason}
        return facts | self.usage.to_json()


@dataclass(frozen=True)
class NamespaceUsage:
    name: str
    runs: Sequence[RunUsage]
    usage: Usage

    def to_json(self) -> Obj:
        return {"namespace": self.name} | self.usage.to_json() | {"runs": [r.to_json() for r in self.runs]}


def usage_of(run: RunView, now: datetime) -> Usage:
    """For a pipeline or a sweep, `with_children` must have read its children."""
    return _usage(run, _by_parent(run.children), now)


def usage_by_namespace(runs: Sequence[RunView], now: datetime) -> list[NamespaceUsage]:
    """The largest first. Steps and trials are part of their parent, unless that is gone."""
    children, identities = _by_parent(runs), set(map(_identity, runs))
    found: dict[str, list[RunUsage]] = defaultdict(list)
    for run in runs:
        if _parent(run) not in identities:
            namespace = _identity(run)[0]
            found[namespace].append(RunUsage(namespace, run, _usage(run, children, now)))
    namespaces = (
        NamespaceUsage(name, sorted(own, key=rank), sum((each.usage for each in own), Usage()))
        for name, own in found.items()
    )
    return sorted(namespaces, key=lambda each: (_size(each.usage), each.name))


def rank(each: RunUsage) -> tuple[object, ...]:
    """Unfinished runs first, and the largest of each."""
    return each.run.status.finished, _size(each.usage), each.namespace, each.run.name


def _size(usage: Usage) -> tuple[int, ...]:
    return -usage.gpus, -usage.gpus_wanted, -usage.gpu_seconds, -usage.time.total


def _identity(run: RunView) -> tuple[str, str]:
    """Without parsing the status, which for most children is never needed."""
    former = (run.body.get("status") or {}).get("formerUids") or [run.uid]
    return run.body["metadata"].get("namespace", ""), former[0]


def _parent(run: RunView) -> tuple[str, str]:
    return _identity(run)[0], run.body["metadata"].get("labels", {}).get(names.LABEL_PARENT_UID, "")


def _by_parent(runs: Iterable[RunView]) -> _Children:
    children = defaultdict(list)
    for run in runs:
        children[_parent(run)].append(run)
    return children


def _usage(run: RunView, children: _Children, now: datetime) -> Usage:
    status, live = run.status, run.status.live_gpu_time
    gpu_seconds, time = status.gpu_seconds, _seconds(status.time or Time(), now)
    if live:
        gpu_seconds += live.seconds + status.gpus * max(int((now - live.since).total_seconds()), 0)
    if not status.composition:
        return Usage(status.gpus, status.gpus_wanted, gpu_seconds, time)

    gpus = wanted = 0
    uncounted = dict(_under_way(run))
    for child in children.get(_identity(run), ()):
        # One that is left from before an edit may still hold GPUs.
        if child.name in uncounted or not _finished(child):
            own = _usage(child, children, now)
            gpus, wanted = gpus + own.gpus, wanted + own.gpus_wanted
            # Until the operator has seen a new spec, a finished child's status is of its last execution.
            if (counted := uncounted.get(child.name)) and (child.observed or not _finished(child)):
                gpu_seconds += max(own.gpu_seconds - counted.gpu_seconds, 0)
                time = time.plus(own.time, less=counted.time)
    return Usage(gpus, wanted, gpu_seconds, time)


def _seconds(stored: Time, now: datetime) -> Seconds:
    seconds = Seconds().plus(stored.at(now))
    # When the first pod started is stored only as the run moves on. Until then it must not lower a sum's goodput.
    first_start = stored.activity == "starting" and stored.starting == stored.before_pods
    return seconds.replace(before_pods=seconds.starting) if first_start else seconds


def _finished(run: RunView) -> bool:
    return (run.body.get("status") or {}).get("phase") in (Phase.SUCCEEDED, Phase.FAILED)


def _under_way(parent: RunView) -> Iterator[tuple[str, Usage]]:
    """The children that the parent has yet to add, each with what it has added of it before."""
    status, sweep = parent.status, parent.status.sweep
    for step in status.steps:
        if step.run and step.phase not in (Phase.SUCCEEDED, Phase.FAILED):
            yield step.run, Usage(gpu_seconds=step.gpu_seconds, time=step.time or Seconds())
    if sweep:
        for key in (str(index) for index, letter in enumerate(sweep.trials) if letter == RUNNING):
            name = child_name(parent.name, _identity(parent)[1], f"{status.revision}-{key}")
            time = sweep.counted_time.get(key, Seconds())
            yield name, Usage(gpu_seconds=sweep.counted.get(key, 0), time=time)
