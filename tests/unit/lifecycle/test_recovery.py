"""What the next attempt does differently: at once, elsewhere, larger or smaller. And where the time went."""

import json
from datetime import timedelta

import pytest

from harness.world import TRACKING, World
from trainingrun.api import names
from trainingrun.api.results import Reading, Results
from trainingrun.lifecycle import plan as plans
from trainingrun.lifecycle.quota.demand import usage

STORED = {"storage": {"uri": "s3://bucket"}}
ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"


class Stored(World):
    """Its pods restore the latest save."""

    saved = None
    just_saved = False

    def __init__(self, **spec):
        super().__init__(**STORED | {"engine": "Job"} | spec)

    def start(self, pod):
        report = {"ok": True} | (
            {"restored": "1", "stored": int(self.saved.timestamp())} if self.saved else {}
        )
        ended = {"terminated": {"exitCode": 0, "message": json.dumps(report)}}
        pod["status"]["initContainerStatuses"] = [{"name": names.FETCH_CONTAINER, "state": ended}]
        super().start(pod)

    def exit(self, pod, *args, **more):
        done = {"terminated": {"exitCode": 0, "message": '{"ok": true}'}}
        pod["status"].setdefault("initContainerStatuses", []).append(
            {"name": names.SYNC_CONTAINER, "state": done}
        )
        super().exit(pod, *args, **more)

    def _answer(self, task):
        return self.just_saved if isinstance(task, plans.AwaitCheckpoint) else super()._answer(task)


def first_pod(world):
    return next(iter(world.pods.values()))


def evict(world):
    world.delete(first_pod(world), evicted=True)
    world.settle()


def fail(world, log="", reason=None):
    world.wait(1)
    world.exit(first_pod(world), 137 if reason else 1, reason, log)
    world.settle()


def retry(world):
    world.wait(300)
    return world.train()


def test_a_run_that_keeps_saving_outlives_any_number_of_evictions_and_never_backs_off():
    world = Stored().train()
    for _ in range(15):
        world.wait(5)
        world.saved = world.now
        evict(world)
        world.train()
    assert (world.status["disruptions"], world.status["attempt"]) == (15, 16)
    assert "BackingOff" not in {status["reason"] for status in world.stored}


@pytest.mark.parametrize(
    ("spec", "saves", "last"),
    [
        ({}, False, 11),
        ({"retry": {"maxDisruptions": 10}}, True, 11),
        ({"defaults": [{"retry": {"maxDisruptions": 2}}]}, True, 3),
    ],
)
def test_disruptions_still_end_a_run_that_gets_nowhere_or_has_a_limit(spec, saves, last):
    world = Stored(**spec)
    while world.status.get("phase") != "Failed":
        retry(world).wait(5)
        world.saved = world.now if saves else None
        evict(world)
        assert world.status["attempt"] <= last
    assert (world.status["reason"], world.status["disruptions"]) == ("Disrupted", last)


@pytest.mark.parametrize(("seconds", "reason"), [(59, "BackingOff"), (60, "Starting")])
def test_a_second_eviction_backs_off_only_if_it_came_at_once(seconds, reason):
    world = World().train()
    evict(world)
    world.train().wait(seconds)
    evict(world)
    assert world.status["reason"] == reason


def kept_off(world):
    affinity = first_pod(world)["spec"].get("affinity", {}).get("nodeAffinity", {})
    terms = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms", [])
    return [[value for field in term.get("matchFields", []) for value in field["values"]] for term in terms]


