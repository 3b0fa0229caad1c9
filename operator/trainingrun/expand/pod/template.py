"""The pod template of one role, the same for every engine."""

import copy
import re
from collections.abc import Sequence
from typing import Any

from trainingrun.api import names
from trainingrun.api.base import DNS_LABEL, LABEL_VALUE, Obj, scalar_text
from trainingrun.api.errors import Path, refuse
from trainingrun.api.merge import merge
from trainingrun.api.spec import Spec
from trainingrun.expand.attempt import WORK_VOLUME, Attempt, Replica
from trainingrun.expand.pod import access, agent, environment, folders, inline, launchers
from trainingrun.expand.pod.placement import avoid_nodes, place
from trainingrun.expand.validation import sizes

_SHM = "/dev/shm"
_LISTS = ("containers", "initContainers", "volumes", "env", "volumeMounts")


def pod_template(
    attempt: Attempt, replica: Replica, container: str, index: Obj, wiring: Sequence[Obj] = ()
) -> Obj:
    """`container` is the engine's name for the trainer, `index` defines the replica's index, and
    `wiring` is the framework's variables where the engine does not add them."""
    spec = attempt.spec
    ours = attempt.labels | {names.LABEL_ROLE: replica.role}
    identity = access.identity_labels(spec, list(attempt.input_uris.values()))
    template: Obj = {
        "metadata": {
            "labels": {"sidecar.istio.io/inject": "false"} | identity | spec.pod_metadata.labels,
            "annotations": {"sidecar.istio.io/inject": "false"} | spec.pod_metadata.annotations,
        },
        "spec": (pod := _pod(spec, replica)),
    }
    _keep_istio_choice(template["metadata"], spec)
    trainer = pod["containers"][0]
    trainer["env"] += [index, *environment.run_variables(attempt)]
    environment.add_tracking(trainer, attempt, f"{replica.role}-$({environment.INDEX})")
    environment.add_credentials(pod, spec)
    folders.add(pod, spec)
    inline.mount_files(pod, attempt)
    place(template, attempt, replica)
    agent.attach(pod, attempt, replica)
    # The user's variables come last, so that they can refer to ours and replace them.
    own = [each.to_json() for each in (*spec.env, *spec.runtime_env)]
    trainer["env"] = _last_wins([*trainer["env"], *wiring, *own])
    template["metadata"]["labels"] |= ours
    template = _overlay(template, spec.pod_template, ("podTemplate",), container)
    template = _overlay(
        template, replica.pod_template, ("roles", replica.position or 0, "podTemplate"), container
    )
    _settle(template["spec"], spec)
    avoid_nodes(template["spec"], attempt.avoided_nodes)
    launchers.prepare(template["spec"], spec, replica)
    agent.finish(template["spec"], attempt)
    template["spec"]["containers"][0]["name"] = container
    _check_names(template)
    sizes.check(template["spec"], spec)
    return {"metadata": _without_blanks(template["metadata"]), "spec": _normalised(template["spec"])}


def _pod(spec: Spec, replica: Replica) -> Obj:
    trainer = {
        "name": names.TRAINER,
        "image": spec.image,
        "imagePullPolicy": spec.image_pull_policy,
        "command": list(spec.command),
        "args": environment.arguments(spec),
        "workingDir": folders.working_dir(spec),
        "env": [],
        "envFrom": [],
        "resources": replica.resources.to_json(),
        "volumeMounts": copy.deepcopy(spec.volume_mounts),
    }
    for position, sidecar in enumerate(spec.sidecars):
        if not isinstance(sidecar.get("name"), str):
            raise refuse(("sidecars", position, "name"), "is required; add it")
        _check_shape(sidecar, ("sidecars", position))
    return {
        "restartPolicy": "Never",
        # A Service called mlflow would otherwise set MLFLOW_PORT and the like.
        "enableServiceLinks": False,
        "serviceAccountName": spec.service_account_name,
        "imagePullSecrets": [secret.to_json() for secret in spec.image_pull_secrets],
        "initContainers": [copy.deepcopy(sidecar) | {"restartPolicy": "Always"} for sidecar in spec.sidecars],
        "containers": [trainer],
        "volumes": copy.deepcopy(spec.volumes),
    }


def _keep_istio_choice(metadata: Obj, spec: Spec) -> None:
    """Whoever opts in by label or by annotation must not be overruled by our other opt-out."""
    key = "sidecar.istio.io/inject"
    if choice := spec.pod_metadata.labels.get(key) or spec.pod_metadata.annotations.get(key):
        metadata["labels"][key] = metadata["annotations"][key] = choice


def _last_wins(env: list[Obj]) -> list[Obj]:
    last = {each["name"]: position for position, each in enumerate(env)}
    return [env[position] for position in sorted(last.values())]


