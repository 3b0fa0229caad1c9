"""What each engine renders so that its pods form one gang, and what it puts on the job itself."""

import json

import pytest

from harness.local_pods import manifest
from harness.world import World
from trainingrun.api.errors import InvalidSpec
from trainingrun.engines import registry
from trainingrun.expand.offline import render

ENGINES = [engine.name for engine in registry.ENGINES]
BIGGER_LEADER = [{"name": "Leader", "resources": {"requests": {"cpu": 2}}}]
PRIORITY = {"kueue.x-k8s.io/priority-class": "urgent"}


def made(kind, **spec):
    return [each for each in render(manifest(**spec)) if each["kind"] == kind]


def replicated_jobs(**spec):
    (runtime,) = made("TrainingRuntime", engine="Trainer", **spec)
    return runtime["metadata"]["name"], runtime["spec"]["template"]["spec"]["replicatedJobs"]


def variables(role):
    env = role["template"]["spec"]["template"]["spec"]["containers"][0]["env"]
    return {each["name"]: each.get("value") or each.get("valueFrom") for each in env}


@pytest.mark.fault("G7")
@pytest.mark.parametrize("engine", ENGINES)
def test_job_metadata_reaches_the_job_and_no_pod(engine):
    own = {"labels": PRIORITY, "annotations": {"note": 1}}
    job, *others = render(manifest(engine=engine, jobMetadata=own))
    assert PRIORITY.items() <= job["metadata"]["labels"].items()
    assert job["metadata"]["annotations"] == {"note": "1"}
    assert "urgent" not in json.dumps([job["spec"], others])


@pytest.mark.parametrize(
    ("labels", "said"),
    [
        ({"trainingrun.dev/uid": "x"}, "is set by the operator"),
        ({"kueue.x-k8s.io/queue-name": "q"}, "placement.queueName"),
        ({"note": "two words"}, "is no label value"),
    ],
)
def test_a_job_label_that_cannot_work_is_refused(labels, said):
    with pytest.raises(InvalidSpec, match=said):
        render(manifest(jobMetadata={"labels": labels}))


@pytest.mark.fault("G10")
@pytest.mark.parametrize(
    ("scheduler", "annotation"),
    [
        ("kai-scheduler", "kai.scheduler/batch-min-member"),
        ("volcano", "scheduling.volcano.sh/group-min-member"),
    ],
)
def test_one_job_is_one_gang(scheduler, annotation):
    (job,) = made("Job", engine="Job", nodes=3, placement={"schedulerName": scheduler})
    assert job["metadata"]["annotations"] == {annotation: "3"}


@pytest.mark.fault("G10")
def test_several_jobs_are_one_gang_under_volcano():
    spec = {"nodes": 3, "roles": BIGGER_LEADER, "placement": {"schedulerName": "volcano", "queueName": "q"}}
    (group,) = made("PodGroup", engine="Job", **spec)
    assert group["spec"] == {"minMember": 3, "queue": "q"}
    named = [job["spec"]["template"]["metadata"]["annotations"] for job in made("Job", engine="Job", **spec)]
    assert [each["scheduling.k8s.io/group-name"] for each in named] == [group["metadata"]["name"]] * 3

    (runtime,) = made("TrainingRuntime", engine="Trainer", **spec)
    assert runtime["spec"]["podGroupPolicy"] == {"volcano": {}}
    assert runtime["spec"]["template"]["metadata"]["annotations"] == {"scheduling.volcano.sh/queue-name": "q"}


@pytest.mark.fault("G10")
def test_several_jobs_under_kai_get_a_warning_that_another_engine_mends():
    world = World(engine="Job", nodes=2, roles=BIGGER_LEADER, placement={"schedulerName": "kai-scheduler"})
    world.settle()
    assert "KAI schedules one by one" in world.status["warnings"][0]["message"]
    world.edit(engine="TrainingOperator")
    world.settle()
    assert not world.status.get("warnings")


@pytest.mark.fault("G11")
@pytest.mark.parametrize(
    "field",
    [
        "spec.nprocPerNode",
        "spec.pytorchReplicaSpecs.Master.template.spec.initContainers[1].restartPolicy",
        "spec.pytorchReplicaSpecs.Master.template.spec.containers[0].resources.claims",
    ],
)
def test_kubeflow_s_old_crds_are_named_and_an_upgrade_starts_the_run(field):
    world = World()
    world.refusal = (
        400,
        f'PyTorchJob in version "v1" cannot be handled: strict decoding error: unknown field "{field}"',
    )
    world.settle()
    assert world.status["reason"] == "EngineUnavailable"
    assert "older than v1.9" in world.status["message"]
    world.refusal = None
    world.wait(6)
    assert world.train().status["attempt"] == 1


def test_trainer_is_chosen_only_by_name():
    world = World(kinds=("TrainJob",))
    world.settle()
    assert world.status["job"]["kind"] == "Job"


def test_a_worker_that_differs_from_its_leader_takes_its_rank_from_its_job():
    name, (leader, workers) = replicated_jobs(nodes=3, roles=BIGGER_LEADER)
    shapes = [(each["replicas"], each["template"]["spec"]["completions"]) for each in (leader, workers)]
    assert shapes == [(1, 1), (2, 1)]
    told = variables(workers)
    assert told["MASTER_ADDR"] == f"{name}-leader-0-0.{name}"
    assert "job-global-index" in str(told[told["RANK"].strip("$()")])


def test_tensorflow_s_roles_know_each_other_by_jobset_s_host_names():
    name, roles = replicated_jobs(
        framework="TensorFlow", nodes=3, roles=[{"name": "PS"}, {"name": "Evaluator"}]
    )
    config = json.loads(variables(roles[1])["TF_CONFIG"].replace("$(TRAININGRUN_REPLICA_INDEX)", "1"))
    hosts = {
        role: [each.partition(".")[0].removeprefix(name) for each in config["cluster"][role]]
        for role in config["cluster"]
    }
    assert hosts == {
        "chief": ["-leader-0-0"],
        "worker": ["-worker-0-0", "-worker-0-1"],
        "ps": ["-ps-0-0"],
        "evaluator": ["-eval-0-0"],
    }
    assert config["task"] == {"type": "worker", "index": 1}
