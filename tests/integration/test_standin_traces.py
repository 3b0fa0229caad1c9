"""The stand-in, held to what Kubeflow's controller did in the recorded scenarios that our jobs can reach.

The API server is real. As in the recordings, no scheduler or kubelet touches the pods: the test writes
their status. It also calls each reconcile itself, so "nothing happened" is a fact and not a wait.
"""

import copy
import json
import secrets
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

from harness.cluster import start_sandbox
from harness.kube import ApiError, Kube, Object
from harness.paths import KUBEFLOW_TRACES
from harness.waiting import eventually
from trainingrun.sandbox import kube as client
from trainingrun.sandbox.standin.controller import INIT_IMAGE_ANNOTATION, JobKey, StandIn
from trainingrun.sandbox.standin.replicas import KINDS, WorkerInit

SCENARIOS = sorted(file.stem for file in KUBEFLOW_TRACES.glob("*.json") if file.stem != "races")
NODE = "elsewhere"


@pytest.fixture(scope="module")
def api(sandboxes: Path) -> Kube:
    kube = start_sandbox(sandboxes / "no-controllers", "--no-operator", "--no-kubeflow-stand-in").kube
    with suppress(ApiError):  # another test process may have been first
        kube.create("nodes", NODE, spec={"unschedulable": True})
    return kube


@pytest.fixture
async def stand_in(api: Kube) -> AsyncIterator[StandIn]:
    async with client.connect(api.kubeconfig) as kube:
        yield StandIn(kube, WorkerInit())


