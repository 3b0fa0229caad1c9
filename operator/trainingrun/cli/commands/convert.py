"""`trainingrun convert`."""

from __future__ import annotations

import argparse

from trainingrun.api.errors import FieldError, InvalidSpec, Path
from trainingrun.cli import files
from trainingrun.cli.printers.objects import print_manifests
from trainingrun.client import manifest_files
from trainingrun.convert.run import Conversion, convert, is_convertible
from trainingrun.manifest import lint
from trainingrun.manifest.source_map import Document

_KINDS = "PyTorchJob, TFJob, TrainJob or Katib Experiment"


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser(
        "convert",
        description=f"Print each {_KINDS} as a TrainingRun. A TrainJob's runtime, if it is among "
        "the files, becomes part of the run. Other documents pass through. "
        "Whatever does not carry over is reported on standard error.",
    )
    files.add_arguments(parser)
    parser.add_argument("-o", "--output", choices=["yaml", "json"], default="yaml", help="JSON is one List")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    documents = manifest_files.read(files.named(args))
    findings = [list(lint.yaml_surprises(document)) for document in documents]
    objects = {position: document.body for position, document in enumerate(documents)}
    if not (jobs := [position for position, body in objects.items() if is_convertible(body)]):
        findings[0].append(lint.finding(documents[0], "warning", (), f"no {_KINDS} here to convert"))
    for position in jobs:
        if conversion := _convert(documents, position, findings):
            objects[position] = conversion.run
            for merged in conversion.merged:
                objects.pop(merged, None)
    # Jobs that share a runtime say the same of it.
    reported = [
        each for found in findings for each in sorted(dict.fromkeys(found), key=lambda each: each.line)
    ]
    files.report(reported)
    if any(finding.severity == "error" for finding in reported):
        return 1
    print_manifests(list(objects.values()), args.output)
    return 0


def _convert(
    documents: list[Document], position: int, findings: list[list[lint.Finding]]
) -> Conversion | None:
    """Adds to `findings`, which has a list for each document."""

    def add(severity: str, path: Path, message: str) -> None:
        where, inside = (path[0], path[1:]) if path and isinstance(path[0], int) else (position, path)
        findings[where].append(lint.finding(documents[where], severity, inside, message))

    try:
        conversion = convert(documents[position].body, [document.body for document in documents])
    except InvalidSpec as invalid:
        for fault in invalid.faults:
            add("error", fault.path, fault.message)
        return None
    for note in conversion.notes:
        add("warning", note.path, note.message)
    for later in lint.check(
        Document(documents[position].source, conversion.run), cluster_decides=True
    ).findings:
        # Credentials have been reported already, with their line.
        if "looks like a credential" not in later.message:
            lead = "edit the result before you apply it" if later.severity == "error" else "in the result"
            add("warning", (), f"{lead}: {FieldError(later.path, later.message)}")
    return conversion
