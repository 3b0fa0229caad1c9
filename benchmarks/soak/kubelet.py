"""Plays the kubelet and the trainers, and keeps the record against which the operator is checked."""

import asyncio
import contextlib
import json
import os
import tempfile
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from harness.agent_pod import Pod as AgentPod
from rig.stage import KUBEFLOW, ended, pod_status, running, variables
from rig.trainer import SimulatedTrainer
from soak.lives import Life, duplicate_of, may_be_duplicate
from soak.queues import LIMITED, QUEUED
from trainingrun.api import names
from trainingrun.api.agent_plan import PLAN_VARIABLE, AgentPlan
from trainingrun.expand.indexed import INDEX_ANNOTATION
from trainingrun.sandbox.kube import MERGE, Object, SandboxApiError, SandboxKube, core

# What an attempt that will fail logs. It passes every gate, so a verdict that rests on it shows.
DECOY = 0.999
_AGENT_GRACE = 20
_EXITS = {"ok": (0, ""), "crash": (1, ""), "oom": (137, "OOMKilled")}


@dataclass
class AttemptRecord:
    """What really happened."""

    ending: str = ""
    accuracy: float = DECOY
    # How often each pod was started, and under which jobs.
    starts: Counter[str] = field(default_factory=Counter)
    jobs: set[tuple[str, str]] = field(default_factory=set)
    began: float = field(default_factory=time.monotonic)
    # When its last container stopped.
    stopped: float = 0.0
    running: int = 0
    run_id: str = ""
    # The MLflow runs of second pods that were removed.
    duplicate_runs: list[str] = field(default_factory=list)
    logged: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass
class Preemption:
    """A gang of two that trains until a queue stops it, except for the pod that `ended_first` names."""

    ended_first: str
    gang: AttemptRecord = field(default_factory=AttemptRecord)
    # Whether the preemptor has been submitted, and whether the gang has been stopped since.
    due: bool = False
    struck: bool = False

    @property
    def returns(self) -> bool:
        return self.ended_first != "leader"

    @property
    def ready(self) -> bool:
        running = 2 if self.ended_first == "neither" else 1
        return self.gang.logged.is_set() and self.gang.running == running


async def insist(kube: SandboxKube, method: str, path: str, body: Object | None = None) -> Object | None:
    """Through a restart of the API server. None if the object is gone, or was made by a try that got no answer."""
    while True:
        try:
            return await kube.call(method, path, body, MERGE if method == "PATCH" else "application/json")
        except SandboxApiError as error:
            # A server that is starting does not know the custom kinds yet, and words that differently.
            if error.code == 409 or (error.code == 404 and '" not found' in str(error)):
                return None
            if error.code in (400, 422):
                raise
        await asyncio.sleep(0.3)


