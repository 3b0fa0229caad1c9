"""Mistakes that span several fields, and things that are allowed but rarely meant."""

import posixpath
import re
from collections.abc import Iterator

from trainingrun.api.faults import Fault, InvalidSpec
from trainingrun.api.names import GROUP
from trainingrun.api.spec import Spec
from trainingrun.expand.attempt import WORK_DIR, Attempt, replicas
from trainingrun.expand.placement import gpu_request

_LAUNCHERS = re.compile(r"torchrun|torch\.distributed\.(run|launch)|accelerate|deepspeed|\btune\b|mpirun")
_LOOKS_SECRET = re.compile(r"(?i)(PASSWORD|PASSWD|SECRET|TOKEN|API_?KEY|ACCESS_KEY)$")
_OURS = re.compile(r"TRAININGRUN_(NAME|ATTEMPT|PARAMETERS|REPLICA_INDEX|OUTPUT_DIR|CHECKPOINT_DIR)")
_FRAMEWORKS = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT", "TF_CONFIG")


def check(spec: Spec) -> None:
    if faults := list(_faults(spec)):
        raise InvalidSpec(faults)


def needs_results(spec: Spec) -> str | None:
    """The first field that cannot work without reading MLflow."""
    fields = {"gates": spec.gates, "register": spec.register_, "progressTimeout": spec.progress_timeout}
    return next((name for name, value in fields.items() if value), None)


def _faults(spec: Spec) -> Iterator[Fault]:
    tracking, placement = spec.tracking, spec.placement
    if tracking.run_policy == "None" and (field := needs_results(spec)):
        yield Fault(("spec", field), "needs MLflow's results; remove it, or tracking.runPolicy: None")
    for position, variable in enumerate(spec.env):
        where = ("spec", "env", position, "name")
        if _OURS.fullmatch(variable.name):
            yield Fault(where, f"{variable.name} is set by the operator; remove it")
        elif variable.name == "MLFLOW_RUN_CONTEXT" and tracking.run_policy != "None":
            yield Fault(where, "would hide the run from the operator; put the tags in tracking.tags")
    for position, each in enumerate(spec.inputs):
        if each.step:
            yield Fault(("spec", "inputs", position, "step"), "is for the inputs of a step; use run or uri")
    for label in spec.pod_metadata.labels:
        if label.startswith(f"{GROUP}/"):
            yield Fault(("spec", "podMetadata", "labels", label), "is set by the operator; remove it")
    together, apart = placement.colocate, placement.spread
    if (
        together
        and apart
        and together.mode == apart.mode == "Required"
        and together.topology_key == apart.topology_key
        and sum(replica.count for replica in replicas(spec)) > 1
    ):
        yield Fault(
            ("spec", "placement"),
            "colocate and spread contradict each other; remove one, or change a topologyKey",
        )
    yield from _mount_faults(spec)


def _mount_faults(spec: Spec) -> Iterator[Fault]:
    mounts = [("volumeMounts", n, mount.get("mountPath")) for n, mount in enumerate(spec.volume_mounts)]
    mounts += [
        ("credentials", n, each.mount_path) for n, each in enumerate(spec.credentials) if each.mount_path
    ]
    taken = set()
    for field, position, path in mounts:
        where = ("spec", field, position, "mountPath")
        if not isinstance(path, str) or not path:
            yield Fault(where, "is required; say where the volume goes")
        elif (path := posixpath.normpath(path)) in taken:
            yield Fault(where, f"{path} is mounted twice; choose another folder")
        elif path == WORK_DIR or posixpath.dirname(path) == WORK_DIR:
            yield Fault(where, f"{WORK_DIR} is the operator's; choose another folder")
        taken.add(str(path))


def warnings(attempt: Attempt) -> Iterator[Fault]:
    spec = attempt.spec
    if spec.processes_per_node > 1 and not _LAUNCHERS.search(" ".join([*spec.command, *spec.args])):
        yield Fault(
            ("spec", "processesPerNode"),
            "above 1 needs a launcher, and the command shows none; start the script with torchrun",
        )
    if spec.parameters and spec.parameter_style == "Flags":
        if not spec.command and not spec.args:
            yield Fault(
                ("spec", "parameters"),
                "replace the image's CMD, as args do; set command unless it has an ENTRYPOINT",
            )
        elif [*spec.command, *spec.args][-2:-1] == ["-c"] and spec.command[:1] in (["sh"], ["bash"]):
            yield Fault(
                ("spec", "parameters"),
                "the first one becomes the shell's $0; end the command with a name for it",
            )
    for position, variable in enumerate(spec.env):
        where = ("spec", "env", position)
        if variable.value and _LOOKS_SECRET.search(variable.name):
            yield Fault(
                where, f"{variable.name} looks like a credential; put it in a Secret and use credentials"
            )
        elif variable.name == "MLFLOW_TRACKING_URI":
            yield Fault(where, "the operator looks for results at tracking.uri; set the server there")
        elif variable.name in _FRAMEWORKS:
            yield Fault(where, f"{variable.name} is set for each pod by the engine; remove it")
    request = gpu_request(attempt, replicas(spec)[0])
    if request and request.dialect.shared and spec.nodes > 1 and spec.placement.colocate:
        yield Fault(
            ("spec", "placement", "colocate"),
            f"class {request.name} can give two ranks the same card, which NCCL refuses; use spread, or gloo",
        )
