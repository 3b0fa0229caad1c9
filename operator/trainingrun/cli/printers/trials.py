"""A sweep's leaderboard, as a table or as CSV."""

from trainingrun.api.base import Parameter, scalar_text
from trainingrun.api.mlflow import aggregate_name
from trainingrun.cli.printers.runs import duration_text, phase_cell
from trainingrun.cli.printers.spreadsheets import write_rows
from trainingrun.cli.printers.tables import Cell, headings, table
from trainingrun.cli.printers.text import one_line, short_number
from trainingrun.client.children import STOPPED
from trainingrun.client.durations import span
from trainingrun.client.results.trials import Trial, leaderboard, objective_of, savings, trial_record
from trainingrun.client.runs import RunView

_LONGEST_VALUE = 40


def _objective_name(run: RunView) -> str:
    objective = objective_of(run)
    return aggregate_name(objective.metric, objective.aggregate) if objective else "objective"


def _varied(trials: list[Trial]) -> list[str]:
    return list(dict.fromkeys(name for trial in trials for name in trial.parameters))


def leaderboard_lines(run: RunView, most: int | None = None, indent: str = "") -> list[str]:
    """With `most`, trials under way take up to half of the rows, and the leading ones the rest."""
    if not (trials := leaderboard(run)):
        return []
    most, varied = most or len(trials), _varied(trials)
    best = run.status.sweep.best.trial if run.status.sweep and run.status.sweep.best else None
    under_way = {trial.number for trial in [each for each in trials if not each.summary.ended][: most // 2]}
    kept = {trial.number for trial in sorted(trials, key=lambda each: each.number not in under_way)[:most]}

    def row(trial: Trial) -> list[object]:
        part = trial.summary
        return [
            Cell(f"{part.name} (best)", "bold") if trial.number == best else part.name,
            phase_cell(part.phase),
            trial.objective and short_number(trial.objective),
            *(_short(trial.parameters.get(name, "")) for name in varied),
            part.run and duration_text(part.run),
            part.run.name if part.run else "<deleted>" if part.ended else None,
            part.message if part.phase == STOPPED else Cell(part.reason, "yellow") if part.troubled else None,
        ]

    head = headings("TRIAL", "PHASE", _objective_name(run), *varied, "DURATION", "RUN", "REASON")
    lines = table([head, *(row(trial) for trial in trials if trial.number in kept)], indent)
    if len(trials) > most:
        lines.append(f"{indent}... and {len(trials) - most} more: trainingrun trials {run.name}")
    return lines


def savings_text(run: RunView) -> str | None:
    if (saved := savings(run)) is None:
        return None
    trials = f"{saved.trials} trials" if saved.trials > 1 else "1 trial"
    time = f"{span(saved.seconds)} of training"
    gpus = f"{short_number(f'{saved.gpu_seconds / 3600:.3g}')} GPU-hours, or " if saved.gpu_seconds else ""
    return f"about {gpus}{time}, by stopping {trials}"


def write_csv(run: RunView) -> None:
    trials = leaderboard(run)
    varied, facts = _varied(trials), ("runningSeconds", "gpuSeconds", "message")
    names = (f"parameters.{name}" for name in varied)
    write_rows([["trial", "run", "phase", f"metrics.{_objective_name(run)}", *names, *facts]])
    write_rows(
        [
            *(record[key] for key in ("trial", "run", "phase", "objective")),
            *(record["parameters"].get(name) for name in varied),
            *(record[key] for key in facts),
        ]
        for record in map(trial_record, trials)
    )


def _short(value: Parameter) -> str:
    text = one_line(f"{value:.4g}" if isinstance(value, float) else scalar_text(value))
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 3]}..."
