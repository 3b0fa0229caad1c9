"""The lifecycle, one situation at a time."""

import json
import math
from datetime import timedelta

import pytest

from harness.world import TRACKING, World
from trainingrun.api.results import ExternalError
from trainingrun.lifecycle.observed.state import LifecycleSettings, WarningEvent

DOWN = ExternalError("Unreachable", "MLflow at http://mlflow does not answer.")


def conditions(status):
    return {each["type"] for each in status["conditions"] if each["status"] == "True"}


def test_a_plain_run_takes_seven_writes_and_three_events_and_then_costs_nothing():
    world = World(**TRACKING).train()
    assert conditions(world.status) == {"Reconciling"}
    world.metrics = {"loss": 0.1, "accuracy": 0.97123456}
    status = world.finish()
    assert (status["phase"], status["summary"]) == ("Succeeded", "accuracy=0.9712")
    assert conditions(status) == {"Complete", "Ready", "Tracked"}
    assert [event.reason for event in world.events] == ["Starting", "Training", "Completed"]
    assert (writes := world.writes) == 7
    world.restart()
    world.wait(10**6)
    plan = world.settle()
    assert (world.writes, plan.tasks, plan.wake_after) == (writes, (), None)


@pytest.mark.parametrize(
    ("log", "reason", "fix"),
    [
        (
            "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB",
            "OutOfMemory",
            "lower the batch",
        ),
        (
            "RuntimeError: DataLoader worker (pid 9) is killed by signal: Bus error.",
            "TrainerFailed",
            "sharedMemory",
        ),
        (
            "[Rank 0] Watchdog caught collective operation timeout: WorkNCCL",
            "TrainerFailed",
            "NCCL timed out",
        ),
        ("ModuleNotFoundError: No module named 'timm'", "TrainerFailed", "code.requirements"),
        ("KeyError: 'label'\n\x1b[31mshutting down\x1b[0m", "TrainerFailed", "code 1: KeyError: 'label'."),
    ],
)
def test_a_common_message_gets_its_fix(log, reason, fix):
    world = World().train()
    world.exit(world.pod("master-0"), 1, log=f"epoch 1\n{log}\nbye\n")
    world.settle()
    assert world.status["reason"] == reason
    assert fix in world.status["message"]
    assert conditions(world.status) == {"Failed", "Stalled"}
    assert "\x1b" not in json.dumps(world.status, ensure_ascii=False)


def test_a_peer_that_lost_its_connection_is_not_blamed_even_if_it_exits_first():
    world = World(nodes=2).train()
    world.exit(world.pod("master-0"), 1, log="RuntimeError: Connection closed by peer")
    world.settle()
    world.wait(8)
    world.settle()
    assert world.status["phase"] == "Running"
    world.exit(world.pod("worker-0"), 1, log="ValueError: bad label")
    world.settle()
    assert world.status["failure"]["pod"].endswith("worker-0")


def test_a_child_process_killed_for_memory_is_no_success():
    world = World().train()
    world.exit(world.pod("master-0"), 0, "OOMKilled")
    world.settle()
    assert world.status["reason"] == "OutOfMemory"


def test_an_evicted_leader_that_exits_0_is_a_disruption_and_never_shows_as_failed():
    world = World().train()
    world.delete(world.pod("master-0"), evicted=True)
    world.wait(1)
    world.exit(world.pod("master-0"), 0)
    world.settle()
    assert (world.status["reason"], world.status["disruptions"], world.status["failures"]) == (
        "Starting",
        1,
        0,
    )
    assert all("Failed" not in conditions(status) for status in world.stored)


def test_a_pod_replaced_while_no_operator_ran_is_a_disruption():
    world = World(nodes=2).train()
    world.replace_pod(world.pod("worker-0"))
    world.run_kubelets()
    world.restart()
    world.settle()
    assert "was deleted or replaced" in world.status["message"]


@pytest.mark.parametrize(("indexes", "nodes"), [("1", 2), ("1-2,4", 5)])
def test_a_worker_that_exited_0_and_was_deleted_while_no_operator_ran_is_a_disruption(indexes, nodes):
    world = World(engine="Job", nodes=nodes)
    world.settle()
    world.run_kubelets()
    (job,) = world.jobs.values()
    job["status"] = {"completedIndexes": indexes}
    world.changed(job)
    world.remove(world.pod(f"worker-{nodes // 2}"))
    world.restart()
    world.settle()
    assert (world.status["disruptions"], world.status["failures"]) == (1, 0)


def test_a_worker_whose_end_the_job_reports_before_its_pod_is_in_the_cache_is_no_disruption():
    world = World(engine="Job", nodes=2)
    world.settle()
    world.run_kubelets()
    world.exit(world.pod("worker-1"), 0)
    (job,) = world.jobs.values()
    job["status"] = {"completedIndexes": "1"}
    world.changed(job)
    world.deliver("jobs")
    world.turn()
    assert world.status["reason"] == "Training"


