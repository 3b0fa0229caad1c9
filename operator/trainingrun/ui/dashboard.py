"""What every page is given: the cluster, the runs that are being watched, and the request's values."""

import threading
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from cachetools import TTLCache
from multidict import MultiMapping

from trainingrun.client.cluster import Connection
from trainingrun.client.live_runs import LiveRuns
from trainingrun.client.pods.ranks import PodView, visible_pods
from trainingrun.client.rights import may
from trainingrun.client.runs import RunView, get_run, with_children
from trainingrun.client.secrets import RunSecrets, secrets_of
from trainingrun.errors import TrainingRunError

T = TypeVar("T")

_RECALL_SECONDS = 5
_MOST_RECALLED = 2000


class Dashboard:
    def __init__(self, cluster: Connection, live: LiveRuns) -> None:
        self.cluster, self.live = cluster, live
        self._recalled: TTLCache[Hashable, Any] = TTLCache(_MOST_RECALLED, _RECALL_SECONDS)
        self._lock = threading.Lock()

    def recall(self, key: Hashable, read: Callable[[], T]) -> T:
        """For what changes slowly, as every open page asks again each second."""
        with self._lock:
            known: tuple[T] | None = self._recalled.get(key)
        if known is None:
            known = (read(),)
            with self._lock:
                self._recalled[key] = known
        return known[0]

    def may(self, verb: str, plural: str, namespace: str, name: str | None = None) -> bool:
        return self.recall(
            ("may", verb, plural, namespace, name), lambda: may(self.cluster, verb, plural, namespace, name)
        )

    def run(self, namespace: str, name: str) -> RunView:
        cluster = self.cluster.within(namespace)
        return with_children(cluster, get_run(cluster, name))

    def pods(self, run: RunView) -> list[PodView]:
        return visible_pods(self.cluster.within(run.namespace), run)

    def secrets(self, run: RunView, pods: list[PodView]) -> RunSecrets:
        key = "secrets", run.uid, *(pod.body["metadata"]["uid"] for pod in pods)
        return self.recall(key, lambda: secrets_of(self.cluster.within(run.namespace), run, pods))


@dataclass(frozen=True)
class PageRequest:
    # The parts of the route, such as `namespace` and `name`.
    path: Mapping[str, str]
    query: MultiMapping[str]

    def number(self, name: str, default: int, most: int) -> int:
        text = self.query.get(name) or str(default)
        if not (text.isascii() and text.isdecimal() and len(text) < 10 and int(text) <= most):
            raise TrainingRunError(f"{name} must be a whole number up to {most:,}.")
        return int(text)


class Rendering(NamedTuple):
    template: str
    values: dict[str, Any]


def split_reference(text: str) -> tuple[str, str]:
    namespace, _, name = text.partition("/")
    if not (namespace and name):
        raise TrainingRunError(f"Name a run as NAMESPACE/NAME, not {text[:80]!r}.")
    return namespace, name
