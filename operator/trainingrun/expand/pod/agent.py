"""The containers that bring code, inputs and checkpoints, and take the output away.

They start in this order: fetch, requirements, the user's sidecars, sync. Sidecars are stopped in reverse
and share one grace period, so sync comes last, or a sidecar that ignores SIGTERM would use up its time.
"""

import copy
import posixpath
import re
from dataclasses import replace

from trainingrun.api import names
from trainingrun.api.addresses import claim_of
from trainingrun.api.agent_plan import (
    OUTPUT_FOLDER,
    PLAN_VARIABLE,
    POD_UID_VARIABLE,
    POD_VARIABLE,
    READY_FILE,
    REPLICA_VARIABLE,
    STOPPING_FILE,
    SUPERVISOR_FILE,
)
from trainingrun.api.base import Obj, duration, quantity
from trainingrun.api.data import Input
from trainingrun.api.errors import refuse
from trainingrun.api.masking import secret_uses
from trainingrun.api.spec import Spec
from trainingrun.expand.attempt import CHECKPOINT_DIR, CODE_DIR, WORK_DIR, WORK_VOLUME, Attempt, Replica
from trainingrun.expand.pod import access, agent_plan, claims, python_site, requirements
from trainingrun.expand.pod.environment import INDEX, from_field, under, variable
from trainingrun.expand.pod.folders import mount, output_dir, volume

GRACE_SECONDS = 300
# The user of our image.
_AGENT_USER = 65532
RESOURCES = {"requests": {"cpu": "50m", "memory": "96Mi"}, "limits": {"cpu": "1", "memory": "512Mi"}}
RESTRICTED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "readOnlyRootFilesystem": True,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}

_STATE_DIR = f"{WORK_DIR}/agent"
_CONFIG_MAP_DIR = f"{WORK_DIR}/config-map"
_SECRETS_DIR = f"{WORK_DIR}/secrets"
MESSAGE_FILE = "/dev/termination-log"
# A hook has no time limit of its own. This one gives up after two minutes, and the sidecar is restarted.
_AWAIT_FILE = 'for _ in `seq 1200`; do [ -e "$0" ] && exit; sleep 0.1; done; exit 1'
_AGENTS = (names.FETCH_CONTAINER, names.SYNC_CONTAINER)


def attach(pod: Obj, attempt: Attempt, replica: Replica) -> None:
    """Called before the podTemplate is merged."""
    spec, trainer = attempt.spec, pod["containers"][0]
    plan = agent_plan.plan(attempt)
    _add_inputs(pod, attempt)
    access.give_trainer(pod, spec)
    requirements.attach(pod, spec)
    python_site.attach(pod, attempt)
    config_map = spec.code.config_map_name if spec.code else None
    if not (attempt.output_uri or plan.code or config_map or plan.inputs):
        return
    folders: dict[str, str] = {}
    if spec.agent.upload_timeout and not duration(spec.agent.upload_timeout):
        raise refuse(("agent", "uploadTimeout"), "leaves no time to upload; give 1s or more")
    if attempt.output_uri:
        pod["volumes"].append({"name": volume(_STATE_DIR), "emptyDir": {}})
        trainer["volumeMounts"].append(mount(_STATE_DIR))
        limit = spec.agent.upload_timeout
        pod["terminationGracePeriodSeconds"] = (
            int(duration(limit).total_seconds()) if limit else GRACE_SECONDS
        )
        folders = {"--state": _STATE_DIR, "--checkpoints": CHECKPOINT_DIR}
        sync = _container(pod, attempt, replica, "sync", folders | {"--output": output_dir(spec)})
        mine = replace(plan, code=None, inputs=[], record=agent_plan.record(attempt) if replica.leads else {})
        sync["env"].append({"name": PLAN_VARIABLE, "value": mine.dump()})
        sync["envFrom"] += agent_plan.secret_sources(mine)
        sync["restartPolicy"] = "Always"
        # The trainer starts only once the sidecar watches its files and can take a SIGTERM.
        # A startup probe would cost a second more, since the kubelet runs probes only on its own ticks.
        ready = ["sh", "-c", _AWAIT_FILE, f"{_STATE_DIR}/{READY_FILE}"]
        sync["lifecycle"] = {"postStart": {"exec": {"command": ready}}}
        pod["initContainers"].append(sync)
    if plan.code or config_map:
        folders["--code"] = CODE_DIR
    if config_map:
        pod["volumes"].append({"name": volume(_CONFIG_MAP_DIR), "configMap": {"name": config_map}})
        folders["--config-map"] = _CONFIG_MAP_DIR
    fetch = _container(pod, attempt, replica, "fetch", folders)
    for position, each in _downloaded(spec):
        fetch["args"] += ["--input", each.name, _input_dir(each)]
        fetch["volumeMounts"].append({"name": _input_volume(position), "mountPath": _input_dir(each)})
    fetch["env"].append({"name": PLAN_VARIABLE, "value": plan.dump()})
    fetch["envFrom"] += agent_plan.secret_sources(plan)
    pod["initContainers"].insert(0, fetch)


