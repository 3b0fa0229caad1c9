"""`trainingrun submit`."""

from __future__ import annotations

import argparse
from pathlib import Path

from trainingrun.api.base import Obj
from trainingrun.api.defaults import apply_defaults
from trainingrun.api.merge import tidy
from trainingrun.cli import cluster_options, files, parameter_values
from trainingrun.cli.printers.logs import LogPrinter
from trainingrun.cli.printers.objects import print_object
from trainingrun.cli.printers.progress import progress_bar
from trainingrun.cli.printers.text import say
from trainingrun.cli.printers.watch import watch
from trainingrun.client import installation, manifest_files
from trainingrun.client.apply import apply_other, apply_run
from trainingrun.client.cluster import Connection
from trainingrun.client.code import run_code
from trainingrun.client.pods.logs import LogOptions, read_logs
from trainingrun.client.runs import RunView
from trainingrun.client.storage.claims import claim_troubles
from trainingrun.errors import TrainingRunError
from trainingrun.expand import code_files
from trainingrun.expand.scheduled_run import TEMPLATE
from trainingrun.manifest import dump, lint
from trainingrun.manifest.source_map import Document


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser(
        "submit",
        description="Check manifests, then create or update their runs, schedules and any other objects in them.",
    )
    files.add_arguments(parser)
    after = parser.add_mutually_exclusive_group()
    after.add_argument("--follow", action="store_true", help="watch until the end; exit 1 if a run fails")
    after.add_argument("--logs", action="store_true", help="the same, showing the logs instead")
    after.add_argument("--dry-run", action="store_true", help="have the cluster check it, and store nothing")
    code = parser.add_mutually_exclusive_group()
    code.add_argument("--code", type=Path, metavar="DIR", help="upload this folder as the run's code")
    code.add_argument("--no-code", action="store_true", help="drop the code that an earlier --code uploaded")
    parser.add_argument("--name", help="use this name instead of the manifest's")
    parser.add_argument(
        "-p",
        "--parameter",
        action="append",
        default=[],
        type=_parameter,
        metavar="NAME=VALUE",
        help="set one",
    )
    parser.add_argument("-o", "--output", choices=["name", "json", "yaml"], help="print what was stored")
    cluster_options.add_arguments(parser)
    parser.set_defaults(run=_run)


def _parameter(text: str) -> tuple[str, str]:
    name, equals, typed = text.partition("=")
    if not name or not equals:
        raise argparse.ArgumentTypeError(f"write {text!r} as NAME=VALUE, like lr=0.01")
    return name, typed


def _run(args: argparse.Namespace) -> int:
    documents = manifest_files.read(files.named(args))
    runs = files.runs_among(documents)
    if args.name and len(runs) > 1:
        raise TrainingRunError(f"--name takes one TrainingRun, and there are {len(runs)}")
    if args.code and not args.code.is_dir():
        raise TrainingRunError(f"--code {args.code}: not a folder")
    for document in runs:
        _override(document, args)
    connection = cluster_options.connect(args)
    homes = {id(each): connection.within(_namespace(each, args, connection)) for each in documents}
    layers = {
        home.namespace: installation.default_layers(home, installation.find_operator(home))
        for home in {homes[id(each)].namespace: homes[id(each)] for each in runs}.values()
    }
    verdicts = [lint.check(each, layers[homes[id(each)].namespace], cluster_decides=True) for each in runs]
    files.report(found for verdict in verdicts for found in verdict.findings)
    if not all(verdict.valid for verdict in verdicts):
        return 1
    for each in runs:
        _say_what_steps_keep(lint.run_spec(each.body), args)
    for each in runs:
        home = homes[id(each)]
        if args.code:
            _attach_code(home, each.body, layers[home.namespace], args)
        elif not args.no_code:
            run_code.refuse_to_drop(home, each.body)
    # Secrets and ConfigMaps go first, so that no run starts by missing them.
    others = [each for each in documents if not lint.is_ours(each.body)]
    stored = [_apply(homes[id(each)], each, args) for each in (*others, *runs)]
    for each in runs:
        _warn_of_claims(homes[id(each)], lint.run_spec(each.body), layers[homes[id(each)].namespace])
    if args.output in ("json", "yaml"):
        print_object(stored[0] if len(stored) == 1 else dump.as_list(stored), args.output)
    if not args.follow and not args.logs:
        return 0
    ends = [0]
    for each, body in zip(runs, stored[len(others) :], strict=True):
        if lint.is_schedule(body):
            fire = f"trainingrun schedule fire {body['metadata']['name']} --follow"
            say(f"A schedule has no end to wait for. To run it now: {fire}")
            continue
        home, run = homes[id(each)], RunView(body)
        if args.follow:
            ends.append(watch(home, run))
        else:
            ends.append(int(not read_logs(home, run, LogOptions(follow=True), LogPrinter()).succeeded))
    return max(ends)


