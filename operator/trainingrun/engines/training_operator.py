"""The Kubeflow engine: one PyTorchJob or TFJob."""

import re
from collections.abc import Container, Iterator, Mapping
from dataclasses import replace

from trainingrun.api import names
from trainingrun.api.base import Obj
from trainingrun.api.errors import FieldError, refuse
from trainingrun.api.spec import Framework, Spec
from trainingrun.engines.protocol import Engine, JobKind, JobState, Quirks, read_conditions
from trainingrun.expand import commands
from trainingrun.expand.attempt import Attempt, replicas
from trainingrun.expand.pod import launchers
from trainingrun.expand.pod.environment import INDEX, from_field
from trainingrun.expand.pod.placement import VOLCANO, kueue_queue, scheduler
from trainingrun.expand.pod.template import pod_template
from trainingrun.expand.validation.sizes import MAX_BYTES

INDEX_LABEL = "training.kubeflow.org/replica-index"

_KINDS: Mapping[Framework, JobKind] = {
    "PyTorch": JobKind("kubeflow.org/v1", "PyTorchJob", "pytorchjobs"),
    "TensorFlow": JobKind("kubeflow.org/v1", "TFJob", "tfjobs"),
}
_APPENDED = ("RANK", "PET_NODE_RANK")
_RANKS = (*_APPENDED, "NODE_RANK")

# What we render and earlier CRDs lack.
_LATER_FIELD = re.compile(
    r'unknown field "spec\.(nprocPerNode|runPolicy\.suspend'
    r'|[^"]*\.(initContainers\[\d+\]\.restartPolicy|resources\.claims|resourceClaims[^"]*))"'
)
_REFERENCE = re.compile(r"\$\$|\$\(([^)]{0,253})\)")
# What `env` does, for images that hold Python and little else.
_SET_AND_RUN = (
    "import os, sys; at = sys.argv.index('--'); "
    "os.environ.update(word.split('=', 1) for word in sys.argv[1:at]); "
    "os.execvp(sys.argv[at + 1], sys.argv[at + 1:])"
)


class TrainingOperator(Engine):
    name = "TrainingOperator"
    controller = "Kubeflow's training operator"
    built_in = False
    kinds = _KINDS
    verbs = ("get", "list", "watch", "create", "patch", "delete")
    trainer_containers = ("pytorch", "tensorflow")
    quirks = Quirks(
        replaces_lost_pods=True, retries_when_touched=True, finds_pods_by="training.kubeflow.org/job-name"
    )

    def render(self, attempt: Attempt) -> list[Obj]:
        spec = attempt.spec
        pytorch = spec.framework == "PyTorch"
        index = from_field(INDEX, f"metadata.labels['{INDEX_LABEL}']")
        roles: Obj = {
            "PS" if replica.role == "ps" else replica.role.title(): {
                "replicas": replica.count,
                "restartPolicy": "Never",
                "template": pod_template(attempt, replica, spec.framework.lower(), index),
            }
            for replica in replicas(spec)
        }
        for role in roles.values():
            del role["template"]["spec"]["restartPolicy"]  # Kubeflow sets the role's, and warns of a second
        if pytorch:
            _add_variables(roles, spec, attempt.job_name)
        # Kubeflow's own clean-up would cut off workers and evaluators the moment the leader exits.
        policy: Obj = {"cleanPodPolicy": "None"}
        metadata = attempt.job_metadata(attempt.job_name)
        if queue := kueue_queue(attempt):
            metadata["labels"][names.LABEL_QUEUE] = queue
            policy["suspend"] = True  # or a Kueue that ignores this kind would let it skip the queue
        elif spec.placement.queue_name and scheduler(attempt) == VOLCANO:
            policy["schedulingPolicy"] = {"queue": spec.placement.queue_name}
        body: Obj = (
            {"nprocPerNode": str(spec.processes_per_node), "pytorchReplicaSpecs": roles}
            if pytorch
            else {"tfReplicaSpecs": roles}
        )
        return [self.kinds[spec.framework].body(metadata, {"runPolicy": policy} | body)]

    def leader(self, attempt: Attempt) -> str:
        return f"{replicas(attempt.spec)[0].role}-0"

    def warnings(self, attempt: Attempt) -> Iterator[FieldError]:
        """`_add_variables` needs a command to put its word in front of."""
        spec = attempt.spec
        if spec.framework != "PyTorch" or spec.command or spec.nodes <= 2:
            return
        used = set[str]().union(*(_references(each.value) for each in (*spec.env, *spec.runtime_env)))
        if used.intersection(_RANKS) or commands.uses_lightning(spec):
            yield FieldError(
                ("spec", "engine"),
                "under Kubeflow, workers get NODE_RANK and $(RANK) in env only if command is set; set engine: Job",
            )

    def outdated(self, refusal: str) -> str | None:
        return "v1.9" if _LATER_FIELD.search(refusal) else None

    def read_job(self, body: Obj) -> JobState:
        policy = (body.get("spec") or {}).get("runPolicy") or {}
        return replace(read_conditions(body), suspended=bool(policy.get("suspend")))

    def pod_index(self, metadata: Obj) -> str | None:
        index: str | None = (metadata.get("labels") or {}).get(INDEX_LABEL)
        return index


