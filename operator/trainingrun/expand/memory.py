"""A spec whose trainers have been given more memory."""

from trainingrun.api.base import quantity, quantity_text
from trainingrun.api.pods import Resources
from trainingrun.api.spec import Spec


def with_memory(spec: Spec, limit: str) -> Spec:
    """Every lower limit becomes this one. Its request grows in proportion, or the node might lack the room."""
    roles = [
        role.model_copy(update={"resources": _raised(_over(spec.resources, role.resources), limit)})
        if role.resources
        else role
        for role in spec.roles
    ]
    return spec.model_copy(update={"resources": _raised(spec.resources, limit), "roles": roles})


def _over(below: Resources, own: Resources) -> Resources:
    return own.model_copy(
        update={"requests": below.requests | own.requests, "limits": below.limits | own.limits}
    )


def _raised(resources: Resources, limit: str) -> Resources:
    if not (before := quantity(resources.limits.get("memory", "0"))) or before >= quantity(limit):
        return resources
    requests = dict(resources.requests)
    if "memory" in requests:
        requests["memory"] = quantity_text(quantity(requests["memory"]) * quantity(limit) // before)
    return resources.model_copy(update={"requests": requests, "limits": resources.limits | {"memory": limit}})
