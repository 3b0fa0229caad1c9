"""A few lines of `sh` that take a trial's arguments, and put each value where Katib would have written it."""

import re
import shlex
from collections.abc import Container, Iterable

from trainingrun.api.base import Obj, scalar_text
from trainingrun.api.errors import Path
from trainingrun.convert.source import refusal

PLACEHOLDER = re.compile(r"\$\{trialParameters\.([^}]*)\}")

_VARIABLE = "[A-Za-z_][A-Za-z0-9_]*"
# Katib's placeholder, the kubelet's `$(NAME)`, and the `$$` that escapes the latter.
_REFERENCE = re.compile(rf"{PLACEHOLDER.pattern}|\$\(({_VARIABLE})\)|\$\$(?!\{{trialParameters)")


def argument_names(parameters: Iterable[str]) -> dict[str, str]:
    names: dict[str, str] = {}
    for parameter in parameters:
        name = re.sub(r"\W", "_", parameter, flags=re.ASCII) or "_"
        while name in names.values():
            name += "_"
        names[parameter] = name
    return names


def wrapped(trainer: Obj, arguments: dict[str, str], at: Path) -> Obj:
    """The trainer's new `command`, `args` and `env`. `arguments` has the argument's name for each placeholder."""
    if not trainer.get("command"):
        raise refusal(
            at, "needs a `command`, for the values to be put in place. Copy the image's entrypoint there"
        )
    fixed, exports, varying, defined = [], [], set[str](), set[str]()
    for variable in trainer.get("env", []):
        name, text = variable["name"], str(variable.get("value", ""))
        if not any(match[1] or match[2] in varying for match in _REFERENCE.finditer(text)):
            fixed.append(variable)
        elif re.fullmatch(_VARIABLE, name):
            exports.append(f"export {name}={_word(text, arguments, defined)}")
            varying.add(name)
        else:
            raise refusal(at, f"a shell cannot set the variable {name}. Use letters, digits and '_'")
        defined.add(name)
    words = [scalar_text(word) for word in (*trainer["command"], *trainer.get("args", []))]
    lines = [
        'for argument in "$@"; do',
        "  case $argument in",
        *(f"    --{name}=*) trial_{name}=${{argument#*=}} ;;" for name in dict.fromkeys(arguments.values())),
        "  esac",
        "done",
        *exports,
        " ".join(["exec", *(_word(word, arguments, defined) for word in words)]),
    ]
    return {"command": ["sh", "-c", "\n".join(lines) + "\n", "sh"], "args": [], "env": fixed}


def _word(text: str, arguments: dict[str, str], defined: Container[str]) -> str:
    """One word to the shell, whatever the values hold. The kubelet leaves `${...}` alone."""
    pieces, done = [], 0
    for match in _REFERENCE.finditer(text):
        if match[1] in arguments or (match[2] and match[2] in defined):
            name = match[2] or f"trial_{arguments[match[1]]}"
            pieces += [_quoted(text[done : match.start()]), f'"${{{name}}}"']
            done = match.end()
    return "".join([*pieces, _quoted(text[done:])]) or "''"


def _quoted(text: str) -> str:
    return text and shlex.quote(text)
