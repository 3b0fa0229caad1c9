"""One operator process in a `World`: the real cache, reconciler and executor, without an event loop.

Only the slow calls are replaced. They are answered by the world, in time for the next reconcile.
"""

from datetime import timedelta

from trainingrun.controller.object_cache import key_of
from trainingrun.controller.runs.cache import Cache
from trainingrun.controller.runs.executor import Executor
from trainingrun.controller.runs.reconcile import Reconciler


class InstantTasks:
    def __init__(self, answer):
        self._answer, self.latest = answer, {}

    def want(self, key, tasks):
        self.latest = {task.key: self._answer(task) for task in tasks}

    def answers(self, key):
        return self.latest


class NoPolling:
    """MLflow's metrics reach the run only through the tasks that collect them."""

    def reading(self, key, attempt):
        return None, timedelta()

    async def follow(self, key, wanted):
        pass


class RecordingExecutor(Executor):
    def announce(self, run, event):
        self.kube.world.events.append(event)
        self.kube.world.announced.setdefault(run.status.attempt, []).append(event.reason)


class RecordingReconciler(Reconciler):
    plan = None

    def _decide(self, key, fresh):
        body, run, self.plan = super()._decide(key, fresh)
        assert not (fresh and self.plan.needs_live_read), "a live read must be enough to decide"
        return body, run, self.plan


class MemoryOperator:
    def __init__(self, world):
        def clock():
            return world.now

        self._world, self._tasks = world, InstantTasks(world._answer)
        self.cache = Cache(lambda _: None, {}, clock)
        self._executor = RecordingExecutor(world.api, self.cache, clock)
        self._reconciler = RecordingReconciler(
            world.api, self.cache, world.settings, self._executor, NoPolling(), self._tasks, clock
        )

    @property
    def plan(self):
        return self._reconciler.plan

    @property
    def answers(self):
        return self._tasks.latest

    @answers.setter
    def answers(self, answers):
        self._tasks.latest = answers

    @property
    def jobs(self):
        return {job.uid: job for job in self.cache.children(key_of(self._world.run))[0]}

    @property
    def pods(self):
        return {pod.uid: pod for pod in self.cache.children(key_of(self._world.run))[1]}

    def put(self, plural, body):
        reconciler = self._reconciler
        watched = {
            "workloads": reconciler.workloads,
            "resourcequotas": reconciler.quotas,
            "trainingruntimes": reconciler.leftovers,
        }
        if plural in watched:
            watched[plural].put(body)

    def reconcile(self):
        world = self._world
        # A test may replace any of these between two reconciles.
        self._reconciler.settings, self.cache.kinds = world.settings, world.kinds
        (self.cache.operator_defaults,) = world.defaults or [{}]
        for number, event in enumerate(world.complaints):
            if subject := (world.jobs | world.pods).get(event.subject_uid):
                metadata = {"uid": f"event-{number}", "creationTimestamp": event.time.isoformat()}
                text = {"reason": event.reason, "message": event.message}
                self.cache.put_event({"metadata": metadata, "involvedObject": subject["metadata"]} | text)
        _complete(self._reconciler.reconcile(key_of(world.run)))

    def perform(self, run, action):
        _complete(self._executor.perform(run, action))


def _complete(coroutine):
    """Nothing in a world waits, so one step runs a coroutine to its end."""
    try:
        coroutine.send(None)
    except StopIteration:
        return
    raise AssertionError("the operator waits for something outside the world")
