"""The projects that run and queue our jobs, and how a release of each is recognised in a cluster."""

import re
from dataclasses import dataclass

from trainingrun.api.base import Obj


@dataclass(frozen=True)
class Release:
    name: str
    # The API version that it serves, and a field under `spec` that earlier releases lack.
    version: str
    field: str = ""
    # What does not work on it.
    lacks: str = ""


@dataclass(frozen=True)
class Project:
    name: str
    group: str
    kind: str
    # The last part of its controller's image, without the tag.
    image: str
    # The newest first.
    releases: tuple[Release, ...]
    # The `spec.engine` that needs it.
    engine: str = ""
    # A ConfigMap that every user may read, as its namespace, its name, and the key that holds the version.
    published: tuple[str, str, str] | None = None

    def runs_in(self, image: str) -> bool:
        return bool(re.search(rf"(^|/){self.image}([:@]|$)", image))

    def release_of(self, version: str, spec_schema: Obj) -> Release | None:
        """None also for a schema that declares too little to tell."""
        for release in self.releases:
            if release.version == version and _declares(spec_schema, release.field):
                return release
        return None


def _declares(schema: Obj, field: str) -> bool:
    for part in field.split(".") if field else ():
        # The fields of a map's values, or of a list's items, count as its own.
        inner = schema.get("additionalProperties") or schema.get("items")
        fields = (inner if isinstance(inner, dict) else schema).get("properties", {})
        if part not in fields:
            return False
        schema = fields[part]
    return True


_SIDECARS = "pytorchReplicaSpecs.template.spec.initContainers.restartPolicy"
_OLDER = "Its CRDs are older than v1.9, and refuse"
KUEUE = Project(
    "Kueue",
    "kueue.x-k8s.io",
    "LocalQueue",
    "kueue",
    (Release("v0.15 or later", "v1beta2"), Release("v0.14 or older", "v1beta1")),
)
PROJECTS = (
    Project(
        "Kubeflow",
        "kubeflow.org",
        "PyTorchJob",
        "training-operator",
        (
            Release("v1.9 or later", "v1", "runPolicy.managedBy"),
            Release("v1.8", "v1", _SIDECARS, f"{_OLDER} GPUs from a resource claim"),
            Release(
                "v1.7", "v1", "nprocPerNode", f"{_OLDER} sidecars (which storage needs) and resource claims"
            ),
            Release(
                "v1.6 or older",
                "v1",
                "runPolicy",
                f"{_OLDER} nprocPerNode, queues, sidecars (which storage needs) and resource claims",
            ),
        ),
        engine="TrainingOperator",
    ),
    Project(
        "Trainer",
        "trainer.kubeflow.org",
        "TrainJob",
        "trainer-controller-manager",
        (
            Release("v2.2 or later", "v1alpha1", "runtimePatches"),
            Release("v2.1", "v1alpha1", "podTemplateOverrides"),
            Release("v2.0", "v1alpha1", "podSpecOverrides"),
        ),
        engine="Trainer",
        published=("kubeflow-system", "kubeflow-trainer-public", "kubeflow_trainer_version"),
    ),
    Project("JobSet", "jobset.x-k8s.io", "JobSet", "jobset", (), engine="Trainer"),
    KUEUE,
)
