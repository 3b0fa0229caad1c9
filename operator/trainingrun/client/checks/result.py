"""What a check finds."""

from typing import Literal, NamedTuple

State = Literal["ok", "warn", "fail", "unknown"]


class CheckResult(NamedTuple):
    state: State
    detail: str
