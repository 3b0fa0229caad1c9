"""Time and GPUs: what a parent adds up, what readers make of a status, and what the metrics count."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from harness.family import Family
from harness.sweep_world import SweepWorld
from harness.world import World
from trainingrun.api import names
from trainingrun.api.accounts import Time
from trainingrun.api.status import Status
from trainingrun.client.runs import RunView
from trainingrun.client.usage import usage_by_namespace
from trainingrun.controller.runs.usage import UsageMeter

GPUS = {"gpu": {"count": 2}}
START = datetime(2030, 1, 1, tzinfo=UTC)


def sweep(trials, **more):
    parameters = [{"name": "x", "values": list(range(trials))}]
    return {"parameters": parameters, "objective": {"metric": "accuracy"}} | more


def shown(now, *bodies):
    """As `top` has it: GPUs held and wanted, GPU-seconds and seconds in all."""
    [namespace] = usage_by_namespace([RunView(body) for body in bodies], now)
    assert len(namespace.runs) == 1
    usage = namespace.usage
    return usage.gpus, usage.gpus_wanted, usage.gpu_seconds, usage.time.total


class Timed(Family):
    def wait(self, seconds):
        for world in (self.parent, *self.children.values()):
            world.wait(seconds)

    def _apply(self, body, uid):
        super()._apply(body, uid)
        self.children[body["metadata"]["name"]].now = self.parent.now

    def run_for(self, part, seconds, code=0):
        self.train(part)
        self.wait(seconds - 1)
        self.parent.wait(1)
        return self.end(part, code, accuracy=1)

    def delete_children(self):
        self.children.clear()
        self.owned.clear()

    @property
    def shown(self):
        return shown(self.parent.now, *(world.run for world in (self.parent, *self.children.values())))


SHAPES = pytest.mark.parametrize(
    ("shape", "part"), [({"sweep": sweep(1)}, "1-0"), ({"steps": [{"name": "a"}]}, "a")]
)


@SHAPES
@pytest.mark.parametrize("deleted", ["never", "before", "meanwhile"])
def test_a_child_that_resumes_counts_once_whenever_it_is_deleted(shape, part, deleted):
    family = Timed(**GPUS, **shape)
    assert family.run_for(part, 100, code=1)["time"]["training"] == 100
    if deleted == "before":
        family.delete_children()
    family.edit(sharedMemory="1Gi")
    if deleted == "meanwhile":
        family.delete_children()
        family.settle()
    assert family.train(part)["gpus"] == 2
    family.wait(10)
    assert family.shown == (2, 0, 220, 110)

    status = family.run_for(part, 15)
    # It saved nothing, which only the same child's restore can show.
    lost = 100 if deleted == "never" else 0
    assert (status["time"]["training"], status["time"]["lost"]) == (125 - lost, lost)
    assert status["goodput"] == ("0.20" if lost else "1.00")
    assert "gpus" not in status and "countedTime" not in status.get("sweep", {})
    assert family.shown == (0, 0, 250, 125)
    family.delete_children()
    family.settle()
    assert family.shown == (0, 0, 250, 125)


def test_a_new_revision_counts_the_steps_that_it_runs_and_not_those_that_it_reuses():
    family = Timed(**GPUS, steps=[{"name": "a"}, {"name": "b"}])
    family.run_for("a", 100)
    assert family.run_for("b", 10)["time"]["training"] == 110
    family.edit(steps=[{"name": "a"}, {"name": "b", "args": ["again"]}])
    assert family.shown == (0, 0, 0, 0)
    assert family.run_for("b", 7)["time"]["training"] == 7
    assert family.edit(gates=[{"metric": "accuracy", "min": 0.5}])["time"]["training"] == 7


@SHAPES
def test_gpus_come_and_time_passes_without_a_new_receipt_and_time_without_any_write(shape, part):
    family = Timed(**GPUS, **shape)
    annotations = family.parent.run["metadata"]["annotations"]
    receipt = annotations[names.ANNOTATION_RECEIPT]
    status = family.train(part)
    family.wait(1000)
    assert family.settle() == status and status["gpus"] == 2
    assert annotations[names.ANNOTATION_RECEIPT] == receipt


def test_the_sums_survive_a_restore_from_a_backup():
    family = Timed(**GPUS, sweep=sweep(2, parallelism=1))
    family.run_for("1-0", 100)
    family.restore(children=False)
    family.settle()
    assert family.run_for("1-1", 10)["time"]["training"] == 110


def test_a_parent_that_finished_before_there_were_accounts_is_not_written_to():
    world = SweepWorld(steps=[{"name": "a"}])
    assert "time" not in world.succeed("a")
    world.child("a")["status"] |= {"time": {"training": 5}, "gpus": 1}
    assert world.status["phase"] == "Succeeded" and not world.turn()


def test_a_sweep_in_a_pipeline_is_summed_twice_over_and_reads_only_trials_under_way():
    world = SweepWorld(steps=[{"name": "tune", "sweep": sweep(6, parallelism=1)}])
    name = world.sweep_of("tune")

    def end(trial):
        world.end(child := world.child(trial, name), "Succeeded", "Completed", {"accuracy": -trial})
        child["status"] |= {"gpuSeconds": 40, "time": {"training": 15, "starting": 7, "beforePods": 2}}
        return world.settle()

    for trial in range(5):
        end(trial)
    since = {"since": world.now.isoformat()}
    live = {"gpus": 2, "liveGpuTime": since, "time": since | {"activity": "training"}}
    world.child(5, name)["status"] = {
        "phase": "Running",
        "reason": "Training",
        "observedGeneration": 1,
    } | live
    assert world.settle()["gpus"] == 2
    assert shown(world.now + timedelta(seconds=3), *world.runs.values()) == (2, 0, 206, 113)

    read, neighbour = set(), world._neighbour
    world._neighbour = lambda name: read.add(name) or neighbour(name)
    world.turn(name)
    assert read == {world.child(5, name)["metadata"]["name"]}
    status = end(5)
    assert (status["time"]["training"], status["goodput"], status["gpuSeconds"]) == (90, "0.75", 240)
    assert len(json.dumps(world.runs[name]["status"]["time"])) < 100


def test_gpus_are_wanted_then_held_and_the_live_attempt_s_are_counted_once():
    world = World(**GPUS, nodes=2, engine="Job")
    world.store("resourcequotas", "team", spec={}, status={"hard": {"requests.nvidia.com/gpu": "2"}})
    world.settle()
    world.wait(30)
    assert shown(world.now, world.run) == (0, 4, 0, 30)
    world.store("resourcequotas", "team", spec={}, status={"hard": {"requests.nvidia.com/gpu": "4"}})
    world.settle()
    world.make_pods()
    first, second = world.pods.values()
    for pod, expected in ((first, (2, 0, 20, 40)), (second, (4, 0, 60, 50))):
        world.start(pod)
        world.settle()
        world.wait(10)
        assert shown(world.now, world.run) == expected
    world.delete(first, evicted=True)
    world.settle()
    assert shown(world.now, world.run)[2] == world.status["gpuSeconds"] == 60
    world.train().wait(5)
    assert shown(world.now, world.run) == (4, 0, 80, 55)


class Metered:
    def __init__(self):
        self.now = START
        self.meter = UsageMeter(lambda: self.now)

    def note(self, uid="a", **status):
        self.meter.note(("ns", uid), Status(**{"phase": "Running", "revision": 1} | status))

    def after(self, seconds):
        self.now += timedelta(seconds=seconds)
        return {name: count for name, count in self.meter.read({"ns"})["ns"].seconds.items() if count}

    def training(self, **accounts):
        return Time(activity="training", since=self.now, **accounts)


def test_the_counters_never_go_down_and_catch_up_with_the_status():
    run = Metered()
    run.note(time=run.training())
    assert run.after(100) == {"training": 100}
    run.note(time=run.training(training=70, lost=30))
    assert run.after(20) == {"training": 100, "lost": 30}
    assert run.after(20) == {"training": 110, "lost": 30}
    run.note(time=run.training(), revision=2)
    assert run.after(5) == {"training": 115, "lost": 30}
    run.note(time=Time(training=8), revision=2, phase="Succeeded")
    assert run.after(50) == {"training": 118, "lost": 30}


def test_a_new_process_counts_from_now_and_forgets_what_is_gone():
    run = Metered()
    run.note("old", time=Time(training=900), phase="Succeeded")
    run.note("parent", time=Time(training=900), gpus=4, composition={"uid": "p", "since": START})
    run.note(time=Time(activity="training", since=START - timedelta(hours=1)), gpus=4, gpus_wanted=2)
    assert run.after(10) == {"training": 10} and len(run.meter._runs) == 1
    [usage] = run.meter.read(()).values()
    assert (usage.gpus, usage.gpus_wanted) == (4, 2)
    run.meter.forget(("ns", "a"))
    assert run.after(10) == {"training": 10} and run.meter.read(())["ns"].gpus == 0
    run.now += timedelta(hours=1)
    assert run.meter.read(()) == {}


def test_the_reconciler_feeds_the_meter():
    world = World(**GPUS).train()
    world.wait(10)
    [usage] = world.memory._reconciler.usage.read(()).values()
    assert (usage.gpus, usage.seconds["training"]) == (2, 10)
