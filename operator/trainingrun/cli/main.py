"""Entry point: finds the command, and imports only that command's module.

To add a command, write commands/NAME.py with a `register` function, and add its line to SECTIONS.
The summaries are kept here so that `--help` and a mistyped command cost no import.
"""

import argparse
import atexit
import difflib
import gc
import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import NamedTuple

from trainingrun import __version__
from trainingrun.cli.printers.text import printable
from trainingrun.errors import TrainingRunError


class Command(NamedTuple):
    summary: str
    # Whether what follows `--` is a command of the user's, which argparse must not read.
    trailing: bool = False


SECTIONS: dict[str, dict[str, Command]] = {
    "Without a cluster": {
        "init": Command("Write a starter manifest that trains a small model"),
        "run": Command("Train a manifest on a throwaway local cluster (--local)"),
        "validate": Command("Check manifests, and name the file, line, field and fix"),
        "render": Command("Print the objects that a run would make"),
        "convert": Command("Turn Kubeflow jobs and Katib Experiments into TrainingRuns"),
        "model": Command("Show, download or serve a stored model"),
    },
    "On a cluster": {
        "submit": Command("Apply a manifest, with a folder of code if you like"),
        "list": Command("List runs and their results"),
        "ui": Command("Open a dashboard of runs, curves and GPUs in the browser"),
        "top": Command("Show GPUs held and waited for, GPU-hours and goodput"),
        "watch": Command("Follow a run's pods and metric curves until it ends"),
        "logs": Command("Print the logs of every rank and attempt"),
        "exec": Command("Run a command or a shell in the trainer", trailing=True),
        "describe": Command("Say why a run waits, or why it failed"),
        "compare": Command("Show parameters and metrics side by side"),
        "trials": Command("List a sweep's trials, best first, or export them"),
        "checkpoint": Command("List or download a run's stored checkpoints"),
        "suspend": Command("Free a run's pods and keep its checkpoint"),
        "resume": Command("Continue a suspended run"),
        "cancel": Command("End a run"),
        "rerun": Command("Train again from the start"),
        "schedule": Command("List, explain, fire or pause schedules"),
        "doctor": Command("Check the CRD, operator, engine, GPUs, MLflow and storage"),
    },
    "Set-up": {
        "sandbox": Command("Start or stop a local cluster that needs no root or Docker"),
        "operator": Command("Run the operator"),
        "agent": Command("Move code, inputs and outputs (runs inside pods)"),
        "completion": Command("Print a completion script for bash, zsh or fish"),
    },
}
COMMANDS = {name: command for section in SECTIONS.values() for name, command in section.items()}

# Top-level module -> the extra that installs it.
EXTRAS = {"cryptography": "sandbox", "mlflow": "sandbox", "psutil": "sandbox", "rattler": "sandbox"}
# kubectl users put these before the command as often as after it.
GLOBAL_FLAGS = ("-n", "--namespace", "--context", "--kubeconfig")


def main(argv: Sequence[str] | None = None) -> int:
    if "_ARGCOMPLETE" in os.environ:
        from trainingrun.cli.completer import answer_shell

        answer_shell()
    words = command_first(list(sys.argv[1:] if argv is None else argv))
    if argv is None and words[:1] != ["agent"]:  # which lives long, under a memory limit
        _collect_garbage_rarely()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A manifest in a pipe is UTF-8 whatever the locale.
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")
    try:
        status = _dispatch(words)
        sys.stdout.flush()
    except TrainingRunError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        return 1
    except ModuleNotFoundError as error:
        missing = (error.name or "").partition(".")[0]
        if missing not in EXTRAS:
            raise
        print(
            f"error: `trainingrun {words[0]}` needs the Python module {missing}, which the extra "
            f"'{EXTRAS[missing]}' installs. Install again as trainingrun[{EXTRAS[missing]}]; "
            f"in a checkout: pip install '.[{EXTRAS[missing]}]'",
            file=sys.stderr,
        )
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader (`| head`) has left. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status


def parser_for(name: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=_program())
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    register(name, commands)
    return parser


def register(name: str, commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    importlib.import_module(f"trainingrun.cli.commands.{name}").register(commands)


def _collect_garbage_rarely() -> None:
    """Most of a command's time goes on imports, which the collector would search again and again, and at exit."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def _dispatch(words: list[str]) -> int:
    if not words or words in (["-h"], ["--help"], ["help"]):
        print(_overview())
        return 0
    if words[0] in ("--version", "version"):
        print(f"trainingrun {__version__}")
        return 0
    if words[0] == "help":
        words = [*words[1:], "--help"]
    if words[0] not in COMMANDS:
        close = difflib.get_close_matches(words[0], COMMANDS, n=1)
        hint = f"Did you mean {close[0]!r}?" if close else f"`{_program()} --help` lists the commands."
        print(f"error: unknown command {words[0]!r}. {hint}", file=sys.stderr)
        return 2
    end = words.index("--") if COMMANDS[words[0]].trailing and "--" in words else len(words)
    args = parser_for(words[0]).parse_args(words[:end], argparse.Namespace(trailing=words[end + 1 :]))
    return int(args.run(args))


def command_first(words: list[str]) -> list[str]:
    at = 0
    while at < len(words) and words[at].partition("=")[0] in GLOBAL_FLAGS:
        at += 1 if "=" in words[at] else 2
    return [words[at], *words[:at], *words[at + 1 :]] if at < len(words) else words


def _program() -> str:
    as_plugin = os.path.basename(sys.argv[0]).startswith("kubectl-")
    return "kubectl trainingrun" if as_plugin else "trainingrun"


def _overview() -> str:
    lines = [
        "Train a model on Kubernetes from one short manifest.",
        "",
        f"usage: {_program()} COMMAND [options]",
    ]
    for title, section in SECTIONS.items():
        lines += ["", f"{title}:", *(f"  {name:<12}{command.summary}" for name, command in section.items())]
    return "\n".join([*lines, "", f"`{_program()} COMMAND --help` shows a command's options."])
