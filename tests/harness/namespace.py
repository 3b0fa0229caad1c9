"""One test's namespace."""

import secrets
import shutil
import subprocess
import textwrap
from pathlib import Path
from typing import Any

import yaml

from harness.cluster import Cluster
from harness.kube import ApiError, Kube, Object, Recorder
from harness.run import Run
from harness.waiting import eventually

IMAGE = "trainingrun/trainer"

PYTHON_PRELUDE = Path(__file__).with_name("trainer_prelude.py").read_text()
_SHELL_PRELUDE = """\
trap 'exit 143' TERM
wait_for() { until [ -e "$TEST_SIGNALS/$1" ]; do sleep 0.3; done; }
forever() { sleep 3600 & wait; }
"""


class Namespace(Kube):
    """A client bound to a fresh namespace, whose runs are tracked in the cluster's MLflow."""

    def __init__(self, cluster: Cluster, hint: str = "test", name: str = "") -> None:
        self.name = name or f"{hint}-{secrets.token_hex(3)}"
        super().__init__(cluster.kube.kubeconfig, self.name)
        self.cluster = cluster
        self.operator_log = cluster.operator_log
        # Trainers see this folder at the same path: read-only on kubelets, writable in the sandbox.
        self.signals = cluster.directory / "signals" / self.name
        self.signals.mkdir(parents=True)
        cluster.kube.create("namespaces", self.name)
        self._defaults = {"tracking": cluster.defaults["tracking"]}
        self.create("configmaps", "trainingrun-defaults", data={"spec": yaml.safe_dump(self._defaults)})
        self.recorders = {plural: Recorder(self, plural) for plural in ("trainingruns", "pods")}
        eventually(lambda: self.find("serviceaccounts", "default"), "the default account", interval=0.1)

    def close(self) -> None:
        """Stop whatever runs here, so that the next test has the CPU and the GPUs."""
        for recorder in self.recorders.values():
            recorder.stop()
        # The namespace itself goes with the cluster. Deleting it would search every kind, several times over.
        for plural in (
            "trainingschedules",
            "trainingruns",
            "pytorchjobs",
            "tfjobs",
            "trainjobs",
            "jobs",
            "deployments",
        ):
            self.delete(plural)
        for pod in self.list("pods"):
            if not pod["metadata"].get("ownerReferences"):
                self.delete("pods", pod["metadata"]["name"])
        shutil.rmtree(self.signals)

    def set_defaults(self, **fields: Any) -> None:
        """Replace top-level fields of the namespace's defaults; None removes one."""
        self._defaults = {key: value for key, value in (self._defaults | fields).items() if value is not None}
        self.patch("configmaps", "trainingrun-defaults", {"data": {"spec": yaml.safe_dump(self._defaults)}})

    def use_storage(self, **overrides: Any) -> None:
        """Give runs the cluster's S3, and so the agent, which costs every pod two more Python processes."""
        storage = self.cluster.defaults["storage"]
        keys = Kube(self.kubeconfig, "default").get("secrets", storage["secretName"])
        self.create("secrets", storage["secretName"], data=keys["data"])
        self.set_defaults(storage=storage | overrides)

    def apply(self, spec: Object, name: str = "run", **metadata: Any) -> Run:
        """Create a TrainingRun. The image is the trainer's unless `spec` names one."""
        created = self.create(
            "trainingruns",
            name,
            apiVersion="trainingrun.dev/v1alpha1",
            kind="TrainingRun",
            metadata=metadata,
            spec={"image": IMAGE} | spec,
        )
        return Run(self, created)

    def shell(self, script: str, name: str = "run", **spec: Any) -> Run:
        """Create a run of a shell script, which can call `wait_for SIGNAL` and `forever`."""
        return self._script(["sh", "-c", _SHELL_PRELUDE + textwrap.dedent(script), "sh"], name, spec)

    def python(self, script: str, name: str = "run", **spec: Any) -> Run:
        """Create a run of a Python script, which can use everything in trainer_prelude.py."""
        return self._script(["python", "-c", PYTHON_PRELUDE + textwrap.dedent(script)], name, spec)

    def _script(self, command: list[str], name: str, spec: Object) -> Run:
        env = [{"name": "TEST_SIGNALS", "value": str(self.signals)}, *spec.get("env", [])]
        return self.apply(spec | {"command": command, "env": env}, name)

    def run(self, name: str) -> Run:
        """A run that something else creates, such as kubectl, Helm or the CLI."""
        return Run(self, eventually(lambda: self.find("trainingruns", name), f"the run {name}"))

    def signal(self, name: str) -> None:
        """Release the trainers that wait for this signal, now or later."""
        (self.signals / name).touch()

    def advertise(self, count: int) -> str:
        """Give node-1 a resource for which no other test competes, and return its name."""
        amounts = {f"example.com/{self.name}": str(count)}
        self.cluster.kube.patch(
            "nodes", "node-1/status", {"status": {"capacity": amounts, "allocatable": amounts}}
        )
        return next(iter(amounts))

    def evict(self, pod: Object) -> None:
        name = pod["metadata"]["name"]
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        self.request("POST", self.path("pods", f"{name}/eviction"), json=eviction)

    def log(self, pod: Object, container: str | None = None) -> str:
        """The trainer's log unless told; empty until the container has started."""
        query = {"container": container or pod["spec"]["containers"][0]["name"]}
        try:
            answer = self.request("GET", self.path("pods", f"{pod['metadata']['name']}/log"), params=query)
        except ApiError:
            return ""
        return answer.content.decode(errors="replace")

    def kubectl(self, *args: str | Path, **options: Any) -> subprocess.CompletedProcess[str]:
        return self.cluster.kubectl("--namespace", self.name, *args, **options)

    def report(self) -> str:
        """What somebody looking into a failed test would fetch first."""
        lines = []
        for run in self.list("trainingruns")[:5]:
            lines += [f"--- trainingrun {run['metadata']['name']}", yaml.safe_dump(run.get("status"))]
        lines += ["--- pods", self.kubectl("get", "pods", "-o", "wide", check=False).stdout]
        for pod in self.list("pods")[:8]:
            for container in pod["spec"].get("initContainers", []) + pod["spec"]["containers"]:
                if log := self.log(pod, container["name"]):
                    lines += [f"--- log of {pod['metadata']['name']} {container['name']}", log[-1500:]]
        lines.append("--- events")
        for event in sorted(self.list("events"), key=lambda e: int(e["metadata"]["resourceVersion"]))[-40:]:
            about = event["involvedObject"]
            lines.append(f"{about['kind']}/{about['name']} {event.get('reason')}: {event.get('message')}")
        log = self.operator_log().splitlines()
        lines += ["--- operator log, this namespace", *[line for line in log if self.name in line][-30:]]
        lines += ["--- operator log, end", *log[-25:]]
        return "\n".join(lines)
