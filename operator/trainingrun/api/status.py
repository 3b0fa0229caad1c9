"""The status. With the cluster's own objects it is all that the operator needs after a restart."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, Field

from trainingrun.api.accounts import ACCOUNTS, LiveGpuTime, Seconds, Time
from trainingrun.api.base import Keyed, Record, Schemaless
from trainingrun.api.mlflow import Aggregate, Tracking
from trainingrun.api.quota import QuotaClaim
from trainingrun.api.recovery import AvoidedNode, Resizing
from trainingrun.api.sweep_status import SweepStatus


class Phase(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    SUSPENDED = "Suspended"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"


class Reason(StrEnum):
    # Waiting
    STARTING = "Starting"
    QUEUED = "Queued"
    UNSCHEDULABLE = "Unschedulable"
    QUOTA_EXCEEDED = "QuotaExceeded"
    IMAGE_PULL_FAILED = "ImagePullFailed"
    SECRET_MISSING = "SecretMissing"
    POD_REFUSED = "PodRefused"
    ENGINE_UNAVAILABLE = "EngineUnavailable"
    WAITING_FOR_INPUT = "WaitingForInput"
    WAITING_FOR_TRACKING = "WaitingForTracking"
    CLUSTER_UNREACHABLE = "ClusterUnreachable"
    BACKING_OFF = "BackingOff"
    SUSPENDED = "Suspended"
    # Under way
    TRAINING = "Training"
    COLLECTING_RESULTS = "CollectingResults"
    # Ended
    COMPLETED = "Completed"
    INVALID_SPEC = "InvalidSpec"
    TRAINER_FAILED = "TrainerFailed"
    OUT_OF_MEMORY = "OutOfMemory"
    DISRUPTED = "Disrupted"
    TIMED_OUT = "TimedOut"
    START_TIMED_OUT = "StartTimedOut"
    NO_PROGRESS = "NoProgress"
    INPUT_FAILED = "InputFailed"
    UPLOAD_FAILED = "UploadFailed"
    GATE_FAILED = "GateFailed"
    REGISTER_FAILED = "RegisterFailed"
    STEP_FAILED = "StepFailed"
    CANCELLED = "Cancelled"
    # An attempt that gave way to an edit, or to one whose pods all get the same packages. Only in `history`.
    SUPERSEDED = "Superseded"
    # An attempt that a queue stopped, and whose job could not start whole again. Only in `history`.
    PREEMPTED = "Preempted"
    # An attempt that gave way to one with another number of nodes. Only in `history`.
    RESIZED = "Resized"


_ALL = list(Reason)
ENDED = _ALL[_ALL.index(Reason.COMPLETED) : _ALL.index(Reason.SUPERSEDED)]


class Condition(Record):
    type: str
    """`Complete`, `Failed`, `Suspended`, `Tracked`, `Ready`, `Reconciling` or `Stalled`."""
    status: Literal["True", "False", "Unknown"]
    """Whether it holds."""
    reason: str
    """Why, in one word."""
    message: str = ""
    """Why, in a sentence."""
    observed_generation: int
    """The generation that it speaks of."""
    last_transition_time: AwareDatetime
    """When `status` last changed."""


class JobReference(Record):
    api_version: str
    """The job's API version."""
    kind: str
    """`PyTorchJob`, `TFJob`, `TrainJob` or `Job`."""
    name: str
    """The job's name."""
    uid: str | None = None
    """Set once the job is known to exist."""


class Extremes(Record):
    min: str | None = None
    """The lowest value, as text. Absent if the history is too long to read."""
    max: str | None = None
    """The highest."""


class TrackingStatus(Record):
    run_id: str
    """The leader's first top-level MLflow run."""
    experiment_id: str = ""
    """That run's experiment."""
    url: str = ""
    """Its page in MLflow."""
    artifact_uri: str = ""
    """Where its artifacts are."""
    metrics: dict[str, str] = {}
    """Each metric as text: the value at its highest step, or once it is in `extremes` the one logged last."""
    extremes: dict[str, Extremes] = {}
    """For each metric that was judged, its range over all attempts of the revision."""
    params: dict[str, str] = {}
    """The logged parameters."""
    omitted_metrics: int = 0
    """How many more metrics MLflow holds."""

    def value(self, metric: str, aggregate: Aggregate = "Last") -> str | None:
        if aggregate == "Last":
            return self.metrics.get(metric)
        extremes = self.extremes.get(metric, Extremes())
        return extremes.min if aggregate == "Min" else extremes.max


