"""A run's pods as users see them, and the choice of one by rank."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from trainingrun.api import names
from trainingrun.api.agent_plan import replica_name
from trainingrun.api.base import Obj
from trainingrun.client.cluster import Connection
from trainingrun.client.errors import Forbidden
from trainingrun.client.runs import RunView
from trainingrun.engines import registry
from trainingrun.errors import TrainingRunError
from trainingrun.expand.attempt import WORK_DIR
from trainingrun.expand.pod.environment import INDEX

PodHealth = Literal["waiting", "running", "succeeded", "failed"]
_HEALTH: dict[str, PodHealth] = {"Running": "running", "Failed": "failed"}
# So that a selector stays within what proxies allow of a URL.
_UIDS_AT_ONCE = 100


class PodState(NamedTuple):
    """Like the STATUS column of `kubectl get pods`."""

    text: str | None
    health: PodHealth


@dataclass(frozen=True)
class PodView:
    body: Obj
    # Its step or trial, if it was read through the parent.
    part: str = ""

    @property
    def name(self) -> str:
        return str(self.body["metadata"]["name"])

    @property
    def attempt(self) -> int:
        text = self.body["metadata"]["labels"].get(names.LABEL_ATTEMPT, "")
        return int(text) if text.isdecimal() else 0

    @property
    def replica(self) -> str:
        """Such as master-0, as in the MLflow tag."""
        metadata = self.body["metadata"]
        fixed = (each.get("value") for each in self.trainer.get("env", []) if each["name"] == INDEX)
        index = next(fixed, None) or registry.pod_index(metadata) or "0"
        return f"{metadata['labels'].get(names.LABEL_ROLE, 'pod')}-{index}"

    @property
    def trainer(self) -> Obj:
        containers = self.body["spec"]["containers"]
        ours = (each for each in containers if each["name"] in registry.trainer_containers())
        return dict(next(ours, containers[0]))

    @property
    def containers(self) -> list[Obj]:
        """Their statuses, in starting order."""
        status = self.body.get("status", {})
        return [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]

    @property
    def state(self) -> PodState:
        status = self.body.get("status", {})
        if "deletionTimestamp" in self.body["metadata"]:
            return PodState("Terminating", "waiting")
        if status.get("reason"):
            return PodState(status["reason"], "failed")
        if status.get("phase") == "Succeeded":
            return PodState("Completed", "succeeded")
        for each in sorted(self.containers, key=lambda each: each["name"] != self.trainer["name"]):
            where = "" if each["name"] == self.trainer["name"] else f" in {each['name']}"
            ended, waiting = (
                each.get("state", {}).get("terminated", {}),
                each.get("state", {}).get("waiting", {}),
            )
            if ended.get("exitCode"):
                return PodState(f"{ended.get('reason', 'Error')} (exit {ended['exitCode']}){where}", "failed")
            if waiting.get("reason") not in (None, "PodInitializing"):
                return PodState(f"{waiting['reason']}{where}", "waiting")
        if status.get("phase") == "Pending" and self.containers:
            return PodState("Initializing", "waiting")
        return PodState(status.get("phase"), _HEALTH.get(status.get("phase"), "waiting"))


def get_pods(cluster: Connection, run: RunView) -> list[PodView]:
    """By step or trial, then attempt, then leader first. Somebody who may read runs but not pods gets Forbidden."""
    owners = {child.uid: child.part for child in run.children} or {run.uid: ""}
    uids, places = list(owners), {part: place for place, part in enumerate(owners.values())}
    pods = [
        PodView(body, owners[body["metadata"]["labels"][names.LABEL_UID]])
        for start in range(0, len(uids), _UIDS_AT_ONCE)
        for body in cluster.items(
            cluster.core("pods"),
            labelSelector=f"{names.LABEL_UID} in ({','.join(uids[start : start + _UIDS_AT_ONCE])})",
        )
        if body["metadata"]["labels"].get(names.LABEL_ROLE) != names.PLACEHOLDER
    ]

    def order(pod: PodView) -> tuple[int, int, bool, str, str]:
        role, _, index = pod.replica.rpartition("-")
        return places[pod.part], pod.attempt, role not in ("master", "chief"), role, index.zfill(6)

    return sorted(pods, key=order)


def visible_pods(cluster: Connection, run: RunView) -> list[PodView]:
    try:
        return get_pods(cluster, run)
    except Forbidden:
        return []


def has_rank(run: RunView, replica: str, wanted: str) -> bool:
    """`wanted` is a replica such as worker-1, a role, or the number of a PyTorch rank that the pod holds."""
    if not (wanted.isascii() and wanted.isdecimal()):
        return wanted in (replica, replica.rpartition("-")[0])
    if run.spec.get("framework", "PyTorch") != "PyTorch":
        return False
    node = int(wanted) // run.spec.get("processesPerNode", 1)
    led_by_worker = run.status.current is not None and run.status.current.leader == "worker-0"
    return replica == (f"worker-{node}" if led_by_worker else replica_name(f"rank-{node}"))


def choose_pod(run: RunView, pods: list[PodView], rank: str | None) -> PodView:
    if remote := run.status.remote:
        raise TrainingRunError(
            f"the pods of {run.name} are on cluster {remote.cluster}. With your context and namespace there: "
            f"trainingrun exec {remote.name} --context CONTEXT -n NAMESPACE"
        )
    running = [pod for pod in pods if _is_running(pod)]
    if not running:
        raise TrainingRunError(f"{run.name} has no running trainer. {run.explanation}")
    owners = {child.part: child for child in run.children}
    if len(parts := list(dict.fromkeys(pod.part for pod in running))) > 1:
        raise TrainingRunError(
            f"several runs are training. Name one of: {', '.join(owners[p].name for p in parts[:10])}"
        )
    owner = owners.get(parts[0], run)
    if chosen := [pod for pod in running if rank is None or has_rank(owner, pod.replica, rank)]:
        return chosen[0]
    raise TrainingRunError(
        f"rank {rank} is not running. These are: {', '.join(pod.replica for pod in running[:20])}"
    )


def _is_running(pod: PodView) -> bool:
    return any(each["name"] == pod.trainer["name"] and "running" in each["state"] for each in pod.containers)


def requirements_prefix(pod: PodView) -> list[str]:
    """The words by which the trainer finds `code.requirements`, so that the command finds them too."""
    command, folder = pod.trainer.get("command", []), f"{WORK_DIR}/requirements"
    at = command.index(folder) if folder in command else 0
    return list(command[at - 3 : at + 1]) if at >= 3 and command[at - 2] == "-c" else []


def without_successes(run: RunView, pods: list[PodView]) -> list[PodView]:
    """The pods of steps and trials that succeeded would crowd out those that matter."""
    done = {child.part for child in run.children if child.status.phase == "Succeeded"}
    return [pod for pod in pods if pod.part not in done]
