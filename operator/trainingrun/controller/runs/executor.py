"""Carrying out a plan's actions and sending its Events."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from trainingrun.api import names
from trainingrun.api.base import Obj
from trainingrun.controller.clock import Clock, system_clock, timestamp
from trainingrun.controller.events import EventSender
from trainingrun.controller.kube import (
    CREATED,
    DEPENDENTS,
    JOBS,
    PODS,
    PREREQUISITES,
    RUNS,
    ApiError,
    Kube,
)
from trainingrun.controller.object_cache import Key
from trainingrun.controller.runs.cache import Cache
from trainingrun.lifecycle.observed.run import Run
from trainingrun.lifecycle.observed.state import Creation
from trainingrun.lifecycle.plan import (
    Action,
    AdoptChild,
    ApplyChild,
    Create,
    CreateProbe,
    DeleteChild,
    DeleteJob,
    DeletePod,
    Event,
    SetFinalizer,
    SuspendJob,
    TouchJob,
    UnlabelPod,
    WriteReceipt,
)

_TOUCH_INTERVAL = timedelta(seconds=14)


@dataclass
class Executor:
    kube: Kube
    cache: Cache
    clock: Clock = system_clock
    wake_when_idle: Callable[[Key], None] = lambda _: None
    creations: dict[Key, Creation] = field(default_factory=dict)
    refused_children: dict[Key, dict[str, str]] = field(default_factory=dict)
    _touched: dict[Key, datetime] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._events = EventSender(self.kube, RUNS, self.clock)

    def forget(self, key: Key) -> None:
        self.creations.pop(key, None)
        self._touched.pop(key, None)

    async def perform(self, run: Run, action: Action) -> None:
        key = run.namespace, run.uid
        match action:
            case Create(attempt, objects):
                refusal = await self._create(run, objects)
                details = (refusal.code, refusal.message) if refusal else (None, "")
                self.creations[key] = Creation(attempt, self.clock(), *details)
                # Storing the job's UID can wait for runs that have no job yet, or go with the first news of its pods.
                (self.cache.wake if refusal else self.wake_when_idle)(key)
                if refusal and refusal.retry_after:
                    raise refusal  # so that the worker pauses
            case CreateProbe(job):
                await self._create(run, [job])
            case DeleteJob(job):
                await self.delete(JOBS[job.kind].path(run.namespace, job.name), job.uid)
            case DeletePod(pod, force):
                await self.delete(PODS.path(run.namespace, pod.name), pod.uid, force)
            case UnlabelPod(pod, label):
                metadata = {"uid": pod.uid, "labels": {label: None}}
                await self._patch(PODS.path(run.namespace, pod.name), {"metadata": metadata})
            case TouchJob(job):
                now = self.clock()
                if now - self._touched.setdefault(key, now) > _TOUCH_INTERVAL:
                    self._touched[key] = now
                    patch: Obj = {"metadata": {"annotations": {names.ANNOTATION_NUDGE: timestamp(now)}}}
                    await self._patch(JOBS[job.kind].path(run.namespace, job.name), patch)
            case SuspendJob(job):
                await self._patch(JOBS[job.kind].path(run.namespace, job.name), {"spec": {"suspend": True}})
            case WriteReceipt(text):
                patch = {"metadata": {"uid": run.uid, "annotations": {names.ANNOTATION_RECEIPT: text}}}
                try:
                    self.cache.runs.put(
                        await self.kube.call("PATCH", RUNS.path(run.namespace, run.name), body=patch)
                    )
                except ApiError as error:
                    # Deleted, or made anew under the same name, which the API server takes for an edit of the UID.
                    if error.code not in (404, 422) or (error.code == 422 and "uid" not in error.message):
                        raise
                    self.cache.runs.drop(key)
            case ApplyChild(body, uid):
                name = body["metadata"]["name"]
                try:
                    self.cache.runs.put(await self._apply_child(run, body, uid))
                except ApiError as error:
                    if error.code in (400, 403, 422) and name not in self.refused_children.get(key, {}):
                        self.refused_children.setdefault(key, {})[name] = error.message
                        self.cache.wake(key)
                    raise
                self.refused_children.get(key, {}).pop(name, None)
            case AdoptChild(name, uid):
                await self._adopt(run, name, uid)
            case DeleteChild(name, uid):
                await self.delete(RUNS.path(run.namespace, name), uid)
            case SetFinalizer(present):
                await self._set_finalizer(run, present)

    async def _patch(self, path: str, patch: Obj) -> None:
        """For a precaution, whose failure must not hold up the run."""
        with contextlib.suppress(ApiError):
            await self.kube.call("PATCH", path, body=patch)

    async def _apply_child(self, run: Run, body: Obj, uid: str | None) -> Obj:
        if uid is None:
            made = await self._create_one(run, body, _owner(run))
            assert made is not None
            return made
        patch = [
            {"op": "test", "path": "/metadata/uid", "value": uid},
            {"op": "replace", "path": "/spec", "value": body["spec"]},
            *(
                {"op": "add", "path": f"/metadata/annotations/{name.replace('/', '~1')}", "value": text}
                for name, text in body["metadata"]["annotations"].items()
            ),
        ]
        return await self.kube.call("PATCH", RUNS.path(run.namespace, body["metadata"]["name"]), body=patch)

    async def _adopt(self, run: Run, name: str, uid: str) -> None:
        path = RUNS.path(run.namespace, name)
        if (found := await self.kube.find(path)) is None or found["metadata"]["uid"] != uid:
            return
        owners = found["metadata"].get("ownerReferences") or ()
        others = [each for each in owners if (each["kind"], each["name"]) != (names.KIND, run.name)]
        if any(each.get("controller") for each in others):
            return
        metadata = {
            "resourceVersion": found["metadata"]["resourceVersion"],
            "ownerReferences": [*others, _owner(run)],
        }
        self.cache.runs.put(await self.kube.call("PATCH", path, body={"metadata": metadata}))

    async def _set_finalizer(self, run: Run, present: bool) -> None:
        path = RUNS.path(run.namespace, run.name)
        if (found := await self.kube.find(path)) is None or found["metadata"]["uid"] != run.uid:
            return
        others = [name for name in found["metadata"].get("finalizers") or () if name != names.FINALIZER]
        metadata = {
            "resourceVersion": found["metadata"]["resourceVersion"],
            "finalizers": [*others, names.FINALIZER] if present else others,
        }
        answer = await self.kube.call("PATCH", path, body={"metadata": metadata})
        if present:
            self.cache.runs.put(answer)

    async def _create(self, run: Run, objects: list[Obj]) -> ApiError | None:
        """Jobs belong to the run. What a job needs belongs to the job, and so goes when it goes."""
        owner = _owner(run)
        first = None
        try:
            for body in objects:
                if body["kind"] in PREREQUISITES:
                    await self._create_one(run, body, None)
            for body in (each for each in objects if each["kind"] not in PREREQUISITES):
                is_job = body["kind"] in JOBS
                made = await self._create_one(run, body, owner if is_job or first is None else first)
                if made and is_job:
                    self.cache.put_child(made, quietly=True)
                    first = first or {key: made[key] for key in ("apiVersion", "kind")} | {
                        key: made["metadata"][key] for key in ("name", "uid")
                    }
        except ApiError as error:
            return error
        return None

    async def _create_one(self, run: Run, body: Obj, owner: Obj | None) -> Obj | None:
        kind, name = CREATED[body["kind"]], body["metadata"]["name"]
        if owner:
            body = body | {"metadata": body["metadata"] | {"ownerReferences": [owner]}}
        try:
            return await self.kube.call("POST", kind.path(run.namespace), {"fieldValidation": "Strict"}, body)
        except ApiError as error:
            if error.code != 409 or "already exists" not in error.message:
                raise
            if kind.name in DEPENDENTS | PREREQUISITES:
                return None
            found = await self.kube.find(kind.path(run.namespace, name))
            owners = found["metadata"].get("ownerReferences") or () if found else ()
            if all(each["uid"] != run.uid for each in owners):
                raise ApiError(409, f"{kind.name} {name} exists and is not this run's; delete it") from error
            return found

    async def delete(self, path: str, uid: str, force: bool = False) -> None:
        options: Obj = {"preconditions": {"uid": uid}, "propagationPolicy": "Background"}
        try:
            await self.kube.call("DELETE", path, body=options | ({"gracePeriodSeconds": 0} if force else {}))
        except ApiError as error:
            if error.code not in (404, 409):
                raise

    def announce(self, run: Run, event: Event) -> None:
        self._events.add(run.namespace, run.name, run.uid, event)

    async def send_events(self) -> None:
        await self._events.run()


def _owner(run: Run) -> Obj:
    reference = {"apiVersion": names.API_VERSION, "kind": names.KIND, "name": run.name, "uid": run.uid}
    return reference | {"controller": True, "blockOwnerDeletion": True}
