"""A cluster in memory with one run, its jobs and its pods, served by the operator's own code.

The cache, the reconciler and the executor are the real ones. The test plays the user, the engine and the
kubelets, moves the clock, and says when watch events arrive and when the operator reconciles or dies.
"""

import contextlib
import copy
import itertools
from datetime import UTC, datetime, timedelta

from harness.memory_api import Crash, MemoryApi
from harness.memory_operator import MemoryOperator
from harness.memory_registry import MemoryRegistry
from trainingrun.api import names
from trainingrun.api.results import MetricValues, Reading, Results
from trainingrun.lifecycle import plan as plans
from trainingrun.lifecycle.observed.run import Run
from trainingrun.lifecycle.observed.state import LifecycleSettings

TRACKING = {"tracking": {"uri": "http://mlflow"}}


class World:
    def __init__(self, kinds=("PyTorchJob", "TFJob", "TrainJob"), defaults=(), **spec):
        self.now = datetime(2030, 1, 1, tzinfo=UTC)
        self.settings, self.kinds, self.defaults = LifecycleSettings(), frozenset(kinds), defaults
        self._serial = itertools.count(2)
        metadata = {"namespace": "ns", "name": "run", "uid": "uid-1", "generation": 1, "resourceVersion": 1}
        self.run = {"metadata": metadata | {"annotations": {}}, "spec": {"image": "x"} | spec, "status": {}}
        self.jobs, self.pods = {}, {}
        self.logs, self.metrics, self.complaints = {}, {}, []
        # For a metric that was logged more than once, its values in the order of time.
        self.histories = {}
        self.mlflow_problem = self.refusal = None
        # Every job ever created, every status ever stored, and every Event.
        self.created, self.stored, self.events = [], [], []
        self.versions = MemoryRegistry()
        self.writes = 0
        # By attempt, the reasons of its Events.
        self.announced = {}
        self.api = MemoryApi(self)
        self.restart()

    @property
    def status(self):
        return self.run["status"]

    @property
    def stamp(self):
        return f"{self.now:%Y-%m-%dT%H:%M:%SZ}"

    # The user

    def edit(self, **fields):
        spec = {key: value for key, value in (self.run["spec"] | fields).items() if value is not None}
        if spec != self.run["spec"]:
            self.run["spec"] = spec
            self.run["metadata"]["generation"] += 1
            self.bump(self.run)

    def wait(self, seconds):
        self.now += timedelta(seconds=seconds)

    # The engine and the kubelets

    def make_pods(self):
        """Each pod once. `replace_pod` is Kubeflow's habit of making a missing one again."""
        for job in self.jobs.values():
            if not job["spec"].get("runPolicy", job["spec"]).get("suspend") and not job.get("made"):
                job["made"] = True
                for owner in self._inner_jobs(job) if job["kind"] == "TrainJob" else [job]:
                    for template, index in _templates(owner):
                        self._make_pod(owner, template, index)

    def _inner_jobs(self, job):
        """Only as its pods' owners."""
        name = job["metadata"]["name"]
        for role in self.api.others["trainingruntimes", name]["spec"]["template"]["spec"]["replicatedJobs"]:
            metadata = {"name": f"{name}-{role['name']}-0", "uid": self.new_uid("inner")}
            yield {"kind": "Job", "metadata": job["metadata"] | metadata, "spec": role["template"]["spec"]}

    def _make_pod(self, job, template, index):
        pod = copy.deepcopy(template)
        role = pod["metadata"]["labels"][names.LABEL_ROLE]
        pod["metadata"] |= {
            "namespace": job["metadata"]["namespace"],
            "name": f"{job['metadata']['name']}-{role}-{index}",
            "uid": self.new_uid("pod"),
            "creationTimestamp": self.stamp,
            "ownerReferences": [
                {"kind": job["kind"]} | {key: job["metadata"][key] for key in ("name", "uid")}
            ],
        }
        pod["metadata"]["labels"]["training.kubeflow.org/job-name"] = job["metadata"]["name"]
        pod["metadata"]["labels"]["training.kubeflow.org/replica-index"] = str(index)
        pod["status"] = {"phase": "Pending"}
        self.pods[pod["metadata"]["uid"]] = pod
        self.changed(pod)

    def replace_pod(self, pod):
        self.remove(pod)
        attempt = pod["metadata"]["labels"][names.LABEL_ATTEMPT]
        for job in self.jobs.values():
            if job["metadata"]["labels"][names.LABEL_ATTEMPT] == attempt and "status" not in job:
                fresh = {"labels": pod["metadata"]["labels"], "annotations": pod["metadata"]["annotations"]}
                index = pod["metadata"]["labels"]["training.kubeflow.org/replica-index"]
                return self._make_pod(job, {"metadata": fresh, "spec": pod["spec"]}, index)
        return None

    def double(self, pod):
        """What the Job controller does when it hears no answer to its request for a pod."""
        twin = copy.deepcopy(pod) | {"status": {"phase": "Pending"}}
        name, uid = f"{pod['metadata']['name']}-twin", self.new_uid("pod")
        twin["metadata"] |= {"name": name, "uid": uid, "creationTimestamp": self.stamp}
        self.pods[uid] = twin
        self.changed(twin)
        return twin

    def pod(self, suffix):
        (found,) = [pod for pod in self.pods.values() if pod["metadata"]["name"].endswith(suffix)]
        return found

    def start(self, pod):
        pod["spec"]["nodeName"] = "node-1"
        pod["status"] |= {"phase": "Running", "startTime": pod["status"].get("startTime", self.stamp)}
        self.set_state(pod, {"running": {}})

    def exit(self, pod, code, reason=None, log=""):
        pod["status"]["phase"] = "Failed" if code else "Succeeded"
        self.logs[pod["metadata"]["uid"]] = log
        reason = reason or ("Error" if code else "Completed")
        self.set_state(pod, {"terminated": {"exitCode": code, "reason": reason, "finishedAt": self.stamp}})

    def set_state(self, pod, state):
        pod["status"]["containerStatuses"] = [{"name": pod["spec"]["containers"][0]["name"], "state": state}]
        self.changed(pod)

    def delete(self, pod, evicted=False):
        if "deletionTimestamp" not in pod["metadata"]:
            pod["metadata"] |= {"deletionTimestamp": self.stamp, "deletionGracePeriodSeconds": 0}
            if evicted:
                condition = {"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}
                pod["status"]["conditions"] = [condition]
            self.changed(pod)

    def remove(self, thing):
        (self.jobs if "kind" in thing else self.pods).pop(thing["metadata"]["uid"], None)
        self.changed(thing, deleted=True)

    def suspend_job(self, job, suspended):
        job["spec"].get("runPolicy", job["spec"])["suspend"] = suspended
        job["made"] = False
        self.changed(job)
        for pod in list(self.pods.values()) if suspended else ():
            self.delete(pod)

    def run_kubelets(self):
        """Stop what was told to stop, collect garbage, and start what waits."""
        attempts = {job["metadata"]["labels"][names.LABEL_ATTEMPT] for job in self.jobs.values()}
        for pod in list(self.pods.values()):
            if (
                "deletionTimestamp" in pod["metadata"]
                or pod["metadata"]["labels"][names.LABEL_ATTEMPT] not in attempts
            ):
                self.delete(pod)
                self.remove(pod)
        self.make_pods()
        for pod in self.pods.values():
            if pod["status"] == {"phase": "Pending"}:
                self.start(pod)

    def changed(self, thing, deleted=False):
        self.bump(thing)
        self._pending["jobs" if "kind" in thing else "pods"].append((copy.deepcopy(thing), deleted))

    def new_uid(self, prefix):
        return f"{prefix}-{next(self._serial)}"

    def bump(self, thing):
        thing["metadata"]["resourceVersion"] = next(self._serial)

    def store(self, plural, name, **body):
        """A Workload or a ResourceQuota."""
        metadata = {"namespace": "ns", "name": name, "uid": name} | body.pop("metadata", {})
        self.api.others[plural, name] = thing = body | {"metadata": metadata}
        self.bump(thing)

    # The operator

    def restart(self):
        """A new process, which remembers nothing and lists everything."""
        # Watch events that have not been delivered.
        self._pending = {"jobs": [], "pods": []}
        self.memory = MemoryOperator(self)
        for thing in (*self.pods.values(), *self.jobs.values()):
            self.memory.cache.put_child({"kind": "Pod"} | thing)
        self.deliver("run")
        self.deliver("others")

    def deliver(self, watch=None, count=None):
        if watch in (None, "run"):
            self.memory.cache.runs.put(self.api.read_run())
        if watch in (None, "others"):
            for (plural, _), thing in self.api.others.items():
                self.memory.put(plural, copy.deepcopy(thing))
        for name, events in self._pending.items():
            if watch in (None, name):
                for thing, deleted in events[:count]:
                    self.memory.cache.put_child({"kind": "Pod"} | thing, deleted)
                del events[:count]

    def turn(self, crash_after=None):
        """Reconcile once and return the plan. With `crash_after`, die after at most that many writes."""
        operator, self.api.writes_left = self.memory, crash_after
        with contextlib.suppress(Crash):
            operator.reconcile()
        self.api.writes_left = None
        if crash_after is not None:
            self.restart()
        return operator.plan

    def _perform(self, action):
        self.memory.perform(Run.from_json(self.run), action)

    def receive(self, task):
        """Tests of notifications replace this."""
        raise AssertionError(f"nobody asked for {task}")

    def _answer(self, task):
        if isinstance(task, plans.Notify):
            return self.receive(task)
        if isinstance(task, plans.ReadLog):
            return self.logs.get(task.uid, "")
        if isinstance(task, plans.TakeStacks):
            return {each.uid: self.logs.get(each.uid, "") for each in task.logs}
        if isinstance(task, plans.RegisterModel):
            return self.mlflow_problem or self.versions.register(task)
        if isinstance(task, plans.Promote):
            return self.mlflow_problem or self.versions.promote(task.claim)
        if self.mlflow_problem:
            return Reading(problem=self.mlflow_problem)
        return Reading(self.results(task))

    def results(self, task):
        histories = {name: [value] for name, value in self.metrics.items()} | self.histories
        judged = {
            name: MetricValues(values[-1], min(values), max(values), task.of.attempt)
            for name in getattr(task, "judged", ())
            if (values := histories.get(name))
        }
        metrics = self.metrics | {name: values.last for name, values in judged.items()}
        return Results("run-id", "0", "http://mlflow/run", "", metrics, judged=judged)

    def settle(self):
        """Reconcile until nothing more happens without time passing or the cluster acting."""
        for _ in range(20):
            self.deliver()
            before = self.writes, self.memory.answers
            plan = self.turn()
            if (self.writes, self.memory.answers) == before:
                return plan
        raise AssertionError(f"the operator never stops writing: {plan}")

    def train(self):
        """Bring the next attempt to Running."""
        for _ in range(3):
            self.settle()
            self.run_kubelets()
        self.settle()
        assert self.status["reason"] == "Training", self.status
        return self

    def finish(self, code=0):
        self.wait(1)
        for pod in list(self.pods.values()):
            self.exit(pod, code)
        for job in self.jobs.values():
            job["status"] = {"conditions": [{"type": "Failed" if code else "Succeeded", "status": "True"}]}
            self.changed(job)
        self.settle()
        return self.status


def _templates(job):
    if job["kind"] == "Job":
        return [(job["spec"]["template"], index) for index in range(job["spec"]["completions"])]
    roles = job["spec"].get("pytorchReplicaSpecs") or job["spec"]["tfReplicaSpecs"]
    return [(role["template"], index) for role in roles.values() for index in range(role["replicas"])]
