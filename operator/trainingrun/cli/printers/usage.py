"""Where time and GPUs went: of one run for `describe`, and of many for `top`."""

from collections.abc import Sequence

from trainingrun.api.accounts import Seconds
from trainingrun.cli.printers.runs import phase_cell
from trainingrun.cli.printers.tables import headings, table
from trainingrun.client.durations import span
from trainingrun.client.runs import RunView
from trainingrun.client.usage import NamespaceUsage, Usage, rank

_MOST_FINISHED = 10
_COLUMNS = ("GPUS", "WANTED", "GPU-HOURS", "GOODPUT")
_IN_ORDER = ("queued", "starting", "training", "lost", "recovering")


def usage_facts(run: RunView, usage: Usage) -> dict[str, str]:
    time = usage.time
    spent = ", ".join(f"{name} {span(getattr(time, name))}" for name in _IN_ORDER if getattr(time, name))
    summed = (
        f", summed over its {'trials' if run.status.sweep else 'steps'}" if run.status.composition else ""
    )
    gpus = [
        usage.gpus and f"{usage.gpus} held",
        usage.gpus_wanted and f"waiting for {usage.gpus_wanted}{' more' if usage.gpus else ''}",
    ]
    return {
        "Time": spent and spent + summed,
        "Goodput": _goodput(time) and _goodput(time) + _doubt(run),
        "GPUs": ", ".join(each for each in gpus if each),
        "GPU time": _gpu_time(usage.gpu_seconds),
    }


def _doubt(run: RunView) -> str:
    stop = run.status.time.interruption if run.status.time else None
    if run.status.finished or not (stop and stop.seconds):
        return ""
    return f", if the last {span(stop.seconds)} of training was saved"


def _gpu_time(seconds: int) -> str:
    return f"{_hours(seconds)} GPU-hours" if seconds >= 3600 else span(seconds) if seconds else ""


def top_lines(namespaces: Sequence[NamespaceUsage], all_namespaces: bool) -> list[str]:
    sums: list[list[object]] = [[each.name, len(each.runs), *_cells(each.usage)] for each in namespaces]
    if len(namespaces) > 1:
        total = sum((each.usage for each in namespaces), Usage())
        sums.append(["(all)", sum(len(each.runs) for each in namespaces), *_cells(total)])
    runs = sorted((run for each in namespaces for run in each.runs), key=rank)
    most = sum(not each.run.status.finished for each in runs) + _MOST_FINISHED
    rows = [
        headings("NAMESPACE", "NAME", "PHASE", "REASON", *_COLUMNS),
        *(
            [e.namespace, e.run.name, phase_cell(e.run.status.phase), e.run.status.reason, *_cells(e.usage)]
            for e in runs[:most]
        ),
    ]
    return [
        *table([headings("NAMESPACE", "RUNS", *_COLUMNS), *sums], fold=False),
        "",
        *table([row if all_namespaces else row[1:] for row in rows], fold=False),
        *([f"... and {len(runs) - most} more that have finished. -o json has all."] if runs[most:] else []),
    ]


def _cells(usage: Usage) -> list[object]:
    return [usage.gpus, usage.gpus_wanted, _hours(usage.gpu_seconds), _goodput(usage.time) or "-"]


def _hours(seconds: int) -> str:
    hours = seconds / 3600
    return "0" if not seconds else "<0.01" if hours < 0.01 else f"{hours:.{2 if hours < 100 else 0}f}"


def _goodput(time: Seconds) -> str:
    return "" if time.goodput is None else f"{time.goodput:.0%}"