def _overlay(template: Obj, over: Obj | None, path: Path, container: str) -> Obj:
    if not over:
        return template
    if unknown := over.keys() - {"metadata", "spec"}:
        raise refuse((*path, min(unknown)), "unknown field; a podTemplate holds metadata and spec")
    _check_shape(over, path)
    over = copy.deepcopy(over)
    if over.get("spec", {}).get("restartPolicy", "Never") != "Never":
        raise refuse((*path, "spec", "restartPolicy"), "must stay Never; use retry to restart the whole job")
    for label in over.get("metadata", {}).get("labels", {}):
        if label.startswith(f"{names.GROUP}/"):
            raise refuse((*path, "metadata", "labels", label), "is set by the operator; remove it")
    for position, each in enumerate(over.get("spec", {}).get("containers", [])):
        if each["name"] != names.TRAINER and (each["name"] == container or "image" not in each):
            where = (*path, "spec", "containers", position, "name")
            raise refuse(where, "names no container; the main one is called trainer")
    over["spec"] = {key: value for key, value in over.get("spec", {}).items() if key not in _LISTS or value}
    merged: Obj = merge(template, over)
    return merged


def _check_shape(value: Obj, path: Path) -> None:
    """Only as much as we walk ourselves. The API server checks the rest."""
    for key, item in value.items():
        if key in ("metadata", "spec", "labels", "annotations", "resources", "limits", "requests"):
            if not isinstance(item, dict):
                raise refuse((*path, key), "must be a map")
            if key in ("metadata", "spec", "resources"):
                _check_shape(item, (*path, key))
        elif key in ("command", "args") and not isinstance(item, list):
            raise refuse((*path, key), "must be a list, like [python, train.py]")
        elif key in _LISTS:
            if not isinstance(item, list):
                raise refuse((*path, key), "must be a list")
            for position, each in enumerate(item):
                if not isinstance(each, dict) or not isinstance(each.get("name"), str):
                    raise refuse((*path, key, position), "must be a map with a name")
                if key != "volumes":
                    _check_shape(each, (*path, key, position))


def _settle(pod: Obj, spec: Spec) -> None:
    """Defaults that depend on what the podTemplate did."""
    trainer = pod["containers"][0]
    if all(str(mount.get("mountPath")).rstrip("/") != _SHM for mount in trainer["volumeMounts"]):
        size = spec.shared_memory or trainer["resources"].get("limits", {}).get("memory")
        volume = f"{WORK_VOLUME}-shm"
        pod["volumes"].append(
            {"name": volume, "emptyDir": _without_blanks({"medium": "Memory", "sizeLimit": size})}
        )
        trainer["volumeMounts"].append({"name": volume, "mountPath": _SHM})
    if not pod.get("hostPID"):
        # As process 1 a script would ignore SIGTERM, and hold its GPUs for the whole grace period.
        pod.setdefault("shareProcessNamespace", True)


def _check_names(template: Obj) -> None:
    pod = template["spec"]
    containers = [*pod["initContainers"], *pod["containers"]]
    for field, items in (("volumes", pod["volumes"]), ("sidecars", containers)):
        seen = set()
        for name in (item.get("name") for item in items):
            if not isinstance(name, str) or not re.fullmatch(DNS_LABEL, name) or len(name) > 63:
                raise refuse((field,), "each needs a name of at most 63 lower-case letters, digits and '-'")
            if name in seen:
                raise refuse((field,), f"the name {name!r} is already in use; choose another")
            seen.add(name)
    volumes = [volume["name"] for volume in pod["volumes"]]
    for each in containers:
        if not each.get("image"):
            raise refuse(("sidecars",), f"container {each['name']!r} has no image; add one")
        for mount in each.get("volumeMounts", []):
            if mount.get("name") not in volumes:
                raise refuse(
                    ("volumeMounts",), f"there is no volume {mount.get('name')!r}; add it to volumes"
                )
    for key, value in template["metadata"]["labels"].items():
        if (text := str(_text(value))) and (len(text) > 63 or not re.fullmatch(LABEL_VALUE, text)):
            raise refuse(("podMetadata", "labels", key), "is no label value; move it to annotations")


def _text(value: Any) -> Any:
    return scalar_text(value) if isinstance(value, int | float) else value


def _without_blanks(fields: Obj) -> Obj:
    return {
        key: {name: _text(item) for name, item in value.items()}
        if key in ("labels", "annotations")
        else value
        for key, value in fields.items()
        if value not in (None, [], {})
    }


def _normalised(pod: Obj) -> Obj:
    """Unquoted numbers in schemaless fields become the text that a pod's schema wants."""
    for each in (*pod["initContainers"], *pod["containers"]):
        for key in ("command", "args"):
            if isinstance(each.get(key), list):
                each[key] = [_text(word) for word in each[key]]
        each["env"] = [v | {"value": _text(v["value"])} if "value" in v else v for v in each.get("env", [])]
        for side, amounts in each.get("resources", {}).items():
            if side in ("limits", "requests"):
                amounts |= {name: _text(n) for name, n in amounts.items() if isinstance(n, float)}
    lists = {key: [_without_blanks(each) for each in pod[key]] for key in ("initContainers", "containers")}
    return _without_blanks(pod | lists)
