"""Reads every rank's log, from pods, from storage, or from what status kept of a failure."""

import re
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from trainingrun.api import names
from trainingrun.api.status import Failure
from trainingrun.client.cluster import Connection
from trainingrun.client.errors import ClusterError
from trainingrun.client.follow import follow
from trainingrun.client.pods.ranks import PodView, get_pods, has_rank
from trainingrun.client.runs import RunView, with_children
from trainingrun.client.storage.stored_logs import StoredLog, StoredLogs
from trainingrun.engines import registry
from trainingrun.errors import TrainingRunError

MAX_STREAMS = 200
MAX_LINE_BYTES = 2**16

_STAMPED = re.compile(r"(\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[-+][\d:]{5})) (.*)", re.DOTALL)


@dataclass(frozen=True)
class LogOptions:
    follow: bool = False
    ranks: tuple[str, ...] = ()
    container: str | None = None
    all_containers: bool = False
    tail: int | None = None
    timestamps: bool = False
    attempt: int | None = None
    stored: bool = False


class LogLine(NamedTuple):
    # Such as train/worker-1#2: the step, the replica and, after the first, the attempt.
    label: str
    # As the container wrote it, control codes included.
    text: str
    timestamp: str | None = None


class LogSink(Protocol):
    """Receives what is read. While following, `line` is called from several threads, one at a time."""

    def line(self, line: LogLine) -> None: ...

    def notice(self, text: str) -> None:
        """Says where the next lines come from, or what the run is doing."""

    def empty(self, why: str) -> None: ...

    def outage(self, error: ClusterError) -> None: ...


def read_logs(cluster: Connection, run: RunView, options: LogOptions, sink: LogSink) -> RunView:
    """Returns the run as it was last seen."""
    run = with_children(cluster, run)
    _check_attempt(run, options.attempt)
    pods = [] if options.stored else get_pods(cluster, run)
    pods = [pod for pod in pods if options.attempt in (None, pod.attempt)]
    logs = _LogReader(cluster, run, options, sink)
    stored = logs.find_stored(run, pods)
    _check(run, options, pods, stored)
    logs.emit_stored(stored)
    # A claim is read through a pod, which must not keep it from the next attempt while this follows.
    del stored
    logs.emit_from_status(run, pods)
    if options.follow:
        state = None
        for run, pods in follow(cluster, run, sink.outage):  # noqa: B020
            logs.run = run
            logs.emit_from_status(run, pods)
            if (
                run.observed
                and state != (state := (run.status.reason, run.status.attempt))
                and not run.settled
            ):
                sink.notice(f"{run.status.reason}: {run.explanation}")
            logs.start(pods)
        logs.finish()
    # After following, this reads only what a container wrote in its last moments.
    for source in logs.sources(pods):
        logs.copy(source, follow=False)
    if options.follow:
        sink.notice(f"{run.status.reason}: {run.explanation}")
    elif not logs.found_any and not logs.elsewhere:
        had_pods = any(each.status.job for each in (run, *run.children))
        gone = "Its pods have been deleted." if run.settled and had_pods and not pods else run.explanation
        if options.stored or options.attempt not in (None, run.status.attempt):
            gone = (
                "None is in storage."
                if run.status.output
                else "Without `storage`, only a failure's end is kept."
            )
        sink.empty(f"{run.name} has no log to show. {gone}")
    return run


def _check_attempt(run: RunView, attempt: int | None) -> None:
    if attempt is None:
        return
    if run.children:
        some = ", ".join(child.name for child in run.children[:10])
        raise TrainingRunError(
            f"each step or trial counts its own attempts. Name one in place of {run.name}: {some}"
        )
    if not 1 <= attempt <= run.status.attempt:
        raise TrainingRunError(f"no attempt {attempt}: {run.name} has had {run.status.attempt}")


def _check(
    run: RunView, options: LogOptions, pods: list[PodView], stored: list[tuple[RunView, StoredLog]]
) -> None:
    known_ranks = [(_owner(run, pod), pod.replica) for pod in pods] + [
        (r, log.name.replica) for r, log in stored
    ]
    if known_ranks and not options.follow and not any(_has_rank(options, *each) for each in known_ranks):
        raise TrainingRunError(
            f"no such rank. There are: {', '.join(dict.fromkeys(name for _, name in known_ranks))}"
        )
    specs = [pod.body["spec"] for pod in pods]
    known = {
        each["name"]: None
        for spec in specs
        for each in (*spec.get("initContainers", []), *spec["containers"])
    }
    if pods and options.container not in (None, "trainer", *known):
        raise TrainingRunError(f"no container {options.container!r}. There are: {', '.join(known)}")


