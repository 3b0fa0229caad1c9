"""Every cause of eviction except preemption, and the way back into the queue after each."""

from datetime import UTC, datetime

from trainingrun.sandbox.kube import Object
from trainingrun.sandbox.standin.kueue.queues import Route, stop_policy
from trainingrun.sandbox.standin.kueue.workload import WorkloadRecord

# On a ClusterQueue. Kueue takes both from `waitForPodsReady` in its configuration file.
TIMEOUT_ANNOTATION = "standin.trainingrun.dev/pods-ready-timeout"
LIMIT_ANNOTATION = "standin.trainingrun.dev/requeue-limit"
DEFAULT_TIMEOUT = 1800
FIRST_BACKOFF = 2


def evict_if_due(workload: WorkloadRecord, queues: Route, now: float) -> None:
    if not workload.active:
        workload.status.pop("requeueState", None)
        if not workload.has("Evicted"):
            _evict_deactivated(workload)
    elif workload.has("Admitted") and not workload.has("Evicted"):
        for kind, queue in _by_kind(queues).items():
            if stop_policy(queue) == "HoldAndDrain":
                workload.evict(f"{kind}Stopped", f"The {kind} is stopped")
                return
        _evict_if_not_ready(workload, queues, now)


def requeue_if_due(workload: WorkloadRecord, queues: Route, now: float) -> None:
    requeued = workload.condition("Requeued")
    if not workload.active or requeued.get("status") != "False":
        return
    if requeued["reason"].startswith("Deactivated"):
        workload.set("Requeued", True, "Reactivated", "The workload was reactivated")
    elif requeued["reason"] == "PodsReadyTimeout":
        state = workload.status.get("requeueState", {})
        if "requeueAt" not in state or datetime.fromisoformat(state["requeueAt"]).timestamp() <= now:
            state.pop("requeueAt", None)
            workload.set("Requeued", True, "BackoffFinished", "The workload backoff was finished")
    for kind, queue in _by_kind(queues).items():
        if requeued["reason"] == f"{kind}Stopped" and queue and stop_policy(queue) == "None":
            workload.set(
                "Requeued", True, f"{kind}Restarted", f"The {kind} was restarted after being stopped"
            )


def _evict_deactivated(workload: WorkloadRecord) -> None:
    message = "The workload is deactivated"
    if target := workload.condition("DeactivationTarget"):
        workload.status["conditions"].remove(target)
        message += f" due to {target['message']}"
    workload.evict("Deactivated", message, target.get("reason", ""))


def _evict_if_not_ready(workload: WorkloadRecord, queues: Route, now: float) -> None:
    if workload.has("PodsReady") or not queues.cluster:
        return
    settings = queues.cluster.body["metadata"].get("annotations", {})
    cause = workload.condition("PodsReady").get("reason", "WaitForStart")
    waiting_since = workload.since("PodsReady" if cause == "WaitForRecovery" else "Admitted")
    if now < waiting_since + float(settings.get(TIMEOUT_ANNOTATION, DEFAULT_TIMEOUT)):
        return
    count = workload.status.get("requeueState", {}).get("count", 0) + 1
    if count > float(settings.get(LIMIT_ANNOTATION, "inf")):
        message = "exceeding the maximum number of re-queuing retries"
        workload.set("DeactivationTarget", True, "RequeuingLimitExceeded", message)
        return
    back = datetime.fromtimestamp(now + min(FIRST_BACKOFF * 2 ** (count - 1), 3600), UTC)
    workload.status["requeueState"] = {"count": count, "requeueAt": back.strftime("%Y-%m-%dT%H:%M:%SZ")}
    message = f"Exceeded the PodsReady timeout {workload.namespace}/{workload.name}"
    workload.evict("PodsReadyTimeout", message, cause)


def _by_kind(queues: Route) -> dict[str, Object | None]:
    return {"LocalQueue": queues.local, "ClusterQueue": queues.cluster.body if queues.cluster else None}
