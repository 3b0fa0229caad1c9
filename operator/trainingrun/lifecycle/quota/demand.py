"""How much of a quota a gang takes, counted as the API server will count it."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

from trainingrun.api import names
from trainingrun.api.base import Obj, quantity_text
from trainingrun.expand.attempt import Attempt, replicas
from trainingrun.expand.pod.environment import INDEX, variable
from trainingrun.expand.pod.template import pod_template
from trainingrun.lifecycle.observed.quota import Quota, amounts

# By quota, then by resource.
Needs = dict[str, dict[str, str]]

_REFUSAL = re.compile(r"exceeded quota: (\S+), requested: (\S+?),?(?: used|$)")
_BARE = re.compile(r"cpu|memory|ephemeral-storage|hugepages-.*")


class PodSet(NamedTuple):
    pods: int
    spec: Obj
    # By the names that a quota uses.
    usage: Mapping[str, Decimal]


def pod_sets(attempt: Attempt) -> list[PodSet]:
    templates = (
        (role.count, pod_template(attempt, role, names.TRAINER, variable(INDEX, "0"))["spec"])
        for role in replicas(attempt.spec)
    )
    return [PodSet(count, spec, usage(spec)) for count, spec in templates]


def usage(pod: Obj) -> dict[str, Decimal]:
    """Sidecars run beside the containers, and each init container beside the sidecars before it."""
    running: dict[str, Decimal] = defaultdict(Decimal)
    peak: dict[str, Decimal] = {}
    steps = [(each, each.get("restartPolicy") == "Always") for each in pod.get("initContainers", ())]
    for container, stays in (*steps, *((each, True) for each in pod["containers"])):
        for name, amount in _asked(container).items():
            peak[name] = max(peak.get(name, amount), running[name] + amount)
            running[name] += amount if stays else 0
    bare = {name.removeprefix("requests."): amount for name, amount in peak.items()}
    counts = dict.fromkeys(("pods", "count/pods"), Decimal(1))
    return peak | {name: amount for name, amount in bare.items() if _BARE.fullmatch(name)} | counts


def _asked(container: Obj) -> dict[str, Decimal]:
    resources = container.get("resources", {})
    limits = amounts(resources.get("limits"))
    requests = limits | amounts(resources.get("requests"))
    # No quota counts a device's limit.
    limited = {f"limits.{name}": amount for name, amount in limits.items() if "/" not in name}
    return limited | {f"requests.{name}": amount for name, amount in requests.items()}


def needs(sets: Sequence[PodSet], quotas: Sequence[Quota], extra: Needs) -> Needs:
    found = {}
    for quota in quotas:
        more = amounts(extra.get(quota.name))
        # A quota that has refused a pod counts the gang, whatever we make of its scopes.
        counted = [each for each in sets if all(_in_scope(each, s) for s in quota.scopes)] or (
            sets if more else ()
        )
        totals = {
            name: sum(
                (each.pods * (each.usage.get(name, Decimal()) + more.get(name, 0)) for each in counted),
                Decimal(),
            )
            for name in quota.hard
        }
        if wanted := {name: quantity_text(total) for name, total in totals.items() if total}:
            found[quota.name] = wanted
    return found


def _in_scope(each: PodSet, scope: Obj) -> bool:
    if scope["scopeName"] == "PriorityClass":
        name, listed = each.spec.get("priorityClassName"), scope.get("values") or ()
        tests = {"In": name in listed, "NotIn": name not in listed, "Exists": bool(name)}
        return tests.get(scope["operator"], not name)
    ends = "activeDeadlineSeconds" in each.spec
    asks = bool(each.usage.get("cpu") or each.usage.get("memory"))
    kinds = {"Terminating": ends, "NotTerminating": not ends, "BestEffort": not asks, "NotBestEffort": asks}
    return kinds.get(scope["scopeName"], False)


def learn(refusal: str, sets: Sequence[PodSet]) -> Needs:
    """What the refused pod asked for beyond the largest of ours that it can have been."""
    if not (said := _REFUSAL.search(refusal)):
        return {}
    asked = amounts(dict(each.partition("=")[::2] for each in said[2].split(",")))
    extra = {}
    for name, amount in asked.items():
        ours = (each.usage.get(name, Decimal()) for each in sets)
        extra[name] = quantity_text(amount - max((each for each in ours if each <= amount), default=amount))
    return {said[1]: extra}
