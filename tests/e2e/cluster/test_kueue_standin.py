"""The Kueue stand-in, held to what Kueue did in the recorded scenarios. The jobs are plain ones, with no run.

These tests use only Kueue's own API, so they also run on a cluster that has the real one.
"""

import json
import re
from contextlib import suppress

import pytest

from harness import ApiError, Namespace, eventually
from harness.kube import Object
from harness.paths import ROOT
from harness.waiting import wait_for_next_second
from trainingrun.sandbox.standin import kueue
from trainingrun.sandbox.standin.kueue.eviction import LIMIT_ANNOTATION, TIMEOUT_ANNOTATION
from trainingrun.sandbox.standin.kueue.jobs import BatchJob, PyTorchJob, TFJob, TrainJob
from trainingrun.sandbox.standin.kueue.kinds import (
    CLUSTER_QUEUE,
    FLAVOR,
    LOCAL_QUEUE,
    WORKLOAD,
    WORKLOAD_PRIORITY,
    KueueKind,
)

TRACES = ROOT / "tests" / "traces" / "kueue"
KINDS = {
    "q": BatchJob.kind,
    "wq": BatchJob.kind,
    "qkf": PyTorchJob.kind,
    "qtf": TFJob.kind,
    "tj": TrainJob.kind,
}
RUNTIME = KueueKind(TrainJob.kind.api_version, "TrainingRuntime", "trainingruntimes")
POD_PRIORITY = KueueKind("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses")
CLUSTER_WIDE = (CLUSTER_QUEUE, FLAVOR, WORKLOAD_PRIORITY, POD_PRIORITY)
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
# Exits with the code in the signal JOB or JOB-ROLE. The role of an Indexed Job's pod is its index.
SCRIPT = """
trap 'exit 143' TERM
while sleep 0.2; do
  for file in "$0" "$0-${1:-$JOB_COMPLETION_INDEX}"; do [ -s "$file" ] && exit "$(cat "$file")"; done
done
"""


