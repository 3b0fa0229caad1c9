"""A TrainJob, with or without its runtime, becomes a run that starts the same trainer."""

import pytest
import yaml

from harness.conversions import converted, outcomes_of_wrong_types
from trainingrun.api.errors import InvalidSpec
from trainingrun.cli.main import main
from trainingrun.convert.run import convert

STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
TORCHRUN = {"command": ["torchrun", "train.py"]}


def trainjob(runtime: str = "torch", metadata: dict | None = None, **spec) -> dict:
    return {
        "apiVersion": "trainer.kubeflow.org/v1alpha1",
        "kind": "TrainJob",
        "metadata": {"name": "tune"} | (metadata or {}),
        "spec": {"runtimeRef": {"name": runtime}} | spec,
    }


def replicated(name: str, step: str, container: dict, pod: dict | None = None, **job) -> dict:
    template = {"spec": {"containers": [{"name": name} | container]} | (pod or {})}
    return {
        "name": name,
        "template": {"metadata": {"labels": {STEP: step}}, "spec": job | {"template": template}},
    }


def node(pod: dict | None = None, job: dict | None = None, **container) -> dict:
    return replicated(
        "node", "trainer", {"image": "base"} | container, pod, **({"backoffLimit": 0} if job is None else job)
    )


def initializer(name: str, **container) -> dict:
    step = f"{name}-initializer"
    return replicated(step, step, {"image": f"registry.example/trainer/{step}:v2"} | container)


def runtime(*jobs: dict, jobset: dict | None = None, **spec) -> dict:
    template = {"spec": {"replicatedJobs": list(jobs) or [node()]} | (jobset or {})}
    return {
        "apiVersion": "trainer.kubeflow.org/v1alpha1",
        "kind": "ClusterTrainingRuntime",
        "metadata": {"name": "torch"},
        "spec": {"mlPolicy": {"numNodes": 1, "torch": {}}, "template": template} | spec,
    }


def runtime_patch(pod: dict, target: str = "node", manager: str = "example.com/me") -> dict:
    jobs = [{"name": target, "template": {"spec": {"template": {"spec": pod}}}}]
    return {"manager": manager, "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": jobs}}}}


def variables(**values: str) -> list[dict]:
    return [{"name": name, "value": value} for name, value in values.items()]


@pytest.mark.fault("G13")
def test_a_trainjob_alone_becomes_a_run_and_names_the_runtime_that_it_lacks(tmp_path, capsys):
    trainer = {"image": "trainer", "command": ["torchrun"], "args": ["train.py", "--epochs", "2"]}
    trainer |= {"numNodes": 2, "numProcPerNode": 2, "resourcesPerNode": {"limits": {"nvidia.com/gpu": 2}}}
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(trainjob("torch-distributed", trainer=trainer)))
    assert main(["convert", str(tmp_path / "job.yaml")]) == 0
    out, err = capsys.readouterr()
    assert yaml.safe_load(out) == {
        "apiVersion": "trainingrun.dev/v1alpha1",
        "kind": "TrainingRun",
        "metadata": {"name": "tune"},
        "spec": {key: trainer[key] for key in ("image", "command", "args")}
        | {"nodes": 2, "processesPerNode": 2, "gpu": {"count": 2}},
    }
    [warning] = err.splitlines()
    assert "kubectl get clustertrainingruntime torch-distributed -o yaml" in warning


