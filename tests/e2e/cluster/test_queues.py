"""Runs in a Kueue queue. These pass on the sandbox's stand-in and beside the real Kueue."""

import time

import pytest

from harness import eventually
from harness.queues import PRIORITY, Queue

STUCK = "will not mend this"
BIGGER_LEADER = [{"name": "Leader", "resources": {"requests": {"memory": "10Mi"}}}]


def said(run, *texts):
    return run.wait_until(lambda s: all(text in s["message"] for text in texts), f"a message with {texts}")


def only_leader(script):
    return f'if [ "$RANK" = 0 ]; then {script}; fi'


@pytest.mark.case(18)
@pytest.mark.fault("G3")
def test_each_cause_of_waiting_is_named_with_whether_waiting_mends_it_and_the_advice_works(ns):
    queue = Queue(ns, slots=2)
    holder = ns.shell("wait_for done", "holder", **queue.spec(nodes=2))
    holder.wait("Running")
    device = ns.advertise(1)
    runs = {
        name: ns.shell("true", name, **queue.spec(**spec))
        for name, spec in {
            "busy": {},
            "typo": {"placement": {"queueName": "typo"}},
            "huge": {"nodes": 3, "engine": "Job"},
            "device": {"resources": {"limits": {device: 1}}},
            "unranked": {"jobMetadata": {"labels": {PRIORITY: "missing"}}},
            "classless": {"placement": {"queueName": queue.name, "priorityClassName": "missing"}},
        }.items()
    }
    assert (
        STUCK not in said(runs["busy"], "insufficient unused quota for cpu", "when there is room")["message"]
    )
    said(runs["typo"], "LocalQueue typo doesn't exist", STUCK, "placement.queueName")
    said(runs["huge"], "maximum capacity", STUCK, "Ask for less")
    said(runs["device"], f"{device} unavailable", STUCK)
    said(runs["unranked"], "WorkloadPriorityClass missing", STUCK)
    said(runs["classless"], "PriorityClass missing", STUCK)
    assert {run.status["reason"] for run in runs.values()} == {"Queued"}
    assert not any(run.attempts_with_pods() for run in runs.values())
    eventually(lambda: [e for e in runs["typo"].events() if e["type"] == "Warning"], "a Warning")

    workload = queue.workload(holder)["metadata"]["name"]
    queue.patch(stopPolicy="HoldAndDrain")
    said(holder, "The queue took the job back", "is inactive", STUCK)
    ns.patch("workloads", workload, {"spec": {"active": False}})
    said(holder, f"Workload {workload} is deactivated", STUCK)

    ns.signal("done")
    queue.patch(stopPolicy="None")
    ns.patch("workloads", workload, {"spec": {"active": True}})
    for name in ("typo", "huge", "device", "unranked", "classless"):
        runs[name].patch(nodes=1, resources={"limits": None} | queue.SLOT, jobMetadata=None)
        runs[name].patch(placement={"queueName": queue.name, "priorityClassName": None})
    for run in (holder, *runs.values()):
        run.wait("Succeeded", failures=0, disruptions=0)
    queue.wait_until_empty()


@pytest.mark.case(19)
def test_no_clock_runs_in_the_queue_and_kueue_s_edits_stay(ns, engine):
    queue = Queue(ns)
    queue.patch(stopPolicy="Hold")
    said(ns.shell("true", "probe", **queue.spec(nodes=3)), "is inactive")
    limits = dict.fromkeys(("timeout", "startTimeout", "progressTimeout"), "1s")
    run = ns.shell("true", engine=engine, **queue.spec(**limits))
    run.wait("Pending", "Queued")
    ns.shell("forever", "clock", timeout="3s").wait("Failed", "TimedOut")
    run.patch(**dict.fromkeys(limits, "1h"))
    run.wait("Pending", "Queued", attempt=1)
    assert run.attempts_with_pods() == []

    admitted = time.monotonic()
    queue.patch(stopPolicy="None")
    status = run.wait("Succeeded", attempt=1)
    assert status.get("runningSeconds", 0) <= time.monotonic() - admitted + 1
    assert run.pods()[0]["spec"]["nodeSelector"] == {"kubernetes.io/hostname": "node-2"}


RESUMING = """
    saved = os.path.join(os.environ["TRAININGRUN_CHECKPOINT_DIR"], "step")
    resumed = os.path.exists(saved)
    if RANK == 0:
        log_metric("accuracy", 0.9 if resumed else 0.1)
        open(os.path.join(os.environ["TRAININGRUN_OUTPUT_DIR"], "model"), "w").write("weights")

    def stop(*_):
        if RANK == 0:  # what MLflow's exit hook does
            mlflow("runs/update", {"run_id": run_id(), "status": "FINISHED"})
        os._exit(0)

    signal.signal(signal.SIGTERM, stop)
    if not resumed:
        open(saved, "w").write("1")
        print("saved")
        forever()
    print("resumed")
    wait_for("done")
"""


