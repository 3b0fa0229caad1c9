"""What a pod's agent is told to do: written by `expand.agent`, read by `agent`.

It holds no secret and no path of a volume. It uses only the standard library, so the agent starts fast.
"""

import json
import re
from dataclasses import asdict, dataclass, field
from typing import Any, Self

PLAN_VARIABLE = "TRAININGRUN_AGENT_PLAN"
REPLICA_VARIABLE = "TRAININGRUN_AGENT_REPLICA"
SECRET_PREFIX = "TRAININGRUN_SECRET_"
POD_VARIABLE = "TRAININGRUN_AGENT_POD"
POD_UID_VARIABLE = "TRAININGRUN_AGENT_POD_UID"

# The operator asks for Python stacks with this annotation, of the pods that have this volume.
STACKS_ANNOTATION = "trainingrun.dev/take-stacks"
STACKS_VOLUME = "trainingrun-stacks"

# Under a revision's prefix.
LOG_FOLDER = "logs/"
PARAMETERS_FILE = "parameters.json"
RECORD_FILE = "run.json"
# In the output: what a function that was submitted from Python returned.
RETURN_FILE = "trainingrun-return.json"
OUTPUT_FOLDER = "output/"
CHECKPOINT_FOLDER = "checkpoints/"

# In the volume that the trainer and the agent share.
SUPERVISOR_FILE = "supervise.sh"
PREPARATION_FILE = "prepare.sh"
READY_FILE = "ready"
STOPPING_FILE = "stopping"

# The keys of `status.commits`.
CODE_COMMIT = "code"
INPUT_COMMIT = "inputs."
# The operator looks for this in the leader's log, to change a run's size straight after a checkpoint.
STORED_CHECKPOINT = "Stored checkpoint"


def replica_name(given: str) -> str:
    """The same name on every engine, because a checkpoint outlives a change of engine."""
    role, _, index = given.partition("-")
    if role != "rank":
        return given
    return f"worker-{int(index) - 1}" if int(index) else "master-0"


def is_commit(ref: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-fA-F]{40}", ref))


@dataclass(frozen=True)
class SecretKeys:
    """A Secret whose keys reach the agent as variables that start with `prefix`."""

    name: str
    prefix: str


@dataclass(frozen=True)
class StoragePlan:
    prefix: str | None  # None where `storage` only says how to reach inputs
    endpoint: str | None = None
    region: str | None = None
    secret: SecretKeys | None = None
    addressing_style: str = "Auto"


@dataclass(frozen=True)
class SourcePlan:
    """Something to download: an input, or code. With `git_ref` set, `uri` is a repository."""

    name: str
    uri: str
    sub_path: str | None = None
    unpack: bool = False
    sha256: str | None = None
    git_ref: str | None = None
    secret: SecretKeys | None = None
    # For a repository. None: the spec does not say, so their absence is worth a warning.
    submodules: bool | None = None
    lfs: bool | None = None


@dataclass(frozen=True)
class CheckpointPlan:
    keep: int = 2
    marker: str | None = None
    restore: str | None = None
    resume_args: list[str] = field(default_factory=list)
    # PyTorch processes in each pod.
    processes: int = 1


@dataclass(frozen=True)
class AgentPlan:
    attempt: int = 1
    storage: StoragePlan | None = None
    code: SourcePlan | None = None
    inputs: list[SourcePlan] = field(default_factory=list)
    leader: str = ""
    # The other replicas that end by themselves, in the order in which they win a clash.
    peers: list[str] = field(default_factory=list)
    # Parameter servers, which do not.
    servers: list[str] = field(default_factory=list)
    checkpoint: CheckpointPlan = field(default_factory=CheckpointPlan)
    # Paths under the trainer's working directory, and the variable that names the folder for each.
    links: dict[str, str] = field(default_factory=dict)
    # Copied into run.json as it is.
    record: dict[str, Any] = field(default_factory=dict)

    def dump(self) -> str:
        # Kubernetes would expand $(NAME) in a variable's value.
        return json.dumps(asdict(self), separators=(",", ":")).replace("$", "\\u0024")

    @classmethod
    def load(cls, text: str) -> Self:
        def revived(part: dict[str, Any]) -> dict[str, Any]:
            return {**part, "secret": part["secret"] and SecretKeys(**part["secret"])}

        raw = json.loads(text)
        raw["storage"] = raw["storage"] and StoragePlan(**revived(raw["storage"]))
        raw["code"] = raw["code"] and SourcePlan(**revived(raw["code"]))
        raw["inputs"] = [SourcePlan(**revived(source)) for source in raw["inputs"]]
        raw["checkpoint"] = CheckpointPlan(**raw.get("checkpoint", {}))
        return cls(**raw)