def test_adding_the_runtime_as_advised_supplies_the_image_and_its_notes_name_its_own_file(tmp_path, capsys):
    jobs, runtimes = tmp_path / "jobs.yaml", tmp_path / "runtimes.yaml"
    jobs.write_text(yaml.safe_dump_all([trainjob(), trainjob(metadata={"name": "second"})]))
    unused = runtime() | {"metadata": {"name": "other"}}
    runtimes.write_text(yaml.safe_dump({"kind": "List", "items": [runtime(future=1), unused]}))
    assert main(["convert", str(jobs)]) == 0
    assert "edit the result before you apply it: spec.image: is required" in capsys.readouterr().err
    assert main(["convert", str(jobs), str(runtimes)]) == 0
    out, err = capsys.readouterr()
    first, second, passed = yaml.safe_load_all(out)
    assert (first["spec"], second["spec"], passed) == ({"image": "base"}, {"image": "base"}, unused)
    line = runtimes.read_text().splitlines().index("    future: 1") + 1
    assert (
        err == f"{runtimes}:{line}: warning: spec.future: was left out: a TrainingRun has nothing like it\n"
    )


def test_the_trainer_is_laid_over_the_runtime():
    resources = {"requests": {"cpu": 2, "memory": "1Gi"}}
    base = node(
        {"hostIPC": True}, command=["a"], args=["b"], env=variables(A="1", B="2"), resources=resources
    )
    trainer = {"command": ["c"], "env": variables(B="007"), "resourcesPerNode": {"requests": {"cpu": 1}}}
    job = trainjob(trainer=trainer, activeDeadlineSeconds=5400, suspend=True)
    assert converted(job, runtime(base, mlPolicy={"numNodes": 3, "torch": {}})) == (
        {
            "image": "base",
            "command": ["c"],
            "args": ["b"],
            "nodes": 3,
            "resources": {"requests": {"cpu": 1, "memory": "1Gi"}},
            "env": variables(A="1", B="007"),
            "podTemplate": {"spec": {"hostIPC": True}},
            "timeout": "1h30m",
            "suspend": True,
        },
        "",
    )


@pytest.mark.parametrize(
    ("trainer", "torch", "processes"),
    [
        (TORCHRUN | {"resourcesPerNode": {"limits": {"nvidia.com/gpu": 4, "cpu": 16}}}, {}, 4),
        (TORCHRUN | {"resourcesPerNode": {"requests": {"cpu": "2500m"}, "limits": {"cpu": 8}}}, {}, 3),
        (TORCHRUN, {"numProcPerNode": 5}, 5),
        (TORCHRUN | {"numProcPerNode": 2}, {"numProcPerNode": "auto"}, 2),
        ({"command": ["torchrun", "--nproc_per_node=2"], "resourcesPerNode": {"limits": {"cpu": 8}}}, {}, 1),
    ],
)
def test_processes_are_counted_as_trainer_counts_them(trainer, torch, processes):
    spec, notes = converted(trainjob(trainer=trainer), runtime(mlPolicy={"torch": torch}))
    assert (spec.get("processesPerNode", 1), notes) == (processes, "")


PATCH = {
    "serviceAccountName": "team",
    "volumes": [{"name": "data", "emptyDir": {}}],
    "containers": [{"name": "node", "volumeMounts": [{"name": "data", "mountPath": "/data"}]}],
    "nodeSelector": {"pool": "b"},
}
TARGETS = {"targetJobs": [{"name": "node"}]}


@pytest.mark.parametrize(
    "given", [[], [runtime(node({"nodeSelector": {"pool": "a"}}))]], ids=["alone", "runtime"]
)
@pytest.mark.parametrize(
    "patches",
    [
        {"runtimePatches": [runtime_patch(PATCH)]},
        {"podTemplateOverrides": [TARGETS | {"spec": PATCH}]},
        {"podSpecOverrides": [TARGETS | PATCH]},
    ],
    ids=lambda patches: next(iter(patches)),
)
def test_each_releases_form_of_patch_reaches_the_pod(patches, given):
    assert converted(trainjob(trainer={"image": "mine"}, **patches), *given)[0] == {
        "image": "mine",
        "volumes": PATCH["volumes"],
        "volumeMounts": PATCH["containers"][0]["volumeMounts"],
        "serviceAccountName": "team",
        "placement": {"nodeSelector": {"pool": "b"}},
    }