@pytest.mark.both_tiers
@pytest.mark.case(20)
@pytest.mark.fault("B15")
@pytest.mark.fault("G2")
@pytest.mark.fault("G7")
def test_a_preempted_gang_returns_from_its_checkpoint_in_its_turn_at_no_cost(ns, engine):
    ns.use_storage()
    queue = Queue(ns, cpu="350m")
    spec = queue.spec(nodes=2, engine=engine, retry={"maxDisruptions": 0}, register={"name": ns.name})
    run = ns.python(RESUMING, **spec)
    run.wait_for_pods(2, "saved")
    eventually(
        lambda: ns.cluster.trainingrun(
            "checkpoint", "list", "run", "-n", ns.name, "-o", "json", check=False
        ).stdout.count("step"),
        "the checkpoint",
        interval=1,
    )
    job = run.wait_until(lambda status: status["tracking"]["runId"])["job"]
    later = ns.shell("true", "later", **queue.spec(nodes=2, engine=engine))
    said(later, "insufficient unused quota")

    urgent = ns.shell("wait_for urgent", "urgent", **queue.spec(urgent=True, nodes=2))
    assert said(run, "Preempted by TrainingRun urgent")["reason"] == "Queued"
    (first,) = run.mlflow_runs()
    eventually(lambda: run.mlflow_runs()[0]["status"] == "KILLED", "the MLflow run to be killed")
    urgent.wait("Running")
    ns.signal("urgent")
    run.wait_for_pods(2, "resumed")
    assert later.attempts_with_pods() == []

    ns.signal("done")
    status = run.wait("Succeeded", attempt=1, failures=0, disruptions=0, preemptions=1)
    assert status["job"] == job
    states = {each["run_id"]: each["status"] for each in run.mlflow_runs()}
    assert states == {first["run_id"]: "KILLED", status["tracking"]["runId"]: "FINISHED"}
    version = ns.cluster.mlflow.get("model-versions/get", name=ns.name, version="1")["model_version"]
    assert version["run_id"] == status["tracking"]["runId"]
    assert "Preempted" in [event["reason"] for event in run.events()]
    later.wait("Succeeded")
    queue.wait_until_empty()


def test_a_gang_that_is_admitted_again_while_its_pods_still_stop_keeps_its_turn(ns, engine):
    queue = Queue(ns)
    script = "trap 'wait_for stopped; exit 143' TERM; echo ready; wait_for done"
    run = ns.shell(script, **queue.spec(nodes=2, engine=engine, retry={"maxDisruptions": 0}))
    old = {pod["metadata"]["uid"] for pod in run.wait_for_pods(2, "ready")}
    later = ns.shell("true", "later", **queue.spec(nodes=2))
    said(later, "insufficient unused quota")
    ns.shell("true", "urgent", **queue.spec(urgent=True, nodes=2, engine="Job")).wait("Succeeded")
    run.wait("Pending", "Starting")

    ns.signal("stopped")
    assert not old & {pod["metadata"]["uid"] for pod in run.wait_for_pods(2, "ready")}
    assert later.attempts_with_pods() == []
    ns.signal("done")
    run.wait("Succeeded", attempt=1, disruptions=0)


@pytest.mark.fault("G1")
def test_a_gang_whose_worker_had_ended_returns_whole(ns, engine):
    queue = Queue(ns)
    script = "echo began; " + only_leader("wait_for done")
    run = ns.shell(script, **queue.spec(nodes=2, engine=engine, retry={"maxDisruptions": 0}))
    eventually(lambda: [p for p in run.pods() if p["status"]["phase"] == "Succeeded"], "the worker to end")
    old = {pod["metadata"]["uid"] for pod in run.pods()}
    urgent = ns.shell("wait_for urgent", "urgent", **queue.spec(urgent=True, nodes=2))
    said(run, "Preempted by TrainingRun urgent")
    eventually(lambda: not run.live_pods(), "the leader to stop")
    urgent.wait("Running")
    ns.signal("urgent"), ns.signal("done")
    run.wait("Succeeded", failures=0, disruptions=0, preemptions=1)
    pods = run.pods()
    assert [ns.log(pod) for pod in pods] == ["began\n"] * 2
    assert not old & {pod["metadata"]["uid"] for pod in pods}


@pytest.mark.fault("G5")
@pytest.mark.parametrize("engine", ["Job", "Trainer"])
def test_a_run_that_is_preempted_after_its_leader_trained_leaves_the_queue(ns, engine):
    queue = Queue(ns)
    run = ns.shell('[ "$RANK" = 0 ] || forever; wait_for done', **queue.spec(nodes=2, engine=engine))
    run.wait("Running")
    ns.signal("done")
    said(run, "The leader has finished")
    urgent = ns.shell("true", "urgent", **queue.spec(urgent=True, nodes=2))
    run.wait("Succeeded", attempt=1)
    urgent.wait("Succeeded")
    queue.wait_until_empty()
    assert len({pod["metadata"]["uid"] for pod in run.pod_versions()}) == 2


@pytest.mark.fault("G6")
def test_a_default_queue_takes_a_gang_whole_or_the_run_is_refused_with_the_cause(ns):
    queue = Queue(ns, name="default")
    run = ns.shell("wait_for done", nodes=2, roles=BIGGER_LEADER, resources=queue.SLOT, engine="Job")
    message = run.wait("Failed", "InvalidSpec")["message"]
    assert "LocalQueue default" in message and "Trainer" in message
    queue.wait_until_empty()
    run.patch(engine="Trainer")
    run.wait("Running")
    assert queue.workload(run)["spec"]["queueName"] == "default"
    ns.signal("done")
    run.wait("Succeeded")


@pytest.mark.fault("G4")
def test_pods_that_never_get_ready_end_the_run_with_their_cause(ns):
    """The real Kueue takes these two settings from its configuration."""
    rounds = {"standin.trainingrun.dev/pods-ready-timeout": "8", "standin.trainingrun.dev/requeue-limit": "2"}
    queue = Queue(ns, annotations=rounds)
    limited, patient = (
        ns.apply({"image": "127.0.0.1:1/x"} | queue.spec(**limit), name)
        for name, limit in {"limited": {"startTimeout": "12s"}, "patient": {}}.items()
    )
    for run, limit in ((limited, "startTimeout (12s)"), (patient, "Kueue gave up")):
        message = run.wait("Failed", "StartTimedOut")["message"]
        assert limit in message and "Cannot pull 127.0.0.1:1/x" in message
    queue.wait_until_empty()
