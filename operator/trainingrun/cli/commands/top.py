"""`trainingrun top`."""

from __future__ import annotations

import argparse
from datetime import UTC, datetime

from trainingrun.cli import cluster_options
from trainingrun.cli.printers.objects import print_value
from trainingrun.cli.printers.text import say
from trainingrun.cli.printers.usage import top_lines
from trainingrun.client.runs import list_runs
from trainingrun.client.usage import usage_by_namespace


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser(
        "top",
        description="Show GPUs held and waited for, GPU-hours and goodput, by namespace and run. "
        "A pipeline or a sweep includes its steps and trials.",
    )
    parser.add_argument("-A", "--all-namespaces", action="store_true", help="in every namespace")
    parser.add_argument("-o", "--output", choices=["json", "yaml"], help="one record for each namespace")
    cluster_options.add_arguments(parser)
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    cluster = cluster_options.connect(args)
    runs = list_runs(cluster, all_namespaces=args.all_namespaces)
    namespaces = usage_by_namespace(runs, datetime.now(UTC))
    if args.output:
        print_value([each.to_json() for each in namespaces], args.output)
    elif namespaces:
        print(*top_lines(namespaces, args.all_namespaces), sep="\n")
    else:
        say("No runs found" + ("." if args.all_namespaces else f" in namespace {cluster.namespace}."))
    return 0
