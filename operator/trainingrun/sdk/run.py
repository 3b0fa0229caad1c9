"""A handle on one run."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from trainingrun.api.base import Obj
from trainingrun.api.status import Status
from trainingrun.client import control
from trainingrun.client.cluster import Connection, runs_path
from trainingrun.client.errors import ClusterError, RunDeleted
from trainingrun.client.follow import POLL_SECONDS
from trainingrun.client.pods.log_lines import log_lines
from trainingrun.client.pods.logs import LogOptions
from trainingrun.client.results import curves
from trainingrun.client.results.arguments import as_submitted, submitted_arguments
from trainingrun.client.results.curves import MetricPoint
from trainingrun.client.results.trials import leaderboard
from trainingrun.client.runs import RunView, with_children
from trainingrun.client.text import one_line, printable
from trainingrun.errors import TrainingRunError
from trainingrun.sdk.display import WaitProgress, run_html, runs_html, state_text
from trainingrun.sdk.errors import RunFailed, WaitTimedOut
from trainingrun.sdk.result import TrainingResult, download, metrics_of


class TrialSummary(NamedTuple):
    number: int
    # A run's phase, or `Stopped`.
    phase: str
    # Those that the sweep varies.
    parameters: dict[str, Any]
    objective: float | None
    # None once it has been deleted.
    run: RunHandle | None


class RunHandle:
    """It holds no state of its own: each property asks the cluster."""

    def __init__(self, cluster: Connection, run: RunView) -> None:
        self._cluster, self._last = cluster.within(run.namespace), run
        self.name, self.namespace, self.uid = run.name, run.namespace, run.uid

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RunHandle) and other.uid == self.uid

    def __hash__(self) -> int:
        return hash(self.uid)

    def _read(self) -> RunView:
        body = self._cluster.find(runs_path(self.namespace, self.name))
        if body is None or RunView(body).uid != self.uid:
            raise RunDeleted(f"the run {self.name!r} was deleted")
        self._last = RunView(body)
        return self._last

    def _read_whole(self) -> RunView:
        return with_children(self._cluster, self._read())

    @property
    def status(self) -> Status:
        return self._read().status

    @property
    def phase(self) -> str:
        """`Pending` too while the operator has yet to see an edit of a run that had ended."""
        run = self._read()
        return (
            run.status.phase if run.status.phase and (run.observed or not run.status.finished) else "Pending"
        )

    @property
    def spec(self) -> Obj:
        return self._read().spec

    @property
    def metrics(self) -> dict[str, float]:
        """The latest value of each."""
        return metrics_of(self._read())

    @property
    def steps(self) -> dict[str, RunHandle]:
        """Those of a pipeline that have started, by name."""
        run = self._read_whole()
        steps = [each for each in run.children if not each.within and not run.status.sweep]
        return {each.part: RunHandle(self._cluster, each) for each in steps}

    @property
    def trials(self) -> list[TrialSummary]:
        """Those of a sweep that have started, best first."""
        run = self._read_whole()
        return [
            TrialSummary(
                each.number,
                str(each.summary.phase),
                as_submitted(run.spec, each.parameters),
                None if each.objective is None else float(each.objective),
                RunHandle(self._cluster, each.summary.run) if each.summary.run else None,
            )
            for each in leaderboard(run)
        ]

    def history(self, metric: str) -> list[MetricPoint]:
        """Every value, over the attempts of this revision, from MLflow."""
        run = curves.logged_by(self._cluster, self._read(), metric)
        if run.status.tracking is None and not run.status.history:
            return []
        return curves.history(curves.server_for(self._cluster, curves.tracking_of(run)), run, metric)

    def logs(
        self,
        *,
        follow: bool = False,
        rank: int | str | None = None,
        attempt: int | None = None,
        tail: int | None = None,
        prefix: bool = True,
    ) -> Iterator[str]:
        """Lines without their ending or terminal codes. `follow` goes on, across attempts, until the run ends."""
        if follow and attempt is not None:
            raise TrainingRunError("`follow` goes with the pods across attempts. Drop it, or drop `attempt`.")
        options = LogOptions(follow, () if rank is None else (str(rank),), tail=tail, attempt=attempt)
        lines = log_lines(
            self._cluster, self._read(), options, (lambda _: None) if follow else self._cluster.on_delay
        )
        return (printable(f"[{line.label}] {line.text}" if prefix else line.text) for line in lines)

    def wait(self, timeout: float | None = None, *, progress: bool = True) -> TrainingResult:
        """Raises RunFailed, or WaitTimedOut after `timeout` seconds. Ctrl-C leaves the run alive."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        shown = WaitProgress(progress)
        try:
            while True:
                run = self._look(shown)
                if run and run.settled:
                    return self._result(run)
                if (left := deadline - time.monotonic()) <= 0:
                    raise WaitTimedOut(
                        one_line(f"{self.name} has not ended, and goes on: {state_text(self._last)}")
                    )
                time.sleep(min(POLL_SECONDS * (1 + len(run.children if run else ()) / 50), left))
        except KeyboardInterrupt:
            self._cluster.on_delay(f"{self.name} goes on. To wait again: client.get({self.name!r}).wait()")
            raise

    def _look(self, shown: WaitProgress) -> RunView | None:
        try:
            run = self._read_whole()
        except ClusterError as error:
            if not error.transient:
                raise
            shown.outage(error)
            return None
        shown.show(run)
        return run

    def _result(self, run: RunView) -> TrainingResult:
        if not run.succeeded:
            raise RunFailed.of(run)
        best = leaderboard(run)[0].parameters if run.status.sweep and run.status.sweep.best else {}
        stored = as_submitted(run.spec, run.spec.get("parameters", {}) | best)
        return TrainingResult(self._cluster, run, submitted_arguments(run.spec) | stored)

    def download(self, folder: str | os.PathLike[str], path: str = "") -> Path:
        """Downloads the output, or its file or folder `path`, as `trainingrun model pull` does."""
        return download(self._cluster, self._read(), folder, path)

    def suspend(self) -> bool:
        """Frees its pods and keeps its checkpoint. Like `resume` and `cancel`, returns whether anything changed."""
        return control.suspend(self._cluster, self._read()).unchanged_because is None

    def resume(self) -> bool:
        return control.resume(self._cluster, self._read()).unchanged_because is None

    def cancel(self) -> bool:
        return control.cancel(self._cluster, self._read()).unchanged_because is None

    def rerun(self) -> None:
        """Trains again from the start, as a new revision."""
        control.rerun(self._cluster, self._read())

    def delete(self) -> None:
        """What is in storage and in MLflow stays."""
        control.delete(self._cluster, self._read())

    def __repr__(self) -> str:
        """As it was last read, so that a debugger or a list sends no request."""
        return one_line(f"<Run {self.namespace}/{self.name}: {self._last.status.phase or 'New'}>")

    def _repr_html_(self) -> str | None:
        try:
            return run_html(self._read_whole())
        except TrainingRunError:
            return None


class RunList(list[RunHandle]):
    """A list that a notebook shows as a table."""

    def _repr_html_(self) -> str:
        return runs_html([each._last for each in self])