def test_a_hardware_fault_uses_up_no_retry_and_its_node_is_avoided_until_that_expires():
    zones = [{"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]} for zone in "ab"]
    own = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": zones}}}
    world = World(placement={"affinity": own}).train()
    fail(world, ECC)
    assert kept_off(world.train()) == [["node-1"], ["node-1"]]
    assert (world.status["failures"], world.status["failure"]["reason"]) == (0, "HardwareFault")
    world.wait(6 * 3600)
    evict(world)
    assert kept_off(world.train()) == [[], []]
    assert "avoidedNodes" not in world.status


def test_one_failure_or_a_drain_does_not_count_against_a_node_but_two_failures_do():
    world = World(retry={"maxFailures": 2}).train()
    for end in (evict, evict, fail):
        end(world)
        assert kept_off(retry(world)) == []
    fail(world)
    assert kept_off(retry(world)) == [["node-1"]]


def refuse(world, pod, said):
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": said}
    pod["status"]["conditions"] = [condition]
    world.changed(pod)


@pytest.mark.parametrize(
    ("others", "patience"),
    [("1 had untolerated taint", 0), ("1 Insufficient cpu", 120), ("1 Too many pods", 120)],
)
def test_a_run_with_nowhere_else_to_go_returns_to_the_node(others, patience):
    world = World().train()
    fail(world, ECC)
    world.run_kubelets()
    world.settle()
    world.make_pods()
    refuse(world, first_pod(world), f"0/2 nodes are available: 1 didn't match Pod's node affinity, {others}")
    if patience:
        world.settle()
        assert world.status["avoidedNodes"]
        world.wait(patience)
    assert kept_off(world.train()) == []
    assert (world.status["attempt"], world.status["disruptions"]) == (3, 1)


def memory(pod):
    resources = pod["spec"]["containers"][0]["resources"]
    return resources.get("requests", {}).get("memory"), resources["limits"]["memory"]


def test_memory_doubles_up_to_its_maximum_and_only_then_is_the_failure_charged():
    resources = {"requests": {"memory": "512Mi"}, "limits": {"memory": "1Gi"}}
    world, seen = World(resources=resources, retry={"maxMemory": "3Gi"}), []
    for _ in range(3):
        seen.append(memory(first_pod(world.train())))
        fail(world, reason="OOMKilled")
    assert seen == [("512Mi", "1Gi"), ("1Gi", "2Gi"), ("1536Mi", "3Gi")]
    assert (world.status["reason"], world.status["failures"]) == ("OutOfMemory", 1)


def test_a_role_with_more_memory_keeps_it():
    roles = [{"name": "Worker", "resources": {"limits": {"memory": "8Gi"}}}]
    world = World(nodes=2, roles=roles, resources={"limits": {"memory": "1Gi"}}, retry={"maxMemory": "4Gi"})
    fail(world.train(), reason="OOMKilled")
    world.wait(2)
    assert [memory(pod)[1] for pod in world.train().pods.values()] == ["2Gi", "8Gi"]


def test_more_memory_is_not_tried_for_a_gpu_nor_for_ever_under_a_pod_template():
    limit = {"limits": {"memory": "1Gi"}}
    world = World(resources=limit, retry={"maxMemory": "8Gi"}).train()
    fail(world, "torch.OutOfMemoryError: CUDA out of memory")
    assert world.status["phase"] == "Failed"

    template = {"spec": {"containers": [{"name": "trainer", "resources": limit}]}}
    world = World(podTemplate=template, retry={"maxMemory": "8Gi"})
    for _ in range(2):
        fail(world.train(), reason="OOMKilled")
    assert world.status["phase"] == "Failed"


def place(world, count):
    """The scheduler has room for this many of the waiting pods."""
    world.settle()
    world.make_pods()
    for number, pod in enumerate([pod for pod in world.pods.values() if pod["status"]["phase"] == "Pending"]):
        world.start(pod) if number < count else refuse(world, pod, "2 Insufficient cpu")
    world.settle()


def shrunk(**spec):
    world = Stored(nodes=4, minNodes=2, retry={"maxDisruptions": 0}, **spec)
    place(world, 2)
    world.wait(10)
    return world.train()


def probe(world, room):
    """The leader stores a checkpoint."""
    world.just_saved = True
    place(world, room)
    world.just_saved = False
    for pod in [pod for pod in world.pods.values() if pod["metadata"]["name"].count("-room-")]:
        assert "deletionTimestamp" in pod["metadata"]
        world.remove(pod)
    world.settle()


@pytest.mark.parametrize("engine", ["TrainingOperator", "Job", "Trainer"])
def test_a_run_starts_on_the_nodes_that_can_be_had_and_grows_by_the_room_that_lasted(engine):
    world = shrunk(engine=engine)
    assert (world.status["nodes"], len(world.pods)) == (2, 2)
    for room in (2, 0, 1):
        probe(world, room)
        assert (world.status["attempt"], world.status["reason"]) == (2, "Training")
        world.wait(120)
        world.settle()
        assert len(world.jobs) == 1, "no probe without a checkpoint"
    probe(world, 2)
    status = world.train().finish()
    assert (status["phase"], status["nodes"], status["disruptions"]) == ("Succeeded", 3, 0)
    assert [entry["reason"] for entry in status["history"]] == ["Resized", "Resized"]


def test_a_run_does_not_go_below_its_least_and_asks_for_all_again_after_a_suspension():
    world = Stored(nodes=4, minNodes=2)
    place(world, 1)
    world.wait(600)
    world.settle()
    assert (world.status["reason"], world.status["attempt"]) == ("Unschedulable", 1)

    world = shrunk()
    world.edit(suspend=True)
    world.settle()
    world.edit(suspend=None)
    assert world.train().status["nodes"] == 4


@pytest.mark.parametrize(("free", "nodes"), [(1, None), (2, 2), (5, 5), (9, 8)])
def test_under_a_quota_a_run_takes_as_many_nodes_as_fit(free, nodes):
    world = World(nodes=8, minNodes=2, engine="Job")
    world.store("resourcequotas", "team", status={"hard": {"pods": "20"}, "used": {"pods": str(20 - free)}})
    world.settle()
    assert [job["spec"]["completions"] for job in world.jobs.values()] == [nodes] * bool(nodes)


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        ({"nodes": 2, "minNodes": 3}, "is above nodes"),
        ({"nodes": 2, "minNodes": 1, "placement": {"queueName": "q"}}, "under Kueue"),
        ({"nodes": 2, "minNodes": 1}, "set storage.uri"),
        ({"retry": {"maxMemory": "1Gi"}}, "no limit to double"),
    ],
)
def test_a_setting_that_would_do_nothing_gets_a_warning(spec, said):
    world = World(**spec)
    world.settle()
    assert said in world.status["warnings"][0]["message"]


