"""The end of a run's log on a page, and the whole of it as a download. Both have the run's Secrets masked."""

from collections import deque
from collections.abc import Generator
from dataclasses import dataclass, field, replace

from trainingrun.client.errors import ClusterError, Forbidden, StorageFailed
from trainingrun.client.pods.log_lines import log_lines
from trainingrun.client.pods.logs import LogLine, LogOptions
from trainingrun.client.pods.ranks import get_pods
from trainingrun.client.runs import RunView
from trainingrun.client.storage.stored_logs import StoredLogs
from trainingrun.client.text import printable
from trainingrun.errors import TrainingRunError
from trainingrun.ui.dashboard import Dashboard, PageRequest, Rendering
from trainingrun.ui.pages.run import heading

MOST_LINES = 5000
LONGEST_LINE = 1000
_USUAL_LINES = 500


@dataclass
class _MaskedLog:
    dashboard: Dashboard
    run: RunView
    notices: list[str] = field(default_factory=list)
    replicas: list[str] = field(default_factory=list)

    def lines(self, options: LogOptions) -> Generator[LogLine, None, None]:
        cluster = self.dashboard.cluster.within(self.run.namespace)
        try:
            pods = get_pods(cluster, self.run)
        except Forbidden:
            pods, options = [], replace(options, stored=True)
        self.replicas = [pod.replica for pod in pods]
        secrets = self.dashboard.secrets(self.run, pods)
        if secrets.unknown:
            # Those in storage were masked inside the pod.
            options = replace(options, stored=True)
            self.notices.append(
                f"Only stored logs are shown: the Secret {secrets.unknown[0]} cannot be read, so its values could "
                "not be masked in a pod's own log. `trainingrun logs` shows that unmasked."
            )
        for line in log_lines(cluster, self.run, options, self.notices.append):
            yield line._replace(text=secrets.mask(line.text))


def _options(request: PageRequest, tail: int | None) -> LogOptions:
    rank, attempt = request.query.get("rank"), request.number("attempt", 0, 10**6)
    return LogOptions(ranks=(rank,) if rank else (), attempt=attempt or None, tail=tail)


def page(dashboard: Dashboard, request: PageRequest) -> Rendering:
    run = dashboard.run(request.path["namespace"], request.path["name"])
    tail = request.number("lines", _USUAL_LINES, MOST_LINES)
    log, lines, problem = _MaskedLog(dashboard, run), deque[LogLine](maxlen=MOST_LINES), None
    try:
        # Each step and trial has a page of its own.
        if not run.status.composition:
            lines.extend(
                line._replace(text=shortened(line.text)) for line in log.lines(_options(request, tail))
            )
    except TrainingRunError as error:
        if isinstance(error, ClusterError) and error.transient:
            raise
        problem = str(error)
    seen = (
        line.label.partition("#")[0] for line in lines if " " not in line.label and run.name not in line.label
    )
    values = {
        "lines": lines,
        "notices": list(dict.fromkeys(log.notices)),
        "problem": problem,
        "tail": tail,
        "ranks": list(dict.fromkeys([*log.replicas, *seen, *filter(None, [request.query.get("rank")])])),
        "attempts": range(run.status.attempt, max(run.status.attempt - 100, 0), -1),
        # Reading storage can take a pod of its own, so only a log that grows is read again.
        "grows": not run.settled and request.query.get("attempt") in (None, "", str(run.status.attempt)),
    }
    return Rendering("run_logs.html", heading(dashboard, run) | values)


def shortened(text: str) -> str:
    """Of a progress bar, only its last state."""
    last = text.rstrip("\r").rpartition("\r")[2]
    return last if len(last) <= LONGEST_LINE else f"{last[:LONGEST_LINE]}… ({len(last):,} characters)"


def whole(dashboard: Dashboard, request: PageRequest) -> Generator[str, None, None]:
    """A failure becomes the last line, as the download has begun by then."""
    try:
        log = _MaskedLog(dashboard, dashboard.run(request.path["namespace"], request.path["name"]))
        options = _options(request, None)
        # A node keeps only the last few megabytes of a pod's log.
        options = replace(options, stored=_is_stored(dashboard, log.run, options))
        yield from (printable(f"[{line.label}] {line.text}\n") for line in log.lines(options))
        yield from (printable(f"[trainingrun] {notice}\n") for notice in log.notices)
    except TrainingRunError as error:
        yield printable(f"[trainingrun] The log is incomplete: {error}\n")


def _is_stored(dashboard: Dashboard, run: RunView, options: LogOptions) -> bool:
    try:
        storage = StoredLogs(dashboard.cluster.within(run.namespace))
        return bool(storage.find(run, options.attempt or run.status.attempt))
    except StorageFailed:
        return False