def test_the_jobs_that_a_crash_left_uncreated_are_made_even_after_the_leader_has_finished():
    world = World(engine="Job", framework="TensorFlow", nodes=2)
    world.turn()
    chief, workers = world.jobs.values()
    world.remove(workers)
    world.run_kubelets()
    world.exit(world.pod("chief-0"), 0)
    chief["status"] = {"conditions": [{"type": "Complete", "status": "True"}], "completedIndexes": "0"}
    world.changed(chief)
    world.restart()
    world.settle()
    world.run_kubelets()
    world.exit(world.pod("worker-0"), 0)
    world.settle()
    assert (world.status["reason"], world.status["attempt"]) == ("Completed", 1)


def test_a_second_job_that_is_deleted_before_it_has_pods_is_a_disruption():
    world = World(engine="Job", framework="TensorFlow", nodes=2)
    world.settle()
    _, workers = world.jobs.values()
    world.remove(workers)
    world.settle()
    assert (world.status["disruptions"], world.status["failures"]) == (1, 0)
    assert "was deleted" in world.status["message"]


def test_a_disruption_that_is_seen_together_with_a_cancel_is_counted_and_announced():
    world = World()
    world.train()
    world.remove(*world.jobs.values())
    world.edit(cancel=True)
    world.settle()
    assert (world.status["reason"], world.status["disruptions"]) == ("Cancelled", 1)
    assert "Disrupted" in world.announced[1]


def test_back_off_doubles_up_to_five_minutes():
    world, delays = World(engine="Job", retry={"maxFailures": 7}), []
    for _ in range(7):
        world.train().finish(1)
        delays.append(world.settle().wake_after.total_seconds())
        world.wait(delays[-1])
    assert delays == [10, 20, 40, 80, 160, 300, 300]
    assert "No retry is left (retry.maxFailures is 7)" in world.train().finish(1)["message"]


def test_time_in_a_queue_counts_for_nothing_and_preemption_is_free():
    world = World(gpu={"count": 2}, timeout="100s", startTimeout="10s").train()
    world.wait(60)
    (job,) = world.jobs.values()
    world.suspend_job(job, True)
    world.settle()
    world.run_kubelets()
    world.wait(5000)
    world.settle()
    assert world.status["reason"] == "Queued"
    world.suspend_job(job, False)
    world.train().wait(39)
    assert world.settle().wake_after == timedelta(seconds=1)
    world.wait(1)
    world.settle()
    status = world.status
    assert (status["reason"], status["attempt"], status["disruptions"], status["gpuSeconds"]) == (
        "TimedOut",
        1,
        0,
        200,
    )


@pytest.mark.parametrize(
    ("said", "reason"),
    [
        ('Error creating: pods "p" is forbidden: exceeded quota: q, requested: cpu=1', "QuotaExceeded"),
        ('Error creating: pods "p" is forbidden: failed quota: q: must specify cpu', "QuotaExceeded"),
        ('Error creating: pods "p" is forbidden: no PriorityClass with name x was found', "PodRefused"),
        ('Error creating: Pod "p" is invalid: spec.hostname: Invalid value', "InvalidSpec"),
    ],
)
def test_a_refusal_that_only_an_event_carries_is_shown(said, reason):
    world = World()
    world.settle()
    world.complaints = [WarningEvent(next(iter(world.jobs)), "FailedCreatePod", said, world.now)]
    world.turn()
    assert world.status["reason"] == reason
    assert said.split(": ")[-1] in world.status["message"]


@pytest.mark.parametrize(
    ("refusal", "advice"),
    [((500, "failed calling webhook"), "Check that Kubeflow"), ((429, "Too many requests"), "too busy")],
)
def test_a_job_that_cannot_be_created_is_tried_again_as_the_same_attempt(refusal, advice):
    world = World()
    world.refusal = refusal
    world.settle()
    assert world.status["reason"] == "EngineUnavailable"
    assert advice in world.status["message"]
    world.refusal = None
    world.wait(5)
    assert world.train().status["attempt"] == 1


@pytest.mark.parametrize(
    ("metrics", "said"),
    [
        ({"accuracy": 0.9}, None),
        ({"accuracy": 0.8999999999999999}, "0.8999999999999999 is below the minimum 0.9"),
        ({"accuracy": math.inf}, "Infinity is above the maximum 1"),
        ({"accuracy": math.nan}, "the value is NaN"),
        ({"acc": 1}, "the metric is missing (it logged acc)"),
    ],
)
def test_gates_are_inclusive_and_exact(metrics, said):
    world = World(
        gates=[{"metric": "accuracy", "min": 0.9, "max": 1}], register={"name": "m"}, **TRACKING
    ).train()
    world.metrics = metrics
    status = world.finish()
    assert (status["reason"], len(world.versions)) == (("GateFailed", 0) if said else ("Completed", 1))
    assert (said or "Registered as version 1") in status["message"]


