"""What the user may do, as the API server sees it."""

from trainingrun.api import names
from trainingrun.client.cluster import Connection

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


def may(cluster: Connection, verb: str, plural: str, namespace: str | None, name: str | None = None) -> bool:
    """With no namespace, in all of them."""
    asked = {"group": names.GROUP, "resource": plural, "verb": verb, "namespace": namespace, "name": name}
    return bool(cluster.send("POST", _REVIEWS, {"spec": {"resourceAttributes": asked}})["status"]["allowed"])
