"""`trainingrun trials`."""

from __future__ import annotations

import argparse

from trainingrun.cli import cluster_options
from trainingrun.cli.printers.objects import print_value
from trainingrun.cli.printers.text import say
from trainingrun.cli.printers.trials import leaderboard_lines, savings_text, write_csv
from trainingrun.client.results.trials import leaderboard, trial_record
from trainingrun.client.runs import RunView, get_run, with_children
from trainingrun.errors import TrainingRunError


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser("trials", description="List a sweep's trials and their values, best first.")
    parser.add_argument(
        "name",
        metavar="RUN",
        type=cluster_options.run_name,
        help="a sweep, or a pipeline with one sweep step",
    )
    parser.add_argument("-o", "--output", choices=["json", "yaml", "csv"], help="one record for each trial")
    cluster_options.add_arguments(parser)
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    cluster = cluster_options.connect(args)
    sweep = _sweep_in(with_children(cluster, get_run(cluster, args.name)))
    if args.output == "csv":
        write_csv(sweep)
    elif args.output:
        print_value([trial_record(trial) for trial in leaderboard(sweep)], args.output)
    elif lines := leaderboard_lines(sweep):
        saved = savings_text(sweep)
        print(*lines, *(["", f"Saved {saved}."] if saved else []), sep="\n")
    else:
        say(f"{sweep.name} has no trials yet. {sweep.explanation}")
    return 0


def _sweep_in(run: RunView) -> RunView:
    sweeps = [each for each in (run, *run.children) if "sweep" in each.spec]
    if len(sweeps) > 1:
        names = ", ".join(each.name for each in sweeps)
        raise TrainingRunError(f"{run.name} has several sweeps. Name one of: {names}")
    if sweeps:
        return sweeps[0]
    if any("sweep" in step for step in run.spec.get("steps", [])):
        raise TrainingRunError(f"no sweep step of {run.name} has a TrainingRun. {run.explanation}")
    raise TrainingRunError(f"{run.name} is not a sweep. `trainingrun compare` sets any runs side by side")
