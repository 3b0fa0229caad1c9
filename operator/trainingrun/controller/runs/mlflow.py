"""Between the lifecycle and MLflow: credentials, the rate of metric writes, and orphaned runs."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Literal

from trainingrun.api.addresses import for_mlflow
from trainingrun.api.agent_plan import OUTPUT_FOLDER
from trainingrun.api.curves import Curve
from trainingrun.api.mlflow import Tracking
from trainingrun.api.results import ExternalError, Reading, Trace
from trainingrun.api.status import Promotion
from trainingrun.controller.kube import ApiError, Kube
from trainingrun.controller.object_cache import Key
from trainingrun.controller.runs.secrets import read_secret
from trainingrun.controller.workqueue import FairSet
from trainingrun.lifecycle.plan import (
    Collect,
    FindTrace,
    FollowCurves,
    OpenExperiment,
    OpenRun,
    Promote,
    RegisterModel,
    Tracked,
)
from trainingrun.tracking import Origins, Registration, Server, Target, Tracker
from trainingrun.tracking.curves import SweepCurves

log = logging.getLogger(__name__)

METRIC_WRITES_A_SECOND = 20
_SECRET_REUSE = 10.0
# Long enough to outlast the gap between two trials.
_CURVES_KEPT = 120.0
_CLEANUP_RETRY = 15.0
_CLEANUP_TRIES = 240


class MlflowAdapter:
    def __init__(
        self,
        kube: Kube,
        origins: Origins,
        cluster: str,
        interval: float,
        wake: Callable[[Key], None],
        is_live: Callable[[str, str, int], bool],
    ) -> None:
        self.tracker = Tracker(origins, cluster, interval, self._changed)
        # Set once every TrainingRun is in the cache.
        self.caught_up = asyncio.Event()
        self._kube, self._wake, self._is_live, self._origins = kube, wake, is_live, origins
        self._followed: dict[str, tuple[Key, Tracked]] = {}
        # What the lifecycle is shown. It trails the polls by the rate limit.
        self._shown: dict[str, Reading] = {}
        self._unshown = FairSet()
        self._secrets: dict[tuple[str, str], tuple[float, dict[str, str] | None]] = {}
        self._curves: dict[object, tuple[SweepCurves, asyncio.TimerHandle]] = {}
        self._cleanups: dict[tuple[str, str], asyncio.Task[None]] = {}
        self._cleanups_due: set[tuple[str, str]] = set()

    def reading(self, key: Key, attempt: int) -> tuple[Reading | None, timedelta]:
        followed = self._followed.get(key[1])
        if followed is None or followed[1].attempt != attempt:
            return None, timedelta()
        return self._shown.get(key[1]), timedelta(seconds=self.tracker.quiet_for(key[1]))

    async def follow(self, key: Key, wanted: Tracked | None) -> None:
        _, before = self._followed.get(key[1], (key, None))
        if wanted is None or (before and before.attempt != wanted.attempt):
            self.tracker.forget(key[1])
            self._followed.pop(key[1], None)
            self._shown.pop(key[1], None)
        if wanted is None:
            return
        self._followed[key[1]] = key, wanted
        server = await self._server(key[0], wanted.tracking)
        if isinstance(server, Server):
            self.tracker.follow(_target(server, wanted))
        elif self._shown.get(key[1]) != Reading(problem=server):
            self.tracker.forget(key[1])
            self._shown[key[1]] = Reading(problem=server)
            self._wake(key)

    def abandon(self, key: Key) -> None:
        """The run was deleted while it trained."""
        if followed := self._followed.get(key[1]):
            self.close_orphans(key[0], followed[1].tracking)

    def _changed(self, uid: str) -> None:
        if followed := self._followed.get(uid):
            self._unshown.add(followed[0])

    async def show_readings(self) -> None:
        while True:
            key = await self._unshown.pop()
            if key[1] in self._followed and (reading := self.tracker.latest(key[1])):
                self._shown[key[1]] = reading
                self._wake(key)
                await asyncio.sleep(1 / METRIC_WRITES_A_SECOND)

    async def open_experiment(self, namespace: str, task: OpenExperiment) -> Reading:
        if isinstance(server := await self._server(namespace, task.tracking), ExternalError):
            return Reading(problem=server)
        return Reading(problem=await self.tracker.ensure_experiment(server, task.tracking.experiment or ""))

    async def open_run(self, namespace: str, task: OpenRun) -> Reading:
        if isinstance(server := await self._server(namespace, task.of.tracking), ExternalError):
            return Reading(problem=server)
        return await self.tracker.create_run(_target(server, task.of, task.name, task.tags))

    async def collect(self, namespace: str, task: Collect) -> Reading:
        if isinstance(server := await self._server(namespace, task.of.tracking), ExternalError):
            return Reading(problem=server)
        return await self.tracker.collect(
            _target(server, task.of), task.close_as, task.judged, task.output, task.stopped
        )

    async def read_curves(self, namespace: str, task: FollowCurves) -> Mapping[str, Curve] | ExternalError:
        if isinstance(server := await self._server(namespace, task.tracking), ExternalError):
            return server
        key = namespace, task.parent_uid, task.objective, server
        sweep, expiry = self._curves.get(key) or (SweepCurves(*key[:3]), None)
        if expiry:
            expiry.cancel()
        self._curves[key] = sweep, asyncio.get_running_loop().call_later(_CURVES_KEPT, self._curves.pop, key)
        return await self.tracker.read_curves(server, sweep, task.running, task.ended)

    async def find_trace(self, namespace: str, task: FindTrace) -> Trace | Literal[False] | ExternalError:
        if isinstance(server := await self._server(namespace, task.tracking), ExternalError):
            return server
        return await self.tracker.find_trace(server, namespace, task.name) or False

    async def register(self, namespace: str, task: RegisterModel) -> str | ExternalError:
        if isinstance(server := await self._server(namespace, task.of.tracking), ExternalError):
            return server
        wanted, output = task.wanted, task.output if task.output and task.output.files else None
        registration = Registration(
            *(wanted.name, wanted.path, wanted.description, wanted.tags),
            revision_key=task.revision_key,
            output_uri=for_mlflow(output.uri + OUTPUT_FOLDER, task.endpoint) if output else None,
            output_paths=tuple(output.paths) if output else (),
            output_complete=output.complete if output else True,
            trained=task.trained,
            scores=task.scores,
        )
        return await self.tracker.register(_target(server, task.of), registration)

    async def promote(self, namespace: str, task: Promote) -> Promotion | ExternalError:
        if isinstance(server := await self._server(namespace, task.tracking), ExternalError):
            return server
        return await self.tracker.promote(server, task.claim)

    def close_orphans(self, namespace: str, tracking: Tracking, delay: float = 1.0) -> None:
        """Close the runs on that server which no TrainingRun will close. Without a finalizer, that is
        the fate of every run that is deleted while it trains."""
        owner = namespace if tracking.secret_name else ""
        name = owner, f"{tracking.uri} {tracking.workspace} {tracking.secret_name}"
        if tracking.uri and self._origins.allows(tracking.uri):
            self._cleanups_due.add(name)
            if name not in self._cleanups:
                self._cleanups[name] = asyncio.create_task(
                    self._clean_up_while_due(name, namespace, tracking, delay)
                )

    async def _clean_up_while_due(
        self, name: tuple[str, str], namespace: str, tracking: Tracking, delay: float
    ) -> None:
        try:
            await self.caught_up.wait()
            while name in self._cleanups_due:
                await asyncio.sleep(delay)
                self._cleanups_due.discard(name)
                await self._clean_up(namespace, tracking)
        finally:
            del self._cleanups[name]

    async def _clean_up(self, namespace: str, tracking: Tracking) -> None:
        problem: ExternalError | Server | None = None
        for _ in range(_CLEANUP_TRIES):
            try:
                problem = await self._server(namespace, tracking)
            except ApiError as error:
                problem = ExternalError("Unreachable", str(error))
            if isinstance(problem, Server):
                problem = await self.tracker.close_orphans(problem, self._is_live)
            if problem is None or problem.permanent or problem.reason == "SecretMissing":
                break
            await asyncio.sleep(_CLEANUP_RETRY)
        if isinstance(problem, ExternalError):
            log.warning("MLflow runs of deleted TrainingRuns may be left open: %s", problem.message)

    async def _server(self, namespace: str, tracking: Tracking) -> Server | ExternalError:
        uri, name = tracking.uri or "", tracking.secret_name
        if name is None:
            return Server(uri, workspace=tracking.workspace)
        until, data = self._secrets.get((namespace, name), (0.0, None))
        if time.monotonic() > until or data is None:
            data = await read_secret(self._kube, namespace, name)
            self._secrets = {key: kept for key, kept in self._secrets.items() if kept[0] > time.monotonic()}
            self._secrets[namespace, name] = time.monotonic() + _SECRET_REUSE, data
        if data is None:
            return ExternalError(
                "SecretMissing", f"Secret {name} of tracking.secretName does not exist. Create it."
            )
        keys = tracking.credential_keys(data)
        if missing := [key for key in keys.values() if key not in data] or (
            [] if keys else ["username or token"]
        ):
            return ExternalError(
                "SecretMissing",
                f"Secret {name} has no key {missing[0]}. Add it, or name the key in tracking.",
            )
        credentials = {what: data[key].strip() for what, key in keys.items()}
        return Server(uri, workspace=tracking.workspace, **credentials)


def _target(server: Server, of: Tracked, name: str = "", tags: dict[str, str] | None = None) -> Target:
    return Target(
        server,
        of.uid,
        of.attempt,
        of.leader,
        of.tracking.experiment,
        tags or of.tracking.tags,
        name,
        of.run_id,
        of.leader_pod,
        of.revision,
        of.former_uids,
    )