def finish(pod: Obj, attempt: Attempt) -> None:
    """Called after it, for what depends on the final user, command and grace period."""
    trainer = pod["containers"][0]
    # A podTemplate shared by many runs may size an agent that this run does not need.
    pod["initContainers"] = [
        each for each in pod["initContainers"] if "image" in each or each["name"] not in _AGENTS
    ]
    ours = {each["name"]: each for each in pod["initContainers"] if each["name"] in _AGENTS}
    for each in ours.values():
        if not (isinstance(each.get("securityContext"), dict) and isinstance(each.get("args"), list)):
            raise refuse(
                ("podTemplate", "spec", "initContainers"), f"{each['name']} is the agent's; rename it"
            )
        each["securityContext"] = user(pod) | each["securityContext"]
        each["args"] += ["--containers", str(len(pod["initContainers"]) + len(pod["containers"]))]
    claims.attach(pod, attempt)
    sync = ours.get(names.SYNC_CONTAINER)
    if sync or requirements.container_of(pod):
        _keep_odd_variables(trainer)
    python_site.finish(pod, has_shell=bool(sync or requirements.container_of(pod)))
    requirements.finish(pod, attempt)
    if not sync:
        return
    pod["initContainers"].sort(key=lambda each: each is sync)
    grace = pod.get("terminationGracePeriodSeconds")
    if not isinstance(grace, int) or grace < 1:
        where = ("podTemplate", "spec", "terminationGracePeriodSeconds")
        raise refuse(where, "is the time that the output has to upload; give a whole number above 0")
    sync["args"] += ["--grace", str(grace)]
    _mount_secrets(pod, sync)
    if trainer.get("command"):
        trainer["command"] = ["/bin/sh", f"{_STATE_DIR}/{SUPERVISOR_FILE}", *trainer["command"]]
        sync["args"].append("--supervised")
    elif isinstance(hooks := trainer.setdefault("lifecycle", {}), dict):
        # An image's ENTRYPOINT is not known here, so it cannot be wrapped. An eviction can still be seen.
        note = ["/bin/sh", "-c", ': >"$0"', f"{_STATE_DIR}/{STOPPING_FILE}"]
        hooks.setdefault("preStop", {"exec": {"command": note}})


def user(pod: Obj) -> Obj:
    """The agent runs as the trainer's user, unless that is root. If none is named, the cluster or our image chooses."""
    contexts = (pod["containers"][0].get("securityContext"), pod.get("securityContext"))
    named = [each["runAsUser"] for each in contexts if isinstance(each, dict) and "runAsUser" in each]
    return {"runAsUser": named[0] or _AGENT_USER} if named else {}


def _mount_secrets(pod: Obj, sync: Obj) -> None:
    """The sidecar masks the log, so it gets the keys that the trainer has, and no others.

    As files, because a value that is binary or large would keep a container from starting as a variable.
    """
    trainer = pod["containers"][0]
    mounted = [each.get("name") for each in trainer["volumeMounts"]]
    volumes = [each for each in pod["volumes"] if each.get("name") in mounted]
    uses = list(secret_uses([trainer["env"], trainer.get("envFrom"), volumes]))
    own = [each for each in sync.get("envFrom") or () if isinstance(each, dict) and each.get("prefix")]
    missing = sorted({use.name for use in uses} - {use.name for use in secret_uses(own)})
    for position, name in enumerate(missing):
        source: Obj = {"secretName": name, "optional": True}
        if all(wanted := [use.keys for use in uses if use.name == name]):
            keys = sorted({key for each in wanted for key in each or ()})
            source["items"] = [{"key": key, "path": key} for key in keys]
        entry = {"name": f"{WORK_VOLUME}-secret-{position}", "mountPath": f"{_SECRETS_DIR}/{position}"}
        pod["volumes"].append({"name": entry["name"], "secret": source})
        sync["volumeMounts"].append(entry | {"readOnly": True})
        sync["args"] += ["--secret", entry["mountPath"]]