class Stage:
    """A job in a namespace of its own, and the stimuli of the recordings."""

    def __init__(self, api: Kube, stand_in: StandIn, job: Object, **namespace: Object) -> None:
        self.namespace = f"trace-{secrets.token_hex(4)}"
        api.create("namespaces", self.namespace, metadata=namespace)
        self.kube = Kube(api.kubeconfig, self.namespace)
        eventually(lambda: self.kube.find("serviceaccounts", "default"), interval=0.05)
        self._stand_in = stand_in
        self._job = copy.deepcopy(job)
        self._plural, self._name = KINDS[job["kind"]].plural, job["metadata"]["name"]
        for role in self._job["spec"][KINDS[job["kind"]].roles_field].values():
            role["template"]["spec"] |= {"schedulerName": "nobody", "automountServiceAccountToken": False}
        self._incarnations: defaultdict[str, list[str]] = defaultdict(list)
        self._events: set[tuple[str, ...]] = set()

    async def settle(self) -> None:
        for _ in range(2):
            with suppress(client.SandboxApiError):
                await self._stand_in.reconcile(JobKey(self._job["kind"], self.namespace, self._name))

    def add_quota(self, quota: Object) -> None:
        self.kube.create("resourcequotas", "q", spec=quota["spec"])
        eventually(lambda: self.kube.get("resourcequotas", "q")["status"].get("used"), interval=0.05)

    def act(self, op: str, pod: str = "", **details: Any) -> None:
        kube = self.kube
        match op:
            case "create":
                kube.create(self._plural, self._name, **self._job)
            case "patchJob":
                kube.patch(self._plural, self._name, details["merge"])
            case "deleteJob":
                kube.delete(self._plural, self._name)
            case "deleteQuota":
                kube.delete("resourcequotas", "q")
                eventually(self._admits_pods, "admission to forget the quota", interval=0.05)
            case "run":
                for name in [pod] if pod else [n for n, state in self.pods().items() if "Pending" in state]:
                    binding = {"metadata": {"name": name}, "target": {"name": NODE}}
                    kube.request("POST", kube.path("pods", f"{name}/binding"), json=binding)
                    self._report(name, "Running", {"running": {}})
            case "exit":
                phase = details.get("phase") or ("Failed" if details["code"] else "Succeeded")
                self._report(pod, phase, {"terminated": {"exitCode": details["code"]}})
            case "waiting":
                self._report(
                    pod, details["phase"], {"waiting": {"reason": details["reason"], "message": "stimulus"}}
                )
            case "unschedulable":
                condition = {
                    "type": "PodScheduled",
                    "status": "False",
                    "reason": "Unschedulable",
                    "message": "stimulus",
                }
                kube.patch("pods", f"{pod}/status", {"status": {"conditions": [condition]}})
            case "evict":
                eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
                kube.request("POST", kube.path("pods", f"{pod}/eviction"), json=eviction)
            case "delete":
                kube.delete("pods", pod, **({"gracePeriodSeconds": 0} if details.get("force") else {}))
            case "reap":
                for name in [name for name, state in self.pods().items() if "terminating" in state]:
                    kube.delete("pods", name, gracePeriodSeconds=0)
            case _:
                assert op == "wait"

    def _admits_pods(self) -> bool:
        pod = {"metadata": {"name": "probe"}, "spec": {"containers": [{"name": "c", "image": "i"}]}}
        try:
            return self.kube.request("POST", self.kube.path("pods"), json=pod, params={"dryRun": "All"}).ok
        except ApiError:
            return False

    def _report(self, pod: str, phase: str, state: Object) -> None:
        container = {"name": KINDS[self._job["kind"]].container, "state": state, "image": "", "imageID": ""}
        self.kube.patch(
            "pods", f"{pod}/status", {"status": {"phase": phase, "containerStatuses": [container]}}
        )

    def pods(self) -> dict[str, str]:
        described = {}
        for pod in self.kube.list("pods"):
            name, uid = pod["metadata"]["name"], pod["metadata"]["uid"]
            lives = self._incarnations[name]
            lives += [] if uid in lives else [uid]
            terminating = " terminating" if "deletionTimestamp" in pod["metadata"] else ""
            described[name] = (
                pod["status"]["phase"] + terminating + (f" #{len(lives)}" if len(lives) > 1 else "")
            )
        return described

    def services(self) -> list[str]:
        return [service["metadata"]["name"] for service in self.kube.list("services")]

    def status(self) -> Any:
        if (job := self.kube.find(self._plural, self._name)) is None:
            return "job gone"
        if (status := job.get("status")) is None:
            return None
        conditions = status.get("conditions", [])
        return {
            "conditions": [[c["type"], c["status"], c["reason"], c["message"]] for c in conditions],
            "replicaStatuses": {
                role: {key: value for key, value in counts.items() if key != "selector"}
                for role, counts in status["replicaStatuses"].items()
            },
            "timesSet": [time for time in ("startTime", "completionTime") if time in status],
        }

    def new_events(self) -> set[tuple[str, ...]]:
        found = self.kube.list("events", fields=f"involvedObject.kind={self._job['kind']}")
        new = {(event["type"], event["reason"], event["message"]) for event in found} - self._events
        self._events |= new
        return new


def without_defaults(actual: Any, recorded: Any) -> Any:
    """`actual`, less the fields that the recordings leave out. Lists and labels stay whole."""
    if isinstance(actual, dict) and isinstance(recorded, dict):
        kept = [key for key in actual if key in recorded or key in ("env", "initContainers", "annotations")]
        return {
            key: actual[key] if key == "labels" else without_defaults(actual[key], recorded.get(key))
            for key in kept
        }
    if isinstance(actual, list) and isinstance(recorded, list) and len(actual) == len(recorded):
        return list(map(without_defaults, actual, recorded))
    return actual


def read(scenario: str) -> Object:
    return json.loads((KUBEFLOW_TRACES / f"{scenario}.json").read_text())


