"""One soak: submit the runs amid the faults, wait for rest, and gather the evidence."""

import asyncio
import contextlib
import json
import random
import ssl
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial

from harness.s3 import BUCKET, S3
from rig.servers import Servers
from rig.stage import KUBEFLOW, RUNS, manifest, run_path, schedule_path
from rig.store import Etcd
from rig.trainer import SimulatedTrainer
from soak import queues
from soak.checks import violations
from soak.evidence import Evidence, status_of
from soak.faults import FaultInjector, Replicas
from soak.gateway import FaultyProxy
from soak.kubelet import Kubelet, Preemption, insist
from soak.schedules import Timetable, minutely, overdue
from soak.workload import NAMESPACES, S3_SECRET, Submission, workload
from trainingrun.api import names
from trainingrun.sandbox.credentials import write_kubeconfig
from trainingrun.sandbox.kube import Object, core
from trainingrun.sandbox.seed import OPERATOR_ACCOUNT, OPERATOR_NAMESPACE
from trainingrun.sandbox.standin.kueue.kinds import WORKLOAD

# Shorter than the defaults, so that more recoveries fit into a soak.
_TIMINGS = {"BACKOFF": "1s", "POLL_INTERVAL": "3s", "WATCH_TIMEOUT": "3s", "LEASE_DURATION": "6s"}
_REST_PATIENCE = 480
_SILENCE = 3
# Twice the longest that the operator waits before it tries anything again.
_LONGEST_PAUSE = 60
_TRAINER = "/apis/trainer.kubeflow.org/v1alpha1"
_JOBS = (
    f"{KUBEFLOW}/pytorchjobs",
    f"{KUBEFLOW}/tfjobs",
    f"{_TRAINER}/trainjobs",
    "/apis/jobset.x-k8s.io/v1alpha2/jobsets",
    "/apis/batch/v1/jobs",
)


@dataclass(frozen=True)
class Size:
    runs: int
    # For how long runs arrive and faults strike, and how often each kind of fault does.
    seconds: float
    rounds: int
    # How many of the clock's minutes the schedules fire at.
    minutes: int


@dataclass(frozen=True)
class SoakResult:
    violations: dict[str, list[str]]
    faults: dict[str, int]
    runs: int
    attempts: int
    firings: int
    promotions: int
    seconds_to_rest: float