def _references(text: object) -> set[str]:
    return {name for name in _REFERENCE.findall(str(text)) if name}


def _add_variables(roles: Obj, spec: Spec, job_name: str) -> None:
    """Make `$(RANK)` and the like work in the `env` of `pytorchReplicaSpecs`, and add `NODE_RANK`.

    Kubeflow appends its variables after ours, too late to refer to, so those that are known beforehand are also
    put in front. The rank of one worker among several is not: it is its index plus one, and a variable does no
    sums. But `command` is expanded after all variables, so a word in front of it sets those that hold the rank.
    """
    trainers = {role: each["template"]["spec"]["containers"][0] for role, each in roles.items()}
    port = _port(trainers["Master"])
    for role, trainer in trainers.items():
        rank = "0" if role == "Master" else "1" if spec.nodes == 2 else None
        known = launchers.wiring(spec, f"{job_name}-master-0", rank or "", port) | {"NODE_RANK": rank or ""}
        own = {each["name"] for each in trainer["env"]}
        wanted = {"NODE_RANK"}.union(*(_references(each.get("value")) for each in trainer["env"])) - own
        trainer["env"][:0] = [
            {"name": name, "value": value} for name, value in known.items() if name in wanted and value
        ]
        if rank is None:
            _set_late(trainer)


def _port(master: Obj) -> object:
    ports = master.get("ports")
    for each in ports if isinstance(ports, list) else ():
        if isinstance(each, dict) and each.get("name") == "pytorchjob-port":
            return each.get("containerPort")
    return launchers.PYTORCH_PORT


def _set_late(trainer: Obj) -> None:
    late = _LateVariables(trainer["env"])
    for key in trainer.keys() & {"command", "args"}:
        trainer[key] = [late.write_out(str(word)) for word in trainer[key]]
    if not (command := trainer.get("command")):
        return  # an image's ENTRYPOINT is not known here
    settings = [f"{name}={value}" for name, value in late.values.items()]
    if not settings or (settings == ["NODE_RANK=$(RANK)"] and commands.program(command[0]) == "torchrun"):
        return  # torchrun gives the same as GROUP_RANK, and its image need not hold `env`
    if commands.is_python(command[0]):
        trainer["command"] = [command[0], "-I", "-S", "-c", _SET_AND_RUN, *settings, "--", *command]
    else:
        trainer["command"] = ["env", *settings, *command]


class _LateVariables:
    """Those that hold the rank, each in terms that are right when the command is expanded."""

    def __init__(self, env: list[Obj]) -> None:
        self._room = MAX_BYTES
        named = {each["name"] for each in env}
        self.values = {} if "NODE_RANK" in named else {"NODE_RANK": "$(RANK)"}
        further_down = named - set(_RANKS)
        for each in env:
            name, value = each["name"], str(each.get("value", ""))
            if name not in _APPENDED and any(
                to in _APPENDED or to in self.values for to in _references(value)
            ):
                self.values[name] = self.write_out(value, further_down)
            further_down.discard(name)

    def write_out(self, text: str, further_down: Container[str] = ()) -> str:
        def substitute(match: re.Match[str]) -> str:
            if match[1] in further_down:
                return f"${match[0]}"  # stays text, as it does in `env`
            if match[1] not in self.values:
                return match[0]
            # Variables that each double the one before would otherwise fill the operator's memory.
            self._room -= len(self.values[match[1]])
            if self._room < 0:
                raise refuse(("env",), "variables that hold $(RANK) expand to over 128 KiB; set engine: Job")
            return self.values[match[1]]

        return _REFERENCE.sub(substitute, text)
