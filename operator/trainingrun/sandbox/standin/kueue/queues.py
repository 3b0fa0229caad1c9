"""A ClusterQueue's quota, and the queues that a Workload waits in."""

from typing import NamedTuple

from trainingrun.sandbox.kube import Object, now
from trainingrun.sandbox.standin.kueue.cache import KueueCache
from trainingrun.sandbox.standin.kueue.kinds import CLUSTER_QUEUE, FLAVOR, LOCAL_QUEUE
from trainingrun.sandbox.standin.kueue.resources import Amounts, amount
from trainingrun.sandbox.standin.kueue.workload import WorkloadRecord


class ClusterQueue:
    """Of each resource group, only the first flavor is used."""

    def __init__(self, cache: KueueCache, body: Object) -> None:
        self.body = body
        self.name: str = body["metadata"]["name"]
        self.spec: Object = body.get("spec", {})
        self.flavors: dict[str, str] = {}
        self.quota = Amounts()
        for flavor in (group["flavors"][0] for group in self.spec.get("resourceGroups", [])):
            for resource in flavor["resources"]:
                self.flavors[resource["name"]] = flavor["name"]
                self.quota[resource["name"]] = amount(resource["nominalQuota"])
        flavors_exist = all(cache.get(FLAVOR, "", name) for name in self.flavors.values())
        self.active = stop_policy(body) == "None" and flavors_exist


class Route(NamedTuple):
    local: Object | None
    cluster: ClusterQueue | None


def route(cache: KueueCache, workload: WorkloadRecord) -> Route:
    local = cache.get(LOCAL_QUEUE, workload.namespace, workload.spec.get("queueName", ""))
    name = workload.cluster_queue or (local["spec"]["clusterQueue"] if local else "")
    cluster = cache.get(CLUSTER_QUEUE, "", name)
    return Route(local, ClusterQueue(cache, cluster) if cluster else None)


def stop_policy(queue: Object | None) -> str:
    return str((queue or {}).get("spec", {}).get("stopPolicy", "None"))


def active_condition(queue: Object, active: bool) -> Object:
    """Kueue's own also says why a queue is not active."""
    known = queue.get("status", {}).get("conditions", [])
    if known and known[0]["status"] == str(active):
        return dict(known[0])
    reason = "Ready" if active else "Inactive"
    return {
        "type": "Active",
        "status": str(active),
        "reason": reason,
        "message": "",
        "lastTransitionTime": now(),
    }


def why_inadmissible(workload: WorkloadRecord, queues: Route) -> str | None:
    name = workload.spec.get("queueName", "")
    if not queues.local:
        return f"LocalQueue {name} doesn't exist"
    if stop_policy(queues.local) != "None":
        return f"LocalQueue {name} is inactive"
    if not queues.cluster:
        return f"ClusterQueue {queues.local['spec']['clusterQueue']} doesn't exist"
    if not queues.cluster.active:
        return f"ClusterQueue {queues.cluster.name} is inactive"
    return None
