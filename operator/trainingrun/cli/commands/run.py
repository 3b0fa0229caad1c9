"""`trainingrun run --local`: train a manifest on a sandbox that lasts as long as the command."""

from __future__ import annotations

import argparse
import json
import shlex
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urlsplit

from trainingrun.api.base import Obj
from trainingrun.api.errors import parse
from trainingrun.api.merge import tidy
from trainingrun.api.names import DEFAULTS_CONFIG_MAP, KIND
from trainingrun.api.schedule import RunTemplate
from trainingrun.cli import files
from trainingrun.cli.printers.local_progress import Follower
from trainingrun.cli.printers.progress import StepLog, progress_bar
from trainingrun.cli.printers.text import printable, say
from trainingrun.client import manifest_files
from trainingrun.client.apply import apply_run
from trainingrun.client.cluster import Connection
from trainingrun.client.runs import RunView, with_children
from trainingrun.errors import TrainingRunError
from trainingrun.expand.scheduled_run import scheduled_spec
from trainingrun.manifest import lint
from trainingrun.sandbox import SandboxError, control
from trainingrun.sandbox.layout import S3_SECRET, Layout


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser(
        "run",
        description="Start a throwaway local cluster, train the manifest on it, and clean up. "
        "The trainer runs on this machine as you, with this Python in place of its image.",
    )
    parser.add_argument("--local", action="store_true", help="required; for a real cluster, use `submit`")
    files.add_arguments(parser)
    parser.add_argument(
        "--output",
        type=Path,
        metavar="DIR",
        help="save each run's output in DIR/NAME, and a step's in DIR/NAME/STEP",
    )
    parser.add_argument(
        "--hold", action="store_true", help="then keep the cluster and MLflow up until Ctrl-C"
    )
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    if not args.local:
        raise TrainingRunError(
            "add --local to train on this machine, or use `trainingrun submit` for a cluster"
        )
    documents = manifest_files.read(files.named(args))
    runs = files.runs_among(documents)
    verdicts = [lint.check(run) for run in runs]
    files.report(finding for verdict in verdicts for finding in verdict.findings)
    if not all(verdict.valid for verdict in verdicts):
        return 1
    for schedule in (run for run in runs if lint.is_schedule(run.body)):
        say(f"{schedule.source} has a schedule. Its template is trained once, now.")
        schedule.body = _trained_once(schedule.body)

    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    progress = StepLog()
    progress("Starting a local cluster, MLflow and S3")
    try:
        with ExitStack() as stack:
            with progress_bar("Starting"):
                layout = stack.enter_context(
                    control.temporary(progress, _settings([run.body for run in runs]))
                )
            local = _Local(layout)
            progress(f"MLflow is at {local.env['MLFLOW_TRACKING_URI']}")
            progress(f"To use kubectl meanwhile: source {shlex.quote(str(layout.env))}")
            created = local.create([document.body for document in documents])
            ended = Follower(local.cluster, local.kubectl, progress).follow(created)
            saved = [local.save(run, args.output) for run in ended if args.output]
            elsewhere = any(run["metadata"]["namespace"] != "default" for run in ended)
            words = ["get", "trun", *["--all-namespaces"] * elsewhere]
            print(f"\n$ kubectl {' '.join(words)}\n{local.kubectl(*words)}", flush=True)
            if args.hold:
                progress(f"MLflow stays up at {local.env['MLFLOW_TRACKING_URI']} until Ctrl-C")
                with suppress(KeyboardInterrupt):
                    signal.pause()
    except SandboxError as error:
        raise TrainingRunError(str(error)) from error
    return 0 if all(saved) and all(run["status"]["phase"] == "Succeeded" for run in ended) else 1


def _trained_once(schedule: Obj) -> Obj:
    template = parse(RunTemplate, tidy(schedule["spec"]["template"]))
    spec = scheduled_spec(template, datetime.now(UTC))
    return schedule | {
        "kind": KIND,
        "metadata": schedule["metadata"] | template.metadata.to_json(),
        "spec": spec,
    }


def _settings(runs: list[Obj]) -> dict[str, str]:
    """Whoever runs the command is the administrator, so the servers that they name are allowed."""
    specs = [spec for run in runs for spec in (run["spec"], *(run["spec"].get("steps") or []))]
    uris = [urlsplit((spec.get("tracking") or {}).get("uri") or "") for spec in specs]
    origins = [f"{uri.scheme}://{uri.netloc}" for uri in uris if uri.netloc]
    return {
        "TRAININGRUN_MLFLOW_ORIGINS": ",".join(["http://127.0.0.1:*", *origins]),
        "TRAININGRUN_POLL_INTERVAL": "1s",
    }


class _Local:
    def __init__(self, layout: Layout) -> None:
        self.env = layout.environment()
        self.cluster = Connection(kubeconfig=str(layout.kubeconfig))

    def kubectl(self, *words: str, stdin: str = "") -> str:
        done = subprocess.run(["kubectl", *words], input=stdin, env=self.env, capture_output=True, text=True)
        if done.returncode:
            raise TrainingRunError(done.stderr.strip())
        return printable(done.stdout).rstrip()

    def create(self, objects: list[Obj]) -> list[Obj]:
        """Create the runs among `objects` last, and return them."""
        # Two steps, so that the manifest's own defaults win over the sandbox's.
        for needed in (self._namespaces(objects), [each for each in objects if not lint.is_ours(each)]):
            if needed:
                listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": needed})
                self.kubectl("apply", "--server-side", "--force-conflicts", "-f", "-", stdin=listed)
        return [
            apply_run(self.cluster.within(_namespace(run)), run, dry_run=False)[0]
            for run in objects
            if lint.is_ours(run)
        ]

    def _namespaces(self, objects: list[Obj]) -> list[Obj]:
        """The other namespaces that the manifest names, each furnished like `default`."""
        needed: list[Obj] = []
        for namespace in sorted({_namespace(each) for each in objects} - {"default"}):
            needed.append({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
            for plural, name in (("secrets", S3_SECRET), ("configmaps", DEFAULTS_CONFIG_MAP)):
                original = self.cluster.get(self.cluster.core(plural, name))
                needed.append(original | {"metadata": {"name": name, "namespace": namespace}})
        return needed

    def save(self, run: Obj, folder: Path) -> bool:
        target = folder.absolute() / run["metadata"]["name"]
        if run["status"].get("steps"):
            # Also after a failure, as the earlier steps' work would go with the cluster.
            steps = with_children(self.cluster.within(_namespace(run)), RunView(run)).children
            pulled = [
                self._pull(run, output.uri, target / step.part)
                for step in steps
                if step.status.phase == "Succeeded"
                and not step.within
                and (output := step.status.output)
                and output.files
            ]
            return all(pulled)
        if run["status"]["phase"] != "Succeeded" or not (uri := run["status"].get("output", {}).get("uri")):
            return False
        return self._pull(run, uri, target)

    def _pull(self, run: Obj, uri: str, target: Path) -> bool:
        pull = ["model", "pull", uri, str(target), "--namespace", _namespace(run)]
        return (
            subprocess.run([sys.executable, "-P", "-m", "trainingrun", *pull], env=self.env).returncode == 0
        )


def _namespace(body: Obj) -> str:
    metadata = body.get("metadata")
    return str(metadata.get("namespace") or "default") if isinstance(metadata, dict) else "default"
