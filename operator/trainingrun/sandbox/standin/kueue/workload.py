"""A Workload, and the changes of its status."""

import copy
from datetime import datetime

from trainingrun.sandbox.kube import Object, now
from trainingrun.sandbox.standin.kueue.kinds import GROUP
from trainingrun.sandbox.standin.kueue.resources import Amounts, pod_requests

JOB_UID_LABEL = f"{GROUP}/job-uid"
FINALIZER = f"{GROUP}/resource-in-use"


class WorkloadRecord:
    """Reads the cached object, and changes a copy of its status."""

    def __init__(self, cached: Object) -> None:
        self._saved_status = cached.get("status", {})
        self.status: Object = copy.deepcopy(self._saved_status)
        self.body = cached | {"status": self.status}
        self.spec: Object = cached["spec"]
        self.namespace: str = cached["metadata"]["namespace"]
        self.name: str = cached["metadata"]["name"]
        self.uid: str = cached["metadata"]["uid"]
        self.priority: int = self.spec.get("priority", 0)
        self.active: bool = self.spec.get("active", True)
        self.deleted = "deletionTimestamp" in cached["metadata"]

    @property
    def changed(self) -> bool:
        return bool(self.status != self._saved_status)

    @property
    def cluster_queue(self) -> str:
        """The ClusterQueue that has reserved quota for it, if any."""
        return str(self.status.get("admission", {}).get("clusterQueue", ""))

    def condition(self, kind: str) -> Object:
        return next((found for found in self.status.get("conditions", []) if found["type"] == kind), {})

    def has(self, kind: str) -> bool:
        return self.condition(kind).get("status") == "True"

    def since(self, kind: str) -> float:
        return datetime.fromisoformat(self.condition(kind)["lastTransitionTime"]).timestamp()

    def set(self, kind: str, holds: bool, reason: str, message: str) -> None:
        if not (condition := self.condition(kind)):
            self.status.setdefault("conditions", []).append(condition)
        if condition.get("status") != str(holds):
            condition["lastTransitionTime"] = now()
        condition |= {"type": kind, "status": str(holds), "reason": reason, "message": message}

    def pod_counts(self) -> dict[str, int]:
        """The pods of each pod set that still need quota."""
        ended = {entry["name"]: entry["count"] for entry in self.status.get("reclaimablePods", [])}
        return {each["name"]: each["count"] - ended.get(each["name"], 0) for each in self.spec["podSets"]}

    def requests(self) -> dict[str, Amounts]:
        counts, requests = self.pod_counts(), {}
        for pod_set in self.spec["podSets"]:
            count, each = counts[pod_set["name"]], pod_requests(pod_set["template"]["spec"])
            requests[pod_set["name"]] = Amounts({resource: count * one for resource, one in each.items()})
        return requests

    def total(self) -> Amounts:
        return sum(self.requests().values(), Amounts())

    def admit(self, cluster_queue: str, assignments: list[Object]) -> None:
        self.status["admission"] = {"clusterQueue": cluster_queue, "podSetAssignments": assignments}
        self.set("QuotaReserved", True, "QuotaReserved", f"Quota reserved in ClusterQueue {cluster_queue}")
        self.set("Admitted", True, "Admitted", "The workload is admitted")
        for kind in filter(self.has, ("Evicted", "Preempted")):
            self.set(kind, False, "QuotaReserved", f"Previously: {self.condition(kind)['message']}")

    def evict(self, reason: str, message: str, cause: str = "") -> None:
        """Ask for the job to be stopped. The quota stays reserved until `release`."""
        shown = f"{reason}DueTo{cause}" if reason == "Deactivated" and cause else reason
        self.set("Evicted", True, shown, message)
        evictions = self.status.setdefault("schedulingStats", {}).setdefault("evictions", [])
        for entry in evictions:
            if (entry["reason"], entry["underlyingCause"]) == (reason, cause):
                entry["count"] += 1
                return
        evictions.append({"reason": reason, "underlyingCause": cause, "count": 1})

    def release(self) -> None:
        reason, message = (self.condition("Evicted")[key] for key in ("reason", "message"))
        del self.status["admission"]
        self.set("Requeued", reason == "Preempted", reason, message)
        self.set("QuotaReserved", False, "Pending", message)
        self.set("Admitted", False, "NoReservation", "The workload has no reservation")

    def report_pods(self, ready: bool) -> None:
        before = self.condition("PodsReady").get("reason")
        if self.has("Admitted") and ready:
            reason = "Recovered" if before in ("WaitForRecovery", "Recovered") else "Started"
            self.set("PodsReady", True, reason, "All pods reached readiness and the workload is running")
        elif self.has("Admitted") and before in ("Started", "Recovered", "WaitForRecovery"):
            self.set(
                "PodsReady", False, "WaitForRecovery", "At least one pod has failed, waiting for recovery"
            )
        else:
            self.set("PodsReady", False, "WaitForStart", "Not all pods are ready or succeeded")
