"""The operator is killed, stopped or cut off. Trainers count their own starts, in a file."""

import json
import random
import time
from collections import Counter

import pytest

from harness import Proxy, eventually

COUNT = 'echo "$TRAININGRUN_NAME" >> "$TEST_SIGNALS/starts"'


def starts(ns):
    return Counter((ns.signals / "starts").read_text().split())


@pytest.mark.slow
def test_fifty_runs_each_train_once_however_the_operator_is_killed(ns, operator):
    chance = random.Random(3)
    writes = ns.recorders["trainingruns"].versions
    runs = []

    def all_ended():
        latest = {each["metadata"]["name"]: each.get("status", {}).get("phase") for each in list(writes)}
        return all(latest.get(run.name) in ("Succeeded", "Failed") for run in runs)

    for _ in range(10):
        for _ in range(5):
            engine, policy = chance.choice(["TrainingOperator", "Job"]), chance.choice(["Discover", "Create"])
            runs.append(ns.shell(COUNT, f"run-{len(runs)}", engine=engine, tracking={"runPolicy": policy}))
        # Counted in writes and not in seconds, so that on any machine the kill lands amid the work.
        moment = len(writes) + chance.randint(1, 25)
        operator.start(wait=False)
        eventually(lambda moment=moment: len(writes) >= moment or all_ended(), "some work", interval=0.005)
        time.sleep(chance.uniform(0, 0.03))
        operator.kill()
    assert not all_ended()

    operator.start()
    for run in runs:
        run.wait("Succeeded", attempt=1)
    assert starts(ns) == {run.name: 1 for run in runs}
    for run in runs:
        if run.get()["spec"]["tracking"]["runPolicy"] == "Create":
            assert len(run.mlflow_runs()) == 1


@pytest.mark.case(3)
def test_two_retries_make_three_attempts_across_operator_restarts(ns, operator, engine):
    operator.start()
    run = ns.shell(
        f"{COUNT}; wait_for attempt-$TRAININGRUN_ATTEMPT; exit 137", retry={"maxFailures": 2}, engine=engine
    )
    ns.signal("attempt-1")
    run.wait("Running", attempt=2)
    operator.kill()
    ns.signal("attempt-2")
    ns.signal("attempt-3")
    run.wait_for_release()

    operator.start()
    status = run.wait("Failed", "TrainerFailed", attempt=3)
    assert status["failure"]["exitCode"] == 137
    assert starts(ns) == {"run": 3}


def test_a_pod_that_kubeflow_replaced_while_the_operator_was_down_is_noticed(ns, operator):
    operator.start()
    run = ns.shell('[ "$TRAININGRUN_ATTEMPT" != 1 ] || { echo "rank $RANK"; forever; }', nodes=2)
    worker = run.pod("rank 1")
    run.wait("Running")
    operator.kill()
    ns.delete("pods", worker["metadata"]["name"], gracePeriodSeconds=0)
    operator.start()
    run.wait("Succeeded", attempt=2, disruptions=1)


@pytest.mark.case(40)
def test_an_mlflow_run_made_just_before_a_crash_is_found_and_not_made_again(ns, operator):
    with Proxy(ns.cluster.mlflow.uri) as mlflow:
        mlflow.withhold_answer_to(b"/runs/create")
        operator.start()
        run = ns.python('log_metric("accuracy", 1)', tracking={"uri": mlflow.url, "runPolicy": "Create"})
        (made,) = eventually(run.mlflow_runs, "the MLflow run")
        operator.kill()
        assert made["run_id"] not in json.dumps(run.status)

        mlflow.restore()
        operator.start()
        status = run.wait("Succeeded", attempt=1)
    assert (status["tracking"]["runId"], status["summary"]) == (made["run_id"], "accuracy=1")
    assert len(run.mlflow_runs()) == 1


@pytest.mark.case(38)
def test_silent_watches_fail_the_health_probe_and_come_back_by_themselves(ns, operator):
    with Proxy(ns.server) as api:
        operator.connect_through(api.url)
        operator.start(WATCH_TIMEOUT="3s")
        assert operator.probe("/healthz") == 200
        api.stall()
        run = ns.shell("true")
        eventually(lambda: operator.probe("/healthz") != 200, "the probe to fail", interval=1)
        assert operator.running

        api.restore()
        run.wait("Succeeded")
        eventually(lambda: operator.probe("/healthz") == 200, "the probe to pass")


@pytest.mark.case(39)
@pytest.mark.parametrize("down", ["MLflow", "the operator"])
def test_a_namespace_can_be_deleted_during_an_outage_and_its_mlflow_run_is_closed_later(ns, operator, down):
    with Proxy(ns.cluster.mlflow.uri) as mlflow:
        defaults = json.dumps({"tracking": {"uri": mlflow.url}})
        ns.set_defaults(tracking=None)
        operator.start(DEFAULTS=defaults)
        run = ns.python('log_metric("loss", 1); forever()')
        run_id = run.wait_until(lambda status: status["tracking"])["tracking"]["runId"]
        assert "finalizers" not in run.get()["metadata"]

        mlflow.cut() if down == "MLflow" else operator.kill()
        ns.cluster.kube.delete("namespaces", ns.name)
        eventually(lambda: not ns.cluster.kube.find("namespaces", ns.name), "the namespace to go")
        assert ns.cluster.mlflow.run(run_id)["status"] == "RUNNING"

        operator.kill()
        mlflow.restore()
        operator.start(DEFAULTS=defaults)
        eventually(lambda: ns.cluster.mlflow.run(run_id)["status"] == "KILLED", "the MLflow run to be closed")
