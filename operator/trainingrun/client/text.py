"""Text from a cluster or a file, made safe to show."""

import re

# Whole escape sequences first (CSI, OSC, two-character), so that no "[31m" is left behind; then any other
# control character but tab and newline, and the marks that reorder text.
_CONTROL = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b[@-_]"
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
)
_ONE_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: str) -> str:
    """For a page, on which a control character is harmless once it is spelt out."""
    return _ONE_CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def printable(text: str) -> str:
    return _CONTROL.sub("", text)


def one_line(value: object) -> str:
    return " ".join(printable(str(value)).split())


def short_number(text: str) -> str:
    try:
        value = float(text)
    except ValueError:
        return text
    return f"{value:.0f}" if 1e5 <= abs(value) < 1e15 else "NaN" if value != value else f"{value:.5g}"
