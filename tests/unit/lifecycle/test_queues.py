"""Kueue's moves that a cluster cannot be made to time: between two looks, or while the operator is down."""

import pytest

from harness.world import TRACKING, World
from trainingrun.api import names
from trainingrun.lifecycle.observed.state import WarningEvent

ENGINES = ["TrainingOperator", "Job", "Trainer"]
PREEMPTED = (
    "Preempted to accommodate a workload (UID: rival, JobUID: x) due to reclamation within the cohort; "
    "preemptor path: /all/physics; preemptee path: /all/vision"
)


class Queued(World):
    def __init__(self, kinds=("PyTorchJob", "TrainJob", "Workload"), **spec):
        super().__init__(
            kinds, placement={"queueName": "q"}, retry={"maxDisruptions": 0}, **{"nodes": 2} | spec
        )
        self.evictions = 0
        self.settle()

    @property
    def job(self):
        (job,) = self.jobs.values()
        return job

    def workload(self, *conditions, **spec):
        keys, uid = ("type", "status", "reason", "message"), self.job["metadata"]["uid"]
        owner = {"kind": self.job["kind"], "name": self.job["metadata"]["name"], "uid": uid}
        status = {
            "conditions": [
                dict(zip(keys, each, strict=True), lastTransitionTime=self.stamp) for each in conditions
            ],
            "schedulingStats": {"evictions": [{"count": self.evictions}]},
        }
        metadata = {"ownerReferences": [owner], "labels": {"kueue.x-k8s.io/job-uid": uid}}
        self.store("workloads", f"of-{uid}", metadata=metadata, spec=spec, status=status)

    def admit(self):
        self.wait(5)
        earlier = [("Evicted", "False", "QuotaReserved", f"Previously: {PREEMPTED}")] * bool(self.evictions)
        self.workload(("Admitted", "True", "Admitted", ""), *earlier)
        self.suspend_job(self.job, False)
        return self

    def evict(self, reason="Preempted", message=PREEMPTED, **spec):
        self.wait(5)
        self.evictions += 1
        self.workload(("Evicted", "True", reason, message), **spec)
        self.suspend_job(self.job, True)

    def suspend_job(self, job, suspended):
        """A Job leaves the pods that have ended."""
        kept = {
            uid: self.pods.pop(uid)
            for uid, pod in list(self.pods.items())
            if job["kind"] != "PyTorchJob" and pod["status"]["phase"] == "Succeeded"
        }
        super().suspend_job(job, suspended)
        self.pods |= kept


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("operator", ["sees nothing", "sees only the pods", "is down"])
def test_a_preemption_and_return_between_two_looks_costs_nothing(engine, operator):
    world = Queued(engine=engine).admit().train()
    world.evict()
    world.run_kubelets()
    world.admit()
    world.run_kubelets()
    if operator == "is down":
        world.restart()
    elif operator == "sees only the pods":
        world.deliver("pods")
        world.turn()
    status = world.train().finish()
    assert (status["phase"], status["attempt"], status["preemptions"]) == ("Succeeded", 1, 1)
    assert [event.reason for event in world.events].count("Preempted") == 1


@pytest.mark.fault("G1")
@pytest.mark.parametrize("engine", ["Job", "Trainer"])
@pytest.mark.parametrize("code", [0, 1])
def test_a_leader_that_returned_alone_while_the_operator_was_down_is_not_judged(engine, code):
    world = Queued(engine=engine).admit().train()
    world.exit(world.pod("worker-1"), 0)
    world.evict()
    world.run_kubelets()
    old = set(world.pods)
    world.admit().run_kubelets()
    leader, second = (pod for uid, pod in world.pods.items() if uid not in old)
    world.remove(second)
    world.wait(1)
    world.exit(leader, code)
    world.restart()
    world.settle()
    assert (world.status["current"]["outcome"]["reason"], world.status["failures"]) == ("Preempted", 0)


def test_a_failure_after_a_return_is_charged_although_the_job_s_cache_lags():
    world = Queued(engine="Job").admit().train()
    world.evict()
    world.settle()
    world.run_kubelets()
    world.admit().run_kubelets()
    world.deliver("pods")
    world.turn()
    assert world.train().finish(1)["reason"] == "TrainerFailed"