class StackGroup(Record):
    ranks: str
    """The ranks that stood at one place, such as `ranks 0, 2-7`."""
    pod: str
    """The first one's pod."""
    stack: str
    """The end of their Python stack, most recent call last."""
    log_tail: str | None = None
    """The end of that pod's log."""


class Failure(Record):
    pod: str
    """The pod that failed first."""
    attempt: int | None = None
    """Its attempt."""
    rank: int | None = None
    """The rank that failed first, where the log tells."""
    node: str | None = None
    """Its node."""
    container: str | None = None
    """The container that failed."""
    exit_code: int | None = None
    """Its exit code."""
    reason: str | None = None
    """The cause as Kubernetes names it, such as `OOMKilled`."""
    log_tail: str | None = None
    """That rank's traceback, or else the end of the log, with the values of the run's Secrets masked."""
    stacks: list[StackGroup] = []
    """Where the ranks of a hung attempt stood, the smallest group first; 4 at most."""


class Output(Record):
    uri: str
    """The revision's prefix in storage."""
    files: int | None = None
    """How many files were stored. Set once the upload is confirmed."""
    paths: list[str] = []
    """Stored files and folders, shallowest first."""
    complete: bool = False
    """Whether `paths` names all of them."""
    parameters: Schemaless | None = None
    """What a step wrote to `parameters.json`."""
    parameters_error: str | None = None
    """Why that file cannot be used."""


class Promotion(Record):
    promoted: bool | None = None
    """Whether the alias moved to this version. A later run may have taken it since."""
    previous_version: str | None = None
    """The version that it was taken from."""
    holder_version: str | None = None
    """The version that held it then, whether it moved or not."""
    metric: str | None = None
    """The metric of `register.ifBetter`."""
    score: str | None = None
    """This version's value of it, as text."""
    holder_score: str | None = None
    """The holder's."""
    reason: str | None = None
    """Why the alias moved or stayed, in one word."""
    message: str | None = None
    """Why, in a sentence."""


class RegisteredModel(Promotion):
    name: str
    """The registered model."""
    version: str
    """The version that this revision made."""
    alias: str | None = None
    """The alias that was pointed at it."""
    wanted_alias: str | None = None
    """The alias that it asked for."""
    reference: str = ""
    """`name/version`."""
    hash: str | None = None
    """A hash of the registration that was carried out."""
    source: str | None = None
    """A hash of the revision, step or trial that the model came from."""
    corrects: str | None = None
    """The version that this revision made before an edit of `register.step`."""


class Outcome(Record):
    reason: str
    """How the attempt ended."""
    message: str
    """The cause and the fix."""
    time: AwareDatetime
    """When it was judged."""
    final: bool = False
    """No retry follows, whatever the retry policy becomes."""


class LeaderPod(Record):
    name: str
    """The pod's name."""
    created: AwareDatetime
    """When it was created."""
    interrupted_before: AwareDatetime | None = None
    """The attempt's MLflow runs from before this time belong to pods that a queue took back."""


class Admission(Record):
    time: AwareDatetime | None = None
    """When Kueue admitted the pods that run now."""
    evictions: int = 0
    """How many of the Workload's evictions have been noted."""
    eviction: str | None = None
    """Why the queue last took the job back."""
    started: bool = False
    """Whether all of the pods that it last took back had started."""
    starting_seconds: int = 0
    """What earlier admissions spent without starting, charged to `startTimeout`."""
    obstacle: str | None = None
    """What kept their pods from starting."""


class Current(Record):
    """The operator's notes on the latest attempt. Scripts should not rely on them."""

    uid: str
    """The UID in the attempt's MLflow tags, which a restore from backup does not change."""
    leader: str
    """The replica whose success is the attempt's."""
    leader_pod: LeaderPod | None = None
    """That replica's pod, where the engine can make two."""
    pods: int
    """How many pods it has."""
    tracking: Tracking | None = None
    """The MLflow settings that the pods were given."""
    run_id: str | None = None
    """The MLflow run made under `runPolicy: Create`."""
    since: AwareDatetime
    """When it was created, or last admitted by its queue."""
    queued: bool = False
    """Whether its job is suspended."""
    recalled_until: AwareDatetime | None = None
    """When the newest of the pods that a queue took back was created."""
    admission: Admission = Admission()
    """What its queue has done with it."""
    running_since: AwareDatetime | None = None
    """Since when all pods run."""
    pods_digest: str | None = None
    """A hash of the pods' UIDs, which shows a silent replacement."""
    leader_done_at: AwareDatetime | None = None
    """When the leader was seen to succeed."""
    outcome: Outcome | None = None
    """How it ended."""
    verdict: Outcome | None = None
    """How gates and registration judged a success."""
    collected: str | None = None
    """A hash of the metrics that were asked for when the final results were read."""


