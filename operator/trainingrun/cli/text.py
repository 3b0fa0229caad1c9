"""Text for terminals and pipes. What a cluster or a file supplies never reaches a terminal as control codes."""

import re

# Whole escape sequences first (CSI, OSC, two-character), so that no "[31m" is left behind; then any other
# control character but tab and newline, and the marks that reorder text.
_CONTROL = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b[@-_]"
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
)


def printable(text: str) -> str:
    return _CONTROL.sub("", text)


def one_line(value: object) -> str:
    return " ".join(printable(str(value)).split())
