"""Pod templates as a run's own fields. What has no field of its own stays in a `podTemplate`."""

import itertools
import json
import re
from typing import Any

from trainingrun.api.base import Obj
from trainingrun.api.errors import InvalidSpec, parse
from trainingrun.api.mlflow import CREDENTIAL_VARIABLES
from trainingrun.api.spec import Spec
from trainingrun.convert.common import pruned, split
from trainingrun.convert.source import SourceJob
from trainingrun.expand.gpus import BUILT_IN

_ISTIO = "sidecar.istio.io/inject"
# The classes that are one resource and nothing else. The others stay under `resources`, which is as exact.
_GPU_CLASSES = {
    dialect.resource: name
    for name, dialect in BUILT_IN.items()
    if dialect.resource and not dialect.memory_resource and not name.endswith("*")
}
_MIG = re.compile(r"nvidia\.com/(mig-.+)")


def pod_fields(job: SourceJob) -> Obj:
    """Takes the roles' templates apart, so it comes after everything that reads them."""
    gpus = {role.name: _take_gpu(role.trainer) for role in job.roles}
    for role in job.roles:
        _settle_our_defaults(role.template)
    shared, own = split([role.template for role in job.roles])
    spec = _lift(shared)
    if gpu := gpus.get("Worker", gpus.get("Leader")):
        spec["gpu"] = gpu
    roles: list[Obj] = (
        [{"name": "Leader", "replicas": 0}] if job.kind == "TFJob" and not job.role("Leader") else []
    )
    for role, template in zip(job.roles, own, strict=True):
        entry: Obj = {"name": role.name}
        if extra := role.name in ("PS", "Evaluator"):
            entry["replicas"] = role.replicas
        if gpus[role.name] != (None if role.name == "PS" else gpu):
            entry["gpu"] = gpus[role.name] or {"count": 0}
        if containers := template.get("spec", {}).get("containers"):
            _move_resources(containers[0], entry)
        if template := pruned(template):
            entry["podTemplate"] = template
        if extra or len(entry) > 1:
            roles.append(entry)
    return spec | {"roles": roles, "podTemplate": pruned(shared)}


def accepts(fields: Obj) -> bool:
    try:
        parse(Spec, {"image": "any"} | fields)
    except InvalidSpec:
        return False
    return True


def gpu_of(container: Obj) -> tuple[str, Obj] | None:
    """The container's one GPU resource, and the `gpu` field that asks for the same."""
    resources, found = container.get("resources", {}), []
    for resource, amount in resources.get("limits", {}).items():
        name = mig[1] if (mig := _MIG.fullmatch(resource)) else _GPU_CLASSES.get(resource)
        if name and re.fullmatch("[1-9][0-9]?", str(amount)):
            most = BUILT_IN[name].max_count if name in BUILT_IN else None
            requested = resources.get("requests", {}).get(resource, amount)
            if str(requested) == str(amount) and int(amount) <= (most or int(amount)):
                found.append(
                    (resource, {"count": int(amount)} | ({} if name == "nvidia" else {"class": name}))
                )
    return found[0] if len(found) == 1 else None


def _take_gpu(container: Obj) -> Obj | None:
    if not (found := gpu_of(container)):
        return None
    # Kubernetes sets a device's request to its limit.
    for side in ("limits", "requests"):
        container["resources"].get(side, {}).pop(found[0], None)
    return found[1]


def _settle_our_defaults(template: Obj) -> None:
    """Drop what every run gets anyway, and keep service links for a pod that is seen to use them."""
    sections = [template["metadata"].get(key, {}) for key in ("labels", "annotations")]
    if all(section.get(_ISTIO, "false") == "false" for section in sections):
        for section in sections:
            section.pop(_ISTIO, None)
    pod = template["spec"]
    if pod.get("enableServiceLinks") is False:
        del pod["enableServiceLinks"]
    elif re.search(r"(?<!KUBERNETES)_SERVICE_(HOST|PORT)", json.dumps(pod)):
        pod["enableServiceLinks"] = True


