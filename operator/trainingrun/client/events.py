"""The Events that concern a run or a schedule."""

from trainingrun.api.base import Obj
from trainingrun.client.cluster import Connection
from trainingrun.client.errors import Forbidden
from trainingrun.client.pods.ranks import PodView
from trainingrun.client.runs import RunView


def recent_events(cluster: Connection, run: RunView, pods: list[PodView]) -> list[Obj]:
    """The run's own, and the warnings about its jobs and pods: oldest first, each with its time in `at`."""
    below = {pod.body["metadata"]["uid"] for pod in pods} | {run.status.job.uid if run.status.job else None}
    try:
        events = cluster.items(cluster.core("events"), fieldSelector=f"involvedObject.uid={run.uid}")
        warnings = cluster.items(cluster.core("events"), fieldSelector="type=Warning")
    except Forbidden:
        return []
    events += [
        event
        for event in warnings
        # Kubeflow repeats its pods' warnings on the job.
        if (event["involvedObject"].get("uid") in below - {None} or _under_job(run, event["involvedObject"]))
        and not event.get("message", "").startswith("Error pod ")
    ]
    return _in_order(events)


def _under_job(run: RunView, subject: Obj) -> bool:
    """The Jobs and the JobSet of an attempt are named after its job, whose name has a hash of the run's UID."""
    job, name = run.status.job, subject.get("name")
    # That the placeholders of `minNodes` find no room is no trouble of the run's.
    if job is None or subject.get("kind") == "Pod" or name == f"{job.name}-room":
        return False
    return f"{name}-".startswith(f"{job.name}-")


def events_about(cluster: Connection, uid: str) -> list[Obj]:
    """One object's own, in the same form."""
    try:
        return _in_order(cluster.items(cluster.core("events"), fieldSelector=f"involvedObject.uid={uid}"))
    except Forbidden:
        return []


def _in_order(events: list[Obj]) -> list[Obj]:
    for event in events:
        event["at"] = (
            event.get("lastTimestamp") or event.get("eventTime") or event["metadata"]["creationTimestamp"]
        )
    events.sort(key=lambda event: (event["at"][:19], event["metadata"]["resourceVersion"].zfill(20)))
    return events
