"""Follows one run until it ends, or many for as long as the caller reads. Both outlast an outage."""

import time
from collections.abc import Callable, Iterator

from trainingrun.client.cluster import Connection, runs_path
from trainingrun.client.errors import ClusterError, RunDeleted
from trainingrun.client.pods.ranks import PodView, visible_pods
from trainingrun.client.runs import RunView, with_children

POLL_SECONDS = 1.0
OUTAGE_SECONDS = 300

OnOutage = Callable[[ClusterError], None]


def follow(
    cluster: Connection, run: RunView, on_outage: OnOutage = lambda _: None
) -> Iterator[tuple[RunView, list[PodView]]]:
    """The run, its children and their pods about once a second, until it has settled.

    Polling costs two or three requests, and unlike a watch it cannot go quiet without our knowing.
    """
    name, uid, lost_at = run.name, run.uid, None
    while True:
        try:
            body = cluster.find(runs_path(cluster.namespace, name))
            if body is None or RunView(body).uid != uid:
                raise RunDeleted(f"the run {name!r} was deleted")
            pods = visible_pods(cluster, run := with_children(cluster, RunView(body)))
        except ClusterError as error:
            if not error.transient or (lost_at and time.monotonic() - lost_at > OUTAGE_SECONDS):
                raise
            if lost_at is None:
                lost_at = time.monotonic()
                on_outage(error)
        else:
            lost_at = None
            yield run, pods
            if run.settled:
                return
        time.sleep(POLL_SECONDS * (1 + (len(pods) + len(run.children)) / 50 if lost_at is None else 2))


def changes(
    cluster: Connection, selector: str | None, all_namespaces: bool, on_outage: OnOutage = lambda _: None
) -> Iterator[tuple[RunView, bool]]:
    """Each changed run, and whether it was deleted.

    Each connection starts with every run as it is now, so nothing is missed but deletions in between.
    """
    path = runs_path(None if all_namespaces else cluster.namespace)
    while True:
        try:
            for event in cluster.watch(path, 600, labelSelector=selector):
                if event["type"] != "ERROR":
                    yield RunView(event["object"]), event["type"] == "DELETED"
        except ClusterError as error:
            if not error.transient:
                raise
            on_outage(error)
        time.sleep(5)
