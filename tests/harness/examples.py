"""What the tests of examples/ share."""

import sys

import yaml

from harness.cluster import Cluster
from harness.kube import Object
from harness.namespace import Namespace
from harness.paths import ROOT
from harness.run import Run

EXAMPLES, TRAINER = ROOT / "examples", ROOT / "trainer_image"
# Enough for a first download of the models, on a busy machine.
PATIENCE = 1500
# The one namespace that may use the second cluster.
LENDING = "elastic"


class Example:
    """A published manifest, to edit before it is applied."""

    def __init__(self, name: str, replace: dict[str, str] | None = None) -> None:
        text = (EXAMPLES / f"{name}.yaml").read_text()
        for old, new in (replace or {}).items():
            assert old in text, f"{name}.yaml no longer has {old!r}"
            text = text.replace(old, new)
        self.name = name
        self.spec: Object = yaml.safe_load(text)["spec"]
        self.steps: dict[str, Object] = {each["name"]: each for each in self.spec.get("steps", [])}

    def apply(self, ns: Namespace) -> Run:
        return ns.apply(self.spec, self.name)


def step(run: Run, name: str) -> Run:
    """The child that runs this step, once there is one."""
    status = run.wait_until(
        lambda status: (
            status["phase"] == "Failed" or {each["name"]: each for each in status["steps"]}[name]["run"]
        ),
        f"the step {name} to start",
        timeout=PATIENCE,
    )
    child = {each["name"]: each.get("run") for each in status.get("steps", [])}.get(name)
    assert child, f"{name} never started: {status['message']}"
    return run.ns.run(child)


def metrics(run: Run) -> dict[str, float]:
    return {name: float(value) for name, value in run.status["tracking"]["metrics"].items()}


def script(cluster: Cluster, *arguments: object) -> str:
    """Run Python in trainer_image/, on this machine, with the cluster's keys."""
    return cluster.command(sys.executable, *map(str, arguments), cwd=TRAINER, timeout=PATIENCE).stdout


def python_form(ns: Namespace, name: str, *arguments: str) -> str:
    """Run an example of examples/python, and return what it printed."""
    return script(ns.cluster, EXAMPLES / "python" / f"{name}.py", f"--namespace={ns.name}", *arguments)


def stored(cluster: Cluster, uri: str) -> bytes:
    bucket, _, key = uri.removeprefix("s3://").partition("/")
    return cluster.s3.get_object(Bucket=bucket, Key=key)["Body"].read()
