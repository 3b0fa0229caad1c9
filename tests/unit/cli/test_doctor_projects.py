"""What `doctor` says of Kubeflow, Trainer, JobSet and Kueue, to administrators and to users who may read little."""

import pytest

from trainingrun.client import errors
from trainingrun.client.cluster import Connection
from trainingrun.client.doctor import run_checks

KUEUE = "/apis/kueue.x-k8s.io/v1beta2/namespaces/ns"
DEPLOYMENTS = "/apis/apps/v1/deployments"
JOBS, PYTORCHJOBS = "/apis/batch/v1/namespaces/ns/jobs", "/apis/kubeflow.org/v1/namespaces/ns/pytorchjobs"
QUEUED = {"placement": {"queueName": "research"}}


class FakeCluster(Connection):
    """Anybody may discover the API. Whatever else has no answer is forbidden."""

    def __init__(self, *parts: dict) -> None:
        self.namespace, self.host = "ns", "here"
        self.answers = {"/version": {"gitVersion": "v1"}} | {k: v for part in parts for k, v in part.items()}

    def send(self, method, path, body=None, *_, **query):
        if path not in self.answers:
            discovery = path.startswith("/apis/") and path.count("/") <= 3
            raise errors.NotFound(404, "no") if discovery else errors.Forbidden(403, "cannot create resource")
        if isinstance(answer := self.answers[path], Exception):
            raise answer
        if method == "POST":
            assert query == {"dryRun": "All"}
            return answer(body)
        return listing() if "labelSelector" in query else answer


def examine(*parts: dict, **spec) -> dict:
    return dict(run_checks(FakeCluster(*parts), spec))


def listing(*items: dict) -> dict:
    return {"metadata": {}, "items": list(items)}


def served(group: str, version: str, *kinds: str, **spec: dict) -> dict:
    name = ".".join([*reversed(group.split(".")), version, kinds[0]])
    return {
        f"/apis/{group}": {"versions": [{"version": version}]},
        f"/apis/{group}/{version}": {"resources": [{"kind": kind} for kind in kinds]},
        f"/openapi/v3/apis/{group}/{version}": {
            "components": {"schemas": {name: fields(spec=fields(**spec))}}
        },
    }


def fields(**properties: dict) -> dict:
    return {"properties": properties}


def kubeflow(**spec: dict) -> dict:
    return served("kubeflow.org", "v1", "PyTorchJob", "TFJob", **spec)


def deployment(image: str, ready: int = 1, **pod) -> dict:
    return {
        "metadata": {"name": "manager", "namespace": "system"},
        "spec": {"template": {"spec": {"containers": [{"image": image}]} | pod}},
        "status": {"readyReplicas": ready},
    }


def webhook(suspends: bool):
    def answer(job: dict) -> dict:
        policy = job["spec"].get("runPolicy", job["spec"])
        assert "kueue.x-k8s.io/queue-name" in job["metadata"]["labels"]
        assert not policy.get("suspend")
        policy["suspend"] = suspends
        return job

    return answer


def local_queue(name: str = "research", active: str | None = "True", message: str = "") -> dict:
    conditions = [{"type": "Active", "status": active, "message": message}] if active else []
    status = {"conditions": conditions, "pendingWorkloads": 2}
    return {
        f"{KUEUE}/localqueues/{name}": {
            "metadata": {"name": name},
            "spec": {"clusterQueue": "gpus"},
            "status": status,
        }
    }


HAS_KUBEFLOW = kubeflow(runPolicy=fields(managedBy={}))
HAS_TRAINER = served("trainer.kubeflow.org", "v1alpha1", "TrainJob", runtimePatches={})
HAS_JOBSET = served("jobset.x-k8s.io", "v1alpha2", "JobSet")
HAS_KUEUE = served("kueue.x-k8s.io", "v1beta2", "LocalQueue")
ALL = HAS_KUBEFLOW | HAS_TRAINER | HAS_JOBSET | HAS_KUEUE
NAMES = ("Kubeflow", "Trainer", "JobSet", "Kueue")


