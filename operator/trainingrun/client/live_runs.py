"""Every run that the user may see, kept up to date by one watch. It outlasts any outage."""

import threading

from trainingrun.api import names
from trainingrun.api.base import Obj
from trainingrun.client.cluster import Connection, runs_path
from trainingrun.client.errors import ClusterError
from trainingrun.client.rights import may
from trainingrun.client.runs import RunView

_WATCH_SECONDS = 20
_RETRY_SECONDS = 1


class LiveRuns:
    def __init__(self, cluster: Connection, only_own_namespace: bool = False) -> None:
        self._cluster, self._only_own = cluster, only_own_namespace
        self._runs: dict[tuple[str, str], RunView] = {}
        self._stopped = threading.Event()
        # None for all namespaces, once it is known that the user may list them.
        self.namespace: str | None = cluster.namespace
        # False until the first list has been read to its end.
        self.complete = False
        # Why `runs` may be out of date.
        self.outage: str | None = None
        # Set at the first page of runs, or at the first failure.
        self.answered = threading.Event()

    @property
    def runs(self) -> list[RunView]:
        return list(self._runs.values())

    def start(self) -> None:
        threading.Thread(target=self._keep_up, name="live-runs", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _keep_up(self) -> None:
        while not self._stopped.is_set():
            try:
                version: str | None = self._list()
                while version and not self._stopped.is_set():
                    version = self._watch(version)
            except (ClusterError, ValueError) as error:
                self.outage = str(error)
                self.answered.set()
            self._stopped.wait(_RETRY_SECONDS)

    def _list(self) -> str:
        everywhere = not self._only_own and may(self._cluster, "watch", names.PLURAL, None)
        self.namespace = None if everywhere else self._cluster.namespace
        listed = set()
        for page in self._cluster.pages(runs_path(self.namespace)):
            listed |= {self._put(body) for body in page["items"]}
            self.complete |= not page["metadata"].get("continue")
            self.answered.set()
        for key in self._runs.keys() - listed:
            del self._runs[key]
        self.outage = None
        return str(page["metadata"]["resourceVersion"])

    def _watch(self, version: str) -> str | None:
        """The version to go on from, or None if the server no longer has it."""
        path = runs_path(self.namespace)
        for event in self._cluster.watch(
            path, _WATCH_SECONDS, resourceVersion=version, allowWatchBookmarks="true"
        ):
            if event["type"] == "ERROR":
                return None
            metadata = event["object"]["metadata"]
            version = metadata["resourceVersion"]
            if event["type"] == "DELETED":
                self._runs.pop((metadata["namespace"], metadata["name"]), None)
            elif event["type"] != "BOOKMARK":
                self._put(event["object"])
        return version

    def _put(self, body: Obj) -> tuple[str, str]:
        run = RunView(body)
        if run.observed:  # else they tell for how long the edit has gone unanswered
            body["metadata"].pop("managedFields", None)
        self._runs[run.namespace, run.name] = run
        return run.namespace, run.name