class Stage:
    """A LocalQueue `q` with 200m of CPU. What is cluster-wide has the namespace's name."""

    def __init__(self, ns: Namespace) -> None:
        self.ns = ns
        self.gpu = ns.advertise(2)
        self.create(FLAVOR, ns.name, spec={"nodeLabels": {"kubernetes.io/os": "linux"}})
        self.create(POD_PRIORITY, ns.name, value=1000, preemptionPolicy="Never")
        self.create(WORKLOAD_PRIORITY, ns.name, value=1000)
        spec = {"namespaceSelector": {}, "preemption": {"withinClusterQueue": "LowerPriority"}}
        self.create(CLUSTER_QUEUE, ns.name, spec=spec | self._quota("200m"))
        self.create(LOCAL_QUEUE, "q", spec={"clusterQueue": ns.name})

    def close(self) -> None:
        for kind in (*KINDS.values(), LOCAL_QUEUE, *CLUSTER_WIDE):
            with suppress(ApiError):
                path = self.path(kind, self.ns.name if kind in CLUSTER_WIDE else "")
                self.ns.request("DELETE", path, json={"propagationPolicy": "Background"})

    def path(self, kind: KueueKind, name: str = "") -> str:
        return kind.path("" if kind in CLUSTER_WIDE else self.ns.name, name)

    def get(self, kind: KueueKind, name: str = "") -> Object:
        return self.ns.request("GET", self.path(kind, name)).json()

    def create(self, kind: KueueKind, name: str, labels: Object | None = None, **body: object) -> None:
        body |= {"apiVersion": kind.api_version, "kind": kind.name}
        self.ns.request("POST", self.path(kind), json=body | {"metadata": {"name": name, "labels": labels}})

    def patch(self, kind: KueueKind, name: str, **patch: object) -> None:
        headers = {"Content-Type": "application/merge-patch+json"}
        self.ns.request("PATCH", self.path(kind, name), json=patch, headers=headers)

    def set_quota(self, cpu: str) -> None:
        self.patch(CLUSTER_QUEUE, self.ns.name, spec=self._quota(cpu))

    def _quota(self, cpu: str) -> Object:
        resources = [{"name": "cpu", "nominalQuota": cpu}, {"name": self.gpu, "nominalQuota": 2}]
        flavors = [{"name": self.ns.name, "resources": resources}]
        return {"resourceGroups": [{"coveredResources": ["cpu", self.gpu], "flavors": flavors}]}

    def pod(self, job: str, role: str = "", container: str = "main", **given: object) -> Object:
        """`given` may hold `cpu`, `limits`, `image` and fields of the pod's spec."""
        main = {
            "name": container,
            "image": given.pop("image", "trainingrun/trainer"),
            "command": ["sh", "-c", SCRIPT, str(self.ns.signals / job), role],
            "resources": {"requests": {"cpu": given.pop("cpu", "100m")}, "limits": given.pop("limits", {})},
        }
        return {"spec": {"restartPolicy": "Never", "containers": [main]} | given}

    def submit(
        self, name: str, kind: KueueKind = BatchJob.kind, queue: str = "q", pods: int = 2, **pod
    ) -> None:
        labels = ({QUEUE_LABEL: queue} if queue else {}) | pod.pop("labels", {})
        if kind == BatchJob.kind:
            spec = indexed(pods, self.pod(name, **pod)) | {"suspend": bool(queue)}
        else:
            framework, field, leader = (
                ("pytorch", "pytorchReplicaSpecs", "Master")
                if kind == PyTorchJob.kind
                else ("tensorflow", "tfReplicaSpecs", "Chief")
            )
            role = {"replicas": 1, "restartPolicy": "Never", "template": self.pod(name, "", framework, **pod)}
            spec = {field: {leader: role, "Worker": role}, "runPolicy": {"suspend": True}}
        self.create(kind, name, labels, spec=spec)

    def submit_train_job(self, name: str, roles: dict[str, tuple[int, str]], **labels: str) -> None:
        jobs = [
            {"name": role, "template": {"spec": indexed(pods, self.pod(name, role, cpu=cpu))}}
            for role, (pods, cpu) in roles.items()
        ]
        self.create(RUNTIME, name, spec={"template": {"spec": {"replicatedJobs": jobs}}})
        spec = {"runtimeRef": {"kind": RUNTIME.name, "name": name}}

        def accepted() -> bool:
            with suppress(ApiError):  # Trainer's webhook may not have seen the runtime yet
                self.create(TrainJob.kind, name, {QUEUE_LABEL: "q"} | labels, spec=spec)
                return True
            return False

        eventually(accepted, "the TrainJob to be accepted")

    def end(self, signal: str, code: int = 0) -> None:
        (self.ns.signals / signal).write_text(str(code))

    def workloads(self) -> dict[str, Object]:
        return {each["metadata"]["ownerReferences"][0]["name"]: each for each in self.get(WORKLOAD)["items"]}

    def wait(self, job: str, condition: str, status: str = "True") -> Object:
        def reached() -> Object | None:
            workload = self.workloads().get(job, {})
            return workload if conditions(workload).get(condition, [""])[0] == status else None

        return eventually(reached, f"{condition}={status} on the Workload of {job}", interval=0.1)

    def used(self) -> dict[str, str]:
        flavors = self.get(CLUSTER_QUEUE, self.ns.name).get("status", {}).get("flavorsReservation", [])
        return {r["name"]: r["total"] for each in flavors for r in each["resources"] if r["total"] != "0"}


def indexed(pods: int, template: Object) -> Object:
    spec = {"completionMode": "Indexed", "backoffLimitPerIndex": 0, "podReplacementPolicy": "Failed"}
    return spec | {"parallelism": pods, "completions": pods, "template": template}


def conditions(workload: Object) -> dict[str, list[str]]:
    found = workload.get("status", {}).get("conditions", [])
    return {each["type"]: [each["status"], each["reason"], each["message"]] for each in found}


