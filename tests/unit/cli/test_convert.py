"""Converting a job and rendering the result gives back the job's pods."""

import copy
import io
import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import SHARED, needs_shared
from harness.conversions import outcomes_of_wrong_types
from trainingrun.cli.main import main
from trainingrun.client import manifest_files
from trainingrun.convert.run import convert
from trainingrun.expand import offline


def pods(job: dict) -> list[tuple[str, dict]]:
    """One entry for each pod, without what the operator adds to every pod and what Kubernetes defaults."""
    [roles] = [value for key, value in job["spec"].items() if key.endswith("ReplicaSpecs")]
    found = []
    for name in sorted(roles, key=lambda name: (name.lower() not in ("master", "chief"), name.lower())):
        role = "pytorch" if job["kind"] == "PyTorchJob" else name.lower().replace("master", "chief")
        found += [(role, without_ours(roles[name]["template"]))] * roles[name].get("replicas", 1)
    return found


def without_ours(template: dict) -> dict:
    template = copy.deepcopy(template)
    metadata, pod = template.setdefault("metadata", {}), template["spec"]
    for section, entries in metadata.items():
        ours = ("trainingrun.dev/", "sidecar.istio.io/inject", "kai.scheduler/queue")
        metadata[section] = {key: value for key, value in entries.items() if not key.startswith(ours)}
    for key in ("restartPolicy", "enableServiceLinks", "shareProcessNamespace"):
        pod.pop(key, None)
    pod["tolerations"] = [each for each in pod.get("tolerations", []) if not each["key"].endswith("/gpu")]
    pod["volumes"] = theirs(pod.get("volumes", []))
    pod["containers"].sort(key=lambda each: each["name"] not in ("pytorch", "tensorflow"))
    if "NODE_RANK=$(RANK)" in (command := pod["containers"][0].get("command", [])):
        del command[
            : command.index("--" if "-c" in command[:4] and command[0] != "env" else "NODE_RANK=$(RANK)") + 1
        ]
    for each in (*pod["containers"], *pod.get("initContainers", [])):
        each["env"], each["volumeMounts"] = theirs(each.get("env", [])), theirs(each.get("volumeMounts", []))
        resources = each.setdefault("resources", {})
        resources["requests"] = resources.get("limits", {}) | resources.get("requests", {})
        each["resources"] = {
            side: {k: str(v) for k, v in amounts.items()} for side, amounts in resources.items()
        }
    return without_blanks(template)


