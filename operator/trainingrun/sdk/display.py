"""Runs in a notebook, and the progress of `wait`."""

import sys
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from markupsafe import Markup

from trainingrun.client.children import failure_of, parts
from trainingrun.client.durations import age
from trainingrun.client.errors import ClusterError
from trainingrun.client.results.trials import leaderboard
from trainingrun.client.runs import RunView
from trainingrun.client.text import one_line, short_number, visible

_MOST_ROWS = 20
_COLOURS = {"Succeeded": "#1a7f37", "Failed": "#cf222e", "Running": "#0969da"}
_BADGE = Markup('<span style="background:{};color:#fff;border-radius:1em;padding:.1em .7em">{}</span>')
_CELL = Markup('<{0} style="text-align:left">{1}</{0}>')


def state_text(run: RunView) -> str:
    status = run.status
    if not run.observed:
        return run.explanation
    return f"{status.phase} {status.reason}: {run.explanation} {status.summary or ''}".strip()


def _text(value: object) -> str:
    """A notebook reads $...$ as mathematics, unless the signs are in different elements."""
    if isinstance(value, Markup):
        return value
    return Markup("<span>$</span>").join(visible("" if value is None else str(value)).split("$"))


def _badge(phase: str | None) -> Markup:
    return _BADGE.format(_COLOURS.get(phase or "", "#6e7781"), _text(phase or "New"))


def _table(head: Sequence[object], rows: Sequence[Sequence[object]]) -> Markup:
    shown = [("th", head), *(("td", row) for row in rows[:_MOST_ROWS])]
    lines = (Markup("").join(_CELL.format(tag, _text(each)) for each in row) for tag, row in shown)
    table = Markup("<table><tr>{}</tr></table>").format(Markup("</tr><tr>").join(lines))
    more = Markup("<p>and {} more</p>").format(len(rows) - _MOST_ROWS) if len(rows) > _MOST_ROWS else ""
    return table + more if rows else Markup("")


def run_html(run: RunView) -> str:
    status, trials = run.status, leaderboard(run)
    title = Markup("<p><b>{}</b> {} {}</p>").format(run.name, _badge(status.phase), _text(status.reason))
    blocks = [title, *(Markup("<p>{}</p>").format(_text(each)) for each in (run.explanation, *run.warnings))]
    if trials:
        names = list(trials[0].parameters)
        rows = [
            [each.number, _badge(each.summary.phase), short_number(each.objective or "")]
            + [each.parameters.get(name) for name in names]
            for each in trials
        ]
        blocks.append(_table(["Trial", "Phase", "Objective", *names], rows))
    else:
        steps = [[each.name, _badge(each.phase), each.summary or each.message] for each in parts(run)]
        blocks.append(_table(["Step", "Phase", "Result"], steps))
    blocks.append(
        _table(["Metric", "Value"], [[name, short_number(text)] for name, text in run.scores.items()])
    )
    if status.phase == "Failed" and (failure := failure_of(run)[1]) and failure.log_tail:
        blocks.append(Markup("<pre>{}</pre>").format(_text(failure.log_tail)))
    if status.model:
        blocks.append(Markup("<p>Model {}</p>").format(_text(status.model.reference)))
    if status.tracking and status.tracking.url.startswith(("http://", "https://")):
        blocks.append(
            Markup('<p><a href="{}" target="_blank">Open in MLflow</a></p>').format(status.tracking.url)
        )
    return str(Markup("<div>{}</div>").format(Markup("").join(blocks)))


def runs_html(runs: Sequence[RunView]) -> str:
    rows = [
        [run.name, _badge(run.status.phase), run.status.reason, run.status.summary, age(created)]
        for run in reversed(runs)
        for created in [run.body["metadata"]["creationTimestamp"]]
    ]
    return str(_table(["Name", "Phase", "Reason", "Result", "Age"], rows)) or "<p>No runs.</p>"


class WaitProgress:
    """One output that a notebook redraws; elsewhere, a line on standard error for each change."""

    def __init__(self, enabled: bool) -> None:
        self._enabled, self._last = enabled, ""
        self._output: Any = None
        ipython = sys.modules.get("IPython")
        self._in_notebook = ipython is not None and hasattr(ipython.get_ipython(), "kernel")

    def show(self, run: RunView) -> None:
        html = run_html(run) if self._in_notebook and self._enabled else None
        self._put(f"{run.name} {state_text(run)}", html)

    def outage(self, error: ClusterError) -> None:
        self._put(f"Still waiting: {error}", None)

    def _put(self, text: str, html: str | None) -> None:
        if not self._enabled or self._last == (html or text):
            return
        self._last = html or text
        if not self._in_notebook:
            print(f"{datetime.now():%H:%M:%S} {one_line(text)}", file=sys.stderr, flush=True)
            return
        from IPython.display import display

        content = {"text/plain": one_line(text)} | ({"text/html": html} if html else {})
        if self._output is None:
            self._output = display(content, raw=True, display_id=True)
        else:
            self._output.update(content, raw=True)