class Kubelet:
    def __init__(
        self,
        kube: SandboxKube,
        trainer: SimulatedTrainer,
        tasks: asyncio.TaskGroup,
        folder: Path,
        keys: Object,
    ) -> None:
        self._kube, self._trainer, self._tasks, self._folder, self._keys = kube, trainer, tasks, folder, keys
        self._lives: dict[str, Life] = {}
        self._families: defaultdict[tuple[str, str, int], list[Life]] = defaultdict(list)
        # The runs whose leader is to get a duplicate.
        self.doubled: set[str] = set()
        # How many pods came for an index that had ended.
        self.repeats = 0
        # By the run's name. A gang that has to return is recorded only here, and its return as an attempt.
        self.preemptions: dict[str, Preemption] = {}
        # By the run's name, then by number.
        self.attempts: defaultdict[str, defaultdict[int, AttemptRecord]] = defaultdict(
            lambda: defaultdict(AttemptRecord)
        )

    @property
    def duplicates(self) -> int:
        return sum(life.is_second for life in self._lives.values())

    def pod_changed(self, pod: Object, gone: bool) -> None:
        uid = pod["metadata"]["uid"]
        if uid not in self._lives:
            life = self._lives[uid] = Life()
            attempt = self._attempt(pod)
            family = self._families[pod["metadata"]["ownerReferences"][0]["uid"], _replica(pod), id(attempt)]
            if may_be_duplicate(pod) and any(each.finished for each in family):
                self.repeats += 1
                self._tasks.create_task(self._keep_repeat(pod, life))
            else:
                # A pod that comes after the others were stopped is a second start.
                if may_be_duplicate(pod) and not (family and all(each.over.is_set() for each in family)):
                    life.family = family
                    family.append(life)
                self._tasks.create_task(self._keep(pod, attempt, life))
        if gone or "deletionTimestamp" in pod["metadata"]:
            self._lives[uid].stop.set()

    async def _keep(self, pod: Object, attempt: AttemptRecord, life: Life) -> None:
        if not life.stop.is_set() and not await self._made_again_too_late(pod, attempt):
            metadata = pod["metadata"]
            attempt.starts[_replica(pod)] += not life.is_second
            attempt.jobs |= {(owner["name"], owner["uid"]) for owner in metadata["ownerReferences"]}
            attempt.running += 1
            phase, states = await self._run(pod, attempt, life)
            attempt.running, attempt.stopped = attempt.running - 1, time.monotonic()
            await self._report(pod, pod_status(pod, phase, states))
        life.over.set()
        await life.stop.wait()
        if not self._preemption(pod, attempt):
            await self._let_kubeflow_notice(pod)
        await self._remove(pod)

    async def _keep_repeat(self, pod: Object, life: Life) -> None:
        """A Job controller whose cache of Jobs lags makes an index again that has ended. Its peers never come."""
        main = pod["spec"]["containers"][0]["name"]
        await self._report(
            pod, pod_status(pod, "Running", {main: running(), names.SYNC_CONTAINER: running()})
        )
        await life.stop.wait()
        await self._report(pod, pod_status(pod, "Failed", {main: ended(143)}))
        await self._remove(pod)

    async def _remove(self, pod: Object) -> None:
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}}
        await insist(self._kube, "DELETE", _path(pod), options)

    def _attempt(self, pod: Object) -> AttemptRecord:
        labels = pod["metadata"]["labels"]
        name, number = labels[names.LABEL_RUN], int(labels[names.LABEL_ATTEMPT])
        if (preemption := self.preemptions.get(name)) and not preemption.due:
            return (
                preemption.gang if preemption.returns else self.attempts[name].setdefault(1, preemption.gang)
            )
        return self.attempts[name][number]

    def _preemption(self, pod: Object, attempt: AttemptRecord) -> Preemption | None:
        """If the pod is of a gang that is to be preempted."""
        preemption = self.preemptions.get(pod["metadata"]["labels"][names.LABEL_RUN])
        return preemption if preemption and preemption.gang is attempt else None

    def _planned_ending(self, pod: Object, attempt: AttemptRecord, endings: list[str]) -> str:
        if (preemption := self._preemption(pod, attempt)) and preemption.returns:
            return "preempted"
        earlier = self.attempts[pod["metadata"]["labels"][names.LABEL_RUN]].values()
        return endings[min(sum(bool(each.ending) for each in earlier), len(endings) - 1)]

    async def _meet_peer(self, attempt: AttemptRecord, life: Life) -> bool:
        """A queue or a quota may start half a gang. As in real training, that waits and does nothing."""
        while attempt.running < 2 and not attempt.ending and not life.stop.is_set():
            await asyncio.sleep(0.1)
        return not life.stop.is_set() or bool(attempt.ending)

    async def _made_again_too_late(self, pod: Object, attempt: AttemptRecord) -> bool:
        """Kubeflow can be in the middle of a pass when its job is deleted. That pod must go, but is no start."""
        again, path = attempt.starts[_replica(pod)], _kubeflow_job(pod)
        return bool(again and path and await insist(self._kube, "GET", path) is None)

    async def _run(self, pod: Object, attempt: AttemptRecord, life: Life) -> tuple[str, Object]:
        env, main = variables(pod), pod["spec"]["containers"][0]["name"]
        parameters = json.loads(env["TRAININGRUN_PARAMETERS"])
        leads, alone = _role(pod, env)
        if agent := self._agent(pod):
            report = await asyncio.to_thread(agent.fetch, 10)
            if not report["ok"]:
                attempt.ending = "input"
                waiting = {
                    n: {"waiting": {"reason": "PodInitializing"}} for n in (main, names.SYNC_CONTAINER)
                }
                return "Failed", waiting | {names.FETCH_CONTAINER: ended(1, message=json.dumps(report))}
        await self._report(
            pod, pod_status(pod, "Running", {main: running(), names.SYNC_CONTAINER: running()})
        )
        counted = pod["metadata"]["namespace"] in (QUEUED, LIMITED)
        if counted and not alone and not await self._meet_peer(attempt, life):
            return "Failed", {main: ended(143)}
        endings = parameters["endings"].split(",")
        ending = attempt.ending = attempt.ending or self._planned_ending(pod, attempt, endings)
        if leads:
            attempt.accuracy = parameters["accuracy"] if ending == "ok" else DECOY
            run_id = await self._trainer.start_run(pod)
            if not life.is_second:
                await self._log_result(attempt, run_id)
                await self._double(pod)
            else:
                await self._trainer.log(run_id, accuracy=DECOY)
            attempt.logged.set()
        # Of two pods the worker is the one to fail, and the leader waits for it in vain.
        hangs = ending == "hang" or (ending != "ok" and leads and not alone)
        if preemption := self._preemption(pod, attempt):
            hangs, ending = preemption.ended_first != ("leader" if leads else "worker"), "ok"
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(life.stop.wait(), None if hangs else parameters["seconds"])
        await life.outlast_duplicates()
        if life.stop.is_set():
            if preemption:
                preemption.struck = preemption.due
            attempt.ending = attempt.ending if hangs or life.has_heir else "stopped early"
            if leads and life.is_second and life.has_heir and "MLFLOW_RUN_ID" not in env:
                attempt.duplicate_runs.append(run_id)
            return "Failed", {main: ended(143)}
        life.finished = True
        if leads and len(life.family) > 1:
            await self._log_result(attempt, run_id)
        if ending == "evict":
            condition = {"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}
            await self._report(pod, {"conditions": [condition]})
            await insist(self._kube, "DELETE", _path(pod))
            # A script that saves and leaves on SIGTERM, which Kubeflow takes for a success.
            return "Succeeded", {main: ended(0)}
        states = {main: ended(*_EXITS[ending])}
        if agent:
            script = f'echo {attempt.run_id} >"$OUT/model"'
            report = await asyncio.to_thread(lambda: agent.start(script, _AGENT_GRACE).finish())
            states[names.SYNC_CONTAINER] = ended(0 if report["ok"] else 1, message=json.dumps(report))
            attempt.ending = ending if report["ok"] else "upload"
        return "Succeeded" if ending == "ok" else "Failed", states

    async def _log_result(self, attempt: AttemptRecord, run_id: str) -> None:
        attempt.run_id = run_id
        await self._trainer.log(run_id, accuracy=attempt.accuracy)
        if attempt.ending == "ok":
            await self._trainer.log_model(run_id)

    async def _double(self, pod: Object) -> None:
        """The Job controller does this when it misses the answer to its request, which is too rare to wait for."""
        if pod["metadata"]["labels"][names.LABEL_RUN] in self.doubled:
            duplicate, path = duplicate_of(pod), core(pod["metadata"]["namespace"], "pods")
            await insist(self._kube, "POST", path, duplicate)
            if made := await insist(self._kube, "GET", f"{path}/{duplicate['metadata']['name']}"):
                self.pod_changed(made, False)

    def _agent(self, pod: Object) -> AgentPod | None:
        """The real agent, in threads of this process."""
        for container in pod["spec"].get("initContainers", ()):
            if container["name"] == names.SYNC_CONTAINER:
                plan = AgentPlan.load(
                    next(each["value"] for each in container["env"] if each["name"] == PLAN_VARIABLE)
                )
                os.environ.update(
                    {plan.storage.secret.prefix + key: value for key, value in self._keys.items()}
                )
                return AgentPod(plan, plan.leader, Path(tempfile.mkdtemp(dir=self._folder)))
        return None

    async def _report(self, pod: Object, status: Object) -> None:
        await insist(self._kube, "PATCH", f"{_path(pod)}/status", {"status": status})

    async def _let_kubeflow_notice(self, pod: Object) -> None:
        """Were the pod to go first, Kubeflow would make it again, through no fault of the operator."""
        while (path := _kubeflow_job(pod)) and (job := await insist(self._kube, "GET", path)):
            if job.get("status", {}).get("completionTime"):
                return
            await asyncio.sleep(0.5)


def _kubeflow_job(pod: Object) -> str | None:
    owner, namespace = pod["metadata"]["ownerReferences"][0], pod["metadata"]["namespace"]
    if owner["kind"] == "Job":
        return None
    return f"{KUBEFLOW}/namespaces/{namespace}/{owner['kind'].lower()}s/{owner['name']}"


def _path(pod: Object) -> str:
    return core(pod["metadata"]["namespace"], "pods", pod["metadata"]["name"])


def _replica(pod: Object) -> str:
    metadata = pod["metadata"]
    index = metadata.get("annotations", {}).get(INDEX_ANNOTATION)
    return metadata["name"] if index is None else f"{metadata['ownerReferences'][0]['name']}-{index}"


def _role(pod: Object, env: dict[str, str]) -> tuple[bool, bool]:
    """Whether the pod leads, and whether it is the only one."""
    role = pod["metadata"]["labels"][names.LABEL_ROLE]
    # Like PyTorch pods share one Indexed Job, in which all are called workers.
    all_alike = pod["metadata"]["ownerReferences"][0]["kind"] == "Job" and "TF_CONFIG" not in env
    leads = (role != "worker" or all_alike) and _replica(pod).endswith("-0")
    return leads, env.get("WORLD_SIZE", "1") == "1" and "TF_CONFIG" not in env