class Replay:
    def __init__(self, stage: Stage, scenario: str) -> None:
        self.stage, self.kind = stage, KINDS[scenario.partition("-")[0]]
        # The recording, in this test's names. The recorded jobs' names end in a hash and the attempt.
        text = (TRACES / f"{scenario}.json").read_text()
        text = text.replace(json.loads(text)["namespace"], stage.ns.name).replace(
            "arrikto.com/gpu", stage.gpu
        )
        text = re.sub(r"-[0-9a-f]{8}-1\b", "", text).replace("flavor f,", f"flavor {stage.ns.name},")
        self.trace = json.loads(without_uids(text))
        self.expected: dict[str, Object] = {}

    def submit(self, name: str, **pod: object) -> None:
        run, stage = self.trace["runs"][name], self.stage
        if gpu := run.get("gpu"):
            pod["limits"] = {stage.gpu if "class" in gpu else "nvidia.com/gpu": 1}
        if priority := run["placement"].get("priorityClassName"):
            pod["priorityClassName"] = stage.ns.name if priority == "high" else priority
        queue = run["placement"].get("queueName", "")
        stage.submit(name, self.kind, queue, cpu=run["resources"]["requests"]["cpu"], **pod)

    def act(self, op: str, run: str = "high") -> None:
        stage, name = self.stage, self.stage.ns.name
        match op.split():
            case ["create"]:
                self.submit("a")
            case ["create", "four", *_]:
                for each in self.trace["runs"]:
                    self.submit(each)
            case ["create", "with", "no", "quota", "free"]:
                stage.set_quota("0")
                if self.kind == TrainJob.kind:
                    stage.submit_train_job("j", {"leader": (1, "150m"), "worker": (1, "50m")})
                else:
                    self.submit("low")
            case ["raise", "quota"]:
                stage.set_quota("200m")
            case ["create", "higher", "priority"]:
                self.submit("high")
            case ["create", "higher", "priority,", *_]:
                stage.submit_train_job(
                    "high", {"node": (2, "100m")}, **{"kueue.x-k8s.io/priority-class": name}
                )
            case ["all", "exit", "0"]:
                stage.end(run)
            case ["worker", "exits", "0"]:
                self.submit("low")
                stage.end("low-1")
            case ["rank", "1", "exits", code]:
                stage.end("j-worker", int(code))
            case ["Workload", "spec.active", value]:
                stage.patch(
                    WORKLOAD, stage.workloads()["a"]["metadata"]["name"], spec={"active": value == "true"}
                )
            case ["delete", "Workload"]:
                stage.ns.request("DELETE", stage.path(WORKLOAD, stage.workloads()["a"]["metadata"]["name"]))
            case ["ClusterQueue", policy]:
                stage.patch(CLUSTER_QUEUE, name, spec={"stopPolicy": policy})
            case ["image", "cannot", "be", "pulled"]:
                limit = self.trace["waitForPodsReady"]["requeuingStrategy"]["backoffLimitCount"]
                settings = {TIMEOUT_ANNOTATION: "2", LIMIT_ANNOTATION: str(limit)}
                stage.patch(CLUSTER_QUEUE, name, metadata={"annotations": settings})
                self.submit("a", image="127.0.0.1:1/x")
            case ["no", "queueName,", *_]:
                stage.create(LOCAL_QUEUE, "default", spec={"clusterQueue": name})
                eventually(
                    lambda: conditions(stage.get(LOCAL_QUEUE, "default")).get("Active", [""])[0] == "True"
                )
                self.submit("plain")
            case ["roles", "that", "differ,", *_]:
                stage.set_quota("300m")
                stage.submit("a", queue="", pods=1, cpu="250m")
                stage.wait("a", "Admitted")
                stage.submit("a-r1", queue="", pods=1)
            case _:
                assert op == "wait"

    def run(self) -> None:
        steps = self.trace["steps"]
        for step, following in zip(steps, [*steps[1:], None], strict=True):
            self.act(**step["stimulus"])
            for key, recorded in step["changed"].items():
                self.expected[key.partition("-")[2].rpartition("-")[0]] = recorded
            # A step was followed by a wait when Kueue had not settled.
            if not following or following["stimulus"]["op"] != "wait":
                self.check(step)

    def check(self, step: Object) -> None:
        __tracebackhide__ = True
        expected = {job: comparable(each, each) for job, each in self.expected.items()}, step["quotaUsed"]
        seen = []

        def matches() -> bool:
            workloads = self.stage.workloads().items()
            found = {
                job: comparable(as_recorded(each), self.expected.get(job, {})) for job, each in workloads
            }
            seen[:] = found, self.stage.used()
            return tuple(seen) == expected

        with suppress(AssertionError):
            eventually(matches, interval=0.2)
        assert tuple(seen) == expected, step["stimulus"]
        eventually(self._pods_have_settled, "terminating pods to go")

    def _pods_have_settled(self) -> bool:
        return not any("deletionTimestamp" in pod["metadata"] for pod in self.stage.ns.list("pods"))


