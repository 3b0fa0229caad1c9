"""What we render, against Kubeflow's own CRDs and the API server's own Job schema, with nothing dropped."""

import json

import pytest
import yaml

from harness import ROOT, needs_shared
from harness.paths import SHARED
from trainingrun.expand.gpus import BUILT_IN
from trainingrun.expand.offline import render

EVERYTHING = yaml.safe_load("""
command: [torchrun, train.py]
args: [--epochs, 5]
env: [{name: N, value: 1}, {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
parameters: {lr: 0.01}
nodes: 3
code: {files: {src/train.py: pass}, requirements: [timm]}
inputs: [{name: data, uri: "s3://b/k", unpack: Auto}, {name: big, uri: "s3://b/big/", mode: Stream}]
volumes: [{name: cache, emptyDir: {}}]
volumeMounts: [{name: cache, mountPath: /cache}]
sidecars: [{name: server, image: x, args: [--port, 80], resources: {limits: {cpu: 0.5}}}]
podTemplate: {spec: {securityContext: {runAsUser: 1000}, containers: [{name: trainer, env: [{name: M, value: true}]}]}}
resources: {requests: {cpu: 0.5}, limits: {cpu: 1.5, memory: 1Gi}}
sharedMemory: 1Gi
placement:
  colocate: {group: g, topologyKey: zone}
  spread: {mode: Preferred}
  nodeSelector: {gpu: true}
  tolerations: [{operator: Exists}]
  priorityClassName: high
credentials: [{secretName: a}, {secretName: b, env: {KEY: key}}, {secretName: c, mountPath: /keys}]
imagePullPolicy: Always
imagePullSecrets: [{name: registry}]
serviceAccountName: trainer
podMetadata: {labels: {team: 1}, annotations: {note: x}}
tracking: {uri: "http://mlflow", experiment: e, secretName: m, tags: {a: b}}
storage: {uri: "s3://b/runs", secretName: s3}
""")
TENSORFLOW = {"framework": "TensorFlow", "roles": [{"name": "PS", "replicas": 2}, {"name": "Evaluator"}]}


def specs():
    yield from (
        {},
        EVERYTHING,
        EVERYTHING | TENSORFLOW,
        EVERYTHING | {"roles": [{"name": "Leader", "gpu": {}}]},
    )
    yield {"framework": "TensorFlow", "nodes": 2, "roles": [{"name": "Leader", "replicas": 0}]}
    for scheduler in (None, "volcano", "kai-scheduler"):
        yield {"placement": {"queueName": "q", "schedulerName": scheduler}}
    for name, dialect in BUILT_IN.items():
        memory = {"memory": "8Gi"} if dialect.memory_resource or dialect.memory_annotation else {}
        for framework in ("PyTorch", "TensorFlow"):
            yield {"framework": framework, "gpu": {"class": name.replace("*", "1g")} | memory}
    for file in sorted((ROOT / "examples").glob("*.yaml")):
        for document in yaml.safe_load_all(file.read_text()):
            if document["kind"] == "TrainingRun":
                made = render(document)
                yield from (
                    [each["spec"] for each in made]
                    if made[0]["kind"] == "TrainingRun"
                    else [document["spec"]]
                )


@needs_shared
@pytest.mark.parametrize("engine", ["TrainingOperator", "Job"])
def test_every_rendered_object_passes_strict_validation(ns, engine):
    jobs = [
        render({"metadata": {"name": "j"}, "spec": {"image": "x"} | spec | {"engine": engine}})
        for spec in specs()
    ]
    arguments = "create", "--dry-run=server", "--validate=strict", "-f", "-"
    items = [each for objects in jobs for each in objects]
    accepted = ns.kubectl(*arguments, stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
    assert len(accepted.stdout.splitlines()) == len(items) > 30

    # The check has teeth: the CRD is the real one, which knows a container's fields.
    misspelt = json.dumps(jobs[0][0]).replace('"image"', '"imag": "x", "image"')
    assert "unknown field" in ns.kubectl(*arguments, stdin=misspelt, check=False).stderr


def unknown_fields(value, schema):
    if isinstance(value, list):
        return [name for item in value for name in unknown_fields(item, schema["items"])]
    if not isinstance(value, dict) or "properties" not in schema:
        return []
    known = schema["properties"]
    inner = (unknown_fields(item, known[name]) if name in known else [name] for name, item in value.items())
    return [name for names in inner for name in names]


@needs_shared
def test_trainer_s_objects_have_only_fields_that_its_crds_know_and_hold_valid_jobs(ns):
    """The sandbox does not install those CRDs, which take too long to load."""
    schemas = {}
    for plural in ("trainjobs", "trainingruntimes"):
        text = (SHARED / "trainer" / "crds" / f"trainer.kubeflow.org_{plural}.yaml").read_text()
        crd = yaml.load(text, yaml.CSafeLoader)["spec"]
        schemas[crd["names"]["kind"]] = crd["versions"][0]["schema"]["openAPIV3Schema"]
    jobs = []
    for spec in specs():
        job, runtime, *_ = render(
            {"metadata": {"name": "j"}, "spec": {"image": "x"} | spec | {"engine": "Trainer"}}
        )
        assert [unknown_fields(each, schemas[each["kind"]]) for each in (job, runtime)] == [[], []]
        for role in runtime["spec"]["template"]["spec"]["replicatedJobs"]:
            jobs.append(
                {
                    "apiVersion": "batch/v1",
                    "kind": "Job",
                    "metadata": {"name": "j"},
                    "spec": role["template"]["spec"],
                }
            )
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": jobs})
    assert len(ns.kubectl("create", "--dry-run=server", "-f", "-", stdin=listed).stdout.splitlines()) > 30

    misspelt = json.loads(json.dumps(runtime).replace('"image"', '"imag": "x", "image"'))
    assert "imag" in unknown_fields(misspelt, schemas["TrainingRuntime"])
