"""CSV that is safe to open: a spreadsheet would run text that starts like a formula."""

import csv
import re
import sys
from collections.abc import Iterable

from trainingrun.api.base import scalar_text
from trainingrun.cli.printers.text import printable

_NUMBER = re.compile(r"-?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_FORMULA = re.compile(r"\s*[-=+@\uff1d\uff0b\uff0d\uff20]|[\t\n]")


def write_rows(rows: Iterable[Iterable[str | float | list[str | bool | int | float] | None]]) -> None:
    out = csv.writer(sys.stdout, lineterminator="\n")
    out.writerows(["" if value is None else _cell(scalar_text(value)) for value in row] for row in rows)


def _cell(value: str) -> str:
    text = printable(value)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
