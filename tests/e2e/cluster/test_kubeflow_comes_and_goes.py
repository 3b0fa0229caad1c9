"""Kubeflow and Kueue are removed, installed and left without their controllers, all under one running operator."""

import subprocess
import sys

import pytest

from harness import Namespace, eventually
from harness.cluster import start_sandbox, stop_sandbox
from harness.queues import Queue

STAND_IN = [sys.executable, "-m", "trainingrun.sandbox.standin"]
LATER = (
    "workloads.kueue.x-k8s.io",
    "trainjobs.trainer.kubeflow.org",
    "trainingruntimes.trainer.kubeflow.org",
)


@pytest.fixture
def ns(sandboxes):
    """In a sandbox of its own, since no other test could run beside this one."""
    cluster = start_sandbox(sandboxes / "no-kubeflow", "--no-kubeflow-stand-in", SILENT_ENGINE_AFTER="10s")
    namespace = Namespace(cluster)
    yield namespace
    namespace.close()
    stop_sandbox(cluster.directory)


@pytest.mark.sandbox
@pytest.mark.case(17)
def test_the_operator_follows_kubeflow_s_absence_silence_and_return(ns):
    cluster = ns.cluster
    named = ns.shell("true", "named", engine="TrainingOperator")
    named.wait_until(lambda status: status["job"]["uid"])
    cluster.kubectl("delete", "crd", "pytorchjobs.kubeflow.org", "tfjobs.kubeflow.org", *LATER)
    queued = ns.shell(
        "true", "queued", engine="Job", placement={"queueName": "research"}, resources=Queue.SLOT
    )
    second = ns.shell("true", "second", engine="Trainer")
    missing = named.wait_until(lambda s: s["reason"] == "EngineUnavailable" and "CRD" in s["message"])
    assert "engine: Job" in missing["message"]
    assert ns.shell("true", "without").wait("Succeeded")["job"]["kind"] == "Job"
    queued.wait_until(lambda status: "Kueue is not installed" in status["message"])
    second.wait_until(lambda status: "no TrainJob CRD" in status["message"])

    definitions = cluster.command(*STAND_IN, "--print-crds").stdout
    cluster.kubectl("apply", "--server-side", "--force-conflicts", "-f", "-", stdin=definitions)
    eventually(named.jobs, "the job")
    named.wait_until(lambda s: s["reason"] == "EngineUnavailable" and s["message"] != missing["message"])
    assert named.pods() == []

    with subprocess.Popen(STAND_IN, env=cluster.env) as controller:
        try:
            named.wait("Succeeded"), second.wait("Succeeded")
            queued.wait_until(lambda status: "LocalQueue research doesn't exist" in status["message"])
            Queue(ns)
            queued.wait("Succeeded", attempt=1)
            assert ns.shell("true", "with").wait("Succeeded")["job"]["kind"] == "PyTorchJob"
        finally:
            controller.kill()
