"""A TrainingRun under test."""

from collections.abc import Callable
from itertools import groupby
from typing import TYPE_CHECKING, Any

from harness.kube import Object
from harness.waiting import DEADLINE, eventually

if TYPE_CHECKING:
    from harness.namespace import Namespace


class Run:
    def __init__(self, ns: "Namespace", created: Object) -> None:
        self.ns = ns
        self.name: str = created["metadata"]["name"]
        self.uid: str = created["metadata"]["uid"]
        self._selector = f"trainingrun.dev/uid={self.uid}"

    def get(self) -> Object:
        return self.ns.get("trainingruns", self.name)

    @property
    def status(self) -> Object:
        return self.get()["status"]

    def condition(self, kind: str) -> Object:
        """Empty if the run has no such condition."""
        return next((each for each in self.status.get("conditions", []) if each["type"] == kind), {})

    def patch(self, **spec: Any) -> None:
        """Merge fields into the spec; None removes one."""
        self.ns.patch("trainingruns", self.name, {"spec": spec})

    def delete(self) -> None:
        self.ns.delete("trainingruns", self.name)

    def wait_until(
        self, holds: Callable[[Object], Any], what: str = "", *, timeout: float = DEADLINE
    ) -> Object:
        """Return the first status from now on, however brief, that answers the current spec and `holds`.

        A field that is not there yet counts as "not yet", so `holds` may index freely.
        """
        __tracebackhide__ = True
        start = self.get()

        def first_match() -> Object | None:
            later = [each for each in self._versions() if _position(each) > _position(start)]
            for each in [start, *later]:
                status = each.get("status", {})
                try:
                    if status["observedGeneration"] == each["metadata"]["generation"] and holds(status):
                        return status
                except (KeyError, IndexError):
                    continue
            return None

        return eventually(first_match, f"{self.name}: {what or 'a status'}", timeout=timeout, interval=0.1)

    def wait(
        self, phase: str | None = None, reason: str | None = None, *, timeout: float = DEADLINE, **fields: Any
    ) -> Object:
        """Return the status once it has these values, as in `wait("Running", attempt=2)`.

        Fails at once if the run ends in another way; `wait_until` does not.
        """
        __tracebackhide__ = True
        wanted = {key: value for key, value in ({"phase": phase, "reason": reason} | fields).items() if value}

        def matches(status: Object) -> bool:
            return all(status.get(key) == value for key, value in wanted.items())

        status = self.wait_until(
            lambda status: matches(status) or status["phase"] in ("Succeeded", "Failed"),
            str(wanted),
            timeout=timeout,
        )
        ended = f"{status['phase']}, {status.get('reason')}: {status.get('message')}"
        assert matches(status), f"Waited for {wanted}, but {self.name} ended as {ended}"
        return status

    def statuses(self) -> list[Object]:
        """Every status that the run has had, in order."""
        now = _position(self.get())
        eventually(lambda: any(_position(each) >= now for each in self._versions()), "the watch to catch up")
        return [each["status"] for each in self._versions() if "phase" in each.get("status", {})]

    def pods(self) -> list[Object]:
        """The pods that exist now: by rank on the Job engine, and by role and index on Kubeflow's."""
        return sorted(self.ns.list("pods", self._selector), key=lambda pod: pod["metadata"]["name"])

    def live_pods(self) -> list[Object]:
        """The pods that hold their resources, or will."""
        return [pod for pod in self.pods() if _is_live(pod)]

    def wait_for_pods(self, count: int, printed: str = "") -> list[Object]:
        """Return the pods once `count` of them run, and have each printed this text."""

        def running() -> list[Object] | None:
            pods = [
                pod
                for pod in self.pods()
                if pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]
            ]
            ready = len(pods) == count and (not printed or all(printed in self.ns.log(pod) for pod in pods))
            return pods if ready else None

        return eventually(running, f"{count} running pods of {self.name}", interval=0.5)

    def pod(self, printed: str) -> Object:
        """Wait for the pod that has printed this text."""
        return eventually(
            lambda: next((pod for pod in self.pods() if printed in self.ns.log(pod)), None),
            f"a pod of {self.name} to print {printed!r}",
            interval=0.5,
        )

    def wait_for_release(self) -> None:
        eventually(lambda: not self.live_pods(), f"the pods of {self.name} to stop")

    def pod_versions(self) -> list[Object]:
        """Every state of every pod that the run has had, in order."""
        versions = self.ns.recorders["pods"].versions
        return [p for p in versions if p["metadata"].get("labels", {}).get("trainingrun.dev/uid") == self.uid]

    def attempts_with_pods(self) -> list[int]:
        """In the order that their pods were seen, so attempts that overlap are listed more than once."""
        seen = (
            int(pod["metadata"]["labels"]["trainingrun.dev/attempt"])
            for pod in self.pod_versions()
            if _is_live(pod)
        )
        return [attempt for attempt, _ in groupby(seen)]

    def jobs(self) -> list[Object]:
        """Those that the operator made, of any engine."""
        kinds = ("pytorchjobs", "tfjobs", "trainjobs", "jobs")
        jobs = (job for kind in kinds for job in self.ns.list(kind, self._selector))
        return [job for job in jobs if "jobset.sigs.k8s.io/jobset-name" not in job["metadata"]["labels"]]

    def events(self) -> list[Object]:
        events = self.ns.list("events", fields=f"involvedObject.uid={self.uid}")
        return sorted(events, key=_position)

    def mlflow_runs(self) -> list[Object]:
        return self.ns.cluster.mlflow.runs_of(self.uid)

    def _versions(self) -> list[Object]:
        versions = self.ns.recorders["trainingruns"].versions
        return [each for each in versions if each["metadata"]["uid"] == self.uid]


def _is_live(pod: Object) -> bool:
    return pod["status"]["phase"] not in ("Succeeded", "Failed")


def _position(version: Object) -> int:
    return int(version["metadata"]["resourceVersion"])
