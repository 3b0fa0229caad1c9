"""The probes and the Prometheus metrics."""

from collections import Counter
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from aiohttp import web
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from trainingrun.controller.informer import Watch
from trainingrun.controller.runs.reconcile import Reconciler
from trainingrun.controller.runs.usage import NamespaceTotals
from trainingrun.controller.workqueue import WorkQueue


@dataclass(eq=False)
class Health(Collector):
    """A replica that waits for the Lease has no watches, and is healthy."""

    connected: bool = False
    watches: list[Watch] = field(default_factory=list)
    leading: tuple[Reconciler, WorkQueue] | None = None

    @property
    def dead(self) -> list[str]:
        return sorted({watch.kind.plural for watch in self.watches if not watch.alive})

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily(
            "trainingrun_leader", "Whether this replica does the work.", int(bool(self.leading))
        )
        yield GaugeMetricFamily(
            "trainingrun_dead_watches", "Kinds whose watch has gone silent.", len(self.dead)
        )
        if self.leading is None:
            return
        reconciler, queue = self.leading
        yield GaugeMetricFamily("trainingrun_queue_depth", "Runs that wait for a worker.", len(queue.ready))
        yield GaugeMetricFamily("trainingrun_busy_workers", "Reconciles under way.", queue.busy_workers)
        yield CounterMetricFamily("trainingrun_reconciles", "Reconciles of a run.", queue.handled)
        yield CounterMetricFamily(
            "trainingrun_reconcile_errors", "Reconciles that had to be tried again.", queue.errors
        )
        runs = GaugeMetricFamily("trainingrun_runs", "TrainingRuns.", labels=["namespace", "phase", "reason"])
        for labels, count in Counter((key[0], *state) for key, state in reconciler.phases.items()).items():
            runs.add_metric(labels, count)
        yield runs
        endings = CounterMetricFamily(
            "trainingrun_finished", "Runs that this replica saw end.", labels=["reason"]
        )
        for reason, count in reconciler.endings.items():
            endings.add_metric([reason], count)
        yield endings
        notifications = CounterMetricFamily(
            "trainingrun_notifications", "Notifications sent or given up.", labels=["receiver", "state"]
        )
        for receiver_and_state, count in reconciler.deliveries.items():
            notifications.add_metric(receiver_and_state, count)
        yield notifications
        yield from _usage_metrics(reconciler.usage.read({namespace for namespace, _ in reconciler.phases}))


def _usage_metrics(usage: Mapping[str, NamespaceTotals]) -> Iterator[Metric]:
    seconds = CounterMetricFamily(
        "trainingrun_run_seconds", "Where the time of runs went.", labels=["namespace", "account"]
    )
    held = GaugeMetricFamily("trainingrun_gpus_held", "GPUs that runs hold.", labels=["namespace"])
    wanted = GaugeMetricFamily("trainingrun_gpus_wanted", "GPUs that runs wait for.", labels=["namespace"])
    for namespace, each in usage.items():
        for account, count in each.seconds.items():
            seconds.add_metric([namespace, account], count)
        held.add_metric([namespace], each.gpus)
        wanted.add_metric([namespace], each.gpus_wanted)
    yield from (seconds, held, wanted)


@asynccontextmanager
async def serving(health: Health, address: tuple[str, int] | None) -> AsyncIterator[None]:
    registry = CollectorRegistry()
    registry.register(health)
    ProcessCollector(registry=registry)

    async def live(_: web.Request) -> web.Response:
        if dead := health.dead:
            return web.Response(status=503, text=f"no word from the watches on {', '.join(dead)}\n")
        return web.Response(text="ok\n")

    async def ready(request: web.Request) -> web.Response:
        if not health.connected or not all(watch.synced.is_set() for watch in health.watches):
            return web.Response(status=503, text="starting\n")
        return await live(request)

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(registry), content_type="text/plain")

    application = web.Application()
    application.add_routes(
        [web.get("/healthz", live), web.get("/readyz", ready), web.get("/metrics", metrics)]
    )
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    try:
        if address:
            await web.TCPSite(runner, *address).start()
        yield
    finally:
        await runner.cleanup()
