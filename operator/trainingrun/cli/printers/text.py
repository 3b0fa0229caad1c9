"""Text for terminals and pipes. Nothing from a cluster or a file reaches a terminal as a control code."""

import os
import shutil
import sys
import textwrap
from typing import TextIO

from trainingrun.client.text import one_line as one_line
from trainingrun.client.text import printable as printable
from trainingrun.client.text import short_number as short_number

_STYLES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "blue": 34, "magenta": 35, "cyan": 36}


def on_terminal(stream: TextIO | None = None) -> bool:
    """By default, of standard output."""
    return (stream or sys.stdout).isatty() and os.environ.get("TERM") != "dumb"


def paint(text: str, style: str) -> str:
    if not style or not on_terminal() or os.environ.get("NO_COLOR"):
        return text
    return f"\x1b[{_STYLES[style]}m{text}\x1b[0m"


def say(text: str) -> None:
    """A remark for the person, kept out of what a pipe receives."""
    print(one_line(text), file=sys.stderr, flush=True)


def wrapped(text: str, indent: str = "") -> list[str]:
    """Folded to a terminal's width, and left on one line for a pipe."""
    if not on_terminal():
        return [indent + one_line(text)]
    width = max(shutil.get_terminal_size().columns - 1 - len(indent), 20)
    lines = textwrap.wrap(one_line(text), width, break_long_words=False, break_on_hyphens=False)
    return [indent + line for line in lines]
