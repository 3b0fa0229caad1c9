"""The spec. The class that declares a field says what editing the field does.

A policy field goes in `Limits` if a step may set its own, and else in `Policy`. Give it a default and a docstring,
read it as `ctx.policy.<name>` in a rule of `lifecycle`, and run hack/generate_manifests.py.
"""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictBool, StrictInt, model_validator

from trainingrun.api.base import (
    PATTERN_HELP,
    Count,
    Duration,
    Keyed,
    Model,
    ObjectName,
    Parameter,
    Quantity,
    Schemaless,
    Text,
    rules,
)
from trainingrun.api.checkpoint import Agent, Checkpointing, OutputFolder
from trainingrun.api.data import Code, Input, StepName, Storage
from trainingrun.api.mlflow import Gate, Register, Tracking
from trainingrun.api.notifications import Subscription
from trainingrun.api.pods import (
    Credential,
    EnvVar,
    Gpu,
    JobMetadata,
    LocalReference,
    Placement,
    PodMetadata,
    Resources,
    Role,
    RoleName,
)
from trainingrun.api.sweep import ParameterName, ParametersFrom, Sweep

Framework = Literal["PyTorch", "TensorFlow"]
EngineName = Literal["TrainingOperator", "Job", "Trainer"]
IMAGE = r"^\S+$"
PATTERN_HELP[IMAGE] = "an image's name has no spaces"


class Trained(Model):
    """What is trained. An edit starts a new revision, with a fresh checkpoint."""

    framework: Framework = "PyTorch"
    """`PyTorch` (default) or `TensorFlow`."""
    image: Annotated[str, Field(pattern=IMAGE, max_length=1024)] = ""
    """The trainer's image. Required, unless every step names its own."""
    command: list[Text] = []
    """As in a container."""
    args: list[Text] = []
    """As in a container."""
    working_dir: Annotated[str, Field(min_length=1, max_length=1024)] | None = None
    """As in a container. With `code`, a relative path is taken from the code's folder."""
    env: Annotated[list[EnvVar], Keyed()] = []
    """As in a container."""
    parameters: Annotated[dict[ParameterName, Parameter], Field(max_length=200)] = {}
    """Strings, numbers, booleans and lists of those, appended after `args` in the order of their names."""
    parameter_style: Literal["Flags", "Spaced", "Hydra", "None"] = "Flags"
    """`Flags` (default): `--name=value`. `Spaced`: `--name value`. `Hydra`: `name=value`. `None` appends nothing."""
    nodes: Annotated[StrictInt, Field(ge=1, le=1000)] = 1
    """The leader plus its workers. Default 1."""
    processes_per_node: Annotated[StrictInt, Field(ge=1, le=1024)] = 1
    """PyTorch processes in each pod. Default 1; more need `torchrun`, `accelerate launch` or Lightning."""
    roles: Annotated[list[Role], Field(max_length=4), Keyed()] = []
    """What differs for the leader or the workers, and TensorFlow's extra roles."""
    code: Code | None = None
    """Code to put in the working directory, so that no image has to be built."""
    inputs: Annotated[list[Input], Field(max_length=32), Keyed()] = []
    """Data that is fetched before training."""
    volumes: list[Schemaless] = []
    """As in a pod."""
    volume_mounts: list[Schemaless] = []
    """As in a container."""
    sidecars: list[Schemaless] = []
    """Containers that start before the trainer, see its inputs, and stop after it."""
    pod_template: Schemaless | None = None
    """`{metadata, spec}` of a pod, merged last. The main container is called `trainer`."""
    rerun: Text | None = None
    """Any text. Change it to train again."""