def _override(document: Document, args: argparse.Namespace) -> None:
    body = document.body
    above = TEMPLATE if lint.is_schedule(body) else ()
    for name, _ in args.parameter:
        document.typed.pop((*above, "spec", "parameters", name), None)
    if args.name and isinstance(metadata := body.setdefault("metadata", {}), dict):
        metadata["name"] = args.name
        document.typed.pop(("metadata", "name"), None)
    spec = lint.run_spec(body)
    if args.parameter and isinstance(spec, dict) and isinstance(given := spec.get("parameters") or {}, dict):
        spec["parameters"] = given | {
            name: parameter_values.read(name, typed, spec) for name, typed in args.parameter
        }


def _say_what_steps_keep(spec: Obj, args: argparse.Namespace) -> None:
    """--code and -p set the top level, which a step or a sweep can override."""
    given, spec = dict(args.parameter), tidy(spec)
    for step in spec.get("steps", []):
        if args.code and not code_files.takes_upload(step):
            say(f"Step {step['name']} keeps its own code, in place of --code.")
        for name in sorted(given.keys() & step.get("parameters", {}).keys()):
            say(f"Step {step['name']} keeps its own {name}, in place of -p.")
    for owner in (spec, *spec.get("steps", [])):
        who = "The sweep" if owner is spec else f"Step {owner['name']}"
        for varied in owner.get("sweep", {}).get("parameters", []):
            if varied["name"] in given:
                say(f"{who} varies {varied['name']}, so -p does not set it.")


def _warn_of_claims(cluster: Connection, spec: Obj, layers: list[Obj]) -> None:
    for trouble in claim_troubles(cluster, apply_defaults(tidy(spec), layers)):
        say(f"warning: {trouble.message}.")


def _namespace(document: Document, args: argparse.Namespace, cluster: Connection) -> str:
    where = f"{document.source}:{document.line_of(('metadata', 'namespace'))}"
    if not isinstance(metadata := document.body.get("metadata"), dict):
        raise TrainingRunError(f"{where}: metadata must be a map with a `name`")
    written = metadata.get("namespace")
    if written and args.namespace and written != args.namespace:
        raise TrainingRunError(
            f"{where}: the manifest says namespace {written!r}, and -n says {args.namespace!r}. Drop one"
        )
    return str(written or cluster.namespace)


def _attach_code(cluster: Connection, body: Obj, layers: list[Obj], args: argparse.Namespace) -> None:
    storage = run_code.destination(body, layers)
    if args.dry_run:
        say(f"{args.code} is not uploaded in a dry run.")
        return
    with progress_bar("Uploading the code"):
        uri, replaced = run_code.attach(cluster, body, storage, args.code)
    say(f"Code: {uri}" + (f", in place of code.{replaced[0]}" if replaced else ""))


def _apply(cluster: Connection, document: Document, args: argparse.Namespace) -> Obj:
    ours = lint.is_ours(document.body)
    try:
        stored, outcome = (apply_run if ours else apply_other)(cluster, document.body, args.dry_run)
    except TrainingRunError as error:
        raise TrainingRunError(f"{document.source}:{document.line_of(())}: {error}") from error
    kind = ".".join([stored["kind"].lower(), *stored["apiVersion"].split("/")[:-1]])
    name = stored["metadata"]["name"]
    if args.output in (None, "name"):
        ending = "" if args.output else f" {outcome}" + " (dry run)" * args.dry_run
        print(f"{kind}/{name}{ending}", flush=True)
    if lint.is_schedule(stored):
        if stored["spec"].get("suspend"):
            say(f"It is suspended. To let it fire: trainingrun schedule resume {name}")
    elif ours and outcome == "unchanged" and RunView(stored).settled:
        say(f"It has ended already. To train it again: trainingrun rerun {name}")
    elif ours and stored["spec"].get("suspend"):
        say(f"It is suspended. To start it: trainingrun resume {name}")
    return stored
