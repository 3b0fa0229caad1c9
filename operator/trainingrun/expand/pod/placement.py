"""Where and when pods run: GPUs, affinity, schedulers and queues."""

import contextlib
import copy
from collections.abc import Sequence

from trainingrun.api import names
from trainingrun.api.base import Obj
from trainingrun.api.errors import Path, refuse
from trainingrun.api.pods import Spread
from trainingrun.expand.attempt import Attempt, Replica, replicas
from trainingrun.expand.gpus import GpuRequest

VOLCANO = "volcano"
KAI = "kai-scheduler"
VOLCANO_QUEUE = "scheduling.volcano.sh/queue-name"


def gpu_request(attempt: Attempt, replica: Replica) -> GpuRequest | None:
    own = replica.position is not None and attempt.spec.roles[replica.position].gpu
    path: Path = ("roles", replica.position or 0, "gpu") if own else ("gpu",)
    return attempt.config.gpu_classes.request(replica.gpu, path)


def scheduler(attempt: Attempt) -> str | None:
    """One for all roles, or a gang scheduler would see only part of the gang."""
    chosen = attempt.spec.placement.scheduler_name
    for replica in replicas(attempt.spec):
        if (request := gpu_request(attempt, replica)) and (needed := request.dialect.scheduler_name):
            if chosen not in (None, needed):
                raise refuse(
                    ("placement", "schedulerName"),
                    f"GPU class {request.name} needs the scheduler {needed}, not {chosen}; change one of them",
                )
            chosen = needed
    return chosen


def kueue_queue(attempt: Attempt) -> str | None:
    return None if scheduler(attempt) in (VOLCANO, KAI) else attempt.spec.placement.queue_name


def place(template: Obj, attempt: Attempt, replica: Replica) -> None:
    placement, metadata, pod = attempt.spec.placement, template["metadata"], template["spec"]
    chosen = scheduler(attempt)
    pod |= {
        "nodeSelector": dict(placement.node_selector),
        "tolerations": list(placement.tolerations),
        "affinity": copy.deepcopy(placement.affinity or {}),
        "schedulerName": chosen,
        "priorityClassName": placement.priority_class_name,
    }
    if placement.queue_name and chosen == KAI:
        metadata["labels"]["kai.scheduler/queue"] = placement.queue_name
    if placement.queue_name and chosen == VOLCANO:
        metadata["annotations"][VOLCANO_QUEUE] = placement.queue_name
    if colocate := placement.colocate:
        group = {names.LABEL_COLOCATE: colocate.group or attempt.uid}
        metadata["labels"] |= group
        _add_term(pod["affinity"], "podAffinity", colocate, group)
    if placement.spread:
        _add_term(pod["affinity"], "podAntiAffinity", placement.spread, {names.LABEL_UID: attempt.uid})
    if request := gpu_request(attempt, replica):
        _add_gpu(template, request)


def _add_term(affinity: Obj, kind: str, rule: Spread, labels: dict[str, str]) -> None:
    term: Obj = {"labelSelector": {"matchLabels": labels}, "topologyKey": rule.topology_key}
    if rule.mode == "Preferred":
        term = {"weight": 100, "podAffinityTerm": term}
    key = f"{rule.mode.lower()}DuringSchedulingIgnoredDuringExecution"
    terms = affinity.setdefault(kind, {})
    if not isinstance(terms, dict) or not isinstance(terms.setdefault(key, []), list):
        raise refuse(("placement", "affinity", kind), f"must be a map in which {key} is a list, as in a pod")
    terms[key].append(term)


def avoid_nodes(pod: Obj, nodes: Sequence[str]) -> None:
    """Terms are alternatives, so each of the user's gets the condition."""
    if not nodes:
        return
    # A field's requirement takes one value.
    fields = [{"key": "metadata.name", "operator": "NotIn", "values": [node]} for node in nodes]
    key = "requiredDuringSchedulingIgnoredDuringExecution"
    pod["affinity"] = affinity = copy.deepcopy(pod.get("affinity") or {})
    with contextlib.suppress(AttributeError, TypeError):  # the API server says what is wrong with its shape
        required = affinity.setdefault("nodeAffinity", {}).setdefault(key, {})
        for term in required.setdefault("nodeSelectorTerms", [{}]):
            term["matchFields"] = [*term.get("matchFields", ()), *fields]


def _add_gpu(template: Obj, request: GpuRequest) -> None:
    pod, dialect = template["spec"], request.dialect
    resources = pod["containers"][0].setdefault("resources", {})
    for name, amount in request.limits.items():
        for side in ("limits", "requests"):
            if resources.get(side, {}).get(name, str(amount)) != str(amount):
                raise refuse(
                    ("resources", side, name), "disagrees with gpu, which already asks for it; remove one"
                )
        resources.setdefault("limits", {})[name] = amount
    if request.claims:
        pod["resourceClaims"] = request.claims
        resources["claims"] = [{"name": claim["name"]} for claim in request.claims]
    template["metadata"]["annotations"] |= request.annotations | {names.ANNOTATION_GPUS: str(request.count)}
    pod["nodeSelector"] = dialect.node_selector | pod["nodeSelector"]
    pod["runtimeClassName"] = dialect.runtime_class_name
    if dialect.tolerate and all(each.get("key") != dialect.tolerate for each in pod["tolerations"]):
        pod["tolerations"].append({"key": dialect.tolerate, "operator": "Exists", "effect": "NoSchedule"})