def _container(pod: Obj, attempt: Attempt, replica: Replica, task: str, folders: dict[str, str]) -> Obj:
    container: Obj = {
        "name": names.FETCH_CONTAINER if task == "fetch" else names.SYNC_CONTAINER,
        "image": attempt.config.agent_image,
        "imagePullPolicy": "IfNotPresent",
        "command": ["trainingrun", "agent", task],
        "args": ["--message", MESSAGE_FILE, *(word for pair in folders.items() for word in pair)],
        "env": [copy.deepcopy(each) for each in pod["containers"][0]["env"] if each["name"] == INDEX],
        "envFrom": [],
        "resources": resources(attempt.spec),
        "securityContext": copy.deepcopy(RESTRICTED),
        "terminationMessagePath": MESSAGE_FILE,
        "volumeMounts": [mount(folder) for folder in dict.fromkeys(folders.values())],
    }
    # One Indexed Job may hold all of PyTorch's ranks, the leader among them.
    by_rank = attempt.spec.framework == "PyTorch" and replica.leads and replica.role == "worker"
    container["env"].append(
        {"name": REPLICA_VARIABLE, "value": f"{'rank' if by_rank else replica.role}-$({INDEX})"}
    )
    if attempt.output_uri:
        container["env"] += [
            from_field(POD_VARIABLE, "metadata.name"),
            from_field(POD_UID_VARIABLE, "metadata.uid"),
        ]
    access.give_agent(container, attempt.spec)
    return container


def resources(spec: Spec) -> Obj:
    """A default gives way to what was asked for on the other side, so that no request is above its limit."""
    own = spec.agent.resources
    requests, limits = RESOURCES["requests"] | own.requests, RESOURCES["limits"] | own.limits
    for name in requests.keys() & limits.keys():
        if quantity(requests[name]) > quantity(limits[name]):
            requests[name] = limits[name] = own.limits.get(name) or own.requests[name]
    return {"requests": requests, "limits": limits}


def _add_inputs(pod: Obj, attempt: Attempt) -> None:
    trainer = pod["containers"][0]
    seen: set[str] = set()
    for position, each in enumerate(attempt.spec.inputs):
        if (name := f"TRAININGRUN_INPUT_{each.name.upper().replace('-', '_')}") in seen:
            raise refuse(("inputs", position, "name"), f"another input is {name} too; rename one")
        seen.add(name)
        if each.mode == "Stream":
            trainer["env"].append(variable(name, _stream_uri(each, attempt)))
            continue
        path = _seen_at(each, position, trainer)
        entry = {"name": _input_volume(position), "mountPath": path}
        pod["volumes"].append({"name": entry["name"], "emptyDir": {}})
        for container in (trainer, *pod["initContainers"]):
            if all(other.get("mountPath") != path for other in container.setdefault("volumeMounts", [])):
                container["volumeMounts"].append(dict(entry))
                container["env"] = under(container.get("env", []), [variable(name, path)])


def _seen_at(each: Input, position: int, trainer: Obj) -> str:
    if not each.path:
        return _input_dir(each)
    where = ("inputs", position, "path")
    path = posixpath.normpath(posixpath.join(trainer.get("workingDir") or "", each.path))
    if not posixpath.isabs(path):
        raise refuse(where, "is relative, and the image's working directory is not known; start it with /")
    taken = {posixpath.normpath(str(entry.get("mountPath"))) for entry in trainer["volumeMounts"]}
    if (
        path in taken
        or path == "/"
        or (f"{path}/".startswith(f"{WORK_DIR}/") and not path.startswith(f"{CODE_DIR}/"))
    ):
        raise refuse(where, f"{path} is taken; choose another folder")
    return path


def _stream_uri(each: Input, attempt: Attempt) -> str:
    uri = each.uri or attempt.input_uris[each.name] + OUTPUT_FOLDER
    uri = f"{uri.rstrip('/')}/{each.sub_path}" if each.sub_path else uri
    return claims.seen_at(uri) if claim_of(uri) else uri


def _keep_odd_variables(trainer: Obj) -> None:
    """Some shells drop variables such as `log.level`, so `env` sets them again behind ours."""
    odd = [
        each["name"] for each in trainer["env"] if re.search(r"\W", each["name"]) and ")" not in each["name"]
    ]
    if odd and trainer.get("command"):
        trainer["command"] = ["env", *(f"{name}=$({name})" for name in odd), *trainer["command"]]


def _downloaded(spec: Spec) -> list[tuple[int, Input]]:
    return [(position, each) for position, each in enumerate(spec.inputs) if each.mode == "Download"]


def _input_dir(each: Input) -> str:
    return f"{WORK_DIR}/inputs/{each.name}"


def _input_volume(position: int) -> str:
    return f"{WORK_VOLUME}-input-{position}"
