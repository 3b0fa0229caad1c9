"""`trainingrun logs`: every rank's lines, each with its rank in front."""

from __future__ import annotations

import argparse
import re
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from trainingrun.cli import cluster as clusters
from trainingrun.cli.cluster import ApiError, Cluster
from trainingrun.cli.errors import CliError
from trainingrun.cli.runs import Pod, Run, follow, get_pods, get_run, with_children
from trainingrun.cli.text import paint, printable, say

MAX_STREAMS = 200
MAX_LINE_BYTES = 2**16

_COLOURS = ("cyan", "magenta", "green", "blue", "yellow")
_STAMPED = re.compile(r"(\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[-+][\d:]{5})) (.*)", re.DOTALL)


@dataclass(frozen=True)
class Choice:
    follow: bool = False
    ranks: tuple[str, ...] = ()
    container: str | None = None
    all_containers: bool = False
    tail: int | None = None
    timestamps: bool = False
    prefix: bool = True


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser(
        "logs",
        description="Print the trainer's log from every pod, step and trial, and that of any container that failed.",
    )
    parser.add_argument("name", metavar="RUN", type=clusters.run_name)
    parser.add_argument(
        "-f", "--follow", action="store_true", help="keep going, across attempts, until the run ends"
    )
    parser.add_argument(
        "--rank", action="append", default=[], help="only this one, like worker-1, or role, like worker"
    )
    parser.add_argument("-c", "--container", help="this container instead of the trainer")
    parser.add_argument("--all-containers", action="store_true", help="sidecars and init containers too")
    parser.add_argument("--tail", type=int, default=-1, metavar="LINES", help="only the end of each log")
    parser.add_argument("--timestamps", action="store_true", help="put the time before each line")
    parser.add_argument("--no-prefix", action="store_true", help="leave out the rank")
    clusters.add_arguments(parser)
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    cluster, tail = clusters.connect(args), args.tail if args.tail >= 0 else None
    ranks, prefix = tuple(args.rank), not args.no_prefix
    choice = Choice(args.follow, ranks, args.container, args.all_containers, tail, args.timestamps, prefix)
    print_logs(cluster, get_run(cluster, args.name), choice)
    return 0


def print_logs(cluster: Cluster, run: Run, choice: Choice) -> Run:
    """Returns the run as it was last seen."""
    run = with_children(cluster, run)
    logs, pods = _Logs(cluster, choice), get_pods(cluster, run)
    _check(choice, pods)
    logs.print_what_no_pod_has(run, pods)
    if choice.follow:
        state = None
        for run, pods in follow(cluster, run):  # noqa: B020
            logs.print_what_no_pod_has(run, pods)
            if run.seen and state != (state := (run.status.reason, run.status.attempt)) and not run.settled:
                say(f"--- {run.status.reason}: {run.explanation}")
            logs.start(pods)
        logs.finish()
    # After following, this prints only what a container wrote in its last moments.
    for source in logs.sources(pods):
        logs.copy(source, follow=False)
    if choice.follow:
        say(f"--- {run.status.reason}: {run.explanation}")
    elif not logs.printed and not logs.elsewhere:
        had_pods = any(each.status.job for each in (run, *run.children))
        gone = "Its pods have been deleted." if run.settled and had_pods and not pods else run.explanation
        say(f"{run.name} has no log to show. {gone}")
    return run


def _check(choice: Choice, pods: list[Pod]) -> None:
    if pods and choice.ranks and not choice.follow and not any(_has_rank(choice, pod) for pod in pods):
        raise CliError(f"no such rank. There are: {', '.join(dict.fromkeys(pod.replica for pod in pods))}")
    specs = [pod.body["spec"] for pod in pods]
    known = {
        each["name"]: None
        for spec in specs
        for each in (*spec.get("initContainers", []), *spec["containers"])
    }
    if pods and choice.container not in (None, "trainer", *known):
        raise CliError(f"no container {choice.container!r}. There are: {', '.join(known)}")


def _has_rank(choice: Choice, pod: Pod) -> bool:
    return not choice.ranks or any(
        rank in (pod.replica, pod.replica.rpartition("-")[0]) for rank in choice.ranks
    )


@dataclass
class _Source:
    pod: str
    container: str
    prefix: str
    part: str
    ended: bool = False
    drained: bool = False
    # The newest time printed. A second connection skips what is not newer.
    stamp: str = ""
    thread: threading.Thread | None = field(default=None, repr=False)