class Soak:
    kubelet: Kubelet

    def __init__(self, servers: Servers, s3: S3, seed: int, size: Size) -> None:
        self._servers, self._s3, self._seed, self._size = servers, s3, seed, size
        self._kube, self._trainer = servers.kube, SimulatedTrainer(servers.http, servers.mlflow)
        self._submitted: list[Submission] = []
        self._timetables: list[Timetable] = []
        self._seen: dict[str, Object] = {}
        self._endings: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)
        self._last_change = time.monotonic()

    async def run(self, tasks: asyncio.TaskGroup) -> SoakResult:
        gateways = await self._set_up()
        servers = self._servers
        kubeconfig = servers.layout.root / "gateway.kubeconfig"
        write_kubeconfig(kubeconfig, servers.layout, gateways["API"].url, OPERATOR_ACCOUNT, servers.token)
        settings = _TIMINGS | {
            "LEASE": f"{OPERATOR_NAMESPACE}/trainingrun",
            "DEFAULTS": json.dumps({"tracking": {"uri": gateways["MLflow"].url}}),
        }
        replicas = Replicas(servers, partial(servers.operator, kubeconfig=kubeconfig, **settings))
        self.kubelet = Kubelet(self._kube, self._trainer, tasks, servers.layout.data, self._s3.keys)
        tasks.create_task(replicas.keep_up())
        tasks.create_task(self._kube.watch("/api/v1/pods", self.kubelet.pod_changed))
        tasks.create_task(self._kube.watch(f"{RUNS}/{names.PLURAL}", self._run_changed))
        await replicas.leader()

        storage = {
            "uri": f"s3://{BUCKET}/{self._seed}",
            "endpoint": gateways["S3"].url,
            "secretName": S3_SECRET,
        }
        self._submitted = workload(self._size.runs, random.Random(self._seed), storage)
        on_jobs = (each for each in self._submitted if each.spec["engine"] != "TrainingOperator")
        self.kubelet.doubled = {
            each.name for each in on_jobs if each.kind == "registered" and each.namespace != queues.LIMITED
        }
        for each in self._submitted:
            if each.preemptor:
                await queues.add_queue(self._kube, each.name, gpus=2)
                self.kubelet.preemptions[each.name] = Preemption(each.spec["parameters"]["endedFirst"])
        for index, each in enumerate(self._submitted):
            tasks.create_task(self._play_user(each, index * self._size.seconds / len(self._submitted)))
        await self._add_schedules(tasks)
        injector = FaultInjector(servers, replicas, gateways, self._seed)
        await injector.strike(self._size.seconds, self._size.rounds)
        calm = time.monotonic()
        found = await self._come_to_rest(calm + _REST_PATIENCE)
        attempts = sum(map(len, self.kubelet.attempts.values()))
        preempted = sum(each.struck for each in self.kubelet.preemptions.values())
        faults = injector.tally | {
            "pods made twice": self.kubelet.duplicates,
            "ended pods made again": self.kubelet.repeats,
            "preemptions": preempted,
        }
        runs = self._seen.values()
        firings = sum(names.LABEL_SCHEDULE in run["metadata"].get("labels", {}) for run in runs)
        promotions = sum("previousVersion" in status_of(run).get("model", {}) for run in runs)
        return SoakResult(found, faults, len(runs), attempts, firings, promotions, time.monotonic() - calm)

    async def _add_schedules(self, tasks: asyncio.TaskGroup) -> None:
        chance, size = random.Random(f"{self._seed} schedules"), self._size
        for index in range(size.runs // 40):
            self._timetables.append(each := minutely(index, size.minutes, chance))
            await self._kube.call(
                "POST", schedule_path(each.manifest["metadata"]["namespace"]), each.manifest
            )
        count = size.runs // 8
        for index in range(count):
            self._timetables.append(each := overdue(index, chance))
            tasks.create_task(self._turn_up(each, index * size.seconds / count))

    async def _turn_up(self, each: Timetable, delay: float) -> None:
        await asyncio.sleep(delay)
        await Etcd(self._servers).put([each.manifest])

    async def _set_up(self) -> dict[str, FaultyProxy]:
        servers = self._servers
        manager = servers.programs.controller_manager()
        command = [word for word in manager.command if not word.startswith("--controllers")]
        servers.spawn(
            replace(manager, command=[*command, "--controllers=job,garbagecollector,resourcequota"])
        )
        servers.spawn(servers.programs.stand_in())
        for namespace in (*NAMESPACES, queues.QUEUED, queues.LIMITED):
            await servers.namespace(namespace)
            secret = {"metadata": {"name": S3_SECRET}, "stringData": self._s3.keys}
            await self._kube.call("POST", core(namespace, "secrets"), secret)
        await queues.set_up(self._kube)
        tls = ssl.create_default_context(cafile=servers.layout.authority)
        return {
            name: await servers.exits.enter_async_context(
                FaultyProxy(upstream, random.Random(f"{self._seed} {name}")).serving(tls)
            )
            for name, upstream in (
                ("API", servers.api),
                ("MLflow", servers.mlflow),
                ("S3", self._s3.endpoint),
            )
        }

    def _run_changed(self, run: Object, gone: bool) -> None:
        name, status = run["metadata"]["name"], run.get("status", {})
        self._seen[run["metadata"]["uid"]], self._last_change = run, time.monotonic()
        if status.get("phase") in ("Succeeded", "Failed") or name in self._endings:
            self._endings[name].add((status["phase"], status["reason"]))

    async def _play_user(self, each: Submission, delay: float) -> None:
        await asyncio.sleep(delay)
        await insist(self._kube, "POST", run_path(each.namespace), manifest(each.name, each.spec))
        if each.kind in ("cancelled", "deleted"):
            await self._stop_once_it_trains(each)
        elif each.preemptor:
            await self._preempt(each, each.preemptor)

    async def _stop_once_it_trains(self, each: Submission) -> None:
        await _until(lambda: any(one.logged.is_set() for one in self.kubelet.attempts[each.name].values()))
        change = ("DELETE", None) if each.kind == "deleted" else ("PATCH", {"spec": {"cancel": True}})
        await insist(self._kube, change[0], run_path(each.namespace, each.name), change[1])

    async def _preempt(self, victim: Submission, preemptor: Submission) -> None:
        preemption = self.kubelet.preemptions[victim.name]
        await _until(lambda: preemption.ready)
        preemption.due = True
        self._submitted.append(preemptor)
        await self._play_user(preemptor, 0)
        if not preemption.returns:
            # The operator gets time to take the finished run out of the queue, and then there is room again.
            await _until(lambda: victim.name in self._endings)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._left_the_queue(victim), _LONGEST_PAUSE / 2)
            await self._stop_once_it_trains(preemptor)

    async def _left_the_queue(self, run: Submission) -> None:
        while any(
            queues.claim_on_quota(each) and f"-{run.name}-" in each["metadata"]["name"]
            for each in await self._listed(WORKLOAD.path(run.namespace))
        ):
            await asyncio.sleep(1)

    async def _listed(self, *paths: str) -> list[Object]:
        pages = [await insist(self._kube, "GET", path) for path in paths]
        return [
            {"kind": page["kind"].removesuffix("List")} | item for page in pages for item in page["items"]
        ]

    async def _come_to_rest(self, deadline: float) -> dict[str, list[str]]:
        """Judged only once no run has been written for a while, so a run that never stops changing fails."""
        last = max(datetime.fromisoformat(each.times[-1]) for each in self._timetables)
        due = time.monotonic() + (last - datetime.now(UTC)).total_seconds()
        while time.monotonic() < min(deadline, max(due, self._last_change) + _LONGEST_PAUSE):
            await asyncio.sleep(1)
            if time.monotonic() - self._last_change > _SILENCE:
                if not any((found := violations(await self._evidence())).values()):
                    return found
                await asyncio.sleep(2)
        found = violations(await self._evidence())
        if time.monotonic() - self._last_change < _SILENCE:
            found["All at rest"].append("runs are still being written")
        return found

    async def _evidence(self) -> Evidence:
        listed = self._listed
        runs = {run["metadata"]["name"]: run for run in await listed(f"{RUNS}/{names.PLURAL}")}
        versions = await self._trainer.call("model-versions/search", "GET", max_results=1000)
        models = await self._trainer.call("registered-models/search", "GET", max_results=1000)
        return Evidence(
            submitted=self._submitted,
            attempts=self.kubelet.attempts,
            preemptions=self.kubelet.preemptions,
            endings=self._endings,
            runs=runs,
            jobs=await listed(*_JOBS),
            pods=await listed("/api/v1/pods"),
            workloads=await listed(WORKLOAD.path()),
            quotas=await listed("/api/v1/resourcequotas"),
            accessories=await listed(
                f"{_TRAINER}/trainingruntimes", "/api/v1/services", "/api/v1/configmaps"
            ),
            mlflow_runs=await self._trainer.search(),
            versions=versions.get("model_versions", []),
            aliases={model["name"]: model.get("aliases") for model in models.get("registered_models", [])},
            outputs={name: self._output(run) for name, run in runs.items() if "storage" in run["spec"]},
            timetables=self._timetables,
            schedules={
                each["metadata"]["name"]: each for each in await listed(f"{RUNS}/{names.SCHEDULE_PLURAL}")
            },
            seen=self._seen,
        )

    def _output(self, run: Object) -> str | None:
        prefix = run.get("status", {}).get("output", {}).get("uri", "").removeprefix(f"s3://{BUCKET}/")
        model = self._s3.get(f"{prefix}run.json") and self._s3.get(f"{prefix}output/model")
        return model.decode().strip() if model else None


async def _until(holds: Callable[[], bool]) -> None:
    while not holds():
        await asyncio.sleep(0.3)
