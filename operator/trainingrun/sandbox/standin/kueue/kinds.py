"""Kueue's kinds, and minimal definitions of them."""

from typing import NamedTuple

from trainingrun.sandbox.kube import Object
from trainingrun.sandbox.standin.schema import minimal_crd, open_object

GROUP = "kueue.x-k8s.io"
VERSION = "v1beta2"


class Kind(NamedTuple):
    api_version: str
    name: str
    plural: str

    @property
    def group(self) -> str:
        return self.api_version.partition("/")[0]

    def path(self, namespace: str = "", name: str = "") -> str:
        scope = f"/namespaces/{namespace}" if namespace else ""
        return f"/apis/{self.api_version}{scope}/{self.plural}/{name}".rstrip("/")


WORKLOAD = Kind(f"{GROUP}/{VERSION}", "Workload", "workloads")
LOCAL_QUEUE = Kind(f"{GROUP}/{VERSION}", "LocalQueue", "localqueues")
CLUSTER_QUEUE = Kind(f"{GROUP}/{VERSION}", "ClusterQueue", "clusterqueues")
FLAVOR = Kind(f"{GROUP}/{VERSION}", "ResourceFlavor", "resourceflavors")
WORKLOAD_PRIORITY = Kind(f"{GROUP}/{VERSION}", "WorkloadPriorityClass", "workloadpriorityclasses")


def crds() -> list[Object]:
    return [_minimal(kind) for kind in (WORKLOAD, LOCAL_QUEUE, CLUSTER_QUEUE, FLAVOR, WORKLOAD_PRIORITY)]


def _minimal(kind: Kind) -> Object:
    scope = "Namespaced" if kind in (WORKLOAD, LOCAL_QUEUE) else "Cluster"
    crd = minimal_crd(kind.api_version, kind.name, open_object(), scope)
    crd["metadata"]["name"] = f"{kind.plural}.{GROUP}"
    crd["spec"]["names"]["plural"] = kind.plural
    # A priority class has its value beside `metadata`, and no spec.
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = open_object()
    return crd
