"""The TrainingRun controller's parts, wired together."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial

from trainingrun.api import names
from trainingrun.api.base import Obj
from trainingrun.api.mlflow import Tracking
from trainingrun.api.spec import Spec
from trainingrun.controller.async_tasks import AsyncTasks
from trainingrun.controller.health import Health
from trainingrun.controller.informer import Informer
from trainingrun.controller.kube import (
    CONFIG_MAPS,
    EVENTS,
    JOBS,
    PODS,
    PREREQUISITES,
    QUOTAS,
    RUNS,
    WORKLOADS,
    ApiError,
    Kind,
)
from trainingrun.controller.manager import Controller, Manager
from trainingrun.controller.runs.cache import Cache
from trainingrun.controller.runs.clusters import Clusters
from trainingrun.controller.runs.executor import Executor
from trainingrun.controller.runs.mlflow import MlflowAdapter
from trainingrun.controller.runs.notifier import Notifier
from trainingrun.controller.runs.reconcile import Reconciler
from trainingrun.controller.settings import Config
from trainingrun.controller.workqueue import WorkQueue
from trainingrun.engines import registry
from trainingrun.expand.attempt import OperatorConfig
from trainingrun.lifecycle.observed.state import LifecycleSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class RunController(Controller):
    """With what the controller of a kind that makes runs needs to see."""

    cache: Cache
    settings: LifecycleSettings


def run_controller(manager: Manager, config: Config, cluster_id: str, health: Health) -> RunController:
    kube, queue, poll_interval = manager.kube, WorkQueue(RUNS), config.poll_interval.total_seconds()
    cache, clusters = Cache(queue.wake, config.defaults), Clusters(config.clusters)
    notifier = Notifier(config.receivers)
    settings = LifecycleSettings(
        config=OperatorConfig(config.agent_image, config.gpu_classes, cluster_id),
        backoff=config.backoff,
        finish_grace=config.finish_grace,
        grow_after=config.grow_after,
        silent_engine_after=config.silent_engine_after,
        force_delete_after=config.force_delete_after,
        remote_give_up_after=config.remote_give_up_after,
        may_use=clusters.may_use,
        may_call=config.origins.allows,
        receivers=notifier.open_to,
    )
    is_live = partial(_is_live, cache, config)
    mlflow = MlflowAdapter(kube, config.origins, cluster_id, poll_interval, queue.wake, is_live)
    executor = Executor(kube, cache, wake_when_idle=queue.wake_when_idle)
    tasks = AsyncTasks(kube, mlflow, clusters, notifier, queue.wake, poll_interval)
    reconciler = Reconciler(kube, cache, settings, executor, mlflow, tasks)
    reconciler.deliveries.update({(name, end): 0 for name in config.receivers for end in ("Sent", "Failed")})
    health.leading = reconciler, queue

    @asynccontextmanager
    async def lifespan() -> AsyncIterator[None]:
        async with mlflow.tracker, clusters.exits:
            clusters.exits.callback(tasks.stop)
            yield

    return RunController(
        RUNS,
        cache.runs,
        queue,
        reconciler.reconcile,
        informers=[
            each for namespace in manager.scopes for each in _informers(manager, reconciler, namespace)
        ],
        cache=cache,
        settings=settings,
        lifespan=lifespan,
        background=(
            mlflow.show_readings,
            executor.send_events,
            partial(_close_orphans_at_start, manager, cache, config, mlflow),
        ),
    )


def _informers(manager: Manager, reconciler: Reconciler, namespace: str | None) -> Iterator[Informer]:
    cache, ours = reconciler.cache, {"labelSelector": names.LABEL_UID}
    informer = partial(Informer, kube=manager.kube, namespace=namespace, timeout=manager.watch_timeout)
    # An engine that no run gets by default must not stop the others for want of rights.
    optional = {kind.name for engine in registry.by_name_only() for kind in registry.kinds_of(engine)}
    for kind in (PODS, *JOBS.values()):
        yield informer(
            kind=kind,
            selector=ours,
            changed=cache.put_child,
            before_list=partial(cache.before_list, kind.name, namespace),
            on_served=partial(cache.set_served, kind.name),
            on_unavailable=_log_refusal(kind) if kind.name in optional else None,
            keep_if_refused=True,
        )
    for kind in PREREQUISITES.values():
        yield informer(
            kind=kind, selector=ours, changed=reconciler.leftovers.put, on_unavailable=_log_refusal(kind)
        )
    for kind, objects in ((WORKLOADS[0], reconciler.workloads), (QUOTAS, reconciler.quotas)):
        yield informer(
            kind=kind,
            older=WORKLOADS[1:] if kind in WORKLOADS else (),
            selector={},
            changed=objects.put,
            before_list=partial(objects.before_list, namespace),
            on_served=partial(cache.set_served, kind.name),
            on_unavailable=_log_refusal(kind),
        )
    yield informer(kind=EVENTS, selector={"fieldSelector": "type=Warning"}, changed=cache.put_event)
    yield informer(
        kind=CONFIG_MAPS,
        selector={"fieldSelector": f"metadata.name={names.DEFAULTS_CONFIG_MAP}"},
        changed=cache.put_defaults,
        before_list=partial(cache.before_defaults_list, namespace),
    )


def _log_refusal(kind: Kind) -> Callable[[ApiError], None]:
    logged = False

    def unavailable(error: ApiError) -> None:
        nonlocal logged
        if error.code != 404 and not logged:
            logged = True
            log.warning("Going on without %s, which cannot be watched: %s", kind.plural, error)

    return unavailable


def _is_live(cache: Cache, config: Config, namespace: str, uid: str, attempt: int) -> bool:
    """Whether a TrainingRun, here or under another operator, will close this attempt's MLflow runs."""
    if config.namespaces and namespace not in config.namespaces:
        return True
    body = cache.runs.get(cache.successor((namespace, uid)))
    if body is None or "deletionTimestamp" in body["metadata"]:
        return False
    status = body.get("status") or {}
    # Attempt 0 is the run that groups a parent's children.
    return "composition" in status if attempt == 0 else bool(status.get("attempt", 0) <= attempt)


async def _close_orphans_at_start(
    manager: Manager, cache: Cache, config: Config, mlflow: MlflowAdapter
) -> None:
    """Close what was deleted while no operator ran, on every server that a default or a run names."""
    # Until then, a run that is not in the cache yet looks deleted.
    await manager.wait_for_sync(RUNS)
    mlflow.caught_up.set()
    default = config.defaults.get("tracking", {})
    mlflow.close_orphans("", Tracking(uri=default.get("uri"), workspace=default.get("workspace")), 0)
    named: dict[tuple[str, str], Obj] = {(ns, "{}"): {} for ns in cache.namespaces_with_defaults()}
    for key in list(cache.runs):
        own = ((cache.runs.get(key) or {}).get("spec") or {}).get("tracking") or {}
        server = {
            field: value
            for field, value in own.items()
            if field in ("uri", "workspace") or field.endswith(("Name", "Key"))
        }
        named[key[0], repr(sorted(server.items()))] = server
        await asyncio.sleep(0)
    for (namespace, _), server in named.items():
        body = {"metadata": {"namespace": namespace, "name": "", "uid": "", "generation": 0}}
        spec = cache.run(body | {"spec": {"image": "any", "tracking": server}}).spec
        if isinstance(spec, Spec):
            mlflow.close_orphans(namespace, spec.tracking, 0)
