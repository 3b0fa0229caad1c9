"""Admission and preemption within one ClusterQueue. It changes statuses, and the caller saves them."""

from trainingrun.sandbox.kube import Object
from trainingrun.sandbox.standin.kueue.queues import ClusterQueue, active_condition
from trainingrun.sandbox.standin.kueue.resources import Amounts, printed
from trainingrun.sandbox.standin.kueue.workload import JOB_UID_LABEL, WorkloadRecord


def schedule(queue: ClusterQueue, admitted: list[WorkloadRecord], pending: list[WorkloadRecord]) -> None:
    """Go down the queue as far as the first Workload that is admitted, or that preempts others."""
    used = usage(admitted)
    for workload in sorted(pending, key=_place_in_queue):
        if not (obstacle := _obstacle(queue, workload, used)):
            workload.admit(queue.name, _assignments(queue, workload))
            return
        if victims := _victims(queue, workload, admitted):
            obstacle += f". Pending the preemption of {len(victims)} workload(s)"
        for victim in victims:
            if not victim.has("Evicted"):
                _preempt(queue, victim, workload)
        workload.set("QuotaReserved", False, "Pending", obstacle)
        if victims or queue.spec.get("queueingStrategy") == "StrictFIFO":
            return


def usage(workloads: list[WorkloadRecord]) -> Amounts:
    return sum((workload.total() for workload in workloads), Amounts())


def queue_status(queue: ClusterQueue, admitted: list[WorkloadRecord], pending: int) -> Object:
    used = usage(admitted)
    flavors: dict[str, list[Object]] = {}
    for resource, flavor in sorted(queue.flavors.items()):
        entry = {"name": resource, "total": printed(resource, used[resource]), "borrowed": "0"}
        flavors.setdefault(flavor, []).append(entry)
    reserved = [{"name": name, "resources": resources} for name, resources in flavors.items()]
    return {
        "conditions": [active_condition(queue.body, queue.active)],
        "flavorsReservation": reserved,
        "flavorsUsage": reserved,
        "reservingWorkloads": len(admitted),
        "admittedWorkloads": len(admitted),
        "pendingWorkloads": pending,
    }


def _place_in_queue(workload: WorkloadRecord) -> tuple[int, str, str]:
    """A preempted Workload keeps its place. One whose pods were not ready in time goes to the back."""
    evicted = workload.condition("Evicted")
    timed_out = evicted.get("reason") == "PodsReadyTimeout"
    since = evicted["lastTransitionTime"] if timed_out else workload.body["metadata"]["creationTimestamp"]
    return -workload.priority, since, workload.uid


def _obstacle(queue: ClusterQueue, workload: WorkloadRecord, used: Amounts) -> str:
    if "namespaceSelector" not in queue.spec:
        return "workload namespace doesn't match ClusterQueue selector"
    sentences, earlier = [], Amounts()
    for name, asked in workload.requests().items():
        never = _beyond_quota(queue, asked, earlier)
        short = {each: used[each] + earlier[each] + asked[each] - queue.quota[each] for each in +asked}
        reasons = never or [
            f"insufficient unused quota for {each} in flavor {queue.flavors[each]}, "
            f"{printed(each, missing)} more needed"
            for each, missing in sorted(short.items())
            if missing > 0
        ]
        if reasons:
            sentences.append(f"couldn't assign flavors to pod set {name}: {', '.join(reasons)}")
        if never:
            break
        earlier += asked
    return "; ".join(sentences)


def _beyond_quota(queue: ClusterQueue, asked: Amounts, earlier: Amounts) -> list[str]:
    if uncovered := sorted((+asked).keys() - queue.flavors.keys()):
        return [f"resource {uncovered[0]} unavailable in ClusterQueue"]
    return [
        f"insufficient quota for {each} in flavor {queue.flavors[each]}, previously considered podsets "
        f"requests ({printed(each, earlier[each])}) + current podset request ({printed(each, asked[each])}) "
        f"> maximum capacity ({printed(each, queue.quota[each])})"
        for each in sorted(+asked)
        if earlier[each] + asked[each] > queue.quota[each]
    ]


def _victims(
    queue: ClusterQueue, workload: WorkloadRecord, admitted: list[WorkloadRecord]
) -> list[WorkloadRecord]:
    """Enough Workloads of lower priority to make room, the lowest and the latest first; or else none."""
    if queue.spec.get("preemption", {}).get("withinClusterQueue", "Never") == "Never":
        return []

    def fits_without(victims: list[WorkloadRecord]) -> bool:
        return not _obstacle(queue, workload, usage([each for each in admitted if each not in victims]))

    victims = [each for each in admitted if each.priority < workload.priority]
    if not victims or not fits_without(victims):
        return []
    victims.sort(key=lambda each: (not each.has("Evicted"), each.priority, -each.since("QuotaReserved")))
    for spared in victims[::-1]:
        if fits_without([each for each in victims if each is not spared]):
            victims.remove(spared)
    return victims


def _preempt(queue: ClusterQueue, victim: WorkloadRecord, preemptor: WorkloadRecord) -> None:
    job_uid = preemptor.body["metadata"].get("labels", {}).get(JOB_UID_LABEL, "UNKNOWN")
    message = (
        f"Preempted to accommodate a workload (UID: {preemptor.uid}, JobUID: {job_uid}) due to "
        f"prioritization in the ClusterQueue; preemptor path: /{queue.name}; preemptee path: /{queue.name}"
    )
    victim.evict("Preempted", message)
    victim.set("Preempted", True, "InClusterQueue", message)


def _assignments(queue: ClusterQueue, workload: WorkloadRecord) -> list[Object]:
    return [
        {
            "name": name,
            "count": workload.pod_counts()[name],
            "flavors": {each: queue.flavors[each] for each in asked if each in queue.flavors},
            "resourceUsage": {each: printed(each, total) for each, total in asked.items()},
        }
        for name, asked in workload.requests().items()
    ]
