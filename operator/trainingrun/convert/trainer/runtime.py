"""Finds a TrainJob's runtime in the input, and sorts its replicated jobs by what they do."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from trainingrun.api.base import Obj
from trainingrun.api.errors import Path
from trainingrun.api.merge import tidy
from trainingrun.convert.fields import Fields
from trainingrun.convert.source import SourceJob, as_map, check_shape, refusal

TRAINER = "trainer"
NODE = "node"
INITIALIZERS = ("dataset-initializer", "model-initializer")

_STEP_LABEL = "trainer.kubeflow.org/trainjob-ancestor-step"
_USE_TORCHRUN = "which a run does not have. If the script can start with torchrun, use a torch runtime"
_UNSUPPORTED = {
    "mpi": f"needs an MPI launcher and SSH between the pods, {_USE_TORCHRUN}",
    "flux": f"needs a Flux cluster, {_USE_TORCHRUN}",
    "jax": "needs JAX's coordinator, and a run connects only PyTorch's and TensorFlow's processes",
    "xgboost": "needs XGBoost's tracker, and a run connects only PyTorch's and TensorFlow's processes",
}
# Kubeflow's own runtimes are named after what they start.
_POLICY_BY_NAME = {"deepspeed": "mpi", "mlx": "mpi", "openmpi": "mpi"} | {name: name for name in _UNSUPPORTED}


@dataclass
class ReplicatedJob:
    name: str
    # The part of a TrainJob that applies to it: `trainer`, an initializer, or none.
    step: str
    replicas: int
    metadata: Obj
    spec: Fields
    pod: Obj
    # Where its pod template is written.
    path: Path


@dataclass
class SourceRuntime:
    # If not, this stands in for one that is like `torch-distributed`.
    given: bool
    spec: Fields
    ml_policy: Fields
    metadata: Obj
    jobset: Fields
    jobs: list[ReplicatedJob]

    def step(self, name: str) -> ReplicatedJob | None:
        return next((each for each in self.jobs if each.step == name), None)

    @property
    def training(self) -> ReplicatedJob:
        return next(each for each in self.jobs if each.step not in INITIALIZERS)


def find(job: SourceJob, reference: Fields, documents: Sequence[Obj]) -> SourceRuntime:
    name, kind = reference.text("name"), reference.text("kind", "ClusterTrainingRuntime")
    reference.take("apiGroup")
    namespace = job.metadata.get("namespace") if kind == "TrainingRuntime" else None
    found = [position for position, each in enumerate(documents) if _is(each, kind, name, namespace)]
    if not found:
        return _assumed(job, reference.path, kind, name)
    if any(documents[position].get("spec") != documents[found[0]].get("spec") for position in found):
        raise refusal(reference.path, f"the input has several {kind}s named {name}, which differ. Give one")
    job.merged.update(found)
    return _read(job, Fields(tidy(documents[found[0]].get("spec")), (found[0], "spec")))


def _is(document: Obj, kind: str, name: str, namespace: object) -> bool:
    metadata = document.get("metadata")
    return (
        document.get("kind") == kind
        and isinstance(metadata, dict)
        and metadata.get("name") == name
        and (not namespace or metadata.get("namespace") in (None, namespace))
    )


def _assumed(job: SourceJob, path: Path, kind: str, name: str) -> SourceRuntime:
    advice = f"add what `kubectl get {kind.lower()} {name} -o yaml` prints"
    for word in re.split("[-.]", name):
        if policy := _POLICY_BY_NAME.get(word):
            raise refusal(path, f"by its name, {name} {_UNSUPPORTED[policy]}. If the name misleads, {advice}")
    job.note(
        path,
        f"the {kind} {name} is not in the input, and was taken for a plain PyTorch runtime. "
        f"To carry over its image, pod settings and retries, {advice}",
    )

    def nothing() -> Fields:
        return Fields({}, path)

    jobs = [
        ReplicatedJob(called, step, 1, {}, nothing(), {"spec": {"containers": [{"name": called}]}}, path)
        for called, step in ((NODE, TRAINER), *zip(INITIALIZERS, INITIALIZERS, strict=True))
    ]
    return SourceRuntime(False, nothing(), nothing(), {}, nothing(), jobs)


def _read(job: SourceJob, spec: Fields) -> SourceRuntime:
    policy, template = spec.map("mlPolicy"), spec.map("template")
    for name, problem in _UNSUPPORTED.items():
        if name in policy:
            raise refusal(policy.at(name), f"cannot be converted: it {problem}")
    jobset = template.map("spec")
    jobs = [_replicated_job(each) for each in jobset.maps("replicatedJobs")]
    training = [each.name for each in jobs if each.step not in INITIALIZERS]
    if len(training) != 1:
        raise refusal(
            jobset.at("replicatedJobs"),
            f"needs one job besides its initializers, and has {', '.join(training) or 'none'}. Convert each "
            "alone, and join them as `roles` if they run together, or as `steps` if one follows the other",
        )
    runtime = SourceRuntime(True, spec, policy, take_metadata(template), jobset, jobs)
    job.written.append((runtime.training.path, runtime.training.pod))
    return runtime


def _replicated_job(fields: Fields) -> ReplicatedJob:
    # A run fetches its inputs before it trains, which is the only order that its jobs can have had.
    fields.take("dependsOn")
    fields.take("groupName")
    template = fields.map("template")
    metadata, spec = take_metadata(template), template.map("spec")
    step, path = str(metadata.get("labels", {}).pop(_STEP_LABEL, "")), spec.at("template")
    pod = as_map(spec.take("template"), path)
    check_shape(pod, path)
    as_map(pod.get("spec"), (*path, "spec"))
    return ReplicatedJob(fields.text("name"), step, fields.count("replicas") or 1, metadata, spec, pod, path)


def take_metadata(holder: Fields) -> Obj:
    return take_labels(holder.map("metadata"))


def take_labels(holder: Fields) -> Obj:
    return {section: holder.map(section).take_all() for section in ("labels", "annotations")}