class Runtime(Model):
    """How it runs. An edit applies to the next attempt, and restarts a Pending or Failed run."""

    engine: EngineName | None = None
    """`TrainingOperator` (Kubeflow v1), `Trainer` (Kubeflow v2) or `Job`. Default: the first, if installed."""
    min_nodes: Annotated[StrictInt, Field(ge=1, le=1000)] | None = None
    """Lets an attempt use from this many nodes up to `nodes`, as they can be had."""
    resources: Resources = Resources()
    """CPU and memory for each trainer."""
    shared_memory: Quantity | None = None
    """The size of `/dev/shm`, which counts as the pod's memory. Default: its memory limit."""
    gpu: Gpu | None = None
    """GPUs for each node."""
    placement: Placement = Placement()
    """Where and when pods run."""
    credentials: Annotated[list[Credential], Field(max_length=32)] = []
    """Secrets for the trainer, as variables or files."""
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] | None = None
    """As in a container."""
    image_pull_secrets: list[LocalReference] = []
    """As in a pod."""
    service_account_name: ObjectName | None = None
    """As in a pod."""
    pod_metadata: PodMetadata = PodMetadata()
    """Labels and annotations for the pods. Those of the TrainingRun itself are never copied."""
    job_metadata: JobMetadata = JobMetadata()
    """Labels and annotations for the job itself, such as Kueue's `kueue.x-k8s.io/priority-class`."""
    tracking: Tracking = Tracking()
    """The MLflow server, and how to find the run's results in it."""
    storage: Storage = Storage()
    """The store for checkpoints and outputs."""
    checkpoint: Checkpointing = Checkpointing()
    """Where the script saves, how many checkpoints are kept, and how it is told to resume."""
    output: OutputFolder = OutputFolder()
    """Where the script writes its model."""
    agent: Agent = Agent()
    """The containers that move code, inputs, checkpoints and outputs."""
    runtime_env: Annotated[list[EnvVar], Keyed()] = []
    """Variables that do not change what is trained, such as `NCCL_DEBUG`. They replace those of `env`."""
    cluster_name: Annotated[str, Field(max_length=63)] | None = None
    """Another cluster to run on, one that the administrator registered for this namespace. Empty: this one."""


class Retry(Model):
    max_failures: Count = 0
    """Retries after the trainer fails. Default 0."""
    max_disruptions: Count = 10
    """Retries after an eviction, a lost or faulty node, or a deleted pod or job. Default: 10 with no new checkpoint."""
    max_memory: Quantity | None = None
    """After a pod is killed for memory, try again with twice its limit, up to this. That uses up no retry."""


class Limits(Model):
    """The policy that a step can set for itself."""

    retry: Retry = Retry()
    """How often to start again, with back-off."""
    timeout: Duration | None = None
    """Running time over all attempts, like `90s`, `1h30m` or `2d`. Queued and suspended time never count."""
    start_timeout: Duration | None = None
    """Time for all pods of an attempt to start."""
    progress_timeout: Duration | None = None
    """Time with no new MLflow metric. The first metric may take twice as long."""
    gates: Annotated[list[Gate], Field(max_length=20)] = []
    """Bounds that the final metrics must meet. An edit judges the stored result again."""
    register_: Register | None = Field(default=None, alias="register")
    """Adds the model to the MLflow Model Registry, once for each revision, after the gates pass."""
    update_policy: Literal["Wait", "Restart"] = "Wait"
    """Whether a new revision waits for the running attempt (`Wait`, default) or replaces it (`Restart`)."""
    cleanup_after: Duration | None = None
    """How long after the end to delete the job and its pods. The TrainingRun stays."""
    notifications: Annotated[list[Subscription], Field(max_length=8), Keyed()] = []
    """Who is told when the run ends. These add to the defaults' receivers, and `[]` turns those off."""

    @property
    def judged_metrics(self) -> list[str]:
        """Those that decide what becomes of the result, so that a status must keep them."""
        rule = self.register_.if_better if self.register_ else None
        return [*([rule.metric] if rule else []), *(gate.metric for gate in self.gates)]


class Policy(Limits):
    """An edit applies in place."""

    suspend: StrictBool = False
    """Frees the pods. The run resumes from its checkpoint when this is false again."""
    cancel: StrictBool = False
    """Ends the run."""


