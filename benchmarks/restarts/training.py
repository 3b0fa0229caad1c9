"""One two-node training in a namespace of its own, and the faults that it can be given."""

import time
from pathlib import Path
from types import TracebackType
from typing import Self

from harness import IMAGE, Cluster, Namespace, eventually
from harness.kube import Object
from restarts.clusters import SCRIPT
from restarts.observer import Observer
from trainingrun.api.agent_plan import STORED_CHECKPOINT
from trainingrun.api.names import SYNC_CONTAINER
from trainingrun.expand.pod.launchers import PYTORCH_PORT

NODES = 2
# Longer than the grace period, which a recovery may have to wait out.
_PATIENCE_SECONDS = 420
_COMMAND = ["python", "-c", Path(__file__).with_name("trainer.py").read_text()]


class Training:
    def __init__(self, cluster: Cluster, steps: int, step_seconds: float, save_every: int) -> None:
        self.ns = Namespace(cluster, "recovery")
        for recorder in self.ns.recorders.values():
            recorder.stop()
        self.seen = Observer(self.ns)
        self._env = {
            "STEPS": steps,
            "STEP_SECONDS": step_seconds,
            "SAVE_EVERY": save_every,
            "SIGNALS": self.ns.signals,
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        if isinstance(error, Exception):
            error.add_note(self.ns.report())
        self.ns.close()
        self.ns.delete("pods", gracePeriodSeconds=1)
        eventually(lambda: not self.ns.list("pods"), "the pods to go", timeout=_PATIENCE_SECONDS)
        self.seen.close()

    def start(self, engine: str, *, storage: bool, tracked: bool = False) -> float:
        """Like each fault, returns when it began."""
        if storage:
            self.ns.use_storage()
        if not tracked:
            self.ns.set_defaults(tracking=None)
        spec = {"engine": engine, "nodes": NODES, "command": _COMMAND, "retry": {"maxFailures": 1}}
        began = time.time()
        self.ns.apply(spec | {"env": _variables(self._env)})
        return began

    def start_bare_job(self) -> float:
        """The least that Kubernetes needs to run the script: an Indexed Job, and a Service for its names."""
        wiring = {"MASTER_ADDR": "bare-0.bare", "MASTER_PORT": PYTORCH_PORT, "WORLD_SIZE": NODES}
        index = "metadata.annotations['batch.kubernetes.io/job-completion-index']"
        rank = {"name": "RANK", "valueFrom": {"fieldRef": {"fieldPath": index}}}
        env = [*_variables(self._env | wiring), rank]
        trainer = {"name": "trainer", "image": IMAGE, "command": _COMMAND, "env": env}
        pod = {"restartPolicy": "Never", "subdomain": "bare", "containers": [trainer]}
        service = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {"job-name": "bare"}}
        job = {"completionMode": "Indexed", "completions": NODES, "parallelism": NODES, "backoffLimit": 0}
        began = time.time()
        self.ns.create("services", "bare", spec=service)
        self.ns.create("jobs", "bare", spec=job | {"template": {"spec": pod}})
        return began

    def wait_for_a_step(self, attempt: int) -> None:
        def stepped() -> bool:
            pods = self.seen.pods_of(attempt)
            return len(pods) == NODES and all(self.seen.stages_of(pod, "stepped") for pod in pods)

        eventually(stepped, f"attempt {attempt} to train", timeout=_PATIENCE_SECONDS, interval=0.2)

    def wait_for_a_checkpoint(self, attempt: int) -> None:
        leader = self.seen.pods_of(attempt)[0]
        eventually(lambda: STORED_CHECKPOINT in self.ns.log(leader, SYNC_CONTAINER), "a checkpoint")

    def evict(self, attempt: int, rank: int = 1) -> float:
        began = time.time()
        self.ns.evict(self.seen.pods_of(attempt)[rank])
        return began

    def crash(self, attempt: int) -> float:
        self.ns.signal(f"crash-{attempt}")
        return time.time()

    def lose_node(self, attempt: int) -> float:
        """The worker falls silent, with no signal and no closed connection. Kubernetes would take minutes
        to give its node up, so this does at once what its pod collector does then."""
        pod = self.seen.pods_of(attempt)[1]
        name = pod["metadata"]["name"]
        if self.ns.cluster.has_kubelets:
            self._unplug(pod)
        cause = {
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "DeletionByPodGC",
            "message": "PodGC: node no longer exists",
        }
        began = time.time()
        self.ns.patch("pods", f"{name}/status", {"status": {"phase": "Failed", "conditions": [cause]}})
        self.ns.delete("pods", name, gracePeriodSeconds=0)
        return began

    def _unplug(self, pod: Object) -> None:
        cluster = self.ns.cluster
        container = pod["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")
        ctr = ["ctr", "-a", cluster.directory / pod["spec"]["nodeName"] / "containerd.sock", "-n", "k8s.io"]
        tasks = map(str.split, cluster.command(*ctr, "task", "list").stdout.splitlines())
        (pid,) = [task[1] for task in tasks if task[0] == container]
        in_pod = [SCRIPT, "exec", cluster.directory, "nsenter", "--target", pid, "--net"]
        cluster.command(*in_pod, "ip", "link", "set", "eth0", "down")


def _variables(values: dict[str, object]) -> list[Object]:
    return [{"name": name, "value": str(value)} for name, value in values.items()]