def test_an_administrator_is_told_each_version():
    images = [
        "example.com/kueue-exporter:v9",
        "example.com/kubeflow/training-operator:v1-93c5489",
        "example.com/trainer/trainer-controller-manager:v2.3.0",
        "example.com:5000/jobset:v0.12.0@sha256:abc",
        "example.com/kueue/kueue:v0.19.2",
    ]
    results = examine(ALL, {DEPLOYMENTS: listing(*map(deployment, images))})
    assert [results[name] for name in NAMES] == [
        ("ok", "v1-93c5489, kubeflow.org/v1 with the CRDs of v1.9 or later"),
        ("ok", "v2.3.0, trainer.kubeflow.org/v1alpha1 with the CRDs of v2.2 or later"),
        ("ok", "v0.12.0, jobset.x-k8s.io/v1alpha2"),
        ("ok", "v0.19.2, kueue.x-k8s.io/v1beta2 with the CRDs of v0.15 or later"),
    ]
    assert results["engine"].detail.endswith("Runs may also name engine: Trainer")


def test_a_user_is_told_what_is_public_and_what_is_hidden():
    public = {"data": {"kubeflow_trainer_version": "v2.3.0"}}
    results = examine(ALL, {"/api/v1/namespaces/kubeflow-system/configmaps/kubeflow-trainer-public": public})
    assert results["Trainer"].detail.startswith("v2.3.0, ")
    assert "v0.15 or later. You may not list Deployments" in results["Kueue"].detail


def test_another_project_in_kubeflows_group_is_not_taken_for_it():
    assert examine(served("kubeflow.org", "v1", "Notebook")).keys().isdisjoint({*NAMES, "admission", "queue"})


SIDECARS = fields(template=fields(spec=fields(initContainers={"items": fields(restartPolicy={})})))


@pytest.mark.fault("G11")
@pytest.mark.parametrize(
    ("schema", "release", "refused"),
    [
        (
            {"nprocPerNode": {}, "pytorchReplicaSpecs": {"additionalProperties": SIDECARS}},
            "v1.8",
            "GPUs from a",
        ),
        ({"nprocPerNode": {}}, "v1.7", "sidecars"),
        ({}, "v1.6 or older", "nprocPerNode"),
    ],
)
def test_kubeflows_old_crds_are_named_with_what_they_refuse(schema, release, refused):
    state, detail = examine(kubeflow(runPolicy={}, **schema))["Kubeflow"]
    assert state == "warn"
    assert f"with the CRDs of {release}. " in detail
    assert f"older than v1.9, and refuse {refused}" in detail


def test_a_crd_with_no_schema_is_not_called_old():
    assert examine(kubeflow(), {DEPLOYMENTS: listing(deployment("training-operator:mine"))})["Kubeflow"] == (
        "ok",
        "mine, kubeflow.org/v1",
    )


@pytest.mark.parametrize(("engine", "state"), [("TrainingOperator", "fail"), ("Job", "warn")])
def test_a_controller_that_is_down_fails_only_the_runs_that_need_it(engine, state):
    down = {DEPLOYMENTS: listing(deployment("training-operator:v1", ready=0))}
    result = examine(HAS_KUBEFLOW, down, engine=engine)["Kubeflow"]
    assert result.state == state
    assert result.detail.endswith("kubectl logs -n system deployment/manager")


def test_the_trainer_engine_needs_jobset_too():
    assert examine(HAS_TRAINER, engine="Trainer")["engine"] == (
        "fail",
        "engine: Trainer needs JobSet, which is not installed. Install it, or use engine: Job",
    )


STOCK = {JOBS: webhook(True), PYTORCHJOBS: webhook(False)}
CONFIGURED = {
    DEPLOYMENTS: listing(
        deployment("kueue:v0.19.2", volumes=[{"secret": {}}, {"configMap": {"name": "own"}}])
    ),
    "/api/v1/namespaces/system/configmaps/own": {
        "data": {"a": "{", "b": "integrations: {frameworks: [batch/job, trainer.kubeflow.org/trainjob]}"}
    },
}
TRAINJOBS = {
    "/apis/trainer.kubeflow.org/v1alpha1/clustertrainingruntimes": listing({"metadata": {"name": "torch"}}),
    "/apis/trainer.kubeflow.org/v1alpha1/namespaces/ns/trainjobs": lambda job: webhook(
        job["spec"]["runtimeRef"] == {"kind": "ClusterTrainingRuntime", "name": "torch"}
    )(job),
}
WORKLOADS = {f"{KUEUE}/workloads": listing({"metadata": {"ownerReferences": [{"kind": "PyTorchJob"}]}})}