@pytest.mark.parametrize(
    ("namespace", "named"), [("ns", "RayJob theirs"), ("other", "a workload of ClusterQueue physics")]
)
def test_the_preemptor_is_named_only_within_the_namespace(namespace, named):
    world = Queued().admit().train()
    owner = {"kind": "RayJob", "name": "theirs", "uid": "x"}
    world.store("workloads", "rival", metadata={"namespace": namespace, "ownerReferences": [owner]})
    world.evict()
    world.settle()
    assert world.status["message"].startswith(f"Preempted by {named}, due to reclamation within the cohort.")


def test_kubeflow_is_kept_from_finding_pods_that_still_stop():
    world = Queued().admit().train()
    world.evict()
    world.settle()
    assert len(world.pods) == 2
    assert not any(
        "training.kubeflow.org/job-name" in pod["metadata"]["labels"] for pod in world.pods.values()
    )
    world.admit().settle()
    taken = 'Error creating: object is being deleted: pods "p" already exists'
    world.complaints = [WarningEvent(world.job["metadata"]["uid"], "FailedCreatePod", taken, world.now)]
    world.settle()
    assert world.status["reason"] == "Starting"


@pytest.mark.fault("G3")
@pytest.mark.parametrize(
    ("kinds", "said"),
    [
        (("PyTorchJob",), "Kueue is not installed"),
        (
            ("PyTorchJob", "Workload"),
            "lists kubeflow.org/pytorchjob in integrations.frameworks, or set engine: Job",
        ),
    ],
)
def test_a_job_that_kueue_ignores_never_skips_the_queue(kinds, said):
    world = Queued(kinds)
    assert "mend" not in world.status["message"]
    world.wait(11)
    world.run_kubelets()
    world.settle()
    assert said in world.status["message"]
    assert not world.pods
    assert [event.type for event in world.events if event.reason == "Queued"] == ["Normal", "Warning"]


def test_other_jobs_coming_and_going_cost_a_waiting_run_no_write():
    world, writes = Queued(), []
    for amount in (1, 2):
        said = f"insufficient unused quota for cpu in flavor f, {amount} more needed"
        world.workload(("QuotaReserved", "False", "Pending", said))
        world.settle()
        writes.append(world.writes)
    assert writes[0] == writes[1]


def test_one_flavor_that_is_only_busy_is_reason_to_wait():
    world = Queued()
    said = "cpu in flavor a > maximum capacity (2), insufficient unused quota for cpu in flavor b"
    world.workload(("QuotaReserved", "False", "Pending", said))
    world.settle()
    assert world.status["message"].endswith("It starts when there is room.")


@pytest.mark.fault("G4")
def test_start_timeout_counts_every_admission_and_no_time_in_the_queue():
    world = Queued(startTimeout="60s", nodes=1)
    for _ in range(2):
        world.wait(3600)
        world.admit().make_pods()
        (pod,) = world.pods.values()
        world.set_state(pod, {"waiting": {"reason": "ErrImagePull", "message": "no such image"}})
        world.settle()
        world.wait(20)
        world.evict("PodsReadyTimeout", "Exceeded the PodsReady timeout")
        world.settle()
        world.run_kubelets()
        world.settle()
        assert "no such image" in world.status["message"]
    world.admit().settle()
    world.wait(9)
    world.settle()
    assert world.status["reason"] == "Starting"
    world.wait(1)
    world.settle()
    assert world.status["reason"] == "StartTimedOut"
    assert "no such image" in world.status["message"]


@pytest.mark.fault("G2")
def test_mlflow_runs_count_as_interrupted_only_once_their_trainers_have_stopped():
    world = Queued(**TRACKING).admit().train()
    world.evict()
    world.settle()
    leader = world.status["current"]["leaderPod"]
    assert leader["interruptedBefore"] == leader["created"]
    world.run_kubelets()
    world.settle()
    assert world.status["current"]["leaderPod"]["interruptedBefore"] == world.stamp


