"""Whether Kueue would admit a run's job: that it manages the job's kind, and that the queue exists and is active."""

from contextlib import suppress

from trainingrun.api.base import Obj
from trainingrun.api.spec import Framework
from trainingrun.client.checks.projects import Projects
from trainingrun.client.checks.result import CheckResult
from trainingrun.client.cluster import Connection, segment
from trainingrun.client.errors import ClusterError, Forbidden
from trainingrun.client.installation import readable
from trainingrun.engines import queue_probe, registry
from trainingrun.engines.protocol import Engine
from trainingrun.engines.versions import KUEUE
from trainingrun.expand.gpus import BUILT_IN
from trainingrun.expand.pod.placement import KAI, VOLCANO
from trainingrun.manifest import load

# Kueue puts the jobs that name no queue into the one of this name.
_DEFAULT_QUEUE = "default"


class _CannotTell(Exception):
    pass


class Queues:
    def __init__(self, cluster: Connection, projects: Projects, settings: Obj, gpu_class: str | None) -> None:
        """`gpu_class` is the cluster's default one, if that is known."""
        self._cluster, self._projects = cluster, projects
        self._framework: Framework = settings.get("framework", "PyTorch")
        placement = settings.get("placement", {})
        dialect = BUILT_IN.get(settings["gpu"].get("class", gpu_class)) if "gpu" in settings else None
        self._unknown_gpus = "gpu" in settings and not dialect
        scheduler = placement.get("schedulerName") or (dialect and dialect.scheduler_name)
        self._elsewhere = scheduler in (VOLCANO, KAI) or bool(settings.get("clusterName"))
        self._name: str | None = placement.get("queueName")

    def local_queue(self) -> CheckResult | None:
        if self._elsewhere:
            return None
        if not self._projects.served_version(KUEUE):
            return self._no_kueue() if self._name else None
        if not self._name:
            queue = readable(self._cluster, f"{self._path('localqueues')}/{_DEFAULT_QUEUE}")
            return _judge(queue, ", which takes the jobs that name no queue,") if queue else None
        if queue := self._cluster.find(f"{self._path('localqueues')}/{segment(self._name)}"):
            return _judge(queue)
        listed = readable(self._cluster, self._path("localqueues")) or {"items": []}
        others = ", ".join(each["metadata"]["name"] for each in listed["items"])
        advice = f"Create it, or set placement.queueName to one of: {others}" if others else "Create it"
        return CheckResult("fail", f"the LocalQueue {self._name} is not in this namespace. {advice}")

    def management(self, engine: Engine) -> CheckResult | None:
        if self._elsewhere or not self._projects.served_version(KUEUE):
            return None
        kind = engine.kinds[self._framework]
        try:
            managed, evidence = self._dry_run(engine)
        except _CannotTell as obstacle:
            if (configured := self._configured()) is not None:
                managed, evidence = queue_probe.integration(kind) in configured, "by its configuration"
            elif self._has_workload(kind.name):
                managed, evidence = True, "one here has a Workload"
            else:
                detail = f"cannot tell whether Kueue manages {kind.name}s: its configuration is out of sight"
                return CheckResult("unknown", f"{detail}, and {obstacle}")
        if managed:
            return CheckResult("ok", f"Kueue manages {kind.name}s ({evidence})")
        advice = f"Add {queue_probe.integration(kind)} to integrations.frameworks in its configuration"
        return CheckResult(
            "fail" if self._name else "warn",
            f"Kueue does not manage {kind.name}s ({evidence}), so a run with a queue would wait for ever. "
            f"{advice}{registry.alternative(engine)}",
        )

    def _no_kueue(self) -> CheckResult:
        detail = (
            f"placement.queueName is {self._name}, but Kueue is not installed, so the run would wait for ever"
        )
        if self._unknown_gpus:
            return CheckResult(
                "warn", f"{detail}, unless the cluster's GPU class has a scheduler with queues"
            )
        return CheckResult("fail", f"{detail}. Install Kueue, or remove that field")

    def _path(self, plural: str) -> str:
        version = self._projects.served_version(KUEUE)
        return f"/apis/{KUEUE.group}/{version}/namespaces/{segment(self._cluster.namespace)}/{plural}"

    def _dry_run(self, engine: Engine) -> tuple[bool, str]:
        if self._is_suspended(engine):
            return True, "it suspended one in a dry run"
        # That proves something only if the webhook acts here at all.
        plain = next(each for each in registry.ENGINES if each.built_in)
        if engine is plain or not self._is_suspended(plain):
            raise _CannotTell(
                "its webhook suspends no job of this namespace, which may be outside its managedJobsNamespaceSelector"
            )
        return False, "it let one through in a dry run"

    def _is_suspended(self, engine: Engine) -> bool:
        kind, namespace, shared = engine.kinds[self._framework], self._cluster.namespace, None
        if needed := queue_probe.SHARED_PREREQUISITES.get(kind.name):
            listed = readable(self._cluster, f"/apis/{needed.api_version}/{needed.plural}", limit=1)
            if not listed or not listed["items"]:
                raise _CannotTell(f"a dry run needs a {needed.name} that you can see")
            shared = listed["items"][0]["metadata"]["name"]
        job = queue_probe.job(engine, self._framework, namespace, self._name or _DEFAULT_QUEUE, shared)
        path = f"/apis/{kind.api_version}/namespaces/{segment(namespace)}/{kind.plural}"
        try:
            return engine.read_job(self._cluster.send("POST", path, job, dryRun="All")).suspended
        except ClusterError as error:
            if error.transient:
                raise ClusterError(error.code, f"no {kind.name} can be created: {error}") from error
            if isinstance(error, Forbidden) and "cannot create resource" in str(error):
                raise _CannotTell(f"you may not create a {kind.name}, even in a dry run") from error
            raise _CannotTell(f"a dry run was refused ({error})") from error

    def _configured(self) -> list[str] | None:
        """The integrations in the ConfigMap that Kueue's Deployment mounts."""
        if not (controller := self._projects.controller(KUEUE)):
            return None
        home = self._cluster.within(controller.deployment["metadata"]["namespace"])
        for volume in controller.deployment["spec"]["template"]["spec"].get("volumes", []):
            name = volume.get("configMap", {}).get("name")
            config = name and readable(home, home.core("configmaps", name))
            for text in (config or {}).get("data", {}).values():
                with suppress(ValueError, LookupError, TypeError):
                    return list(load.setting(text)["integrations"]["frameworks"])
        return None

    def _has_workload(self, kind: str) -> bool:
        listed = readable(self._cluster, self._path("workloads"), limit=100) or {"items": []}
        owners = (owner for each in listed["items"] for owner in each["metadata"].get("ownerReferences", []))
        return any(owner["kind"] == kind for owner in owners)


def _judge(queue: Obj, role: str = "") -> CheckResult:
    subject, status = f"the LocalQueue {queue['metadata']['name']}{role}", queue.get("status", {})
    active = next((each for each in status.get("conditions", []) if each["type"] == "Active"), None)
    if not active:
        return CheckResult("warn", f"{subject} has had no answer from Kueue. Check that its controller runs")
    parent = queue["spec"].get("clusterQueue")
    if active["status"] != "True":
        look = f"See its stopPolicy, and: kubectl describe clusterqueue {parent}"
        return CheckResult(
            "fail", f"{subject} is not active: {active.get('message', '').rstrip('.')}. {look}"
        )
    counts = f"{status.get('admittedWorkloads', 0)} admitted, {status.get('pendingWorkloads', 0)} waiting"
    return CheckResult("ok", f"{subject} is active, in the ClusterQueue {parent}: {counts}")