@pytest.mark.parametrize(
    ("answers", "spec", "state", "detail"),
    [
        ({PYTORCHJOBS: webhook(True)}, QUEUED, "ok", "Kueue manages PyTorchJobs (it suspended one"),
        (STOCK, QUEUED, "fail", "Add kubeflow.org/pytorchjob to integrations.frameworks"),
        (STOCK, QUEUED | {"engine": "Job"}, "ok", "Kueue manages Jobs"),
        (STOCK, {}, "warn", "Kueue does not manage PyTorchJobs"),
        (TRAINJOBS, {"engine": "Trainer"}, "ok", "Kueue manages TrainJobs (it suspended one"),
        (CONFIGURED, {"engine": "Trainer"}, "ok", "Kueue manages TrainJobs (by its configuration)"),
        (
            CONFIGURED,
            QUEUED | {"framework": "TensorFlow"},
            "fail",
            "not manage TFJobs (by its configuration)",
        ),
        (WORKLOADS, QUEUED, "ok", "one here has a Workload"),
        (WORKLOADS, {"framework": "TensorFlow"}, "unknown", "you may not create a TFJob"),
        (STOCK | {JOBS: webhook(False)}, QUEUED, "unknown", "suspends no job of this namespace"),
        ({PYTORCHJOBS: errors.Forbidden(403, "exceeded quota")}, {}, "unknown", "refused (exceeded quota)"),
        (
            {PYTORCHJOBS: errors.ClusterError(500, "failed calling webhook")},
            {},
            "fail",
            "no PyTorchJob can be",
        ),
    ],
)
def test_whether_kueue_manages_the_kind_that_the_run_would_make(answers, spec, state, detail):
    result = examine(ALL, answers, **spec)["admission"]
    assert (result.state, detail in result.detail) == (state, True), result


MISTYPED = {
    f"{KUEUE}/localqueues/research": errors.NotFound(404, "no"),
    f"{KUEUE}/localqueues": listing({"metadata": {"name": "training"}}),
}


@pytest.mark.parametrize(
    ("answers", "spec", "state", "detail"),
    [
        (
            HAS_KUEUE | local_queue(),
            QUEUED,
            "ok",
            "is active, in the ClusterQueue gpus: 0 admitted, 2 waiting",
        ),
        (HAS_KUEUE | local_queue(active="False", message="It is stopped"), QUEUED, "fail", "It is stopped"),
        (HAS_KUEUE | local_queue(active=None), QUEUED, "warn", "has had no answer from Kueue"),
        (HAS_KUEUE | MISTYPED, QUEUED, "fail", "set placement.queueName to one of: training"),
        (HAS_KUEUE | local_queue("default"), {}, "ok", "takes the jobs that name no queue"),
        (HAS_KUEUE, QUEUED, "unknown", "cannot"),
        ({}, QUEUED, "fail", "Kueue is not installed"),
        ({}, QUEUED | {"gpu": {"count": 1}}, "warn", "unless the cluster's GPU class"),
    ],
)
def test_the_queue_must_exist_and_be_active(answers, spec, state, detail):
    result = examine(answers, **spec)["queue"]
    assert (result.state, detail in result.detail) == (state, True), result


@pytest.mark.parametrize(
    "spec",
    [
        {"placement": {"queueName": "research", "schedulerName": "volcano"}},
        QUEUED | {"gpu": {"class": "kai"}},
        QUEUED | {"clusterName": "cloud"},
    ],
)
def test_a_queue_of_another_scheduler_or_cluster_is_not_looked_for(spec):
    assert examine(HAS_KUEUE, MISTYPED, **spec).keys().isdisjoint({"admission", "queue"})