class HistoryEntry(Record):
    revision: int
    """The attempt's revision."""
    attempt: int
    """Its number."""
    reason: str
    """How it ended."""
    message: str = ""
    """The cause."""
    completion_time: AwareDatetime | None = None
    """When it ended."""
    summary: str | None = None
    """Its main metrics."""
    run_id: str | None = None
    """Its MLflow run."""
    output_uri: str | None = None
    """Where its output is."""
    model: str | None = None
    """The model version that it registered."""
    failure: Failure | None = None
    """The evidence of its failure."""
    storage_uri: str | None = None
    """Its revision's prefix in storage, which holds its logs."""


class StepStatus(Record):
    name: str
    """The step."""
    phase: str
    """A run's phase, or `Skipped`."""
    run: str | None = None
    """Its TrainingRun, once it has been started."""
    reason: str | None = None
    """That run's reason."""
    message: str | None = None
    """Why it failed or was skipped."""
    summary: str | None = None
    """Its main metrics."""
    output_uri: str | None = None
    """Where its output is."""
    gpu_seconds: int = 0
    """What it added to the pipeline's."""
    time: Seconds | None = None
    """Where its time went, as of its last ending."""
    hash: str = ""
    """The hash of what it and the steps before it train."""
    settings: str = ""
    """The hash of the whole spec that it last ran with."""
    remedy: str = ""
    """If it failed, the hash of the settings that could mend that."""
    execution: int = 0
    """The pipeline's attempt for which it was last trained afresh."""
    always: bool = False
    """Whether it last ran with `when: Always`, which no stop interrupts."""
    interrupted: dict[str, int] = {}
    """By `hash`, the executions that an edit cut short. Taking the edit back resumes them."""
    parameters: Schemaless | None = None
    """What it hands on to `parametersFrom`."""
    best_trial: str | None = None
    """If it is a sweep, the trial that later steps were given."""
    search: str | None = None
    """If it is a sweep, the hash of the fields that decide how far it goes and which trial wins."""


class RunReference(Record):
    tracking: Tracking
    """The MLflow settings."""
    uid: str
    """The UID in the tags."""
    attempt: int
    """The attempt in the tags."""
    revision: int | None = None
    """The revision in the tags, if it may have had earlier attempts."""
    leader: str
    """The leading replica."""
    leader_pod: LeaderPod | None = None
    """Its pod, where the engine can make two."""
    run_id: str | None = None
    """The run made under `runPolicy: Create`."""


class Composition(Record):
    uid: str
    """The UID in the tags of the parent's MLflow run."""
    since: AwareDatetime
    """When it began."""
    running_since: AwareDatetime | None = None
    """Since when some child has been running."""
    stopping: str | None = None
    """`Cancelled` or `TimedOut`, once either has happened."""
    tracking: Tracking | None = None
    """The MLflow settings of the parent's run."""
    run_id: str | None = None
    """That run."""
    closed: str | None = None
    """The phase that it was closed for."""
    objective: str | None = None
    """A hash of the objective by which the best trial was picked."""
    source: RunReference | None = None
    """Where the best trial's MLflow runs are."""
    edit_due: bool = False
    """Whether an edit waits for a `reuse: Never` step to end."""
    leftovers: bool = False
    """Whether children of an earlier revision remain."""


class Remote(Record):
    cluster: str
    """The cluster that the run was handed to."""
    name: str
    """The TrainingRun's name there."""
    reason: str | None = None
    """The reason that it last reported."""
    runtime_hash: str | None = None
    """Its own hash of how it runs."""
    cancel_since: AwareDatetime | None = None
    """Since when a cancellation could not be delivered."""
    inputs_for: str | None = None
    """The spec hash for which `inputs` were taken."""
    revisions_before: int = 0
    """Revisions before the hand-over, as the other cluster counts from 1."""
    attempts_before: int = 0
    """Attempts before it."""
    history_before: list[HistoryEntry] = []
    """The history before it."""