@pytest.mark.parametrize("scenario", SCENARIOS)
async def test_the_stand_in_does_what_kubeflow_did(api: Kube, stand_in: StandIn, scenario: str) -> None:
    trace = read(scenario)
    stage = Stage(api, stand_in, trace["job"], labels=trace.get("namespaceLabels", {}))
    for quota in trace.get("preexisting", []):
        stage.add_quota(quota)
    for step in json.loads(json.dumps(trace["steps"]).replace(trace["namespace"], stage.namespace)):
        stage.act(**step["stimulus"])
        if step["stimulus"]["op"] != "deleteQuota":  # neither controller watches quotas
            await stage.settle()
        assert stage.status() == step["status"], step["stimulus"]
        if step["status"] == "job gone":  # what follows is the garbage collector's work, in its own time
            if step["stimulus"]["op"] == "wait":
                left = step["pods"], step["services"]
                eventually(lambda left=left: (stage.pods(), stage.services()) == left, interval=0.1)
            continue
        assert (stage.pods(), stage.services()) == (step["pods"], step["services"]), step["stimulus"]
        events = {tuple(event) for event in step.get("newEvents", [])}
        if scenario == "pt-same-name-again":
            # Kubeflow visits roles in random order, so its retries got round to being refused a worker too.
            events = {event for event in events if not (event[0] == "Warning" and "worker" in event[2])}
        assert stage.new_events() == events, step["stimulus"]
        for plural, field in (("pods", "podObjects"), ("services", "serviceObjects")):
            for recorded in step.get(field, []):
                actual = stage.kube.get(plural, recorded["metadata"]["name"])
                assert without_defaults(actual, recorded) == recorded


@pytest.mark.parametrize("case", [0, 1, 3], ids=["pytorch-both-end", "tf-both-end", "worker-vanishes"])
async def test_changes_made_while_the_stand_in_is_down_end_as_they_mostly_did_with_kubeflow(
    api: Kube, stand_in: StandIn, case: int
) -> None:
    race = read("races")["cases"][case]
    stage = Stage(api, stand_in, race["job"])
    for op in ("create", "run"):
        stage.act(op)
        await stage.settle()
    leader, worker = stage.pods()
    if "force-deleted" in race["stimulus"]:
        stage.act("delete", worker, force=True)
    else:
        stage.act("exit", leader, code=0)
        stage.act("exit", worker, code=1)
    await stage.settle()
    conditions = [
        kind if value == "True" else f"{kind}=False" for kind, value, *_ in stage.status()["conditions"]
    ]
    assert " ".join(conditions) == max(race["finalConditions"], key=race["finalConditions"].get)
    assert list(stage.pods()) == [leader, worker]


def two_node_job(name: str = "j") -> Object:
    role = {
        "restartPolicy": "Never",
        "template": {"spec": {"containers": [{"name": "pytorch", "image": "i"}]}},
    }
    spec = {"pytorchReplicaSpecs": {"Master": role, "Worker": role}}
    return {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "metadata": {"name": name}, "spec": spec}


async def test_a_namespace_can_name_the_workers_init_image(api: Kube, stand_in: StandIn) -> None:
    stage = Stage(api, stand_in, two_node_job(), annotations={INIT_IMAGE_ANNOTATION: "127.0.0.1:1/x"})
    stage.act("create")
    await stage.settle()
    [init] = stage.kube.get("pods", "j-worker-0")["spec"]["initContainers"]
    assert (init["name"], init["image"]) == ("init-pytorch", "127.0.0.1:1/x")


@pytest.mark.fault("G12")
@pytest.mark.parametrize("in_template", [True, False])
async def test_a_restart_policy_in_the_pod_template_draws_a_warning(
    api: Kube, stand_in: StandIn, in_template: bool
) -> None:
    job = two_node_job()
    if in_template:
        job["spec"]["pytorchReplicaSpecs"]["Master"]["template"]["spec"]["restartPolicy"] = "Never"
    stage = Stage(api, stand_in, job)
    stage.act("create")
    await stage.settle()
    warnings = [reason for kind, reason, _ in stage.new_events() if kind == "Warning"]
    assert warnings == ["SetPodTemplateRestartPolicy"] * in_template
