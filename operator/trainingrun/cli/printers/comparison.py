"""Runs side by side, as a table or as CSV."""

from collections.abc import Callable

from trainingrun.api.base import Obj
from trainingrun.cli.printers.runs import duration_text, phase_cell
from trainingrun.cli.printers.spreadsheets import write_rows
from trainingrun.cli.printers.tables import headings, table
from trainingrun.cli.printers.text import short_number
from trainingrun.client.runs import RunView

# With more runs than this, each gets a row instead.
_MOST_COLUMNS = 6


def _keys(records: list[Obj], section: str) -> list[str]:
    return list(dict.fromkeys(key for record in records for key in record[section]))


def side_by_side(runs: list[RunView], records: list[Obj], everything: bool) -> list[str]:
    def lines_of(section: str, spell: Callable[[str], str]) -> list[list[object]]:
        return [
            [key, *(spell(each[section].get(key, "-")) for each in records)]
            for key in _keys(records, section)
        ]

    parameters, metrics = lines_of("parameters", str), lines_of("metrics", short_number)
    differing = [row for row in parameters if everything or len(runs) == 1 or len(set(row[1:])) > 1]
    facts: list[list[object]] = [
        ["phase", *(phase_cell(run.status.phase) for run in runs)],
        ["duration", *(duration_text(run) or "-" for run in runs)],
    ]
    if len(runs) > _MOST_COLUMNS:
        keys, *values = zip(["run", *(run.name for run in runs)], *facts, *differing, *metrics, strict=True)
        lines = table([headings(*keys), *values])
    else:
        rows = [headings("", *(run.name for run in runs)), *facts]
        for title, section in (("PARAMETERS", differing), ("METRICS", metrics)):
            rows += [[], headings(title), *section] if section else []
        lines = table(rows)
    if hidden := len(parameters) - len(differing):
        lines += ["", f"Parameters that are the same in every run: {hidden}. --all shows them."]
    return lines


def write_csv(records: list[Obj]) -> None:
    columns = [(section, key) for section in ("parameters", "metrics") for key in _keys(records, section)]
    write_rows([["name", "phase", *(f"{section}.{key}" for section, key in columns)]])
    write_rows(
        [each["name"], each["phase"], *(each[section].get(key) for section, key in columns)]
        for each in records
    )
