"""The stand-in for Trainer and JobSet, held to what the real controllers did in the recorded scenarios.

Nothing here knows which controllers run, so the same tests can be pointed at a cluster with the real ones.
"""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

import pytest

from harness import IMAGE, ROOT, ApiError, Kube, Namespace, eventually
from harness.kube import Object, Recorder

TRACES = ROOT / "tests" / "traces" / "trainer"
SCENARIOS = sorted(file.stem for file in TRACES.glob("*.json") if '"steps"' in file.read_text())
# Recorded before the controllers had caught up, so only the pods are compared.
UNSETTLED = {
    ("delete-jobset", "delete JobSet"),
    ("suspend-resume", "suspend"),
    ("suspend-resume", "resume while pods terminate"),
}
# A pod exits with the code in the file of its name. After SIGTERM it stays while the file `hold` exists.
SCRIPT = """
trap 'while [ -e "$CTL/hold" ]; do sleep 0.2; done; exit "${TERMCODE:-143}"' TERM
echo ready
until [ -s "$CTL/$POD" ]; do sleep 0.2; done
exit "$(cat "$CTL/$POD")"
"""


def read(scenario: str) -> Object:
    return json.loads((TRACES / f"{scenario}.json").read_text())


def replicated_jobs(runtime: Object) -> list[Object]:
    return runtime["spec"]["template"]["spec"]["replicatedJobs"]


def container(replicated: Object) -> Object:
    return replicated["template"]["spec"]["template"]["spec"]["containers"][0]


class Stage(Kube):
    """A namespace, the stimuli of the recordings, and its state in their form."""

    def __init__(self, ns: Namespace) -> None:
        super().__init__(ns.kubeconfig, ns.name)
        self.ns = ns

    def runtime(self, trace: Object) -> Object:
        """The recorded one, with our script, and with its size given as our engine gives it."""
        runtime = json.loads(json.dumps(trace["runtime"]).replace('"/ctl"', f'"{self.ns.signals}"'))
        policy = runtime["spec"].pop("mlPolicy", None)
        for replicated in replicated_jobs(runtime):
            container(replicated).update(image=IMAGE, command=["sh", "-c", SCRIPT])
            if policy:
                del replicated["template"]["metadata"]["labels"][
                    "trainer.kubeflow.org/trainjob-ancestor-step"
                ]
                replicated["template"]["spec"]["parallelism"] = policy["numNodes"]
        return runtime

    def add_trainjob(self, name: str = "j", **spec: Any) -> None:
        spec = {"runtimeRef": {"name": "j", "kind": "TrainingRuntime"}} | spec
        self.create("trainjobs", name, apiVersion="trainer.kubeflow.org/v1alpha1", kind="TrainJob", spec=spec)

    def start(self, trace: Object, name: str = "j", suspend: bool = False) -> None:
        self.create("trainingruntimes", "j", **self.runtime(trace))
        self.add_trainjob(name, suspend=suspend)

    def act(self, op: str, trace: Object) -> None:
        hold = self.ns.signals / "hold"
        match op.split():
            case ["create", *how]:
                if {"wait", "old pods end"} & {step["stimulus"]["op"] for step in trace["steps"]}:
                    hold.touch()
                self.start(trace, suspend=how == ["suspended"])
            case ["wait"] | ["old", "pods", "end"]:
                hold.unlink()
            case ["rank", rank, "exits", code]:
                self._exit(self._ranks()[int(rank) : int(rank) + 1], code)
            case ["all", "exit", code]:
                self._exit(self._ranks(), code)
            case ["evict", "rank", rank]:
                self.ns.evict(self._ranks()[int(rank)])
            case ["delete", "the", "survivor"]:
                self.delete("pods", self._ranks()[0]["metadata"]["name"])
            case ["delete", *_, "foreground"]:
                self.delete("trainjobs", "j", propagationPolicy="Foreground")
            case ["delete", kind]:
                self.delete(f"{kind.lower()}s", "j-node-0" if kind == "Job" else "j")
            case ["runtime", "numNodes", "3,", "then", "resume"]:
                runtime = self.runtime(trace)
                replicated_jobs(runtime)[0]["template"]["spec"]["parallelism"] = 3
                self.patch("trainingruntimes", "j", {"spec": runtime["spec"]})
                self.act("resume", trace)
            case ["suspend" | "resume" as verb, *_]:
                self.patch("trainjobs", "j", {"spec": {"suspend": verb == "suspend"}})
            case _:
                raise AssertionError(f"unknown stimulus: {op}")

    def _ranks(self) -> list[Object]:
        return sorted(self.list("pods"), key=lambda pod: pod["metadata"]["name"])

    def _exit(self, pods: list[Object], code: str) -> None:
        for pod in pods:
            (self.ns.signals / pod["metadata"]["name"]).write_text(code)

    def pods(self) -> list[tuple[str, str]]:
        return sorted((pod["metadata"]["name"][:-6], self._state(pod)) for pod in self.list("pods"))

    def _state(self, pod: Object) -> str:
        state = pod["status"]["phase"]
        if state == "Running" and not self.ns.log(pod):  # it would not handle SIGTERM yet
            return "Pending"
        for each in pod["status"].get("containerStatuses", []):
            if ended := each["state"].get("terminated"):
                state += f" exit {ended['exitCode']}"
        return state + " terminating" * ("deletionTimestamp" in pod["metadata"])

    def objects(self) -> dict[str, Object]:
        return {
            f"{kind} {body['metadata']['name']}": _summary(body)
            for kind in ("TrainJob", "JobSet", "Job")
            for body in self.list(f"{kind.lower()}s")
        }

    def events(self) -> set[tuple[str, ...]]:
        return {
            (event["involvedObject"]["kind"], event["type"], event["reason"], event["message"])
            for event in self.list("events")
            if event["involvedObject"]["kind"] in ("TrainJob", "JobSet")
            # A new JobSet can be quicker than the garbage collector, and then tries again.
            and "already exists" not in event["message"]
        }