class InterruptedRevision(Record):
    spec_hash: str
    """The hash of what it trained."""
    canonical_hash: str | None = None
    """The same, with no default written out."""
    output_uri: str
    """Where its checkpoint is."""
    inputs: dict[str, str] = {}
    """The outputs of other runs that it took."""
    commits: dict[str, str] = {}
    """The commits of its code and inputs."""
    requirements: list[str] = []
    """The versions of its `code.requirements`."""


class Canonical(Record):
    trained: str | None = None
    """The hash of what this revision trains, with no default written out."""
    runtime: str | None = None
    """Likewise of how it runs."""
    spec_hash: str | None = None
    """The `specHash` that the spec would have now, if an edit has only added or removed defaults."""


class FieldWarning(Record):
    field: str
    """The field, such as `spec.parameters`."""
    message: str
    """What will probably go wrong, and the fix."""


class RunResult(Record):
    revision: int
    """The revision that ended."""
    phase: str
    """`Succeeded` or `Failed`."""
    reason: str
    """Why, in one word."""
    message: str
    """The cause and the fix."""
    summary: str | None = None
    """The main metrics."""
    mlflow_url: str | None = None
    """The run's page in MLflow."""
    output_uri: str | None = None
    """Where its output is."""
    model: Schemaless | None = None
    """Its `status.model`."""


class Notification(Record):
    id: str
    """The same in every repeat of the request."""
    receiver: str
    """Whom it is for."""
    event: str
    """`Failed`, `Succeeded` or `Promoted`."""
    time: AwareDatetime
    """When that happened."""
    state: str
    """`Pending`, `Sent` or `Failed`."""
    message: str | None = None
    """Why it has not been delivered."""
    result: RunResult | None = None
    """What it says. Kept only while it is pending."""


class Announced(Record):
    ending: str | None = None
    """The revision, attempt and reason of the latest ending."""
    promotion: str | None = None
    """The latest promotion's model, version and alias."""


