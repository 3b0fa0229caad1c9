"""What a gang takes of a quota, whose turn it is, and half a gang."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.world import World
from trainingrun.api.quota import QuotaClaim
from trainingrun.api.results import ExternalError
from trainingrun.controller.runs.quotas import Quotas
from trainingrun.lifecycle.observed.quota import Quota
from trainingrun.lifecycle.observed.state import WarningEvent
from trainingrun.lifecycle.quota.turns import Claimant, shortages

GPUS = "requests.nvidia.com/gpu"
ENGINES = ["TrainingOperator", "Job", "Trainer"]
FULL = dict.fromkeys(("cpu", "requests.memory", "limits.cpu", "limits.nvidia.com/gpu", "pods", GPUS), "0")


def under_quota(hard, used=None, scopes=None, **spec):
    world = World(**spec)
    world.store("resourcequotas", "team", spec=scopes or {}, status={"hard": hard, "used": used})
    world.settle()
    return world


def sized(cpu, **more):
    return {"name": f"c{cpu}", "image": "x", "resources": {"requests": {"cpu": cpu}}} | more


@pytest.mark.parametrize(
    ("spec", "needs"),
    [
        ({}, {}),
        ({"nodes": 3, "gpu": {"count": 2}}, {GPUS: "6"}),
        ({"nodes": 3, "resources": {"limits": {"cpu": 0.5}}}, {"cpu": "1500m", "limits.cpu": "1500m"}),
        ({"nodes": 2, "resources": {"requests": {"memory": "1.5Gi"}}}, {"requests.memory": "3Gi"}),
        ({"nodes": 2, "gpu": {}, "roles": [{"name": "Leader", "gpu": {"count": 4}}]}, {GPUS: "5"}),
        ({"resources": {"requests": {"cpu": 1}}, "sidecars": [sized(2)]}, {"cpu": "3"}),
        ({"sidecars": [sized(2)], "podTemplate": {"spec": {"initContainers": [sized(5)]}}}, {"cpu": "7"}),
        ({"storage": {"uri": "s3://bucket"}}, {"cpu": "50m", "requests.memory": "96Mi"}),
    ],
)
def test_a_gang_s_needs_are_counted_as_the_api_server_counts(spec, needs):
    found = under_quota(FULL, **spec).status["quota"]["needs"]["team"]
    assert found.pop("pods") == str(spec.get("nodes", 1))
    if "storage" in spec:
        found.pop("limits.cpu", None)
    assert found == needs


def priority(operator, *values):
    return {
        "scopeSelector": {
            "matchExpressions": [{"scopeName": "PriorityClass", "operator": operator, "values": values}]
        }
    }


@pytest.mark.parametrize(
    ("scopes", "counted"),
    [
        (priority("In", "high"), True),
        (priority("In", "low"), False),
        (priority("NotIn", "high"), False),
        (priority("DoesNotExist"), False),
        ({"scopes": ["NotTerminating", "BestEffort"]}, True),
        ({"scopes": ["NotTerminating", "NotBestEffort"]}, False),
        ({"scopes": ["CrossNamespacePodAffinity"]}, False),
    ],
)
def test_a_quota_holds_up_only_the_pods_in_its_scope(scopes, counted):
    world = under_quota({"pods": "0"}, scopes=scopes, placement={"priorityClassName": "high"})
    assert (not world.jobs) == counted


def test_a_run_in_a_kueue_queue_is_left_to_kueue():
    assert under_quota({"pods": "0"}, placement={"queueName": "q"}).jobs


@pytest.mark.parametrize("edit", [{"suspend": True}, {"cancel": True}, {"startTimeout": "1s"}])
def test_a_run_that_stops_waiting_gives_up_its_place(edit):
    world = under_quota({"pods": "1"}, {"pods": "1"})
    assert world.status["quota"]["state"] == "Waiting"
    world.edit(**edit)
    world.wait(2)
    world.settle()
    assert world.status["phase"] != "Pending"
    assert "quota" not in world.status and not world.created


def test_room_is_not_kept_for_pods_that_do_not_come():
    world = under_quota({"pods": "1"})
    assert world.status["quota"]["state"] == "Starting"
    world.wait(30)
    world.settle()
    assert world.status["quota"]["state"] == "Lapsed"


def half_a_gang(engine, **spec):
    """Under a quota that the operator cannot see, such as one over several namespaces."""
    world = World(engine=engine, nodes=2, retry={"maxDisruptions": 0}, **spec)
    world.settle()
    world.make_pods()
    leader, worker = world.pods.values()
    del world.pods[worker["metadata"]["uid"]]
    world.restart()
    world.start(leader)
    return world, leader


def refuse(world):
    said = f'Error creating: pods "p" is forbidden: exceeded quota: all, requested: {GPUS}=1, used: {GPUS}=2'
    world.complaints = [WarningEvent(next(iter(world.jobs)), "FailedCreate", said, world.now)]


@pytest.mark.fault("G8")
@pytest.mark.parametrize("engine", ENGINES)
def test_half_a_gang_is_given_back_within_a_minute_and_tries_again_after_a_pause(engine):
    world, leader = half_a_gang(engine)
    refuse(world)
    world.settle()
    assert "1 of 2 pods have started" in world.status["message"]
    world.wait(20)
    world.settle()
    assert "deletionTimestamp" in leader["metadata"]
    world.run_kubelets()
    world.settle()
    assert (world.status["reason"], world.jobs) == ("QuotaExceeded", {})
    world.wait(15)
    assert world.train().finish()["attempt"] == 2


def test_start_timeout_goes_on_after_pods_were_given_back():
    world, _ = half_a_gang("Job", startTimeout="22s")
    refuse(world)
    for seconds in (0, 20, 0, 2):
        world.wait(seconds)
        world.settle()
        world.run_kubelets()
    world.settle()
    assert world.status["reason"] == "StartTimedOut"


@pytest.mark.fault("G9")
@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("refused", "reason"), [(True, "QuotaExceeded"), (False, "StartTimedOut")])
def test_a_leader_that_ends_without_its_gang_has_not_succeeded(engine, refused, reason):
    world, leader = half_a_gang(engine)
    if refused:
        refuse(world)
    world.exit(leader, 0)
    world.settle()
    world.wait(300)
    world.settle()
    assert world.status["current"]["outcome"]["reason"] == reason


def claimant(number, size, state="Waiting"):
    since = datetime(2030, 1, 1, tzinfo=UTC) + timedelta(seconds=number)
    return Claimant(
        str(number), "run", QuotaClaim(since=since, state=state, needs={"team": {GPUS: str(size)}})
    )


@given(st.lists(st.integers(1, 9), min_size=1, max_size=12), st.randoms())
def test_in_any_order_of_endings_no_room_is_given_twice_and_nobody_delays_an_older_run(sizes, draw):
    waiting, running = dict(enumerate(sizes)), {}
    while True:
        free = 8 - sum(running.values())
        quota = Quota("team", {GPUS: Decimal(8)}, {GPUS: Decimal(8 - free)})
        short = shortages(
            [quota], [claimant(*each) for each in draw.sample(list(waiting.items()), len(waiting))]
        )
        starting = [number for number in waiting if str(number) not in short]
        blocked = [number for number in waiting if str(number) in short and waiting[number] <= 8]
        assert not (starting and blocked) or max(starting) < min(blocked)
        assert sum(waiting[number] for number in starting) <= free
        running |= {number: waiting.pop(number) for number in starting}
        if not running:
            break
        del running[draw.choice(list(running))]
    assert set(waiting.values()) <= {9}


def test_a_claim_counts_while_it_is_being_stored_and_only_changed_turns_wake_a_run():
    woken = []
    quotas = Quotas(lambda key: woken.append(key[1]))

    def use(count):
        status = {"hard": {GPUS: "2"}, "used": {GPUS: str(count)}}
        quotas.put({"metadata": {"namespace": "ns", "name": "team", "uid": "q"}, "status": status})

    use(2)
    for number in range(50):
        status = {"quota": claimant(number, 1).claim.to_json()}
        quotas.note_run(
            ("ns", str(number)), {"metadata": {"uid": str(number), "name": "run"}, "status": status}
        )
    woken.clear()
    use(1)
    assert woken == ["0"]
    with quotas.storing(("ns", "99"), "run", claimant(99, 1, "Starting").claim):
        assert "0" in shortages(*quotas.of("ns"))
    assert "0" not in shortages(*quotas.of("ns"))


@pytest.mark.parametrize("spec", [{}, {"minNodes": 1}])
def test_a_run_does_not_wait_for_the_room_that_its_own_pods_use(spec):
    world = World(engine="Job", nodes=2, **spec)
    world.store("resourcequotas", "team", status={"hard": {"pods": "2"}})
    world.deliver()
    world.turn()
    world.run_kubelets()
    world.store("resourcequotas", "team", status={"hard": {"pods": "2"}, "used": {"pods": "2"}})
    del world.status["quota"]
    world.restart()
    world.settle()
    assert (world.status["reason"], world.status["attempt"]) == ("Training", 1)


def test_no_room_is_kept_for_a_run_whose_old_pod_is_stuck():
    world, _ = half_a_gang("Job")
    refuse(world)
    for seconds in (0, 20, 30):
        world.wait(seconds)
        world.settle()
    assert world.status["quota"]["state"] == "Lapsed"


def test_a_run_whose_room_has_lapsed_looks_again_before_it_creates_its_job():
    world = World(nodes=2, tracking={"uri": "http://mlflow", "runPolicy": "Create"})
    world.mlflow_problem = ExternalError("Unreachable", "down")
    for used in ("0", "0", "1"):
        world.store("resourcequotas", "team", status={"hard": {"pods": "2"}, "used": {"pods": used}})
        world.settle()
        world.wait(31)
    world.mlflow_problem = None
    world.settle()
    assert (world.status["reason"], world.jobs) == ("QuotaExceeded", {})