def _summary(body: Object) -> Object:
    status = body.get("status", {})
    counts = status.get("jobsStatus") or status.get("replicatedJobsStatus", [])
    summary = {
        "suspend": body["spec"].get("suspend"),
        "conditions": [
            [c["type"], c["status"], c["reason"], c["message"]] for c in status.get("conditions", [])
        ],
        "jobs": {each["name"]: {k: n for k, n in each.items() if k != "name" and n} for each in counts},
        "deleting": "deletionTimestamp" in body["metadata"] and body["metadata"].get("finalizers"),
    }
    plain = "terminalState active succeeded failed terminating completedIndexes failedIndexes"
    summary |= {field: status.get(field) for field in plain.split()}
    return {field: value for field, value in summary.items() if value}


def becomes(look: Callable[[], Any], expected: Any, after: str) -> None:
    __tracebackhide__ = True
    try:
        eventually(lambda: look() == expected)
    except AssertionError:
        assert look() == expected, f"after {after}"


@pytest.fixture
def stage(ns: Namespace) -> Iterator[Stage]:
    if ns.cluster.is_kind:
        pytest.skip("the kind cluster has no Trainer")
    stage = Stage(ns)
    yield stage
    stage.delete("trainjobs")


def replay(stage: Stage, scenario: str) -> None:
    trace = read(scenario)
    objects: dict[str, Object] = {}
    events: set[tuple[str, ...]] = set()
    for step in trace["steps"]:
        op = step["stimulus"]["op"]
        objects = {
            k: v for k, v in (objects | step.get("changed", {})).items() if k not in step.get("gone", [])
        }
        events |= set(map(tuple, step.get("newEvents", [])))
        stage.act(op, trace)
        becomes(stage.pods, sorted((name[:-6], state) for name, state in step.get("pods", {}).items()), op)
        if (scenario, op) not in UNSETTLED:
            becomes(stage.objects, objects, op)
            becomes(stage.events, events, op)


@pytest.mark.parametrize(
    "scenario",
    [
        pytest.param(name, marks=[pytest.mark.both_tiers] * (name == "roles-fail"))
        for name in SCENARIOS
        if name not in ("roles-success", "runtime-deleted", "delete-foreground")  # replayed below
    ],
)
def test_the_stand_in_does_what_trainer_did(stage: Stage, scenario: str) -> None:
    replay(stage, scenario)


def test_a_complete_trainjob_gets_no_new_jobset(stage: Stage) -> None:
    replay(stage, "roles-success")
    stage.patch("trainjobs", "j", {"spec": {"suspend": True}})
    eventually(lambda: len(stage.objects()["TrainJob j"]["conditions"]) == 2, "one more pass")
    assert stage.list("jobsets") == []


@pytest.mark.both_tiers
def test_without_its_runtime_a_trainjob_cannot_be_changed_or_let_go(stage: Stage) -> None:
    replay(stage, "runtime-deleted")
    with pytest.raises(ApiError, match=r"403: admission webhook .* not found"):  # Kueue's may answer first
        stage.patch("trainjobs", "j", {"spec": {"suspend": True}})
    stage.create("trainingruntimes", "j", **stage.runtime(read("runtime-deleted")))
    eventually(lambda: not stage.list("trainjobs"), "the garbage collector to try again")


def test_foreground_deletion_makes_the_jobset_once_more(stage: Stage) -> None:
    jobsets = Recorder(stage, "jobsets")
    replay(stage, "delete-foreground")
    eventually(lambda: len({each["metadata"]["uid"] for each in jobsets.versions}) > 1, "a second JobSet")
    jobsets.stop()