class Step(Limits, Runtime, Trained):
    """One run. It inherits the top level, less `inputs`, `gates`, `register`, `timeout` and `notifications`."""

    name: StepName
    """The step's name."""
    after: Annotated[list[StepName], Field(max_length=64)] = []
    """The steps that must end first."""
    when: Literal["Succeeded", "Always"] = "Succeeded"
    """`Always` runs it also after a failure, a timeout or `cancel`. Default `Succeeded`."""
    reuse: Literal["IfUnchanged", "Never"] = "IfUnchanged"
    """`Never` runs it again whenever any step does, as set-up and tear-down need. Default `IfUnchanged`."""
    code_files: Annotated[
        list[Annotated[str, Field(min_length=1, max_length=255)]], Field(max_length=32)
    ] = []
    """The only files of `code.files` or `submit --code` that it gets, so that no other's edit runs it again."""
    sweep: Sweep | None = None
    """Makes the step a sweep. Its output, metrics and model are its best trial's."""
    parameters_from: Annotated[list[ParametersFrom], Field(max_length=16), Keyed("step")] = []
    """Parameters from earlier steps. They replace inherited ones and earlier entries', but not the step's own."""


class Composed(Model):
    """`steps` or `sweep` makes child TrainingRuns."""

    steps: Annotated[list[Step], Field(max_length=64), Keyed()] = []
    """A pipeline. An edit runs the edited step again, with all that follows it."""
    step_reruns: Annotated[dict[StepName, Text], Field(max_length=64)] = {}
    """Any text for a step, by its name. Change it to run that step again, as `trainingrun rerun` does."""
    sweep: Sweep | None = None
    """Trials with different parameters. `gates` and `register` take the best."""


_IMAGE = "image is required; add it"
_BOTH = "set steps or sweep, not both"
_TENSORFLOW = "has(self.framework) && self.framework == 'TensorFlow'"
_ROLES = "PS, Evaluator and a Leader with replicas 0 need framework: TensorFlow"
_PROCESSES = "processesPerNode is for PyTorch; TensorFlow runs one process on each node"


class Spec(Composed, Policy, Runtime, Trained):
    """What to train, how to run it, and the policy for its life."""

    model_config = rules(
        (
            "has(self.image) || (has(self.steps) && size(self.steps) > 0 && self.steps.all(s, has(s.image)))",
            _IMAGE,
        ),
        ("!has(self.steps) || size(self.steps) == 0 || !has(self.sweep)", _BOTH),
        (
            f"has(self.steps) || {_TENSORFLOW} || !has(self.roles) || self.roles.all(r, r.name in ['Leader', 'Worker']"
            " && (!has(r.replicas) || r.replicas != 0))",
            _ROLES,
        ),
        (f"!({_TENSORFLOW}) || !has(self.processesPerNode) || self.processesPerNode == 1", _PROCESSES),
    )

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.steps and self.sweep:
            raise ValueError(_BOTH)
        if self.steps:
            return self  # each step is checked with what it inherits
        if self.framework == "TensorFlow":
            if self.processes_per_node != 1:
                raise ValueError(_PROCESSES)
        elif any(role.name in ("PS", "Evaluator") or role.replicas == 0 for role in self.roles):
            raise ValueError(f"in roles, {_ROLES}")
        return self

    @model_validator(mode="before")
    @classmethod
    def _needs_image(cls, data: Any) -> Any:
        """As a missing field, so that the error has a place of its own."""
        if isinstance(data, dict) and "image" not in data and not data.get("steps"):
            return data | {"image": ""}
        return data

    @property
    def composite(self) -> bool:
        return bool(self.steps or self.sweep)

    def role(self, name: RoleName) -> Role | None:
        return next((role for role in self.roles if role.name == name), None)


def field_names(model: type[Model]) -> frozenset[str]:
    """A model's fields as a manifest spells them."""
    return frozenset(field.alias or name for name, field in model.model_fields.items())
