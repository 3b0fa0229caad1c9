"""A job of any engine, reduced to what is judged."""

from dataclasses import dataclass
from datetime import datetime

from trainingrun.api import names
from trainingrun.api.base import Obj
from trainingrun.engines import registry
from trainingrun.engines.protocol import Engine, JobState
from trainingrun.lifecycle.observed.pod import number


@dataclass(frozen=True, slots=True)
class Job:
    api_version: str
    kind: str
    name: str
    uid: str
    attempt: int
    created: datetime
    state: JobState
    queue: str | None = None
    role: str = ""
    deleting: bool = False
    # It is being deleted, and stays until its dependents are gone.
    in_foreground: bool = False

    @property
    def engine(self) -> Engine:
        return registry.for_kind(self.kind)


def job_from_json(body: Obj) -> Job:
    metadata = body["metadata"]
    labels = metadata.get("labels") or {}
    return Job(
        api_version=body["apiVersion"],
        kind=body["kind"],
        name=metadata["name"],
        uid=metadata["uid"],
        attempt=number(labels.get(names.LABEL_ATTEMPT)),
        created=datetime.fromisoformat(metadata["creationTimestamp"]),
        state=registry.for_kind(body["kind"]).read_job(body),
        queue=labels.get(names.LABEL_QUEUE),
        role=labels.get(names.LABEL_ROLE, ""),
        deleting="deletionTimestamp" in metadata,
        in_foreground="foregroundDeletion" in (metadata.get("finalizers") or ()),
    )