def shape(body: Object, namespace: str) -> Object:
    """What two clusters can agree on. Of a pod's spec, the recordings keep only a few fields."""
    text = re.sub(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{40}", "id", json.dumps(body))
    body = json.loads(text.replace(namespace, "namespace"))
    jobs = [each["template"] for each in body["spec"].get("replicatedJobs", [])] or [body]
    for job in jobs:
        job.setdefault("metadata", {})
        if pod := job["spec"].get("template"):
            kept = ("restartPolicy", "subdomain", "nodeSelector")
            pod["spec"] = {field: pod["spec"].get(field) for field in kept}
    metadata = {field: body["metadata"].get(field) for field in ("labels", "annotations", "ownerReferences")}
    return {"metadata": metadata, "spec": body["spec"]}


def assert_objects_as_recorded(stage: Stage, trace: Object) -> None:
    for recorded in trace["objects"]:
        if recorded["kind"] != "TrainJob":
            plural, name = f"{recorded['kind'].lower()}s", recorded["metadata"]["name"]
            actual = eventually(lambda plural=plural, name=name: stage.find(plural, name), name)
            assert shape(actual, stage.ns.name) == shape(recorded, trace["namespace"])


def test_the_jobset_jobs_and_service_are_as_recorded(stage: Stage) -> None:
    trace = read("roles-success")
    stage.start(trace)
    assert_objects_as_recorded(stage, trace)


def test_the_global_index_numbers_the_pods_of_all_roles(stage: Stage) -> None:
    def ranks() -> dict[str, str]:
        label = "jobset.sigs.k8s.io/job-global-index"
        return {pod["spec"]["hostname"]: pod["metadata"]["labels"][label] for pod in stage.list("pods")}

    trace = read("kueue-global-rank")
    stage.start(trace)
    becomes(ranks, trace["ranks"], "create")


def test_kueue_s_patch_reaches_the_jobs_when_they_resume(stage: Stage) -> None:
    trace = read("kueue-roles")
    trace = json.loads(json.dumps(trace).replace(trace["namespace"], stage.ns.name))
    stage.start(trace, suspend=True)
    eventually(lambda: len(stage.list("jobs")) == 2, "the suspended Jobs")
    stage.patch("trainjobs", "j", {"spec": trace["objects"][0]["spec"]})
    eventually(lambda: len(stage.list("pods")) == 2, "the pods")
    assert_objects_as_recorded(stage, trace)


def test_a_name_that_is_too_long_gets_an_event_and_no_jobset(stage: Stage) -> None:
    trace = read("names")
    longest = max(int(length) for length, made in trace["jobSetMadeForNameLength"].items() if made)
    stage.start(read("fail-per-index"), "n" * longest, suspend=True)
    stage.add_trainjob("n" * (longest + 1))
    eventually(lambda: tuple(trace["event"]) in stage.events(), "the refusal")
    assert {event["lastTimestamp"] for event in stage.list("events", fields="type=Warning")} == {None}
    becomes(lambda: [each["metadata"]["name"] for each in stage.list("jobsets")], ["n" * longest], "both")
    assert "status" not in stage.get("trainjobs", "n" * (longest + 1))


def test_admission_refuses_what_trainer_refused(stage: Stage) -> None:
    trace = read("admission")
    stage.start(trace, suspend=True)

    def add_runtime(**fields: Any) -> None:
        runtime = stage.runtime(trace)
        replicated = replicated_jobs(runtime)[0]
        container(replicated)["env"] += fields.pop("env", [])
        container(replicated).update(fields)
        stage.create("trainingruntimes", "x", **runtime)

    other = {"runtimeRef": {"name": "nope", "kind": "TrainingRuntime"}}
    attempts = {
        "create: runtime missing": lambda: stage.add_trainjob("x", **other),
        "create: runtimeRef without kind": lambda: stage.add_trainjob("x", runtimeRef={"name": "j"}),
        "create: name with a dot": lambda: stage.add_trainjob("a.b"),
        "create: runtime with duplicate env": lambda: add_runtime(env=[{"name": "A"}, {"name": "A"}]),
        "create: runtime with cpu 0.5 as a number": lambda: add_runtime(resources={"requests": {"cpu": 0.5}}),
        "update TrainJob j: runtimeRef": lambda: stage.patch("trainjobs", "j", {"spec": other}),
    }
    for case, recorded in trace["cases"].items():
        with pytest.raises(ApiError) as refusal:
            attempts[case]()
        # The recording shortens a long message in the middle.
        start = recorded.partition(" ... ")[0].replace("is invalid: [", "is invalid: ")
        assert str(refusal.value).replace("is invalid: [", "is invalid: ").startswith(start), case
