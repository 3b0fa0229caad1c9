"""Kueue's kinds, and minimal definitions of them."""

from typing import NamedTuple

from trainingrun.sandbox.kube import Object
from trainingrun.sandbox.standin.schema import minimal_crd, open_object

GROUP = "kueue.x-k8s.io"
VERSION = "v1beta2"


class KueueKind(NamedTuple):
    api_version: str
    name: str
    plural: str

    @property
    def group(self) -> str:
        return self.api_version.partition("/")[0]

    def path(self, namespace: str = "", name: str = "") -> str:
        scope = f"/namespaces/{namespace}" if namespace else ""
        return f"/apis/{self.api_version}{scope}/{self.plural}/{name}".rstrip("/")


WORKLOAD = KueueKind(f"{GROUP}/{VERSION}", "Workload", "workloads")
LOCAL_QUEUE = KueueKind(f"{GROUP}/{VERSION}", "LocalQueue", "localqueues")
CLUSTER_QUEUE = KueueKind(f"{GROUP}/{VERSION}", "ClusterQueue", "clusterqueues")
FLAVOR = KueueKind(f"{GROUP}/{VERSION}", "ResourceFlavor", "resourceflavors")
WORKLOAD_PRIORITY = KueueKind(f"{GROUP}/{VERSION}", "WorkloadPriorityClass", "workloadpriorityclasses")


def crds() -> list[Object]:
    return [_minimal(kind) for kind in (WORKLOAD, LOCAL_QUEUE, CLUSTER_QUEUE, FLAVOR, WORKLOAD_PRIORITY)]


def _minimal(kind: KueueKind) -> Object:
    scope = "Namespaced" if kind in (WORKLOAD, LOCAL_QUEUE) else "Cluster"
    crd = minimal_crd(kind.api_version, kind.name, open_object(), scope)
    crd["metadata"]["name"] = f"{kind.plural}.{GROUP}"
    crd["spec"]["names"]["plural"] = kind.plural
    # A priority class has its value beside `metadata`, and no spec.
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = open_object()
    return crd