def without_uids(text: str) -> str:
    return re.sub(r"UID: [0-9a-f-]{36}", "UID", text)


def as_recorded(workload: Object) -> Object:
    status = json.loads(without_uids(json.dumps(workload.get("status", {}))))
    assignments = status.get("admission", {}).get("podSetAssignments", [])
    fields = {
        "conditions": [[kind, *rest] for kind, rest in conditions({"status": status}).items()],
        "admitted": {each["name"]: each["resourceUsage"] for each in assignments},
        "reclaimable": status.get("reclaimablePods"),
        "active": None if workload["spec"]["active"] else "false",
    }
    return {key: value for key, value in fields.items() if value}


def comparable(workload: Object, recorded: Object) -> Object:
    """Leave out what depends on timing: the pods of a job that has ended, or that had only just started."""
    states = {(kind, status) for kind, status, *_ in recorded.get("conditions", [])}
    result = workload | {"conditions": {kind: rest for kind, *rest in workload.get("conditions", [])}}
    if ("Finished", "True") in states:
        result.pop("reclaimable", None)
    if ("Finished", "True") in states or {("Admitted", "True"), ("PodsReady", "False")} <= states:
        result["conditions"].pop("PodsReady", None)
    return result


@pytest.fixture
def stage(ns):
    stage = Stage(ns)
    yield stage
    stage.close()


@pytest.mark.parametrize("scenario", sorted(file.stem for file in TRACES.glob("*.json")))
def test_the_stand_in_does_what_kueue_did(stage, scenario):
    Replay(stage, scenario).run()


def test_a_preempted_job_is_told_by_whom_and_keeps_its_place(stage):
    def template():
        found = stage.get(BatchJob.kind, "first")["spec"]["template"]
        ours = {key: value for key, value in found["metadata"]["labels"].items() if key.startswith("kueue.")}
        return ours, found["metadata"].get("annotations"), found["spec"].get("nodeSelector")

    stage.submit("first")
    name = stage.wait("first", "PodsReady")["metadata"]["name"]
    labels = {"podset": "main", "local-queue-name": "q", "cluster-queue-name": stage.ns.name}
    assert template() == (
        {f"kueue.x-k8s.io/{key}": value for key, value in labels.items()},
        {"kueue.x-k8s.io/workload": name},
        {"kubernetes.io/os": "linux"},
    )
    wait_for_next_second()
    stage.submit("second")
    stage.wait("second", "QuotaReserved", "False")
    stage.submit("urgent", labels={"kueue.x-k8s.io/priority-class": stage.ns.name})

    urgent = stage.wait("urgent", "Admitted")["metadata"]
    job_uid = stage.get(BatchJob.kind, "urgent")["metadata"]["uid"]
    victim = stage.workloads()["first"]
    assert urgent["labels"]["kueue.x-k8s.io/job-uid"] == job_uid
    assert f"(UID: {urgent['uid']}, JobUID: {job_uid})" in conditions(victim)["Preempted"][2]
    evictions = victim["status"]["schedulingStats"]["evictions"]
    assert evictions == [{"reason": "Preempted", "underlyingCause": "", "count": 1}]
    assert template() == ({}, None, None)

    stage.ns.delete("jobs", "urgent")
    stage.wait("first", "Admitted")
    assert conditions(stage.workloads()["second"])["QuotaReserved"][0] == "False"
    eventually(lambda: "urgent" not in stage.workloads(), "the deleted job's Workload to go")


