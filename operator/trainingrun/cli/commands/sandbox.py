"""`trainingrun sandbox up|down`."""

import argparse
import shlex
from pathlib import Path

from trainingrun.cli.printers.progress import StepLog, progress_bar
from trainingrun.errors import TrainingRunError
from trainingrun.sandbox import SandboxError, control


def register(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = commands.add_parser("sandbox", description="A local cluster that needs no root and no Docker.")
    actions = parser.add_subparsers(dest="action", required=True)
    up = actions.add_parser("up", help="start a sandbox, and return when it is ready")
    up.add_argument("--dir", type=Path, required=True, help="a new folder for its env file, data and logs")
    up.add_argument(
        "--no-operator", action="store_true", help="install the CRD and RBAC, but run no operator"
    )
    up.add_argument(
        "--no-kubeflow-stand-in",
        action="store_true",
        help="install the CRDs of Kubeflow and Kueue, but run no stand-in for their controllers",
    )
    up.set_defaults(run=_up)
    down = actions.add_parser("down", help="end every process of a sandbox, and delete its data")
    down.add_argument("--dir", type=Path, required=True, help="the folder that was given to `up`")
    down.set_defaults(run=_down)


def _up(args: argparse.Namespace) -> int:
    try:
        with progress_bar("Starting the sandbox"):
            layout = control.up(
                args.dir, StepLog(), operator=not args.no_operator, stand_in=not args.no_kubeflow_stand_in
            )
    except SandboxError as error:
        raise TrainingRunError(str(error)) from error
    print("The sandbox is ready.")
    print(f"  Use it:   source {shlex.quote(str(layout.env))}")
    print(f"  Stop it:  trainingrun sandbox down --dir {shlex.quote(str(layout.root))}")
    return 0


def _down(args: argparse.Namespace) -> int:
    try:
        found = control.down(args.dir)
    except SandboxError as error:
        raise TrainingRunError(str(error)) from error
    print(
        f"Stopped. The logs are in {args.dir / 'logs'}." if found else f"No sandbox is running in {args.dir}."
    )
    return 0
