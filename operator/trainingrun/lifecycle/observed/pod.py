"""A pod, reduced to what is judged."""

import json
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import NamedTuple

from trainingrun.api import names
from trainingrun.api.agent_plan import STACKS_VOLUME
from trainingrun.api.base import Obj
from trainingrun.engines import registry

# How the kubelet words an eviction for the pod's own storage limits.
_OWN_LIMIT = ("exceeds the limit", "exceeds the total limit", "exceeded its local ephemeral")


class Cause(NamedTuple):
    reason: str
    message: str


@dataclass(frozen=True, slots=True)
class Container:
    name: str
    image: str = ""
    init: bool = False
    sidecar: bool = False
    running: bool = False
    exit_code: int | None = None
    started: datetime | None = None
    finished: datetime | None = None
    # Why it waits, or why it ended.
    reason: str = ""
    message: str = ""
    restarts: int = 0
    memory_limit: str | None = None

    @property
    def failed(self) -> bool:
        # When only a child process is killed for memory, a script can still exit with 0.
        return self.exit_code is not None and (self.exit_code != 0 or self.reason == "OOMKilled")

    @property
    def report(self) -> Obj:
        """The agent's termination message."""
        try:
            report = json.loads(self.message)
        except (ValueError, RecursionError):
            return {}
        return report if isinstance(report, dict) else {}


@dataclass(frozen=True, slots=True)
class Pod:
    name: str
    uid: str
    attempt: int
    role: str
    index: str
    created: datetime
    trainer: Container
    others: tuple[Container, ...] = ()
    phase: str = "Pending"
    node: str | None = None
    gpus: int = 0
    grace: int = 30
    # The job that made it, if any. Anyone can copy a pod with its labels, say to debug it.
    job: str | None = None
    job_uid: str | None = None
    # It lacks the label by which its engine finds it.
    unlabelled: bool = False
    admitted: datetime | None = None
    # Why it is not scheduled.
    unscheduled: Cause | None = None
    # Why the cluster stops it, where it says.
    evicted: Cause | None = None
    # When its deletion was asked for.
    deleted: datetime | None = None
    forced: bool = False
    # Whether it prints its Python stacks when asked.
    gives_stacks: bool = False
    # The rest is remembered from earlier sightings. A pod that is gone stays until it has been judged.
    gone: bool = False
    ended_by_itself: bool = False
    troubled_since: datetime | None = None

    @property
    def replica(self) -> str:
        return f"{self.role}-{self.index}"

    @property
    def sync(self) -> Container | None:
        return next((each for each in self.others if each.name == names.SYNC_CONTAINER), None)

    @property
    def broken(self) -> Container | None:
        """The container whose failure fails the pod."""
        steps = (each for each in self.others if each.init and not each.sidecar)
        return next((each for each in (*steps, self.trainer) if each.failed), None)

    @property
    def started(self) -> bool:
        return self.trainer.running or self.trainer.exit_code is not None

    @property
    def over(self) -> bool:
        return self.gone or self.phase in ("Succeeded", "Failed")

    @property
    def disrupted(self) -> bool:
        """Whether it was stopped from outside before its trainer ended. The exit code then means nothing."""
        if self.ended_by_itself or self.broke_own_limit:
            return False
        ended = self.broken or self.trainer
        if self.evicted and (self.over or self.deleted or ended.exit_code is not None):
            return True
        if self.deleted:
            return ended.finished is None or ended.finished >= self.deleted
        return self.gone and ended.exit_code is None

    @property
    def broke_own_limit(self) -> bool:
        """Other reasons, such as a failed admission, quote a plugin, whose words can be anything."""
        reason, message = self.evicted or ("", "")
        over_limit = reason in ("Evicted", "TerminationByKubelet") and any(w in message for w in _OWN_LIMIT)
        return over_limit or reason == "DeadlineExceeded"

    @property
    def trained(self) -> bool:
        return self.trainer.exit_code == 0 and not (
            self.trainer.failed or self.disrupted or self.broke_own_limit
        )

    @property
    def uploading(self) -> bool:
        # A sidecar that crashed is started again, so only a report or the pod's end is its last word.
        sync = self.sync
        return sync is not None and not self.over and (sync.exit_code is None or not sync.report)

    @property
    def succeeded(self) -> bool:
        sync = self.sync
        return self.trained and (
            sync is None or (sync.exit_code is not None and sync.report.get("ok") is True)
        )

    @property
    def troubled(self) -> bool:
        if self.trained:
            return not self.uploading and not self.succeeded
        return self.disrupted or self.broken is not None or self.over

    @property
    def lingers(self) -> bool:
        """An ordinary container that outlives the trainer keeps the pod, and its GPUs, for ever."""
        return self.trainer.exit_code is not None and any(c.running and not c.init for c in self.others)


