"""What one attempt is made from, and the names that follow from it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from trainingrun.api import names
from trainingrun.api.base import Obj
from trainingrun.api.hashes import digest
from trainingrun.api.pods import Gpu, Resources, RoleName
from trainingrun.api.spec import Spec
from trainingrun.expand.gpus import GpuClasses

# Inside every trainer. Each folder is an emptyDir named "trainingrun-<folder>".
WORK_VOLUME = "trainingrun"
WORK_DIR = "/trainingrun"
OUTPUT_DIR = f"{WORK_DIR}/output"
CHECKPOINT_DIR = f"{WORK_DIR}/checkpoint"
CODE_DIR = f"{WORK_DIR}/code"


@dataclass(frozen=True)
class OperatorConfig:
    """What the administrator chose for this cluster."""

    agent_image: str = "trainingrun/operator"
    gpu_classes: GpuClasses = field(default_factory=GpuClasses)
    cluster: str = "offline"


@dataclass(frozen=True)
class Replica:
    """A set of like pods."""

    # As the framework calls it, in lower case: master, chief, worker, ps or evaluator.
    role: str
    count: int
    resources: Resources
    gpu: Gpu | None
    pod_template: Obj | None
    # Whether pod 0 of the set is the leader.
    leads: bool
    # Its place in `spec.roles`, if it has an entry there.
    position: int | None = None


@dataclass(frozen=True)
class Attempt:
    namespace: str
    name: str
    uid: str
    revision: int
    number: int
    # With defaults applied.
    spec: Spec
    # The engine's name.
    engine: str
    config: OperatorConfig = field(default_factory=OperatorConfig)
    spec_hash: str = ""
    # The revision's prefix in storage, ending in a slash.
    output_uri: str | None = None
    # For each input that names a run, by the input's name: that run's prefix.
    input_uris: Mapping[str, str] = field(default_factory=dict)
    # As in `status.commits`: those that an earlier attempt of the revision got.
    commits: Mapping[str, str] = field(default_factory=dict)
    # As in `status.requirements`, likewise.
    requirements: Sequence[str] = ()
    # Made for it under `runPolicy: Create`.
    mlflow_run_id: str | None = None
    # For a step or a trial, its parent's first UID.
    parent_uid: str | None = None
    avoided_nodes: Sequence[str] = ()

    @property
    def job_name(self) -> str:
        """A DNS-1035 label with room left for `-evaluator-999` and a pod's random suffix."""
        stem = re.sub("[^a-z0-9]+", "-", self.name)
        stem = (stem if stem[:1].isalpha() else f"run-{stem}")[:30].rstrip("-")
        return f"{stem}-{digest(self.uid, 8)}-{self.number}"

    @property
    def labels(self) -> dict[str, str]:
        return {
            names.LABEL_RUN: run_label(self.name),
            names.LABEL_UID: self.uid,
            names.LABEL_ATTEMPT: str(self.number),
        }

    def metadata(self, name: str) -> Obj:
        return {"name": name, "namespace": self.namespace, "labels": self.labels}

    def job_metadata(self, name: str) -> Obj:
        own = self.spec.job_metadata
        metadata = self.metadata(name) | {"labels": own.labels | self.labels}
        return metadata | ({"annotations": dict(own.annotations)} if own.annotations else {})


def run_label(name: str) -> str:
    """The value of `trainingrun.dev/run`: the name, shortened if a label cannot hold it."""
    return name if len(name) <= 63 else f"{name[:54]}-{digest(name, 8)}"


def output_uri(spec: Spec, namespace: str, name: str, uid: str, revision: int) -> str | None:
    if not spec.storage.uri:
        return None
    return f"{spec.storage.uri.rstrip('/')}/{namespace}/{name}/{revision}-{digest(uid, 8)}/"


def replicas(spec: Spec) -> list[Replica]:
    """The spec's roles that have pods, the leading one first."""

    def count(name: RoleName, absent: int) -> int:
        role = spec.role(name)
        return absent if role is None else 1 if role.replicas is None else role.replicas

    def replica(name: RoleName, called: str, pods: int, leads: bool = False) -> Replica:
        resources, gpu = spec.resources, None if name == "PS" else spec.gpu
        if (role := spec.role(name)) is None:
            return Replica(called, pods, resources, gpu, None, leads)
        if own := role.resources:
            resources = resources.model_copy(
                update={
                    "requests": resources.requests | own.requests,
                    "limits": resources.limits | own.limits,
                }
            )
        return Replica(
            called, pods, resources, role.gpu or gpu, role.pod_template, leads, spec.roles.index(role)
        )

    leaders = count("Leader", 1)
    every = [
        replica("Leader", "master" if spec.framework == "PyTorch" else "chief", leaders, leads=True),
        replica("Worker", "worker", spec.nodes - leaders, leads=not leaders),
        replica("PS", "ps", count("PS", 0)),
        replica("Evaluator", "evaluator", count("Evaluator", 0)),
    ]
    return [each for each in every if each.count]
