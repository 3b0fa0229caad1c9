"""Variables, storage, tracking and placement that would not have their effect."""

from collections.abc import Iterator

from trainingrun.api.credentials import CREDENTIAL_VARIABLE, credential_paths
from trainingrun.api.errors import FieldError
from trainingrun.api.hub import HubAddress, is_hub_uri
from trainingrun.api.spec import Spec
from trainingrun.expand.attempt import Attempt, replicas
from trainingrun.expand.pod.placement import gpu_request, kueue_queue
from trainingrun.expand.validation.fields import variables

_FRAMEWORKS = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT", "TF_CONFIG")
_AS_VARIABLE = "put it in a Secret as NAME, list the Secret in credentials, and write {} here"
_CREDENTIAL_FIXES = {
    "code": _AS_VARIABLE.format("${NAME}"),
    "command": _AS_VARIABLE.format("$(NAME)"),
    "args": _AS_VARIABLE.format("$(NAME)"),
}


def warnings(attempt: Attempt) -> Iterator[FieldError]:
    yield from _storage(attempt.spec)
    yield from _streams(attempt.spec)
    yield from _variables(attempt.spec)
    yield from _credentials(attempt.spec)
    yield from _placement(attempt)
    yield from _recovery(attempt)


def _recovery(attempt: Attempt) -> Iterator[FieldError]:
    spec, sizes = attempt.spec, ("spec", "minNodes")
    if spec.min_nodes and spec.nodes > 1:
        if spec.min_nodes > spec.nodes:
            yield FieldError(sizes, f"is above nodes ({spec.nodes}), so it has no effect; lower it")
        elif kueue_queue(attempt):
            yield FieldError(sizes, "has no effect under Kueue, which admits a job at one size; remove it")
        elif not (spec.storage.uri or spec.cluster_name):
            yield FieldError(sizes, "a run grows only at a stored checkpoint; set storage.uri")
    if spec.retry.max_memory and not any("memory" in each.resources.limits for each in replicas(spec)):
        yield FieldError(
            ("spec", "retry", "maxMemory"), "has no limit to double; set resources.limits.memory"
        )


def _storage(spec: Spec) -> Iterator[FieldError]:
    if spec.storage.uri or spec.cluster_name:  # another cluster has defaults of its own
        return
    for section, given in (("checkpoint", spec.checkpoint.to_json()), ("output", spec.output.to_json())):
        if given:
            yield FieldError(
                ("spec", section, next(iter(given))),
                f"without storage the {section} is lost with its pod; set storage.uri, here or in the defaults",
            )


def _streams(spec: Spec) -> Iterator[FieldError]:
    for position, each in enumerate(spec.inputs):
        if (
            each.mode == "Stream"
            and each.uri
            and is_hub_uri(each.uri)
            and HubAddress.parse(each.uri).can_move
        ):
            yield FieldError(
                ("spec", "inputs", position, "uri"),
                "a stream is not pinned, so pods can read different data; end it with @ and a full commit id",
            )


def _variables(spec: Spec) -> Iterator[FieldError]:
    for where, variable in variables(spec):
        if variable.value and CREDENTIAL_VARIABLE.search(variable.name):
            yield FieldError(
                where, f"{variable.name} looks like a credential; put it in a Secret and use credentials"
            )
        elif variable.name == "MLFLOW_TRACKING_URI":
            yield FieldError(where, "the operator looks for results at tracking.uri; set the server there")
        elif variable.name in _FRAMEWORKS:
            yield FieldError(where, f"{variable.name} is set for each pod by the engine; remove it")


def _credentials(spec: Spec) -> Iterator[FieldError]:
    named = {where for where, variable in variables(spec) if CREDENTIAL_VARIABLE.search(variable.name)}
    fields = spec.to_json()
    fields.get("code", {}).pop("files", None)  # in a program, `token=` is an assignment
    for path in credential_paths(fields):
        if ("spec", *path[:2]) in named:
            continue
        fix = _CREDENTIAL_FIXES.get(str(path[0]), "put it in a Secret and use credentials")
        yield FieldError(
            ("spec", *path), f"seems to hold a credential, which all who can read the run see; {fix}"
        )


def _placement(attempt: Attempt) -> Iterator[FieldError]:
    spec = attempt.spec
    if spec.nodes == 1 or not spec.placement.colocate:
        return
    request = gpu_request(attempt, replicas(spec)[0])
    if request and request.dialect.shared:
        yield FieldError(
            ("spec", "placement", "colocate"),
            f"class {request.name} can give two ranks the same card, which NCCL refuses; use spread, or gloo",
        )