@pytest.mark.fault("G5")
@pytest.mark.parametrize("engine", ENGINES)
def test_a_success_that_is_reported_after_the_preemption_is_not_trained_again(engine):
    world = Queued(engine=engine).admit().train()
    leader = next(iter(world.pods.values()))
    world.evict()
    world.settle()
    world.wait(-2)
    world.exit(leader, 0)
    world.wait(3)
    world.settle()
    assert (world.status["phase"], world.status["attempt"], world.jobs) == ("Succeeded", 1, {})


@pytest.mark.fault("G5")
@pytest.mark.parametrize("engine", ["Job", "Trainer"])
def test_a_worker_that_returns_alone_after_the_leader_s_success_cannot_fail_the_run(engine):
    world = Queued(engine=engine).admit().train()
    world.exit(world.pod("worker-0"), 0)
    world.evict()
    world.run_kubelets()
    old = set(world.pods)
    world.admit().run_kubelets()
    second_leader, worker = (pod for uid, pod in world.pods.items() if uid not in old)
    world.remove(second_leader)
    world.wait(60)
    world.exit(worker, 1)
    world.restart()
    world.settle()
    assert (world.status["phase"], world.status["attempt"]) == ("Succeeded", 1)


@pytest.mark.parametrize("engine", ["Job", "Trainer"])
@pytest.mark.parametrize("loss", ["preempted", "deleted"])
def test_a_gang_first_seen_after_its_leader_s_success_is_remembered_as_whole(engine, loss):
    world = Queued(engine=engine).admit()
    world.run_kubelets()
    world.exit(world.pod("worker-0"), 0)
    world.settle()
    if loss == "preempted":
        world.evict()
    world.remove(world.pod("worker-1"))
    world.restart()
    world.settle()
    assert (world.status["phase"], world.status["attempt"]) == ("Succeeded", 1)


@pytest.mark.parametrize("engine", ["Job", "Trainer"])
def test_a_gang_first_seen_during_its_leader_s_upload_is_remembered_as_whole(engine):
    world = Queued(engine=engine, storage={"uri": "s3://b"}, command=["x"]).admit()
    world.run_kubelets()
    leader = world.pod("worker-0")
    world.set_state(leader, {"terminated": {"exitCode": 0, "finishedAt": world.stamp}})
    world.settle()
    assert world.status["reason"] == "CollectingResults"
    world.remove(world.pod("worker-1"))
    uploaded = {"terminated": {"exitCode": 0, "message": '{"ok": true}'}}
    leader["status"]["initContainerStatuses"] = [{"name": names.SYNC_CONTAINER, "state": uploaded}]
    world.exit(leader, 0)
    world.restart()
    world.settle()
    assert (world.status["phase"], world.status["attempt"]) == ("Succeeded", 1)


@pytest.mark.parametrize("engine", ["Job", "Trainer"])
@pytest.mark.parametrize("made_again", [True, False])
def test_a_job_that_can_never_finish_is_deleted_to_free_its_quota(engine, made_again):
    world = Queued(engine=engine).admit().train()
    worker = world.pod("worker-1")
    world.exit(worker, 0)
    if made_again:
        world.exit(world.double(worker), 1)
    world.exit(world.pod("worker-0"), 0)
    plan = world.settle()
    assert (world.status["phase"], world.status["failures"], len(world.jobs)) == ("Succeeded", 0, 1)
    world.wait(plan.wake_after.total_seconds() if made_again else 3600)
    world.settle()
    assert bool(world.jobs) != made_again


def test_refusals_by_a_quota_add_up_over_a_queued_run_s_attempts():
    world = Queued(engine="Job")
    for count in (1, 2, 3):
        world.admit().make_pods()
        del world.pods[world.pod("worker-1")["metadata"]["uid"]]
        world.restart()
        said = "exceeded quota: all, requested: pods=1"
        world.complaints = [WarningEvent(world.job["metadata"]["uid"], "FailedCreate", said, world.now)]
        for seconds in (0, 20, 0, 300):
            world.wait(seconds)
            world.settle()
            for pod in [pod for pod in world.pods.values() if "deletionTimestamp" in pod["metadata"]]:
                world.remove(pod)
        assert world.status["quota"]["refusals"] == count