def accounts(status):
    return [status["time"][name] for name in ("queued", "starting", "training", "lost", "recovering")]


@pytest.mark.parametrize(("saved_at", "lost"), [(None, 100), (70, 30), (102, 0)])
def test_every_second_is_in_one_account_and_suspended_time_in_none(saved_at, lost):
    world = Stored(gpu={"count": 2}, nodes=2)
    world.settle()
    world.wait(3)
    place(world, 0)
    world.wait(40)
    for pod in world.pods.values():
        pod["status"] = {"phase": "Pending", "startTime": world.stamp}
        world.changed(pod)
    world.settle()
    world.wait(7)
    place(world, 2)
    assert world.status["gpus"] == 4

    began, writes = world.now, world.writes
    world.wait(100)
    world.settle()
    assert world.writes == writes
    world.saved = saved_at and began + timedelta(seconds=saved_at)
    evict(world)
    world.wait(13)
    world.edit(suspend=True)
    world.settle()
    world.run_kubelets()
    world.settle()
    assert "gpus" not in world.status
    world.wait(1000)
    world.edit(suspend=None)
    world.train().wait(79)
    status = world.finish()
    assert accounts(status) == [40, 10, 180 - lost, lost, 13]
    assert status["goodput"] == f"{(180 - lost) / 200:.2f}"


@pytest.mark.parametrize(("opened", "starting"), [(8, 8), (-5, 0), (301, 0)])
def test_training_begins_when_the_script_opens_its_mlflow_run(opened, starting):
    world = World(**TRACKING).train()
    results = Results("id", "0", "", "", opened=world.now + timedelta(seconds=opened))
    world.memory._reconciler.mlflow.reading = lambda *_: (Reading(results), timedelta())
    world.wait(399)
    world.settle()
    assert accounts(world.finish()) == [0, starting, 400 - starting, 0, 0]


def test_without_storage_a_failed_run_has_kept_nothing():
    world = World(retry={"maxDisruptions": 1}).train()
    world.wait(50)
    evict(world)
    assert "goodput" not in world.train().status
    world.wait(9)
    status = world.finish(1)
    assert (accounts(status), status["goodput"]) == ([0, 0, 0, 60, 0], "0.00")


def test_the_next_attempt_waits_for_the_old_pods_to_end_but_not_to_be_removed():
    world = World().train()
    (pod,) = world.pods.values()
    pod["metadata"] |= {"deletionTimestamp": world.stamp, "deletionGracePeriodSeconds": 30}
    world.changed(pod)
    world.settle()
    assert world.status["attempt"] == 1
    world.exit(pod, 143)
    world.settle()
    assert world.status["attempt"] == 2


def test_lowering_max_memory_frees_a_run_that_outgrew_its_quota():
    world = World(resources={"limits": {"memory": "4Gi"}}, retry={"maxMemory": "64Gi"})
    world.store("resourcequotas", "team", status={"hard": {"limits.memory": "6Gi"}})
    fail(world.train(), reason="OOMKilled")
    world.run_kubelets()
    world.settle()
    assert "can never fit" in world.status["message"]
    world.edit(retry={"maxMemory": "6Gi"})
    assert memory(first_pod(world.train()))[1] == "6Gi"


@pytest.mark.parametrize(("others_need", "probes"), [("19", 0), ("99", 1)])
def test_placeholders_are_as_large_as_workers_and_yield_to_runs_that_can_fit(others_need, probes):
    world = shrunk(sidecars=[{"name": "cache", "image": "x", "resources": {"requests": {"cpu": 2}}}])
    world.store("resourcequotas", "team", status={"hard": {"pods": "20"}, "used": {"pods": "2"}})
    claim = {"since": world.stamp, "state": "Waiting", "needs": {"team": {"pods": others_need}}}
    world.memory.cache.runs.put(
        {
            "metadata": {"namespace": "ns", "uid": "o", "name": "o", "resourceVersion": 1},
            "status": {"quota": claim},
        }
    )
    world.just_saved = True
    world.settle()
    worker, *placeholders = (usage(job["spec"]["template"]["spec"])["cpu"] for job in world.jobs.values())
    assert placeholders == [worker] * probes
