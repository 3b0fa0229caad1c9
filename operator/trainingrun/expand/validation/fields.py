"""Mistakes that span several fields."""

import posixpath
import re
from collections.abc import Iterator

from trainingrun.api.base import LABEL_VALUE
from trainingrun.api.errors import FieldError, InvalidSpec, Path
from trainingrun.api.names import GROUP, LABEL_QUEUE
from trainingrun.api.pods import EnvVar
from trainingrun.api.spec import Spec
from trainingrun.expand.attempt import WORK_DIR, replicas

_OURS = re.compile(r"TRAININGRUN_(NAME|ATTEMPT|PARAMETERS|REPLICA_INDEX|OUTPUT_DIR|CHECKPOINT_DIR)")


def check(spec: Spec) -> None:
    if errors := list(_errors(spec)):
        raise InvalidSpec(errors)


def needs_results(spec: Spec) -> str | None:
    """The first field that cannot work without reading MLflow."""
    fields = {"gates": spec.gates, "register": spec.register_, "progressTimeout": spec.progress_timeout}
    return next((name for name, value in fields.items() if value), None)


def variables(spec: Spec) -> Iterator[tuple[Path, EnvVar]]:
    for field, entries in (("env", spec.env), ("runtimeEnv", spec.runtime_env)):
        for position, variable in enumerate(entries):
            yield ("spec", field, position), variable


def _errors(spec: Spec) -> Iterator[FieldError]:
    tracking, placement = spec.tracking, spec.placement
    if tracking.run_policy == "None" and (field := needs_results(spec)):
        yield FieldError(("spec", field), "needs MLflow's results; remove it, or tracking.runPolicy: None")
    for path, variable in variables(spec):
        where = (*path, "name")
        if _OURS.fullmatch(variable.name):
            yield FieldError(where, f"{variable.name} is set by the operator; remove it")
        elif variable.name == "MLFLOW_RUN_CONTEXT" and tracking.run_policy != "None":
            yield FieldError(where, "would hide the run from the operator; put the tags in tracking.tags")
    for position, each in enumerate(spec.inputs):
        if each.step:
            yield FieldError(
                ("spec", "inputs", position, "step"), "is for the inputs of a step; use run or uri"
            )
    yield from _label_errors(spec)
    together, apart = placement.colocate, placement.spread
    if (
        together
        and apart
        and together.mode == apart.mode == "Required"
        and together.topology_key == apart.topology_key
        and sum(replica.count for replica in replicas(spec)) > 1
    ):
        yield FieldError(
            ("spec", "placement"),
            "colocate and spread contradict each other; remove one, or change a topologyKey",
        )
    yield from _mount_errors(spec)


def _label_errors(spec: Spec) -> Iterator[FieldError]:
    for field, labels in (
        ("podMetadata", spec.pod_metadata.labels),
        ("jobMetadata", spec.job_metadata.labels),
    ):
        for label in labels:
            if label.startswith(f"{GROUP}/"):
                yield FieldError(("spec", field, "labels", label), "is set by the operator; remove it")
    for label, value in spec.job_metadata.labels.items():
        where = ("spec", "jobMetadata", "labels", label)
        if label == LABEL_QUEUE:
            yield FieldError(where, "is set from placement.queueName; name the queue there")
        elif value and (len(value) > 63 or not re.fullmatch(LABEL_VALUE, value)):
            yield FieldError(where, "is no label value; move it to annotations")


def _mount_errors(spec: Spec) -> Iterator[FieldError]:
    mounts = [("volumeMounts", n, mount.get("mountPath")) for n, mount in enumerate(spec.volume_mounts)]
    mounts += [
        ("credentials", n, each.mount_path) for n, each in enumerate(spec.credentials) if each.mount_path
    ]
    taken = set()
    for field, position, path in mounts:
        where = ("spec", field, position, "mountPath")
        if not isinstance(path, str) or not path:
            yield FieldError(where, "is required; say where the volume goes")
        elif (path := posixpath.normpath(path)) in taken:
            yield FieldError(where, f"{path} is mounted twice; choose another folder")
        elif path == WORK_DIR or posixpath.dirname(path) == WORK_DIR:
            yield FieldError(where, f"{WORK_DIR} is the operator's; choose another folder")
        taken.add(str(path))
