"""One reconcile of one run: observe, decide, store the status, then act."""

import logging
from collections import Counter
from dataclasses import dataclass, field
from functools import partial

from trainingrun.api import names
from trainingrun.api.base import Obj
from trainingrun.api.status import ENDED, Status
from trainingrun.controller.async_tasks import AsyncTasks
from trainingrun.controller.clock import Clock, system_clock
from trainingrun.controller.kube import JOBS, PODS, RUNS, ApiError, Kube, items
from trainingrun.controller.object_cache import Key, key_of
from trainingrun.controller.runs.cache import Cache
from trainingrun.controller.runs.executor import Executor
from trainingrun.controller.runs.leftovers import Leftovers
from trainingrun.controller.runs.mlflow import MlflowAdapter
from trainingrun.controller.runs.quotas import Quotas
from trainingrun.controller.runs.usage import UsageMeter
from trainingrun.controller.runs.workloads import Workloads
from trainingrun.controller.status_writer import StatusWriter
from trainingrun.lifecycle.backup import receipt
from trainingrun.lifecycle.decide import decide
from trainingrun.lifecycle.observed import workload
from trainingrun.lifecycle.observed.run import Run, UnreadableStatus
from trainingrun.lifecycle.observed.state import LifecycleSettings, ObservedState
from trainingrun.lifecycle.plan import Plan, WriteReceipt

log = logging.getLogger(__name__)


@dataclass
class Reconciler:
    kube: Kube
    cache: Cache
    settings: LifecycleSettings
    executor: Executor
    mlflow: MlflowAdapter
    tasks: AsyncTasks
    clock: Clock = system_clock
    # For the metrics endpoint.
    phases: dict[Key, tuple[str, str]] = field(default_factory=dict)
    # From 0, because Prometheus sees no increase in a series' first sample.
    endings: Counter[str] = field(default_factory=lambda: Counter(dict.fromkeys(ENDED, 0)))
    # Notifications, by their receiver and their final state.
    deliveries: Counter[tuple[str, str]] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self._status = StatusWriter(self.kube, RUNS, self.cache.runs)
        self.leftovers = Leftovers(self.executor)
        self.usage = UsageMeter(self.clock)
        self.workloads, self.quotas = Workloads(self.cache), Quotas(self.cache.wake)
        self.cache.runs.listeners.append(self.quotas.note_run)

    async def reconcile(self, key: Key) -> float | None:
        try:
            decided = self._decide(key, fresh=False)
            if decided and decided[2].needs_live_read:
                await self._live_read(key, decided[1])
                decided = self._decide(key, fresh=True)
        except UnreadableStatus as field_name:
            log.error("Run %s/%s is left alone, because its %s cannot be read", *key, field_name)
            return None
        if decided is None:
            await self._forget(key)
            await self.leftovers.remove(key, None)
            return None
        body, run, plan = decided
        if plan.status != run.status:
            with self.quotas.storing(key, run.name, None if plan.status.remote else plan.status.quota):
                if not await self._status.write(body, plan.status.to_json()):
                    return 0.0
        for event in plan.events:
            self.executor.announce(run, event)
        self._count(key, run.status, plan.status)
        self.tasks.want(key, plan.tasks)
        live = plan.status.live_here
        self.cache.forget_deleted(key, plan.status.attempt if live else None)
        if not live:
            self.executor.forget(key)
        for action in plan.actions:
            try:
                await self.executor.perform(run, action)
            except ApiError as error:
                # A policy against annotations, or no room among them, must not keep the run from training.
                refused = isinstance(action, WriteReceipt) and error.code in (400, 403, 413, 422)
                if not refused or plan.status.finished:
                    raise
                log.warning("%s/%s: its receipt was refused: %s", run.namespace, run.name, error.message)
        await self.mlflow.follow(key, plan.follow)
        await self.leftovers.remove(key, plan.status.job.name if live and plan.status.job else None)
        return None if plan.wake_after is None else plan.wake_after.total_seconds()

    def _decide(self, key: Key, fresh: bool) -> tuple[Obj, Run, Plan] | None:
        if (body := self.cache.runs.get(key)) is None:
            return None
        run = self.cache.run(body)
        if run.deleting and names.FINALIZER not in run.finalizers:
            return None
        jobs, pods, warning_events = self.cache.children(key)
        reading, quiet = self.mlflow.reading(key, run.status.attempt)
        quotas, claimants = self.quotas.of(key[0])
        observed = ObservedState(
            jobs=jobs,
            inner_jobs=self.cache.inner_jobs(key, jobs),
            pods=pods,
            probes=self.cache.probes(key),
            fresh=fresh,
            warning_events=warning_events,
            workloads=self.workloads.of(jobs),
            quotas=quotas,
            claimants=claimants,
            creation=self.executor.creations.get(key),
            kinds=self.cache.kinds,
            reading=reading,
            quiet=quiet,
            answers=self.tasks.answers(key),
            children=self.cache.runs.child_runs(key),
            refused_children=self.executor.refused_children.get(key, {}),
            neighbour=partial(self.cache.neighbour, key),
            labelled=partial(self.cache.labelled, key),
        )
        return body, run, decide(run, observed, self.settings, self.clock())

    async def _live_read(self, key: Key, run: Run) -> None:
        """Pods, jobs, Workloads, then the run: whatever removed a pod happened before it, and so is seen too."""
        selector = {"labelSelector": f"{names.LABEL_UID}={run.uid}"}
        job = run.status.job
        for kind in (PODS, JOBS[job.kind]) if job and job.kind in JOBS else ():
            after_list = self.cache.before_list(kind.name, run.namespace, key)
            found = items(await self.kube.find(kind.path(run.namespace), selector), kind)
            for body in found:
                self.cache.put_child(body)
            after_list({body["metadata"]["uid"] for body in found})
        for each in self.cache.children(key)[0] if workload.KIND in self.cache.kinds else ():
            if each.queue:
                await self.workloads.read(self.kube, run.namespace, each)
        if (status := receipt.restore(run) or run.status).composition:
            await self._live_read_children(key, (*status.former_uids, run.uid)[0])
        await self._status.refresh(key, run.name)

    async def _live_read_children(self, key: Key, first_uid: str) -> None:
        before = set(self.cache.runs.child_runs(key).values())
        selector = {"labelSelector": f"{names.LABEL_PARENT_UID}={first_uid}"}
        found = items(await self.kube.find(RUNS.path(key[0]), selector), RUNS)
        for body in found:
            self.cache.runs.put(body)
        for gone in before - set(map(key_of, found)):
            self.cache.runs.drop(gone)

    def _count(self, key: Key, before: Status, after: Status) -> None:
        self.phases[key] = after.phase or "", after.reason or ""
        self.usage.note(key, after)
        if after.finished and not before.finished:
            self.endings[after.reason or ""] += 1
        if before.notifying:
            states = {(each.id, each.receiver): each.state for each in after.notifications}
            for each in before.notifications:
                if each.state == "Pending" != (state := states.get((each.id, each.receiver), "Failed")):
                    self.deliveries[each.receiver, state] += 1

    async def _forget(self, key: Key) -> None:
        self.mlflow.abandon(key)
        await self.mlflow.follow(key, None)
        self.tasks.want(key, ())
        self.executor.forget(key)
        self.cache.forget_deleted(key, None)
        self.phases.pop(key, None)
        self.usage.forget(key)
        self.executor.refused_children.pop(key, None)
        self.cache.forget_former_uids(key)
        if (successor := self.cache.successor(key)) != key:
            self.cache.wake(successor)
