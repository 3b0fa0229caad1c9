"""Lays a TrainJob's patches over its runtime, in each of the forms that Trainer's releases have had."""

from trainingrun.api.base import Obj
from trainingrun.api.errors import Path
from trainingrun.api.merge import merge
from trainingrun.convert.fields import Fields
from trainingrun.convert.source import SourceJob, check_shape
from trainingrun.convert.trainer.runtime import ReplicatedJob, SourceRuntime, take_labels, take_metadata

_KUEUE = "kueue.x-k8s.io/manager"


def apply(job: SourceJob, spec: Fields, runtime: SourceRuntime) -> None:
    runtime.metadata = merge(runtime.metadata, take_labels(spec))
    for key in ("podSpecOverrides", "podTemplateOverrides"):
        for override in spec.maps(key):
            targets = [_target(job, runtime, each) for each in override.maps("targetJobs")]
            patch = override.take_all()
            check_shape(patch, override.path)
            for target in filter(None, targets):
                _patch_pod(
                    job, target, {"spec": patch} if key == "podSpecOverrides" else patch, override.path
                )
            job.written.append((override.path, patch))
    for entry in spec.maps("runtimePatches"):
        entry.take("time")
        if entry.text("manager", "") != _KUEUE:
            _apply_runtime_patch(job, runtime, entry.map("trainingRuntimeSpec").map("template"))
        elif entry.take_all():
            job.note(entry.path, "was left out: Kueue wrote it for this job, and does so again for a run's")


def _apply_runtime_patch(job: SourceJob, runtime: SourceRuntime, template: Fields) -> None:
    runtime.metadata = merge(runtime.metadata, take_metadata(template))
    for entry in template.map("spec").maps("replicatedJobs"):
        if not (target := _target(job, runtime, entry)):
            entry.take_all()
            continue
        job_template = entry.map("template")
        target.metadata = merge(target.metadata, take_metadata(job_template))
        pod = job_template.map("spec").map("template")
        patch = pod.take_all()
        check_shape(patch, pod.path)
        _patch_pod(job, target, patch, pod.path)
        job.written.append((pod.path, patch))


def _target(job: SourceJob, runtime: SourceRuntime, reference: Fields) -> ReplicatedJob | None:
    name = reference.text("name")
    if not (found := next((each for each in runtime.jobs if each.name == name), None)):
        known = ", ".join(each.name for each in runtime.jobs)
        job.note(reference.path, f"was left out: it patches the job {name}, and the runtime has {known}")
    return found


def _patch_pod(job: SourceJob, target: ReplicatedJob, patch: Obj, path: Path) -> None:
    pod = dict(patch.get("spec", {}))
    for key in {"containers", "initContainers"} & pod.keys():
        known = [each["name"] for each in target.pod["spec"].get(key, [])]
        for name in [each["name"] for each in pod[key] if each["name"] not in known]:
            job.note(path, f"its patch of {name} was left out: no such container is known in the runtime")
        pod[key] = [each for each in pod[key] if each["name"] in known]
    # An empty list patches nothing, and would replace the runtime's.
    target.pod = merge(
        target.pod, patch | {"spec": {key: value for key, value in pod.items() if value != []}}
    )