def test_no_more_are_preempted_than_needed_and_their_pods_may_still_be_terminating(stage):
    stubborn = stage.pod("newer")
    stubborn["spec"]["containers"][0]["command"][2] = SCRIPT.replace("'exit 143'", "''")
    stage.submit("older", pods=1)
    stage.wait("older", "Admitted")
    wait_for_next_second()
    spec = indexed(1, {"spec": stubborn["spec"] | {"terminationGracePeriodSeconds": 600}})
    stage.create(BatchJob.kind, "newer", {QUEUE_LABEL: "q"}, spec=spec | {"suspend": True})
    try:
        stage.wait("newer", "PodsReady")
        stage.submit("urgent", pods=1, priorityClassName=stage.ns.name)
        stage.wait("urgent", "PodsReady")
        assert "Evicted" not in conditions(stage.workloads()["older"])
        (pod,) = stage.ns.list("pods", "job-name=newer")
        assert (pod["status"]["phase"], "deletionTimestamp" in pod["metadata"]) == ("Running", True)
    finally:
        stage.end("newer")


def test_a_job_whose_pods_are_not_ready_in_time_is_requeued_and_counted(stage):
    stage.patch(CLUSTER_QUEUE, stage.ns.name, metadata={"annotations": {TIMEOUT_ANNOTATION: "2"}})
    stage.submit("a", image="127.0.0.1:1/x")
    workload = stage.wait("a", "Evicted")
    message = f"Exceeded the PodsReady timeout {stage.ns.name}/{workload['metadata']['name']}"
    assert conditions(workload)["Evicted"] == ["True", "PodsReadyTimeout", message]
    assert workload["status"]["requeueState"]["count"] == 1
    evictions = workload["status"]["schedulingStats"]["evictions"]
    assert evictions == [{"reason": "PodsReadyTimeout", "underlyingCause": "WaitForStart", "count": 1}]
    assert conditions(stage.wait("a", "Requeued"))["Requeued"][1] == "BackoffFinished"


def test_sidecars_count_and_a_job_with_no_queue_is_left_alone(stage):
    def helper(name, cpu, **more):
        container = stage.pod("a", container=name, cpu=cpu)["spec"]["containers"][0]
        return container | more

    stage.submit("free", queue="")
    helpers = [helper("fetch", "120m", command=["true"]), helper("sync", "50m", restartPolicy="Always")]
    stage.submit("a", pods=1, initContainers=helpers)
    stage.wait("a", "Admitted")
    assert eventually(stage.used) == {"cpu": "150m"}
    assert list(stage.workloads()) == ["a"]
    assert not stage.get(BatchJob.kind, "free")["spec"]["suspend"]


@pytest.mark.alone
def test_the_stand_in_outlives_its_definitions(bare_cluster, ns):
    definitions = json.dumps({"apiVersion": "v1", "kind": "List", "items": kueue.crds()})
    before = Stage(ns)
    before.submit("a")
    before.wait("a", "PodsReady")
    for command in ("delete", "create", "wait --for=condition=Established"):
        bare_cluster.kubectl(*command.split(), "-f", "-", stdin=definitions)
    ns.cluster.kube.delete("priorityclasses", ns.name)
    after = Stage(ns)
    after.wait("a", "PodsReady")
    assert eventually(after.used) == {"cpu": "200m"}
    after.close()
