"""A job of any kind, checked as far as the conversion walks it, with its roles under our names.

A path points into the job's document. One that starts with a number points into that document of the input.
"""

from dataclasses import dataclass, field
from typing import Any

from trainingrun.api import names
from trainingrun.api.base import Obj
from trainingrun.api.errors import FieldError, InvalidSpec, Path
from trainingrun.api.merge import tidy

_MAPS = ("metadata", "spec", "labels", "annotations", "resources", "limits", "requests")
_NAMED_LISTS = ("containers", "initContainers", "volumes", "env", "volumeMounts")


@dataclass(frozen=True)
class SourceRole:
    name: str
    replicas: int
    restarts: bool
    # With the main container first, and called `trainer`.
    template: Obj
    path: Path

    @property
    def trainer(self) -> Obj:
        container: Obj = self.template["spec"]["containers"][0]
        return container


@dataclass
class SourceJob:
    kind: str
    metadata: Obj
    # What has not been carried over yet. Whatever is left at the end is reported.
    rest: Obj
    roles: list[SourceRole] = field(default_factory=list)
    # The run's fields that do not come from a pod template.
    fields: Obj = field(default_factory=dict)
    # What the pods are made from, where and as it is written.
    written: list[tuple[Path, Any]] = field(default_factory=list)
    # The positions of the documents that have become part of the job.
    merged: set[int] = field(default_factory=set)
    notes: list[FieldError] = field(default_factory=list)

    def note(self, path: Path, message: str) -> None:
        self.notes.append(FieldError(path, message))

    def role(self, name: str) -> SourceRole | None:
        return next((role for role in self.roles if role.name == name), None)


def refusal(path: Path, message: str) -> InvalidSpec:
    return InvalidSpec([FieldError(path, message)])


def as_map(value: Any, path: Path) -> Obj:
    if not isinstance(value, dict):
        raise refusal(path, "is required, and must be a map. Check the indentation below it")
    return value


def as_count(value: Any, path: Path) -> int:
    if isinstance(value, bool) or not str(value).isdecimal() or len(str(value)) > 18:
        raise refusal(path, "must be a whole number. If it is a placeholder, fill it in first")
    return int(value)


def start(body: Obj) -> SourceJob:
    """What every kind has. The kind's own reader adds the roles."""
    body = tidy(body)
    job = SourceJob(
        body["kind"], as_map(body.get("metadata"), ("metadata",)), as_map(body.get("spec"), ("spec",))
    )
    check_shape(job.metadata, ("metadata",))
    for key in body.keys() - {"apiVersion", "kind", "metadata", "spec", "status"}:
        job.note((key,), "is no field of a job, and was left out")
    return job


def pod_template(job: SourceJob, path: Path, written: Obj, main_name: str, needs_image: bool = True) -> Obj:
    check_shape(written, path)
    pod, metadata = tidy(as_map(written.get("spec"), (*path, "spec"))), tidy(written.get("metadata", {}))
    for key in written.keys() - {"metadata", "spec"}:
        job.note((*path, key), "is no field of a pod template, and was left out")
    for key in metadata.keys() - {"labels", "annotations", "finalizers"}:
        job.note((*path, "metadata", key), "has no effect on a job's pods, and was left out")
        del metadata[key]
    pod.pop("restartPolicy", None)  # a run's is always Never
    where = (*path, "spec", "containers")
    if not (containers := pod.get("containers")):
        raise refusal(where, "needs a container")
    main = next((each for each in containers if each["name"] == main_name), containers[0])
    if needs_image and not main.get("image"):
        raise refusal((*where, containers.index(main), "image"), "is required; add it")
    others = [each for each in containers if each is not main]
    for each in others:
        job.note(
            (*where, containers.index(each)),
            "is kept as an ordinary container, so the pod ends only when it does. "
            "If it serves the trainer, move it to `sidecars`",
        )
    for each in (*others, *pod.get("initContainers", [])):
        if each["name"] == names.TRAINER:
            job.note(
                where, "`trainer` is our name for the main container, so the other one is now `trainer-2`"
            )
            each["name"] = f"{names.TRAINER}-2"
    if "env" in main:
        last = {variable["name"]: variable for variable in main["env"]}
        if len(last) < len(main["env"]):
            job.note((*where, containers.index(main), "env"), "sets a variable twice; the last one was kept")
        main["env"] = [variable for variable in main["env"] if last[variable["name"]] is variable]
    pod["containers"] = [{k: v for k, v in main.items() if v != []} | {"name": names.TRAINER}, *others]
    return {"metadata": metadata, "spec": pod}


def check_shape(value: Obj, path: Path) -> None:
    for key, item in value.items():
        if key in _MAPS:
            as_map(item, (*path, key))
            if key in ("metadata", "spec", "resources"):
                check_shape(item, (*path, key))
        elif key in (*_NAMED_LISTS, "command", "args", "envFrom") and not isinstance(item, list):
            raise refusal((*path, key), "must be a list")
        elif key in _NAMED_LISTS:
            for position, each in enumerate(item):
                if not isinstance(each, dict) or not isinstance(each.get("name"), str):
                    raise refusal((*path, key, position), "must be a map with a name")
                if key != "volumes":
                    check_shape(each, (*path, key, position))