class _Logs:
    def __init__(self, cluster: Cluster, choice: Choice) -> None:
        self._cluster, self._choice = cluster, choice
        self._sources: dict[tuple[str, str, int], _Source] = {}
        self._covered: set[str] = set()
        self._lock = threading.Lock()
        self._error: BaseException | None = None
        self.printed = False
        self.elsewhere: set[str] = set()

    def sources(self, pods: list[Pod]) -> Iterator[_Source]:
        for pod in pods:
            for container in pod.containers if _has_rank(self._choice, pod) else []:
                name, state = container["name"], container.get("state", {})
                is_trainer = name == pod.trainer["name"]
                if not state.keys() & {"running", "terminated"} or not self._wanted(pod, name):
                    continue
                key = (pod.body["metadata"]["uid"], name, container.get("restartCount", 0))
                label = (
                    (f"{pod.part}/" if pod.part else "")
                    + pod.replica
                    + (f"#{pod.attempt}" if pod.attempt > 1 else "")
                    + ("" if is_trainer else f" {name}")
                )
                source = self._sources.setdefault(key, _Source(pod.name, name, self._prefix(label), pod.part))
                source.ended = "terminated" in state
                if not source.drained:
                    yield source

    def _wanted(self, pod: Pod, name: str) -> bool:
        trainer = pod.trainer["name"]
        if self._choice.container:
            return name == (trainer if self._choice.container == "trainer" else self._choice.container)
        # 137 and 143 are how a healthy sidecar ends when it is told to.
        codes = {
            each["name"]: each.get("state", {}).get("terminated", {}).get("exitCode")
            for each in pod.containers
        }
        to_blame = codes[name] not in (None, 0, 137, 143) and not codes.get(trainer)
        return name == trainer or to_blame or self._choice.all_containers

    def _prefix(self, label: str) -> str:
        colour = _COLOURS[len(self._sources) % len(_COLOURS)]
        return paint(f"[{printable(label)}]", colour) + " " if self._choice.prefix else ""

    def start(self, pods: list[Pod]) -> None:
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
                raise CliError(f"cannot follow more than {MAX_STREAMS} containers. Choose some with --rank")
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

    def _copy_keeping_errors(self, source: _Source) -> None:
        try:
            self.copy(source, follow=True)
        except ApiError as error:
            self._error = self._error if error.passing else error
        except OSError as error:
            self._error = error

    def copy(self, source: _Source, follow: bool) -> None:
        since, ended = source.stamp, source.ended
        pieces = self._cluster.stream(
            self._cluster.core("pods", source.pod) + "/log",
            container=source.container,
            follow="true" if follow else None,
            timestamps="true",
            sinceTime=since or None,
            tailLines=None if since else self._choice.tail,
        )
        try:
            for line in split_lines(pieces):
                stamp, text = match.groups() if (match := _STAMPED.fullmatch(line)) else (source.stamp, line)
                if not since or stamp > since:
                    source.stamp = max(source.stamp, stamp)
                    self._print(source.prefix + (f"{stamp} " if self._choice.timestamps else ""), text)
                    self._covered.add(source.pod)
        except ApiError as error:
            # The pod went away meanwhile, or its container never started.
            if error.code not in (400, 404):
                raise
        source.drained = ended

    def print_what_no_pod_has(self, run: Run, pods: list[Pod]) -> None:
        for each in (*run.children, run):
            if (remote := each.status.remote) and remote.name not in self.elsewhere:
                self.elsewhere.add(remote.name)
                say(
                    f"--- The logs of {each.part or each.name} are on cluster {remote.cluster}. With your "
                    f"context and namespace there: trainingrun logs {remote.name} --context CONTEXT -n NAMESPACE"
                )
            self._print_lost_failure(each, pods)

    def _print_lost_failure(self, run: Run, pods: list[Pod]) -> None:
        """A retry deletes the failed pods, and status keeps the end of the one that failed first."""
        failure, choice = run.status.failure, self._choice
        if not failure or not failure.log_tail or choice.ranks or choice.container:
            return
        if failure.pod not in {*self._covered, *(pod.name for pod in pods)}:
            self._covered.add(failure.pod)
            fate = f"on cluster {run.status.remote.cluster}" if run.status.remote else "and has been deleted"
            say(f"--- {failure.pod} failed {fate}. The end of its log:")
            lines = failure.log_tail.splitlines()
            for line in lines[max(len(lines) - choice.tail, 0) if choice.tail is not None else 0 :]:
                self._print(self._prefix(failure.pod), line)

    def _print(self, prefix: str, text: str) -> None:
        # A progress bar redraws its line with carriage returns; a terminal would show the last state.
        text = printable(text.rstrip("\r").rpartition("\r")[2])
        with self._lock:
            print(f"{prefix}{text}", flush=True)
            self.printed = True


def split_lines(pieces: Iterable[bytes]) -> Iterator[str]:
    pending = b""
    for piece in pieces:
        *lines, pending = (pending + piece).split(b"\n")
        if len(pending) > MAX_LINE_BYTES:
            lines, pending = [*lines, pending], b""
        yield from (line.decode(errors="replace") for line in lines)
    if pending:
        yield pending.decode(errors="replace")
