"""A Kueue queue of one test's own. The same objects drive the sandbox's stand-in and the real Kueue."""

from harness.waiting import eventually

PRIORITY = "kueue.x-k8s.io/priority-class"
_API = "kueue.x-k8s.io/v1beta2"
_KINDS = {
    f"{kind.lower()}{'es' if kind.endswith('s') else 's'}": kind
    for kind in ("ResourceFlavor", "ClusterQueue", "LocalQueue", "WorkloadPriorityClass")
}


class Queue:
    """It has room for `slots` pods of `SLOT`, and puts them on node-2."""

    SLOT = {"requests": {"cpu": "100m"}}

    def __init__(self, ns, slots=2, name="research", annotations=None, cpu=None):
        self.ns, self.name, cluster = ns, name, ns.cluster.kube
        self._create(
            cluster, "resourceflavors", ns.name, spec={"nodeLabels": {"kubernetes.io/hostname": "node-2"}}
        )
        self._create(cluster, "workloadpriorityclasses", ns.name, value=100)
        amounts = {"cpu": cpu or f"{slots * 100}m", "memory": "64Gi"}
        flavor = {"name": ns.name, "resources": [{"name": k, "nominalQuota": v} for k, v in amounts.items()]}
        spec = {
            "namespaceSelector": {},
            "preemption": {"withinClusterQueue": "LowerPriority"},
            "resourceGroups": [{"coveredResources": list(amounts), "flavors": [flavor]}],
        }
        self._create(
            cluster, "clusterqueues", ns.name, spec=spec, metadata={"annotations": annotations or {}}
        )
        self._create(ns, "localqueues", name, spec={"clusterQueue": ns.name})
        eventually(lambda: _has(ns.get("localqueues", name), "Active"), "the queue to be active")

    def _create(self, kube, plural, name, **body):
        kube.create(plural, name, apiVersion=_API, kind=_KINDS[plural], **body)

    def spec(self, urgent=False, **more):
        priority = {"jobMetadata": {"labels": {PRIORITY: self.ns.name}}} if urgent else {}
        return {"placement": {"queueName": self.name}, "resources": self.SLOT} | priority | more

    def patch(self, **spec):
        self.ns.cluster.kube.patch("clusterqueues", self.ns.name, {"spec": spec})

    def workload(self, run):
        def find():
            uid = run.get().get("status", {}).get("job", {}).get("uid")
            return uid and self.ns.list("workloads", f"kueue.x-k8s.io/job-uid={uid}")

        return eventually(find, f"the Workload of {run.name}")[0]

    def wait_until_empty(self):
        eventually(
            lambda: all(_has(each, "Finished") for each in self.ns.list("workloads")),
            "every Workload to finish or go",
        )


def _has(thing, condition):
    conditions = thing.get("status", {}).get("conditions", [])
    return any((each["type"], each["status"]) == (condition, "True") for each in conditions)