def _has_rank(options: LogOptions, run: RunView, replica: str) -> bool:
    return not options.ranks or any(has_rank(run, replica, rank) for rank in options.ranks)


def _owner(run: RunView, pod: PodView) -> RunView:
    return next((child for child in run.children if child.part == pod.part), run)


def _label(part: str, replica: str, attempt: int, container: str | None) -> str:
    return (
        (f"{part}/" if part else "")
        + replica
        + (f"#{attempt}" if attempt > 1 else "")
        + (f" {container}" if container else "")
    )


def _failure(run: RunView, attempt: int | None) -> Failure | None:
    status = run.status
    if attempt is None:
        return status.failure
    if entry := next((each for each in status.history if each.attempt == attempt), None):
        return entry.failure
    return status.latest_failure if attempt == status.attempt else None


@dataclass
class _ContainerLog:
    pod: str
    container: str
    label: str
    part: str
    ended: bool = False
    drained: bool = False
    # The newest time passed on. A second connection skips what is not newer.
    stamp: str = ""
    thread: threading.Thread | None = field(default=None, repr=False)


class _LogReader:
    def __init__(self, cluster: Connection, run: RunView, options: LogOptions, sink: LogSink) -> None:
        self._cluster, self._options, self._sink, self.run = cluster, options, sink, run
        self._sources: dict[tuple[str, str, int], _ContainerLog] = {}
        self._covered: set[str] = set()
        self._lock = threading.Lock()
        self._error: BaseException | None = None
        self.found_any = False
        self.elsewhere: set[str] = set()

    def sources(self, pods: list[PodView]) -> Iterator[_ContainerLog]:
        for pod in pods:
            for container in (
                pod.containers if _has_rank(self._options, _owner(self.run, pod), pod.replica) else []
            ):
                name, state = container["name"], container.get("state", {})
                is_trainer = name == pod.trainer["name"]
                if not state.keys() & {"running", "terminated"} or not self._wanted(pod, name):
                    continue
                key = (pod.body["metadata"]["uid"], name, container.get("restartCount", 0))
                if key not in self._sources:
                    label = _label(pod.part, pod.replica, pod.attempt, None if is_trainer else name)
                    self._sources[key] = _ContainerLog(pod.name, name, label, pod.part)
                source = self._sources[key]
                source.ended = "terminated" in state
                if not source.drained:
                    yield source

    def _wanted(self, pod: PodView, name: str) -> bool:
        trainer = pod.trainer["name"]
        if self._options.container:
            return name == (trainer if self._options.container == "trainer" else self._options.container)
        # 137 and 143 are how a healthy sidecar ends when it is told to.
        codes = {
            each["name"]: each.get("state", {}).get("terminated", {}).get("exitCode")
            for each in pod.containers
        }
        to_blame = codes[name] not in (None, 0, 137, 143) and not codes.get(trainer)
        return name == trainer or to_blame or self._options.all_containers

    def start(self, pods: list[PodView]) -> None:
        if self._error:
            raise self._error
        for source in self.sources(pods):
            if source.thread and source.thread.is_alive():
                continue
            if source.ended and source.part:
                # One by one: earlier steps stay in order, and a long sweep does not use up the streams.
                self._copy_keeping_errors(source)
                continue
            if threading.active_count() > MAX_STREAMS:
                raise TrainingRunError(
                    f"cannot follow more than {MAX_STREAMS} containers. Choose some with --rank"
                )
            source.thread = threading.Thread(target=self._copy_keeping_errors, args=[source], daemon=True)
            source.thread.start()

    def finish(self) -> None:
        for source in self._sources.values():
            if source.thread:
                # The pods of a cancelled run may still be stopping, or stuck on a lost node.
                source.thread.join(None if source.ended else 5)
                source.drained |= source.thread.is_alive()
        if self._error:
            raise self._error

    def _copy_keeping_errors(self, source: _ContainerLog) -> None:
        try:
            self.copy(source, follow=True)
        except ClusterError as error:
            self._error = self._error if error.transient else error
        except OSError as error:
            self._error = error

    def copy(self, source: _ContainerLog, follow: bool) -> None:
        since, ended = source.stamp, source.ended
        pieces = self._cluster.stream(
            self._cluster.core("pods", source.pod) + "/log",
            container=source.container,
            follow="true" if follow else None,
            timestamps="true",
            sinceTime=since or None,
            tailLines=None if since else self._options.tail,
        )
        try:
            for line in split_lines(pieces):
                stamp, text = match.groups() if (match := _STAMPED.fullmatch(line)) else (source.stamp, line)
                if not since or stamp > since:
                    source.stamp = max(source.stamp, stamp)
                    self._emit(source.label, text, stamp if self._options.timestamps else None)
                    self._covered.add(source.pod)
        except ClusterError as error:
            # The pod went away meanwhile, or its container never started.
            if error.code not in (400, 404):
                raise
        source.drained = ended

    def find_stored(self, run: RunView, pods: list[PodView]) -> list[tuple[RunView, StoredLog]]:
        """The logs of pods that are gone. Storage that cannot be read is an error only if it was asked for."""
        options, storage = self._options, StoredLogs(self._cluster)
        asked = options.stored or options.attempt is not None
        present, found = {pod.body["metadata"]["uid"] for pod in pods}, []
        for each in run.children or (run,):
            status, current = each.status, each.status.current
            here = sum(pod.part == (each.part if run.children else "") for pod in pods)
            lacks_pods = current is None or (current.outcome is not None and here < current.pods)
            if (
                status.remote
                or status.composition
                or not (asked or (lacks_pods and (each.observed or not options.follow)))
            ):
                continue
            try:
                logs = storage.find(each, options.attempt or status.attempt)
            except TrainingRunError as error:
                if asked and not pods and not _failure(each, options.attempt or status.attempt):
                    raise
                self._sink.notice(str(error))
                break
            found += [(each, log) for log in logs if log.name.uid not in present]
        return found

    def emit_stored(self, stored: list[tuple[RunView, StoredLog]]) -> None:
        options = self._options
        if stored and options.timestamps:
            self._sink.notice("Stored logs have no timestamps.")
        pods = {(run.name, log.name.replica, log.name.uid) for run, log in stored}
        for run, log in stored:
            name, failure = log.name, _failure(run, log.attempt)
            is_trainer = name.container == names.TRAINER
            failed = failure is not None and (failure.pod, failure.container) == (name.pod, name.container)
            if options.container:
                wanted = options.container in (
                    registry.trainer_containers() if is_trainer else (name.container,)
                )
            else:
                wanted = is_trainer or failed or options.all_containers
            if not (wanted and _has_rank(options, run, name.replica)):
                continue
            if sum(each[:2] == (run.name, name.replica) for each in pods) > 1:
                self._sink.notice(f"Pod {name.pod}, started {name.started}:")
            part = run.part if self.run.children else ""
            label = _label(part, name.replica, log.attempt, None if is_trainer else name.container)
            lines = split_lines(log.pieces(options.tail))
            for line in lines if options.tail is None else deque(lines, options.tail):
                self._emit(label, line)
            if is_trainer or failed:
                self._covered.add(name.pod)

    def emit_from_status(self, run: RunView, pods: list[PodView]) -> None:
        for each in (*run.children, run):
            if (remote := each.status.remote) and remote.name not in self.elsewhere:
                self.elsewhere.add(remote.name)
                self._sink.notice(
                    f"The logs of {each.part or each.name} are on cluster {remote.cluster}. With your "
                    f"context and namespace there: trainingrun logs {remote.name} --context CONTEXT -n NAMESPACE"
                )
            self._emit_lost_failure(each, pods)

    def _emit_lost_failure(self, run: RunView, pods: list[PodView]) -> None:
        """A retry deletes the failed pods, and status keeps the end of the one that failed first."""
        options = self._options
        failure = _failure(run, options.attempt)
        if not failure or options.ranks or options.container:
            return
        known = {*self._covered, *(pod.name for pod in pods)}
        fate = f"on cluster {run.status.remote.cluster}" if run.status.remote else "and has been deleted"
        for group in failure.stacks:
            if group.pod not in known:
                self._sink.notice(
                    f"{group.pod} hung {fate}. The end of its log, and the stack of {group.ranks}:"
                )
                self._emit_kept(group.pod, f"{group.log_tail or ''}\n{group.stack}".strip())
        if failure.log_tail and not failure.stacks and failure.pod not in known:
            self._sink.notice(f"{failure.pod} failed {fate}. The end of its log:")
            self._emit_kept(failure.pod, failure.log_tail)

    def _emit_kept(self, pod: str, text: str) -> None:
        self._covered.add(pod)
        for line in deque(text.splitlines(), self._options.tail):
            self._emit(pod, line)

    def _emit(self, label: str, text: str, timestamp: str | None = None) -> None:
        with self._lock:
            self._sink.line(LogLine(label, text, timestamp))
            self.found_any = True


def split_lines(pieces: Iterable[bytes]) -> Iterator[str]:
    pending = b""
    for piece in pieces:
        *lines, pending = (pending + piece).split(b"\n")
        if len(pending) > MAX_LINE_BYTES:
            lines, pending = [*lines, pending], b""
        yield from (line.decode(errors="replace") for line in lines)
    if pending:
        yield pending.decode(errors="replace")