class Status(Record):
    """What the operator has seen and decided."""

    phase: str | None = None
    """`Pending`, `Running`, `Suspended`, `Succeeded` or `Failed`."""
    reason: str | None = None
    """Why, in one word."""
    message: str | None = None
    """The cause and the fix."""
    observed_generation: int = -1
    """The generation that this status speaks of."""
    revision: int = 0
    """Counts the edits of what is trained, from 1."""
    spec_hash: str | None = None
    """The hash of what this revision trains."""
    runtime_hash: str | None = None
    """The hash of how the latest attempt runs."""
    canonical: Canonical | None = None
    """The operator's notes on which specs mean the same. Scripts should not rely on them."""
    attempt: int = 0
    """Counts attempts over all revisions."""
    failures: int = 0
    """Failures charged to `retry.maxFailures`."""
    disruptions: int = 0
    """Disruptions so far. All are charged to a `retry.maxDisruptions` that is set."""
    disruptions_in_a_row: int = 0
    """Those with no new checkpoint between them, which are charged to its default."""
    avoided_nodes: list[AvoidedNode] = []
    """The machines that later attempts stay off; 10 at most."""
    memory: str | None = None
    """The memory limit that `retry.maxMemory` has raised the trainers to."""
    nodes: int | None = None
    """With `minNodes`, how many nodes the latest attempt uses."""
    resizing: Resizing | None = None
    """The operator's notes on changing that. Scripts should not rely on them."""
    preemptions: int = 0
    """How often a queue took this revision's pods back. That is charged to no budget."""
    quota: QuotaClaim | None = None
    """The run's place in line for the namespace's ResourceQuotas, until its pods exist."""
    job: JobReference | None = None
    """The latest attempt's job."""
    start_time: AwareDatetime | None = None
    """When this revision's first attempt was created."""
    completion_time: AwareDatetime | None = None
    """When this revision ended."""
    running_seconds: int = 0
    """Running time of ended attempts, charged to `timeout`."""
    gpu_seconds: int = 0
    """GPUs held by this revision's ended attempts, times the seconds that they were held."""
    live_gpu_time: LiveGpuTime | None = None
    """What the live attempt has yet to add to that."""
    gpus: int = 0
    """GPUs held now."""
    gpus_wanted: int = 0
    """GPUs that it waits for in a queue, under a quota or for lack of nodes."""
    time: Time | None = None
    """Where this revision's time went, up to `time.since`. For a pipeline or a sweep, that of its ended children."""
    goodput: str | None = None
    """Training that was kept, over all time from the first pod's start that was not queued or suspended."""
    summary: str | None = None
    """The main metrics, as in the RESULT column."""
    tracking: TrackingStatus | None = None
    """What MLflow holds for the latest attempt."""
    failure: Failure | None = None
    """The evidence of the latest failure."""
    warnings: list[FieldWarning] = []
    """What is allowed but probably not meant; 10 at most."""
    resumed_from: str | None = None
    """The checkpoint that the latest attempt started from, by its number and name."""
    checkpoint_time: AwareDatetime | None = None
    """When the checkpoint was stored from which training last went on."""
    inputs: dict[str, str] = {}
    """For each input that names a run, the output that this revision took."""
    commits: dict[str, str] = {}
    """The commits that this revision trains: of `code.git` as `code`, and of each `hf://` input as `inputs.NAME`."""
    requirements: list[str] = []
    """What pip chose for `code.requirements`, each as `NAME==VERSION`. The revision's later attempts get the same."""
    output: Output | None = None
    """Where the checkpoint and the output are kept."""
    model: RegisteredModel | None = None
    """The registered model."""
    current: Current | None = None
    """The operator's notes on the latest attempt. Scripts should not rely on them."""
    steps: list[StepStatus] = []
    """A pipeline's steps."""
    sweep: SweepStatus | None = None
    """A sweep's trials."""
    composition: Composition | None = None
    """The operator's notes on a pipeline or a sweep. Scripts should not rely on them."""
    remote: Remote | None = None
    """Where the run is, if it was handed to another cluster."""
    interrupted: list[InterruptedRevision] = []
    """The last 3 revisions that an edit cut short. Taking the edit back resumes from their checkpoint."""
    former_uids: list[str] = []
    """The UIDs that the run had before it was restored from a backup, oldest first."""
    revision_uid: str | None = None
    """The one of those under which this revision began, so that its model is registered once."""
    notifications: list[Notification] = []
    """The latest notifications, oldest first; 24 at most."""
    announced: Announced | None = None
    """The operator's notes on what is no longer news. Scripts should not rely on them."""
    history: list[HistoryEntry] = []
    """The last 10 attempts before the latest one, oldest first."""
    conditions: Annotated[list[Condition], Keyed("type"), Field(max_length=16)] = []
    """For `kubectl wait`, Helm, Flux and Argo CD."""

    @property
    def finished(self) -> bool:
        return self.phase in (Phase.SUCCEEDED, Phase.FAILED)

    @property
    def notifying(self) -> bool:
        """Whether deleting the run now would lose a notification."""
        return any(each.state == "Pending" for each in self.notifications)

    @property
    def live_here(self) -> bool:
        """Whether an attempt on this cluster has yet to be judged."""
        return self.current is not None and self.current.outcome is None and self.remote is None

    @property
    def latest_failure(self) -> Failure | None:
        """`failure`, unless it is left from an attempt before the latest."""
        return self.failure if self.failure and self.failure.attempt in (None, self.attempt_there) else None

    @property
    def attempt_there(self) -> int:
        """The attempt's number where it ran, which is the one in its MLflow tags."""
        return self.attempt - (self.remote.attempts_before if self.remote else 0)

    def trains(self, spec_hash: str) -> bool:
        return spec_hash == self.spec_hash or (
            self.canonical is not None and spec_hash == self.canonical.spec_hash
        )

    def condition(self, type: str) -> Condition | None:
        return next((condition for condition in self.conditions if condition.type == type), None)

    def to_json(self) -> dict[str, Any]:
        counters = self.model_dump(include={"attempt", "failures", "disruptions", "gpu_seconds"})
        if self.sweep:
            counters["sweep"] = self.sweep.to_json()
        if self.time:
            counters["time"] = dict.fromkeys(ACCOUNTS, 0) | self.time.to_json()
        return super().to_json() | counters


def whole_seconds(moment: datetime) -> datetime:
    """Kubernetes keeps no finer time."""
    return moment.replace(microsecond=0)
