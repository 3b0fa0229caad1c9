"""The queues and the quota of a soak. Both count GPUs, of which each pod there asks for one."""

from trainingrun.sandbox.kube import Object, SandboxKube, core
from trainingrun.sandbox.standin.kueue.kinds import (
    CLUSTER_QUEUE,
    FLAVOR,
    LOCAL_QUEUE,
    WORKLOAD_PRIORITY,
    KueueKind,
)

# Namespaces: one with Kueue's queues, and one with a plain ResourceQuota.
QUEUED, LIMITED = "queued", "limited"
SHARED_QUEUE = "shared"
URGENT = "urgent"
_GPU = "nvidia.com/gpu"
_FLAVOR = "any"
# Odd, so that two gangs of two could each take a part of what is left.
_SHARED_GPUS = 3


async def set_up(kube: SandboxKube) -> None:
    await _create(kube, FLAVOR, _FLAVOR)
    await _create(kube, WORKLOAD_PRIORITY, URGENT, value=1000)
    await add_queue(kube, SHARED_QUEUE, _SHARED_GPUS)
    quota = {"metadata": {"name": "gpus"}, "spec": {"hard": {f"requests.{_GPU}": str(_SHARED_GPUS)}}}
    await kube.call("POST", core(LIMITED, "resourcequotas"), quota)


async def add_queue(kube: SandboxKube, name: str, gpus: int) -> None:
    quotas = {_GPU: gpus, "cpu": 100, "memory": "100Gi"}
    flavor = {"name": _FLAVOR, "resources": [{"name": key, "nominalQuota": n} for key, n in quotas.items()]}
    spec = {
        "namespaceSelector": {},
        "preemption": {"withinClusterQueue": "LowerPriority"},
        "resourceGroups": [{"coveredResources": list(quotas), "flavors": [flavor]}],
    }
    await _create(kube, CLUSTER_QUEUE, name, spec=spec)
    await _create(kube, LOCAL_QUEUE, name, QUEUED, spec={"clusterQueue": name})


def claim_on_quota(workload: Object) -> str | None:
    conditions = workload.get("status", {}).get("conditions", [])
    true = {each["type"] for each in conditions if each["status"] == "True"}
    if "Finished" in true:
        return None
    return "holds" if "QuotaReserved" in true else "waits for" if workload["spec"]["active"] else None


async def _create(
    kube: SandboxKube, kind: KueueKind, name: str, namespace: str = "", **fields: object
) -> None:
    body = {"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": name}}
    await kube.call("POST", kind.path(namespace), body | fields)
