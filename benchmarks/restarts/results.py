"""Tables of figures, and the targets that they are held to."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Target:
    name: str
    value: float
    least: float = -math.inf
    most: float = math.inf

    @property
    def met(self) -> bool:
        return self.least <= self.value <= self.most

    def row(self) -> list[str]:
        bound = f"at least {self.least:g}" if self.most == math.inf else f"at most {self.most:g}"
        return [self.name, f"{self.value:.2f}", bound, "yes" if self.met else "NO"]


@dataclass
class Results:
    tables: list[list[list[str]]] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    # By section, everything that was measured.
    samples: dict[str, object] = field(default_factory=dict)

    def __str__(self) -> str:
        verdicts = [["Figure", "Is", "Target", "Met"], *(each.row() for each in self.targets)]
        return "\n\n".join(map(_table, [*self.tables, verdicts]))


def _table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    ruled = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in ruled)
