"""What can be seen of a namespace from outside, and when: runs, pods, and the stages that trainers print."""

import contextlib
import json
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import requests

from harness import ApiError, Kube
from harness.kube import Object

_ATTEMPT = "trainingrun.dev/attempt"


class Sighting(NamedTuple):
    time: float
    body: Object
    gone: bool


class Stage(NamedTuple):
    name: str
    time: float
    step: int


class Observer:
    """Pods and the benchmark share a clock, since all nodes are on this machine."""

    def __init__(self, ns: Kube) -> None:
        self.runs: list[Sighting] = []
        self.pods: list[Sighting] = []
        # By the pod's UID.
        self.stages: dict[str, list[Stage]] = defaultdict(list)
        self._ns = ns
        self._followed: set[str] = set()
        self._closed = threading.Event()
        for plural, seen in (("trainingruns", self.runs), ("pods", self.pods)):
            position = ns.request("GET", ns.path(plural)).json()["metadata"]["resourceVersion"]
            threading.Thread(target=self._watch, args=(plural, position, seen), daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def status_time(self, holds: Callable[[Object], object]) -> float:
        return next(each.time for each in self.runs if holds(each.body.get("status", {})))

    def pods_of(self, attempt: int) -> list[Object]:
        """As last seen, the leader first. A bare Job's pods count as the first attempt."""
        pods = {
            each.body["metadata"]["uid"]: each.body
            for each in list(self.pods)
            if int(each.body["metadata"]["labels"].get(_ATTEMPT, 1)) == attempt
        }
        return sorted(pods.values(), key=lambda pod: pod["metadata"]["name"])

    def pod_time(self, pod: Object, holds: Callable[[Sighting], object]) -> float:
        uid = pod["metadata"]["uid"]
        return next(each.time for each in self.pods if each.body["metadata"]["uid"] == uid and holds(each))

    def stages_of(self, pod: Object, name: str) -> list[Stage]:
        return [each for each in self.stages[pod["metadata"]["uid"]] if each.name == name]

    def _lines(self, path: str, **query: str) -> Iterator[bytes]:
        client = Kube(self._ns.kubeconfig)
        with (
            contextlib.suppress(requests.RequestException, ApiError),
            client.request("GET", path, params=query, stream=True, timeout=None) as response,
        ):
            yield from response.iter_lines(chunk_size=None)

    def _watch(self, plural: str, position: str, seen: list[Sighting]) -> None:
        query = {"watch": "1", "timeoutSeconds": "60", "allowWatchBookmarks": "true"}
        while not self._closed.wait(0.01):
            for line in self._lines(self._ns.path(plural), resourceVersion=position, **query):
                event = json.loads(line)
                position = event["object"]["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    seen.append(Sighting(time.time(), event["object"], event["type"] == "DELETED"))
                    if plural == "pods":
                        self._follow(event["object"])

    def _follow(self, pod: Object) -> None:
        uid = pod["metadata"]["uid"]
        if uid not in self._followed and has_started(pod, "containerStatuses"):
            self._followed.add(uid)
            threading.Thread(target=self._read_log, args=(pod,), daemon=True).start()

    def _read_log(self, pod: Object) -> None:
        path = self._ns.path("pods", f"{pod['metadata']['name']}/log")
        for line in self._lines(path, follow="true", container=pod["spec"]["containers"][0]["name"]):
            match line.decode(errors="replace").split():
                case ["reached", name, when, step]:
                    self.stages[pod["metadata"]["uid"]].append(Stage(name, float(when), int(step)))


def has_started(pod: Object, kind: str) -> bool:
    return any("waiting" not in each["state"] for each in pod.get("status", {}).get(kind, ()))
