"""The parts of a spec that shape pods: variables, resources, GPUs, placement, credentials and roles."""

from typing import Annotated, Literal, Self

from pydantic import Field, StrictInt, model_validator

from trainingrun.api.base import (
    AbsolutePath,
    Count,
    LabelValue,
    Model,
    ObjectName,
    Quantity,
    Schemaless,
    Text,
    Word,
    quantity,
    rules,
)

VariableName = Annotated[str, Field(pattern="^[ -<>-~]+$", max_length=253)]
RoleName = Literal["Leader", "Worker", "PS", "Evaluator"]


class EnvVar(Model):
    name: VariableName
    """The variable's name."""
    value: Text | None = None
    """Its value. `$(OTHER)` expands as in a container."""
    value_from: Schemaless | None = None
    """Where to read its value, as in a container."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.value and self.value_from:
            raise ValueError("set value or valueFrom, not both")
        return self


class Resources(Model):
    requests: dict[str, Quantity] = {}
    """What the scheduler reserves, such as `{cpu: 0.5, memory: 2Gi}`."""
    limits: dict[str, Quantity] = {}
    """What the trainer may use at most. Devices that no GPU class covers go here."""

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        for name, wanted in self.requests.items():
            if name in self.limits and quantity(wanted) > quantity(self.limits[name]):
                raise ValueError(f"requests.{name} is above limits.{name}; lower it or raise the limit")
        return self


class Gpu(Model):
    count: Annotated[StrictInt, Field(ge=0, le=128)] = 1
    """Cards, or slices of one, on each node. Default 1; 0 asks for none."""
    class_: Word | None = Field(default=None, alias="class")
    """How the cluster hands out GPUs, such as `nvidia`, `mig-1g.5gb`, `hami` or `kiwi`. Default: the cluster's."""
    memory: Quantity | None = None
    """Memory on each card, such as `8Gi`, for classes that share cards by memory."""
    compute_percent: Annotated[StrictInt, Field(ge=1, le=100)] | None = None
    """Share of each card's compute, for classes that can limit it."""


class Spread(Model):
    topology_key: Word = "kubernetes.io/hostname"
    """The node label that defines a place. Default: the host name."""
    mode: Literal["Required", "Preferred"] = "Required"
    """`Required` (default) waits for room; `Preferred` starts anyway."""


class Colocate(Spread):
    group: LabelValue | None = None
    """Runs of this namespace that name one group share a place. Default: this run's own pods."""


class Placement(Model):
    colocate: Colocate | None = None
    """Keep pods together, through pod affinity."""
    spread: Spread | None = None
    """Keep this run's pods apart, through pod anti-affinity."""
    node_selector: dict[str, Text] = {}
    """Node labels to require."""
    tolerations: list[Schemaless] = []
    """As in a pod."""
    affinity: Schemaless | None = None
    """As in a pod; `colocate` and `spread` add to it."""
    queue_name: LabelValue | None = None
    """The queue to wait in: Kueue's, or Volcano's or KAI's when that is the scheduler."""
    scheduler_name: ObjectName | None = None
    """As in a pod."""
    priority_class_name: ObjectName | None = None
    """As in a pod."""


class Credential(Model):
    secret_name: ObjectName
    """A Secret in the run's namespace. Alone, it makes every key a variable."""
    env: dict[VariableName, Word] = {}
    """Only these keys, as `{VARIABLE: key}`."""
    mount_path: AbsolutePath | None = None
    """A folder in which every key is a read-only file."""


class LocalReference(Model):
    name: ObjectName
    """The Secret's name."""


class PodMetadata(Model):
    labels: dict[str, Text] = {}
    """Labels for every pod."""
    annotations: dict[str, Text] = {}
    """Annotations for every pod."""


class JobMetadata(Model):
    labels: dict[str, Text] = {}
    """Labels for the job."""
    annotations: dict[str, Text] = {}
    """Annotations for the job."""


_WORKER_COUNT = "set nodes to count workers; replicas is for PS and Evaluator"
_LEADER_COUNT = "a Leader has replicas 1, or 0 to make all TensorFlow nodes workers"


class Role(Model):
    model_config = rules(
        ("self.name != 'Worker' || !has(self.replicas)", _WORKER_COUNT),
        ("self.name != 'Leader' || !has(self.replicas) || self.replicas <= 1", _LEADER_COUNT),
    )

    name: RoleName
    """`Leader`, `Worker`, or for TensorFlow `PS` or `Evaluator`."""
    replicas: Count | None = None
    """Pods of a PS or Evaluator role, on top of `nodes`; default 1. A TensorFlow Leader may have 0."""
    resources: Resources | None = None
    """Merged over the run's `resources`."""
    gpu: Gpu | None = None
    """Replaces the run's `gpu`. A PS gets no GPU unless it asks here."""
    pod_template: Schemaless | None = None
    """Merged after the run's `podTemplate`."""

    @model_validator(mode="after")
    def _counts(self) -> Self:
        if self.name == "Worker" and self.replicas is not None:
            raise ValueError(_WORKER_COUNT)
        if self.name == "Leader" and (self.replicas or 0) > 1:
            raise ValueError(_LEADER_COUNT)
        return self