def test_a_job_that_kueue_holds_is_queued_again_without_the_flavor_that_it_was_given():
    admitted = runtime_patch({"nodeSelector": {"flavor": "spot"}}, manager="kueue.x-k8s.io/manager")
    labels = {"labels": {"kueue.x-k8s.io/queue-name": "research"}}
    spec, notes = converted(trainjob(metadata=labels, suspend=True, runtimePatches=[admitted]), runtime())
    assert spec == {"image": "base", "placement": {"queueName": "research"}}
    assert "Kueue wrote it for this job" in notes


def test_a_volcano_gang_keeps_its_queue():
    job = trainjob(annotations={"scheduling.volcano.sh/queue-name": "night"})
    assert converted(job, runtime(podGroupPolicy={"volcano": {}})) == (
        {"image": "base", "placement": {"schedulerName": "volcano", "queueName": "night"}},
        "",
    )


def test_initializers_become_inputs_in_the_folders_where_the_trainer_saw_them():
    def mounted(path: str) -> dict:
        return {"volumeMounts": [{"name": "shared", "mountPath": path}]}

    jobs = [
        initializer("dataset", env=variables(STORAGE_URI="hf://acme/reviews/train"), **mounted("/workspace")),
        initializer("model", env=variables(STORAGE_URI="hf://acme/unused"), **mounted("/workspace")),
        node(**mounted("/mnt")),
    ]
    claims = {"volumeClaimPolicies": [{"templates": [{"metadata": {"name": "shared"}, "spec": {}}]}]}
    model = {
        "storageUri": "s3://models/base",
        "secretRef": {"name": "keys"},
        "env": variables(ROLE_ARN="hunter22"),
    }
    spec, notes = converted(trainjob(initializer={"model": model}), runtime(*jobs, jobset=claims))
    assert spec["inputs"] == [
        {"name": "dataset", "uri": "hf://datasets/acme/reviews", "path": "/mnt/dataset"},
        {"name": "model", "uri": "s3://models/base", "path": "/mnt/model", "secretName": "keys"},
    ]
    assert spec["volumes"] == [{"name": "shared", "emptyDir": {}}]
    for expected in ("keys must hold AWS_ACCESS_KEY_ID", "ROLE_ARN did not carry over", "is now an emptyDir"):
        assert expected in notes
    assert "hunter22" not in notes


@pytest.mark.parametrize(
    ("given", "retries"),
    [
        (runtime(node(job={})), 6),
        (runtime(node(job={"backoffLimit": 2})), 2),
        (runtime(jobset={"failurePolicy": {"maxRestarts": 4}}), 4),
    ],
)
def test_the_runtimes_retries_carry_over(given, retries):
    assert converted(trainjob(), given)[0]["retry"] == {"maxFailures": retries}


DATASET = {"dataset": {"storageUri": "cache://schema/table"}}


@pytest.mark.parametrize(
    ("spec", "given", "note"),
    [
        ({"managedBy": "kueue.x-k8s.io/multikueue"}, runtime(), "spec.managedBy: was left out"),
        ({"trainer": {"numNode": 2}}, runtime(), "spec.trainer.numNode: was left out"),
        ({"trainer": {"args": ["--host=tune-node-0-0.tune"]}}, runtime(), "args[0]: names a pod of the job"),
        ({"trainer": {"args": ["$(JOB_COMPLETION_INDEX)"]}}, runtime(), "Use RANK"),
        ({"trainer": {"env": variables(HF_TOKEN="hunter22")}}, runtime(), "looks like a literal credential"),
        ({"trainer": {"resourcesPerNode": {"limits": {"cpu": 4}}}}, runtime(), "would start 4 processes"),
        ({"trainer": {"numNodes": 2}}, runtime(node(args=["--rdzv_endpoint=localhost:1"])), "trains alone"),
        ({"runtimePatches": [runtime_patch(PATCH, "launcher")]}, runtime(), "it patches the job launcher"),
        ({"runtimePatches": [runtime_patch({"containers": [{"name": "log"}]})]}, runtime(), "patch of log"),
        (
            {"annotations": {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}},
            runtime(),
            "only a JobSet",
        ),
        ({"initializer": DATASET}, runtime(), "the runtime has no dataset-initializer"),
        ({"initializer": DATASET}, runtime(initializer("dataset"), node()), "cannot read its storageUri"),
        ({}, runtime(initializer("dataset", image="mine"), node()), "runs a program of its own"),
        ({}, runtime(podGroupPolicy={"coscheduling": {}}), "coscheduling: was left out"),
        ({}, runtime(mlPolicy={"torch": {"elasticPolicy": {"minNodes": 1}}}), "elasticPolicy: was left out"),
        ({}, runtime(jobset={"successPolicy": {"operator": "Any"}}), "successPolicy: was left out"),
    ],
)
def test_what_does_not_carry_over_is_reported(spec, given, note):
    assert note in converted(trainjob(**spec), given)[1]


