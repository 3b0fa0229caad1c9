"""What Kueue reads from each kind of job, and what it writes to start and stop one."""

import copy
import hashlib
from abc import ABC, abstractmethod
from typing import ClassVar

from trainingrun.sandbox.kube import Object, SandboxKube
from trainingrun.sandbox.standin.kueue.kinds import GROUP, KueueKind

PATCH_MANAGER = f"{GROUP}/manager"


class QueuedJob(ABC):
    kind: ClassVar[KueueKind]

    def __init__(self, cached: Object) -> None:
        self.body = copy.deepcopy(cached)
        self.spec: Object = self.body["spec"]
        self.status: Object = self.body.get("status", {})
        # A job under admission may have no name yet, and has no UID.
        self.namespace: str = cached["metadata"].get("namespace", "")
        self.name: str = cached["metadata"].get("name", "")
        self.uid: str = cached["metadata"].get("uid", "")
        self.labels: dict[str, str] = cached["metadata"].get("labels", {})

    async def load(self, kube: SandboxKube) -> None:  # noqa: B027
        """Read whatever else describes the job's pods."""

    @property
    def workload_name(self) -> str:
        identity = "\n".join((self.kind.name, self.kind.group, self.name, self.uid))
        digest = hashlib.sha1(identity.encode()).hexdigest()
        return f"{self.kind.name.lower()}-{self.name}-{digest[:5]}"

    @property
    def suspended(self) -> bool:
        return bool(self.spec.get("suspend"))

    def suspend(self, suspend: bool) -> None:
        self.spec["suspend"] = suspend

    def condition(self, *kinds: str) -> Object | None:
        conditions = self.status.get("conditions", [])
        return next((each for each in conditions if each["type"] in kinds and each["status"] == "True"), None)

    def set_templates(self, templates: dict[str, Object], additions: dict[str, Object]) -> None:
        """Give each pod set the labels, annotations and placement of its template, plus its additions."""
        for name, (_, template) in self.pod_sets().items():
            for part, fields in (("metadata", ("labels", "annotations")), ("spec", ("nodeSelector",))):
                for field in fields:
                    wanted = templates[name].get(part, {}).get(field, {})
                    wanted = wanted | additions.get(name, {}).get(part, {}).get(field, {})
                    template.setdefault(part, {}).pop(field, None)
                    if wanted:
                        template[part][field] = wanted

    @abstractmethod
    def pod_sets(self) -> dict[str, tuple[int, Object]]:
        """The number of pods and the pod template, by name."""

    @abstractmethod
    def active(self) -> bool:
        """Whether it has pods that are not terminating."""

    @abstractmethod
    def ready(self) -> bool: ...

    def reclaimable(self) -> dict[str, int]:
        return {}


class BatchJob(QueuedJob):
    kind = KueueKind("batch/v1", "Job", "jobs")

    def pod_sets(self) -> dict[str, tuple[int, Object]]:
        return {"main": (_pods_at_once(self.spec), self.spec["template"])}

    def active(self) -> bool:
        return bool(self.status.get("active"))

    def ready(self) -> bool:
        uncounted = len(self.status.get("uncountedTerminatedPods", {}).get("succeeded", []))
        done: int = self.status.get("ready", 0) + self.status.get("succeeded", 0) + uncounted
        return done >= _pods_at_once(self.spec)

    def reclaimable(self) -> dict[str, int]:
        ended = self.status.get("succeeded", 0)
        for span in filter(None, self.status.get("failedIndexes", "").split(",")):
            first, _, last = span.partition("-")
            ended += int(last or first) - int(first) + 1
        pods = _pods_at_once(self.spec)
        spare = pods - (self.spec.get("completions", pods) - ended)
        return {"main": spare} if pods > 1 and spare > 0 else {}


class ReplicaJob(QueuedJob):
    roles_field: ClassVar[str]

    @property
    def suspended(self) -> bool:
        return bool(self.spec.get("runPolicy", {}).get("suspend"))

    def suspend(self, suspend: bool) -> None:
        self.spec.setdefault("runPolicy", {})["suspend"] = suspend

    def pod_sets(self) -> dict[str, tuple[int, Object]]:
        roles = self.spec[self.roles_field]
        names = [name for name in ("Chief", "Master", "PS", "Worker", "Evaluator") if name in roles]
        return {name.lower(): (roles[name].get("replicas", 1), roles[name]["template"]) for name in names}

    def active(self) -> bool:
        return any(role.get("active") for role in (self.status.get("replicaStatuses") or {}).values())

    def ready(self) -> bool:
        return self.condition("Running") is not None


class PyTorchJob(ReplicaJob):
    kind = KueueKind("kubeflow.org/v1", "PyTorchJob", "pytorchjobs")
    roles_field = "pytorchReplicaSpecs"


class TFJob(ReplicaJob):
    kind = KueueKind("kubeflow.org/v1", "TFJob", "tfjobs")
    roles_field = "tfReplicaSpecs"


class TrainJob(QueuedJob):
    kind = KueueKind("trainer.kubeflow.org/v1alpha1", "TrainJob", "trainjobs")

    async def load(self, kube: SandboxKube) -> None:
        """Raises without the runtime. Kueue too is then stuck, and keeps the quota of a job that has ended."""
        reference = self.spec["runtimeRef"]
        name = reference.get("kind", "ClusterTrainingRuntime")
        kind = KueueKind(self.kind.api_version, name, f"{name.lower()}s")
        namespace = self.namespace if name == "TrainingRuntime" else ""
        runtime = await kube.call("GET", kind.path(namespace, reference["name"]))
        self._jobs = {job["name"]: job for job in runtime["spec"]["template"]["spec"]["replicatedJobs"]}

    def pod_sets(self) -> dict[str, tuple[int, Object]]:
        return {
            name: (job.get("replicas", 1) * self._pods_per_job(name), job["template"]["spec"]["template"])
            for name, job in self._jobs.items()
        }

    def set_templates(self, templates: dict[str, Object], additions: dict[str, Object]) -> None:
        jobs = [{"name": name, "template": {"spec": {"template": more}}} for name, more in additions.items()]
        patches = self.spec.setdefault("runtimePatches", [])
        if not (ours := next((each for each in patches if each["manager"] == PATCH_MANAGER), None)):
            patches.append(ours := {"manager": PATCH_MANAGER})
        ours["trainingRuntimeSpec"] = {"template": {"spec": {"replicatedJobs": jobs} if jobs else {}}}

    def active(self) -> bool:
        return any(self._counts("active").values())

    def ready(self) -> bool:
        done = sum(self._counts("ready").values()) + sum(self._counts("succeeded").values())
        return bool(done == sum(job.get("replicas", 1) for job in self._jobs.values()))

    def reclaimable(self) -> dict[str, int]:
        return {name: n * self._pods_per_job(name) for name, n in self._counts("succeeded").items() if n}

    def _pods_per_job(self, name: str) -> int:
        return _pods_at_once(self._jobs[name]["template"]["spec"])

    def _counts(self, state: str) -> dict[str, int]:
        return {entry["name"]: entry.get(state, 0) for entry in self.status.get("jobsStatus", [])}


JOB_TYPES: tuple[type[QueuedJob], ...] = (BatchJob, PyTorchJob, TFJob, TrainJob)


def is_part_of_a_job_set(job: Object) -> bool:
    return any(owner["kind"] == "JobSet" for owner in job["metadata"].get("ownerReferences", []))


def _pods_at_once(job_spec: Object) -> int:
    parallelism: int = job_spec.get("parallelism", 1)
    return min(parallelism, int(job_spec.get("completions", parallelism)))