def _lift(template: Obj) -> Obj:
    pod, metadata = template["spec"], template["metadata"]
    trainer = pod["containers"][0]
    spec: Obj = {"image": trainer.pop("image", "")}

    def move(origin: Obj, key: str, section: str | None = None) -> None:
        # A pod takes more than our fields do, such as a placeholder for a name.
        if origin.get(key) and accepts({section: {key: origin[key]}} if section else {key: origin[key]}):
            (spec.setdefault(section, {}) if section else spec)[key] = origin.pop(key)

    spec["tracking"] = _take_tracking(trainer)
    spec["credentials"] = _take_credentials(trainer)
    for key in ("imagePullPolicy", "command", "args", "workingDir", "env", "volumeMounts"):
        move(trainer, key)
    _move_resources(trainer, spec)
    for key in ("volumes", "imagePullSecrets", "serviceAccountName"):
        move(pod, key)
    for key in ("nodeSelector", "tolerations", "affinity", "schedulerName", "priorityClassName"):
        move(pod, key, "placement")
    for key in ("labels", "annotations"):
        move(metadata, key, "podMetadata")
    # Sidecars start first, so only those at the head of the list can move without changing the order.
    starting = pod.get("initContainers", [])
    sidecars = list(itertools.takewhile(lambda each: each.get("restartPolicy") == "Always", starting))
    pod["initContainers"] = starting[len(sidecars) :]
    spec["sidecars"] = [{k: v for k, v in each.items() if k != "restartPolicy"} for each in sidecars]
    return spec


def _move_resources(container: Obj, target: Obj) -> None:
    resources = container.get("resources", {})
    amounts = {side: resources[side] for side in ("requests", "limits") if resources.get(side)}
    if amounts and accepts({"resources": amounts}):
        target["resources"] = {side: resources.pop(side) for side in amounts}


def _take_tracking(trainer: Obj) -> Obj:
    variables, tracking = {each["name"]: each for each in trainer.get("env", [])}, {}
    taken = []
    for field, name in (("uri", "MLFLOW_TRACKING_URI"), ("experiment", "MLFLOW_EXPERIMENT_NAME")):
        value = variables.get(name, {}).get("value")
        if value and "$" not in str(value) and accepts({"tracking": {field: value}}):
            tracking[field] = value
            taken.append(name)
    keys = {
        what: _secret_key(variables[name]) for what, name in CREDENTIAL_VARIABLES.items() if name in variables
    }
    secrets = {key and key[0] for key in keys.values()}
    if len(secrets) == 1 and None not in secrets and ("username" in keys) == ("password" in keys):
        tracking |= {"secretName": secrets.pop()} | {
            f"{what}Key": key[1] for what, key in keys.items() if key
        }
        taken += [CREDENTIAL_VARIABLES[what] for what in keys]
    trainer["env"] = [each for name, each in variables.items() if name not in taken]
    return tracking


def _take_credentials(trainer: Obj) -> list[Obj]:
    whole = [_reference(each, "secretRef", {"name"}) for each in trainer.get("envFrom", [])]
    credentials: list[Obj] = []
    if all(whole):
        credentials = [{"secretName": each["name"]} for each in whole if each]
        trainer.pop("envFrom", None)
    by_secret: dict[str, dict[str, str]] = {}
    for variable in list(trainer["env"]):
        if key := _secret_key(variable):
            by_secret.setdefault(key[0], {})[variable["name"]] = key[1]
            trainer["env"].remove(variable)
    return credentials + [{"secretName": secret, "env": keys} for secret, keys in by_secret.items()]


def _secret_key(variable: Obj) -> tuple[str, str] | None:
    found = _reference(variable.get("valueFrom"), "secretKeyRef", {"name", "key"})
    return (found["name"], str(found["key"])) if found else None


def _reference(holder: Any, kind: str, fields: set[str]) -> Obj | None:
    """The reference to a Secret, if it is nothing more: no prefix, not optional."""
    found = holder.get(kind) if isinstance(holder, dict) and len(holder) == 1 else None
    plain = isinstance(found, dict) and found.keys() == fields
    return found if plain and found and accepts({"credentials": [{"secretName": found["name"]}]}) else None
