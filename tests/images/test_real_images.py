"""The demo, on images built from the real Dockerfiles. `make test-images` builds them and runs this."""

import os
from pathlib import Path

import pytest
import yaml

from harness import ROOT, Cluster, Kube, Namespace
from trainingrun.sandbox.standin.controller import INIT_IMAGE_ANNOTATION

# No host folder is mounted into a pod of this class, so it has nothing but its image.
PLAIN = {"runtimeClassName": "plain"}
RESTRICTED = {
    "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
    "containers": [
        {
            "name": "trainer",
            "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        }
    ],
}


@pytest.fixture
def ns():
    namespace = Namespace(Cluster(Path(os.environ["TRAININGRUN_TEST_CLUSTER"])), "images")
    yield namespace
    print(namespace.report())
    namespace.close()


@pytest.mark.parametrize(("engine", "level"), [("TrainingOperator", "baseline"), ("Job", "restricted")])
def test_the_demo_trains(ns, engine, level):
    operators = Kube(ns.kubeconfig, "trainingrun").list("pods")
    assert {pod["spec"]["containers"][0]["image"] for pod in operators} == {
        "localhost/trainingrun/operator:real"
    }
    metadata = {
        "labels": {"pod-security.kubernetes.io/enforce": level},
        # The stand-in for Alpine has no shell without the host's folders.
        "annotations": {INIT_IMAGE_ANNOTATION: "localhost/trainingrun/operator:real"},
    }
    ns.cluster.kube.patch("namespaces", ns.name, {"metadata": metadata})
    ns.use_storage()
    demo = yaml.safe_load((ROOT / "examples/demo.yaml").read_text())["spec"]
    pod = PLAIN | (RESTRICTED if level == "restricted" else {})
    run = ns.apply(
        demo | {"image": "localhost/trainingrun/trainer:real", "engine": engine, "podTemplate": {"spec": pod}}
    )
    status = run.wait("Succeeded", timeout=500)
    assert float(status["tracking"]["metrics"]["accuracy"]) > 0.9
    assert status["model"]["name"] == "mnist"
    assert status["output"]["files"] > 0