def theirs(items: list[dict]) -> list[dict]:
    ours = ("trainingrun", "TRAININGRUN", "MLFLOW_RUN_", "TORCH_ELASTIC_SHUTDOWN_TIMEOUT")
    group = ("NODE_RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "ACCELERATE_USE_CPU")
    kept = [each for each in items if not each["name"].startswith((*ours, *group))]
    return sorted(kept, key=lambda each: json.dumps(each, sort_keys=True))


def without_blanks(value):
    if isinstance(value, list):
        return [without_blanks(item) for item in value]
    if not isinstance(value, dict):
        return value
    cleaned = {key: without_blanks(item) for key, item in value.items()}
    return {key: item for key, item in cleaned.items() if item not in ({}, []) or key == "emptyDir"}


def round_trip(job: dict) -> tuple[dict, str]:
    run, notes, _ = convert(job)
    assert pods(offline.render(run)[0]) == pods(job)
    return run["spec"], "\n".join(map(str, notes))


def role(replicas: int = 1, pod: dict | None = None, restart: str = "Never", **container) -> dict:
    spec = {"containers": [{"name": "pytorch", "image": "trainer"} | container]} | (pod or {})
    return {"replicas": replicas, "restartPolicy": restart, "template": {"spec": spec}}


def pytorch(roles: dict, **spec) -> dict:
    return {
        "kind": "PyTorchJob",
        "metadata": {"name": "mnist"},
        "spec": {"pytorchReplicaSpecs": roles} | spec,
    }


def tensorflow(roles: dict, **spec) -> dict:
    roles = json.loads(json.dumps(roles).replace('"pytorch"', '"tensorflow"'))
    return {"kind": "TFJob", "metadata": {"name": "mnist"}, "spec": {"tfReplicaSpecs": roles} | spec}


def secret(name: str, key: str, **more) -> dict:
    return {"name": name, "valueFrom": {"secretKeyRef": {"name": "keys", "key": key} | more}}


INDEX = {
    "name": "I",
    "valueFrom": {"fieldRef": {"fieldPath": "metadata.labels['training.kubeflow.org/replica-index']"}},
}
GPU = {"limits": {"nvidia.com/gpu": "2"}}


@needs_shared
@pytest.mark.parametrize("path", sorted(SHARED.glob("manifests/*.yaml")), ids=lambda path: path.name)
def test_a_published_manifest_renders_back_to_its_own_pods(path, capsys):
    assert main(["convert", str(path)]) == 0
    out, err = capsys.readouterr()
    assert "edit the result" not in err
    for before, after in zip(manifest_files.read([str(path)]), yaml.safe_load_all(out), strict=True):
        if before.body["kind"] in ("PyTorchJob", "TFJob"):
            assert pods(offline.render(after)[0]) == pods(before.body)
            assert after["metadata"]["name"] == before.body["metadata"]["name"]
        else:
            assert after == before.body


def test_like_roles_become_a_few_plain_fields():
    env = [secret("HF_TOKEN", "hf"), {"name": "MLFLOW_TRACKING_URI", "value": "http://mlflow:5000"}]
    same = {
        "command": ["torchrun", "train.py"],
        "resources": GPU,
        "env": env,
        "envFrom": [{"secretRef": {"name": "aws"}}],
    }
    policy = {"activeDeadlineSeconds": 5400, "ttlSecondsAfterFinished": 86400, "backoffLimit": 2}
    roles = {"Master": role(1, restart="OnFailure", **same), "Worker": role(3, restart="OnFailure", **same)}
    assert round_trip(pytorch(roles, runPolicy=policy))[0] == {
        "image": "trainer",
        "command": ["torchrun", "train.py"],
        "nodes": 4,
        "processesPerNode": 2,
        "gpu": {"count": 2},
        "credentials": [{"secretName": "aws"}, {"secretName": "keys", "env": {"HF_TOKEN": "hf"}}],
        "tracking": {"uri": "http://mlflow:5000"},
        "retry": {"maxFailures": 2},
        "timeout": "1h30m",
        "cleanupAfter": "1d",
    }


@pytest.mark.fault("G7")
@pytest.mark.parametrize("kind", ["PyTorchJob", "TFJob", "TrainJob"])
def test_the_jobs_priority_class_reaches_the_rendered_job(kind, monkeypatch, capsys):
    trainjob = {"kind": kind, "spec": {"runtimeRef": {"name": "torch"}, "trainer": {"image": "trainer"}}}
    job = {"PyTorchJob": pytorch({"Master": role()}), "TFJob": tensorflow({"Chief": role()})}.get(
        kind, trainjob
    )
    labels = {"kueue.x-k8s.io/queue-name": "research", "kueue.x-k8s.io/priority-class": "deadline"}
    text = yaml.safe_dump(job | {"metadata": {"name": "urgent", "labels": labels}})
    for command in ("convert", "render"):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        assert main([command, "-"]) == 0
        text = capsys.readouterr().out
    assert next(yaml.safe_load_all(text))["metadata"]["labels"].items() >= labels.items()


def test_labels_and_annotations_go_where_they_are_read():
    labels = {
        "team": "vision",
        "app.kubernetes.io/instance": "argo-app",
        "kueue.x-k8s.io/priority-class": "high",
        "kueue.x-k8s.io/prebuilt-workload-name": "mine",
    }
    annotations = {
        "example.com/cost-centre": "0042",
        "kubectl.kubernetes.io/last-applied-configuration": "{}",
    }
    metadata = {"name": "a", "labels": labels, "annotations": annotations}
    run, notes, _ = convert(pytorch({"Master": role()}) | {"metadata": metadata})
    assert run["metadata"]["labels"] == {"team": "vision", "app.kubernetes.io/instance": "argo-app"}
    assert run["metadata"]["annotations"] == {"example.com/cost-centre": "0042"}
    assert run["spec"]["jobMetadata"] == {
        "labels": {"team": "vision", "kueue.x-k8s.io/priority-class": "high"},
        "annotations": {"example.com/cost-centre": "0042"},
    }
    assert [note.path[-1] for note in notes] == ["kueue.x-k8s.io/prebuilt-workload-name"]


def test_gpus_stay_with_the_roles_that_had_them():
    mig = {"limits": {"nvidia.com/mig-1g.5gb": 1}}
    roles = {
        "Chief": role(),
        "Worker": role(2, resources=GPU),
        "Ps": role(2),
        "Evaluator": role(resources=mig),
    }
    spec, _ = round_trip(tensorflow(roles))
    assert (spec["gpu"], spec["nodes"]) == ({"count": 2}, 3)
    assert spec["roles"] == [
        {"name": "Leader", "gpu": {"count": 0}},
        {"name": "PS", "replicas": 2},
        {"name": "Evaluator", "replicas": 1, "gpu": {"count": 1, "class": "mig-1g.5gb"}},
    ]


def test_a_variable_still_comes_after_the_one_that_it_refers_to():
    def env(role: str) -> list[dict]:
        return [{"name": "ROLE", "value": role}, {"name": "OUT", "value": "/out/$(ROLE)"}]

    run = convert(pytorch({"Master": role(env=env("a")), "Worker": role(env=env("b"))})).run
    worker = offline.render(run)[0]["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]
    assert worker["spec"]["containers"][0]["env"][-2:] == env("b")


@pytest.mark.parametrize(
    ("job", "note"),
    [
        (
            pytorch({"Worker": role(2)}, elasticPolicy={"minReplicas": 1, "maxReplicas": 3}),
            "elastic range 1 to 3",
        ),
        (pytorch({"Master": role(restart="ExitCode")}), "Kubeflow would retry without limit"),
        (pytorch({"Master": role()}, runPolicy={"backoffLimit": 4}), "backoffLimit: was left out"),
        (pytorch({"Master": role()}, runPolicy={"managedBy": "x"}), "runPolicy.managedBy: was left out"),
        (pytorch({"Master": role()}, schedulingPolicy={"minAvailable": 1}), "minAvailable: was left out"),
        (pytorch({"Master": role()}, future=1), "spec.future: was left out"),
        (pytorch({"Master": role(resources=GPU)}), "set processesPerNode"),
        (pytorch({"Master": role(args=["--host=mnist-master-0"])}), "names a pod of the job"),
        (tensorflow({"Worker": role()}, successPolicy="AllWorkers"), "successPolicy: was left out"),
        (pytorch({"Worker": role(2, env=[INDEX])}), "now 0 for both the Master and the first worker"),
        (tensorflow({"Master": role()}), "TF_CONFIG says `chief`"),
    ],
)
def test_what_does_not_carry_over_is_reported(job, note):
    assert note in round_trip(job)[1]


@pytest.mark.parametrize(
    "container",
    [
        {"env": [{"name": "AWS_SECRET_ACCESS_KEY", "value": "hunter22"}]},
        {"env": [{"name": "DATABASE", "value": "postgres://me:hunter22@db/x"}]},
        {"args": ["--api-key", "hunter22"]},
        {"command": ["sh", "-c", "export WANDB_API_KEY=hunter22; python train.py"]},
    ],
)
def test_a_literal_credential_is_reported_and_not_repeated(container):
    notes = round_trip(pytorch({"Master": role(**container)}))[1]
    assert "looks like a literal credential" in notes
    assert "hunter22" not in notes


def test_a_harmless_job_gets_no_note():
    env = [
        {"name": "HF_TOKEN", "value": ""},
        {"name": "TOKENIZERS_PARALLELISM", "value": "false"},
        secret("KEY", "k"),
    ]
    args = ["--max_tokens=100000", "--token=$(KEY)", "--use_auth_token", "true"]
    assert round_trip(pytorch({"Master": role(env=env, args=args)}))[1] == ""


def test_a_job_that_cannot_be_read_is_an_error_with_its_line(tmp_path, capsys):
    (tmp_path / "job.yaml").write_text(
        "kind: TFJob\nmetadata: {name: a}\nspec:\n  tfReplicaSpecs:\n    Worker:\n      replicas: $WORKERS\n"
    )
    assert main(["convert", str(tmp_path / "job.yaml")]) == 1
    out, err = capsys.readouterr()
    assert out == ""
    assert "job.yaml:6: error: spec.tfReplicaSpecs.Worker.replicas: must be a whole number" in err


def some(**choices: list) -> st.SearchStrategy[dict]:
    return st.fixed_dictionaries(
        {}, optional={key: st.sampled_from(values) for key, values in choices.items()}
    )


A, B = {"name": "a", "image": "x"}, {"name": "b", "image": "y", "restartPolicy": "Always"}
VOLUME = {"name": "data", "emptyDir": {}}
ROLES = st.builds(
    lambda pod, container, extra: role(
        pod=pod | {"containers": [*extra, {"name": "pytorch", "image": "trainer"} | container]}
    ),
    some(
        initContainers=[[A], [B], [A, B], [B, A]],
        nodeSelector=[{"a": "1"}, {"a": "1", "b": "2"}],
        tolerations=[[{"key": "spot"}], [{"key": "spot"}, {"key": "big"}]],
        securityContext=[{"runAsUser": 0}, {"fsGroup": 1}],
        imagePullSecrets=[[{"name": "one"}], [{"name": "$TWO"}]],
        hostNetwork=[True, False],
    ).map(lambda pod: pod | {"volumes": [VOLUME]}),
    some(
        image=["other"],
        command=[["a"], ["b"]],
        args=[[], ["--x"], ["--y"]],
        env=[
            [{"name": "A", "value": "1"}],
            [secret("A", "k"), {"name": "B", "value": "$(A)"}],
            [secret("A", "k", optional=True)],
        ],
        envFrom=[
            [{"secretRef": {"name": "s"}}],
            [{"configMapRef": {"name": "c"}}, {"secretRef": {"name": "s"}}],
        ],
        resources=[
            GPU,
            {"requests": {"cpu": 1}},
            {"requests": {"cpu": 1}, "limits": {"cpu": 2, "amd.com/gpu": 1}},
        ],
        volumeMounts=[
            [{"name": "data", "mountPath": "/a"}],
            [{"name": "data", "mountPath": p} for p in ("/a", "/dev/shm")],
        ],
        ports=[[{"name": "p", "containerPort": 1}], [{"name": "p", "containerPort": 2}]],
    ),
    st.sampled_from([[], [{"name": "c", "image": "z"}], [{"name": "c", "image": "w"}]]),
)


@settings(max_examples=150)
@given(st.lists(ROLES, min_size=1, max_size=2), st.lists(st.integers(0, 1), min_size=4, max_size=4))
def test_roles_that_differ_in_any_way_render_back(kinds, picks):
    chosen = [kinds[pick % len(kinds)] for pick in picks]
    round_trip(pytorch(dict(zip(("Master", "Worker"), chosen, strict=False))))
    round_trip(tensorflow(dict(zip(("Chief", "Worker", "PS", "Evaluator"), chosen, strict=True))))


def test_no_field_of_the_wrong_type_causes_a_traceback():
    everything = role(
        pod={"volumes": [VOLUME], "initContainers": [B], "schedulerName": "volcano"},
        env=[secret("MLFLOW_TRACKING_TOKEN", "k")],
        envFrom=[{"secretRef": {"name": "s"}}],
        command=["torchrun"],
        resources=GPU,
    )
    policy = {"backoffLimit": 1, "schedulingPolicy": {"queue": "q"}, "ttlSecondsAfterFinished": 1}
    job = pytorch(
        {"Master": everything, "Worker": role()}, runPolicy=policy, elasticPolicy={"maxRestarts": 1}
    )
    assert outcomes_of_wrong_types(job) == {"TrainingRun", "refused"}
