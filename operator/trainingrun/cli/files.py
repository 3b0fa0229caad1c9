"""What the commands that take manifest files share: their arguments, and how they report findings."""

import argparse
import sys
from collections.abc import Iterable

from trainingrun.cli.printers.text import one_line
from trainingrun.convert.run import is_convertible
from trainingrun.errors import TrainingRunError
from trainingrun.manifest import lint
from trainingrun.manifest.source_map import Document

MAX_FINDINGS = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="*", metavar="FILE", help="YAML or JSON, a folder, or - for standard input"
    )
    parser.add_argument(
        "-f",
        "--filename",
        action="append",
        default=[],
        metavar="FILE",
        help="the same, in kubectl's spelling",
    )


def named(args: argparse.Namespace) -> list[str]:
    if not (names := [*args.files, *args.filename]):
        raise TrainingRunError("name a manifest file, or - for standard input")
    return names


def runs_among(documents: list[Document]) -> list[Document]:
    if runs := [document for document in documents if lint.is_ours(document.body)]:
        return runs
    kinds = sorted({one_line(document.body["kind"]) for document in documents})
    hint = ". `trainingrun convert` makes one" if any(is_convertible(each.body) for each in documents) else ""
    sources = ", ".join(dict.fromkeys(document.source for document in documents))
    raise TrainingRunError(f"{sources}: no TrainingRun here, only {', '.join(kinds)}{hint}")


def report(findings: Iterable[lint.Finding]) -> None:
    found = list(findings)
    if len(found) > MAX_FINDINGS:
        found.sort(key=lambda finding: finding.severity != "error")
    for finding in found[:MAX_FINDINGS]:
        print(one_line(finding), file=sys.stderr)
    if len(found) > MAX_FINDINGS:
        print(f"... and {len(found) - MAX_FINDINGS} more", file=sys.stderr)