def remember(before: Pod | None, pod: Pod, now: datetime) -> Pod:
    """The newer sighting, with what only the older one can tell."""
    before = before or pod
    ended = (pod.broken or pod.trainer).exit_code is not None
    if before.trainer.exit_code is not None:
        # A kubelet that has removed a container can report it as lost, with exit code 137.
        pod = replace(pod, trainer=before.trainer)
    pod = replace(
        pod,
        gone=pod.gone or before.gone,
        deleted=before.deleted or pod.deleted,
        ended_by_itself=before.ended_by_itself or (ended and not (pod.deleted or pod.evicted or pod.gone)),
    )
    return replace(pod, troubled_since=before.troubled_since or (now if pod.troubled else None))


def moment(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None


def number(text: str | None) -> int:
    return int(text) if text and text.isascii() and text.isdigit() and len(text) < 10 else 0


def pod_from_json(body: Obj) -> Pod:
    metadata, spec, status = body["metadata"], body["spec"], body.get("status") or {}
    labels, annotations = metadata.get("labels") or {}, metadata.get("annotations") or {}
    states = {
        s["name"]: s for key in ("initContainerStatuses", "containerStatuses") for s in status.get(key) or []
    }
    containers = [
        _container(each, states.get(each["name"], {}), init=key == "initContainers")
        for key in ("initContainers", "containers")
        for each in spec.get(key) or []
    ]
    regular = [each for each in containers if not each.init]
    main = registry.trainer_containers()
    trainer = next((each for each in regular if each.name in main), regular[0])
    conditions = {
        (c["type"], c["status"]): Cause(c.get("reason", ""), c.get("message", ""))
        for c in status.get("conditions") or []
    }
    by_kubelet = Cause(status["reason"], status.get("message", "")) if status.get("reason") else None
    grace = metadata.get("deletionGracePeriodSeconds")
    deadline = moment(metadata.get("deletionTimestamp"))
    owner: Obj = next(
        (o for o in metadata.get("ownerReferences") or () if registry.is_job_kind(o["kind"])), {}
    )
    return Pod(
        name=metadata["name"],
        uid=metadata["uid"],
        attempt=number(labels.get(names.LABEL_ATTEMPT)),
        role=labels.get(names.LABEL_ROLE, ""),
        index=registry.pod_index(metadata) or "",
        created=datetime.fromisoformat(metadata["creationTimestamp"]),
        trainer=trainer,
        others=tuple(each for each in containers if each is not trainer),
        phase=status.get("phase", "Pending"),
        node=spec.get("nodeName"),
        gpus=number(annotations.get(names.ANNOTATION_GPUS)),
        grace=spec.get("terminationGracePeriodSeconds", 30),
        job=owner.get("name"),
        job_uid=owner.get("uid"),
        unlabelled=registry.for_kind(owner.get("kind", "")).quirks.finds_pods_by not in labels,
        admitted=moment(status.get("startTime")),
        unscheduled=conditions.get(("PodScheduled", "False")),
        evicted=by_kubelet or conditions.get(("DisruptionTarget", "True")),
        deleted=deadline and deadline - timedelta(seconds=grace or 0),
        forced=deadline is not None and not grace,
        gives_stacks=any(each["name"] == STACKS_VOLUME for each in spec.get("volumes") or ()),
    )


def _container(spec: Obj, status: Obj, init: bool) -> Container:
    state = status.get("state") or {}
    ended = state.get("terminated") or {}
    detail = ended or state.get("waiting") or {}
    return Container(
        name=spec["name"],
        image=spec.get("image", ""),
        init=init,
        sidecar=init and spec.get("restartPolicy") == "Always",
        running="running" in state,
        exit_code=ended.get("exitCode"),
        started=moment((ended or state.get("running") or {}).get("startedAt")),
        finished=moment(ended.get("finishedAt")),
        reason=detail.get("reason", ""),
        message=detail.get("message", ""),
        restarts=status.get("restartCount", 0),
        memory_limit=((spec.get("resources") or {}).get("limits") or {}).get("memory"),
    )
