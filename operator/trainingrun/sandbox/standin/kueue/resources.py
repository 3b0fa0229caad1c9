"""Amounts of resources, in thousandths, and how Kueue prints them."""

from collections import Counter

from trainingrun.api.base import quantity
from trainingrun.sandbox.kube import Object

Amounts = Counter[str]


def amount(text: str | float) -> int:
    return int(quantity(str(text)) * 1000)


def printed(resource: str, thousandths: int) -> str:
    if thousandths % 1000:
        return f"{thousandths}m"
    whole = thousandths // 1000
    if whole and resource in ("memory", "ephemeral-storage"):
        for power, suffix in ((40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")):
            if whole % 2**power == 0:
                return f"{whole // 2**power}{suffix}"
    return str(whole)


def pod_requests(pod_spec: Object) -> Amounts:
    """The most that the pod needs at one time: sidecars run beside whatever starts after them."""
    running, peak = Amounts(), Amounts()
    for container in pod_spec.get("initContainers", []):
        if container.get("restartPolicy") == "Always":
            running += _requests(container)
        else:
            peak |= running + _requests(container)
    return peak | sum(map(_requests, pod_spec["containers"]), running)


def _requests(container: Object) -> Amounts:
    given = container.get("resources", {})
    asked = given.get("limits", {}) | given.get("requests", {})
    return Amounts({resource: amount(text) for resource, text in asked.items()})