def test_an_outage_delays_results_but_only_gates_wait():
    plain, gated = World(**TRACKING).train(), World(gates=[{"metric": "a", "min": 1}], **TRACKING).train()
    for world, phase in ((plain, "Succeeded"), (gated, "Running")):
        world.mlflow_problem, world.metrics = DOWN, {"a": 1.0}
        assert world.finish()["phase"] == phase
        world.mlflow_problem = None
        world.settle()
        assert (world.status["phase"], world.status["tracking"]["metrics"]) == ("Succeeded", {"a": "1"})


def test_a_gate_on_a_metric_that_status_had_no_room_for_reads_mlflow_again():
    world = World(**TRACKING).train()
    world.metrics = {f"m{number:04}": float(number) for number in range(5000)}
    assert len(json.dumps(world.finish())) < 4096
    world.edit(gates=[{"metric": "m4999", "min": 4999}])
    world.settle()
    assert (world.status["phase"], world.status["attempt"]) == ("Succeeded", 1)


def test_a_waiting_edit_lets_the_model_be_registered_and_never_shows_it_as_the_edits_result():
    world = World(register={"name": "m"}, **TRACKING).train()
    world.edit(image="y")
    world.settle()
    assert "An edit is waiting" in world.status["message"]
    world.finish()
    assert world.train().status["history"][0]["model"] == "m/1"
    assert all("Complete" not in conditions(status) for status in world.stored)


def test_history_remembers_that_a_model_was_rejected():
    world = World(gates=[{"metric": "absent", "min": 1}], **TRACKING).train()
    world.finish()
    world.edit(rerun="2")
    assert world.train().status["history"][0]["reason"] == "GateFailed"


def test_a_node_that_falls_silent_during_the_upload_is_a_disruption():
    world = World(storage={"uri": "s3://b"}, command=["x"]).train()
    world.set_state(world.pod("master-0"), {"terminated": {"exitCode": 0, "finishedAt": world.stamp}})
    plan = world.settle()
    assert world.status["reason"] == "CollectingResults"
    world.wait(plan.wake_after.total_seconds())
    world.settle()
    assert (world.status["reason"], world.status["disruptions"]) == ("Starting", 1)


def test_a_copy_of_a_pod_made_for_debugging_disturbs_nothing():
    world = World().train()
    copy = json.loads(json.dumps(world.pod("master-0")))
    copy["metadata"] |= {"name": "debug", "uid": "debug", "ownerReferences": []}
    world.pods["debug"] = copy
    world.exit(copy, 1)
    world.settle()
    assert world.status["reason"] == "Training"


def test_an_edit_from_before_a_timeout_does_not_start_the_clock_again():
    world = World(timeout="1m").train()
    world.edit(sharedMemory="1Gi")
    world.wait(60)
    world.settle()
    assert world.status["reason"] == "TimedOut"


def test_taking_back_an_invalid_edit_brings_back_the_result():
    world = World().train()
    world.finish()
    world.edit(parameters={"a": {}})
    world.settle()
    assert world.status["reason"] == "InvalidSpec"
    world.edit(parameters=None)
    world.settle()
    assert (world.status["phase"], len(world.created)) == ("Succeeded", 1)


def test_new_defaults_neither_restart_nor_judge_a_finished_run():
    world = World(**TRACKING).train()
    finished = world.finish()
    world.defaults = [{"gates": [{"metric": "absent", "min": 1}], "sharedMemory": "1Gi"}]
    world.settle()
    assert world.status == finished


@pytest.mark.parametrize(("name", "image", "trains"), [("run", "x", 0), ("copy", "x", 1), ("run", "y", 1)])
def test_a_receipt_restores_only_the_same_name_and_spec(name, image, trains):
    backup = World(**TRACKING).train()
    backup.metrics = {"loss": 0.5}
    backup.finish()
    world = World(**TRACKING | {"image": image})
    world.run["metadata"] |= {
        "name": name,
        "uid": "uid-2",
        "annotations": backup.run["metadata"]["annotations"],
    }
    world.settle()
    assert len(world.created) == trains
    assert world.status.get("summary") == (None if trains else "loss=0.5")


def test_a_stuck_pod_is_named_and_outwaited_only_if_the_administrator_says_so():
    world = World().train()
    world.delete(world.pod("master-0"))
    world.settle()
    world.wait(3600)
    world.settle()
    assert "stuck terminating on node node-1" in world.status["message"]
    world.settings = LifecycleSettings(force_delete_after=timedelta(minutes=5))
    world.settle()
    assert world.status["attempt"] == 2


def test_the_jobs_uid_is_stored_before_any_pod_exists():
    world = World()
    world.settle()
    assert (world.status["job"]["uid"], world.pods) == (next(iter(world.jobs)), {})
