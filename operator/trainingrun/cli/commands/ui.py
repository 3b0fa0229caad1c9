"""`trainingrun ui`."""

from __future__ import annotations

import argparse
import threading
import webbrowser

from trainingrun.cli import cluster_options
from trainingrun.cli.printers.text import say


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser(
        "ui",
        description="Serve a dashboard on this machine's loopback address, with your own rights, until Ctrl-C. "
        "It shows every namespace if you may watch them all; -n keeps it to one.",
    )
    parser.add_argument("--port", type=_port, default=0, metavar="N", help="default: any free one")
    parser.add_argument("--no-browser", action="store_true", help="only print the address")
    cluster_options.add_arguments(parser)
    parser.set_defaults(run=_run)


def _port(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and int(text) <= 65535):
        raise argparse.ArgumentTypeError("give a port from 1 to 65535")
    return int(text)


def _run(args: argparse.Namespace) -> int:
    from trainingrun.ui.server import serve

    def announce(address: str) -> None:
        print(address, flush=True)
        say("Whoever has this address acts as you, so do not share it. Ctrl-C stops the dashboard.")
        if not args.no_browser:
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()

    serve(cluster_options.connect(args), bool(args.namespace), args.port, announce)
    return 0
