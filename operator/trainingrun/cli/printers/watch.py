"""Shows a run until it ends: a view that redraws in a terminal, and one line for each change in a pipe."""

import math
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime

from trainingrun.cli.printers.children import part_table
from trainingrun.cli.printers.curves import sparkline
from trainingrun.cli.printers.description import failure_lines, result_rows, warnings
from trainingrun.cli.printers.runs import duration_text, phase_cell, pod_table, say_outage
from trainingrun.cli.printers.tables import Cell, headings, table
from trainingrun.cli.printers.text import on_terminal, one_line, paint, say, short_number, wrapped
from trainingrun.client.children import parts
from trainingrun.client.cluster import Connection
from trainingrun.client.follow import follow
from trainingrun.client.pods.ranks import PodView, without_successes
from trainingrun.client.results.metric_history import MetricHistory
from trainingrun.client.runs import RunView
from trainingrun.errors import TrainingRunError

_MOST_METRICS = 8


def watch(cluster: Connection, run: RunView, timeout: float | None = None) -> int:
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    try:
        with _view() as view:
            for run, pods in follow(cluster, run, say_outage):  # noqa: B020
                view.show(run, pods)
                if not run.settled and time.monotonic() > deadline:
                    raise TrainingRunError(
                        f"gave up waiting: {run.name} is still {run.status.phase or 'New'}"
                    )
    except KeyboardInterrupt:
        print()
        say(f"The run goes on. To end it: trainingrun cancel {run.name} -n {cluster.namespace}")
        raise
    for block in ([] if run.succeeded else failure_lines(run), table(result_rows(run))):
        if block:
            print("", *block, sep="\n")
    return int(not run.succeeded)


def _remarks(run: RunView) -> list[str]:
    resumed = [f"Resumed from checkpoint {run.status.resumed_from}."] if run.status.resumed_from else []
    return [*(f"Warning: {each}" for each in warnings(run)), *resumed] if run.observed else []


class _LineView:
    def __init__(self) -> None:
        self._state = self._summary = ""
        self._parts: dict[str, str] = {}
        self._remarks: set[tuple[int, str]] = set()

    def _show_parts(self, run: RunView) -> None:
        for part in parts(run) if run.observed else []:
            detail = part.message if part.troubled or part.phase in ("Skipped", "Stopped") else part.summary
            state = f"{part.phase} {part.reason or ''}".strip() + (f": {detail}" if detail else "")
            if (part.run or part.ended) and state != self._parts.get(part.name):
                self._parts[part.name] = state
                print(one_line(f"{datetime.now():%H:%M:%S} {run.name}/{part.name} {state}"), flush=True)

    def show(self, run: RunView, pods: list[PodView]) -> None:
        self._show_parts(run)
        status, lines = run.status, []
        attempt = f" (attempt {status.attempt})" if status.attempt > 1 else ""
        state = (
            f"{status.phase} {status.reason}{attempt}: {run.explanation}" if run.observed else run.explanation
        )
        summary = (status.summary or "") if run.observed else ""
        for remark in _remarks(run):
            if (status.revision, remark) not in self._remarks:
                self._remarks.add((status.revision, remark))
                lines.append(remark)
        if state != self._state:
            lines.append(state)
        if summary and summary != self._summary:
            lines.insert(0 if run.settled else len(lines), summary)
        self._state, self._summary = state, summary
        for line in lines:
            print(f"{datetime.now():%H:%M:%S} {run.name} {one_line(line)}", flush=True)


class _LiveView:
    def __init__(self, draw: Callable[[Sequence[str]], None]) -> None:
        self._curves = MetricHistory()
        self._draw = draw

    def show(self, run: RunView, pods: list[PodView]) -> None:
        columns, rows = shutil.get_terminal_size()
        # What has scrolled off the top cannot be drawn over.
        self._draw(self._frame(run, pods, columns, rows)[: max(rows - 1, 1)])

    def _frame(self, run: RunView, pods: list[PodView], columns: int, rows: int) -> list[str]:
        status = run.status
        attempt = f"attempt {status.attempt}" if status.attempt else None
        facts = [
            Cell(run.name, "bold"),
            phase_cell(run.status.phase),
            status.reason,
            attempt,
            Cell(duration_text(run), "dim"),
        ]
        lines = [*table([facts], fold=False), *wrapped(run.explanation)]
        lines += [line for remark in _remarks(run)[-3:] for line in wrapped(remark)]
        single = (child for child in run.children if not child.children)
        training = (child for child in single if child.status.phase == "Running" and child.metrics)
        curves = self._curve_table(next(training, run), columns)
        if steps := part_table(run, most=max((rows - len(lines) - len(curves)) * 2 // 3 - 3, 3)):
            lines += ["", *steps]
        if pods := without_successes(run, pods):
            lines += ["", *pod_table(pods, most=max(rows - len(lines) - len(curves) - 5, 2))]
        return [*lines, "", *curves] if curves else lines

    def _curve_table(self, run: RunView, columns: int) -> list[str]:
        shown = list(run.metrics)[:_MOST_METRICS]
        if not shown:
            return []
        name_width = min(max(6, *(len(name) for name in shown)), 24)
        rows = [headings("METRIC", "LAST", "MIN", "MAX", run.part)]
        for name in shown:
            points = self._curves.points(run, name)
            # MLflow can be a moment ahead of status.
            last = short_number(str(points[-1]))
            finite = [point for point in points if math.isfinite(point)]
            bounds = [short_number(str(pick(finite))) if finite else "" for pick in (min, max)]
            curve = sparkline(points, min(max(columns - name_width - 44, 8), 60))
            label = name if len(name) <= name_width else f"..{name[2 - name_width :]}"
            rows.append([label, last, *(Cell(each, "dim") for each in bounds), Cell(curve, "cyan")])
        lines = table(rows, at_least=[0, 8, 8, 8], fold=False)
        if (more := len(run.metrics) - len(shown)) > 0:
            lines.append(paint(f"... and {more} more; tracking.metrics chooses which come first", "dim"))
        return lines


@contextmanager
def _view() -> Iterator[_LiveView | _LineView]:
    if not on_terminal():
        yield _LineView()
        return
    from trainingrun.cli.printers.terminal import live_view

    with live_view() as draw:
        yield _LiveView(draw)