@pytest.mark.parametrize(
    ("documents", "error"),
    [
        ([trainjob(), runtime(mlPolicy={"mpi": {}})], "mlPolicy.mpi: cannot be converted: it needs an MPI"),
        ([trainjob(), runtime(mlPolicy={"jax": {}})], "needs JAX's coordinator"),
        ([trainjob("deepspeed-distributed")], "by its name, deepspeed-distributed needs an MPI launcher"),
        ([trainjob(trainer={"command": ["mpirun", "-n", "2"]})], "starts MPI"),
        ([trainjob(trainer={"command": ["tune", "run"]})], "torchtune's recipe and config"),
        ([trainjob(), runtime(node(), replicated("server", "", {}))], "has node, server"),
        (
            [trainjob(), runtime(), runtime(node(image="other"))],
            "several ClusterTrainingRuntimes named torch",
        ),
        ([trainjob(trainer={"numNodes": 0})], "numNodes: must be 1 or more"),
        ([trainjob(trainer={"numNodes": "$NODES"})], "numNodes: must be a whole number"),
        ([trainjob(runtimeRef={})], "runtimeRef.name: is required"),
    ],
)
def test_what_cannot_be_a_run_is_refused_with_the_cause(documents, error):
    with pytest.raises(InvalidSpec) as refused:
        convert(documents[0], documents)
    assert error in str(refused.value)


def test_a_runtime_of_another_kind_or_namespace_is_not_taken():
    job = trainjob(metadata={"namespace": "a"}, runtimeRef={"name": "torch", "kind": "TrainingRuntime"})

    def namespaced(namespace: str) -> dict:
        metadata = {"name": "torch", "namespace": namespace}
        return runtime(node(image=namespace)) | {"kind": "TrainingRuntime", "metadata": metadata}

    assert converted(job, runtime(), namespaced("b"), namespaced("a"))[0] == {"image": "a"}


def test_no_field_of_the_wrong_type_causes_a_traceback():
    mounts = [{"name": "shared", "mountPath": "/workspace", "subPath": "a"}]
    job = trainjob(
        trainer=TORCHRUN
        | {"numNodes": 2, "env": variables(A="1"), "resourcesPerNode": {"limits": {"cpu": 1}}},
        initializer={
            "model": {"storageUri": "hf://a/b", "secretRef": {"name": "s"}, "env": variables(A="1")}
        },
        runtimePatches=[runtime_patch(PATCH)],
        podSpecOverrides=[TARGETS | {"containers": [{"name": "node"}]}],
        labels={"a": "b"},
        suspend=True,
    )
    claims = {"volumeClaimPolicies": [{"templates": [{"metadata": {"name": "shared"}}]}]}
    jobs = [initializer("model", volumeMounts=mounts, envFrom=[{"secretRef": {}}]), node(volumeMounts=mounts)]
    given = runtime(*jobs, jobset=claims, podGroupPolicy={"volcano": {}})
    assert outcomes_of_wrong_types(job, given) == {"TrainingRun", "refused"}
