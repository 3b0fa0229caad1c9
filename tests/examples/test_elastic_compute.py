import contextlib
import json
from datetime import datetime

import pytest

from harness import ApiError, Kube, eventually
from harness.examples import EXAMPLES, LENDING, PATIENCE, Example, metrics, python_form, step, stored
from harness.kube import Recorder

GPUS = "requests.nvidia.com/gpu"


@pytest.fixture
def ns(home, namespace, request):
    return namespace(home, name=f"{LENDING}-python" if "python" in request.node.name else LENDING)


@pytest.fixture
def there(cloud, home, ns, namespace):
    """The cloud's namespace, set up as docs/how-to/examples.md says."""
    there = namespace(cloud, name=ns.name)
    keys = Kube(ns.kubeconfig, "default").get("secrets", "trainingrun-s3")["data"]
    there.patch("secrets", "trainingrun-s3", {"data": keys})
    there.set_defaults(**home.defaults)
    there.kubectl("apply", "-f", EXAMPLES / "setup" / "cloud.yaml")
    secret = cloud.command(EXAMPLES / "setup" / "cloud-keys.sh", there.kubeconfig, ns.name).stdout
    for each in (ns, there):
        each.kubectl("create", "-f", "-", stdin=secret)
    there.recorders["quota"] = Recorder(there, "resourcequotas")
    return there


def expect_grants(there, *amounts):
    """The quota in force went through these amounts, and now refuses a GPU."""

    def seen():
        every = [each["status"]["hard"][GPUS] for each in there.recorders["quota"].versions if each["status"]]
        return [int(now) for before, now in zip([None, *every], every, strict=False) if now != before]

    eventually(lambda: len(seen()) >= len(amounts), f"the quota to go through {amounts}")
    assert seen() == list(amounts)
    container = {"name": "greedy", "image": "127.0.0.1:1/x", "resources": {"limits": {"nvidia.com/gpu": 1}}}
    with pytest.raises(ApiError, match="exceeded quota"):
        there.create("pods", "greedy", spec={"containers": [container]})


def checkpoints_during(train):
    """The checksum of each checkpoint that was seen in S3, until the step ended."""
    home, seen = train.ns.cluster, set()
    uri = train.wait_until(lambda status: status["output"]["uri"], timeout=PATIENCE)["output"]["uri"]

    def look():
        ended = train.status["phase"] in ("Succeeded", "Failed")
        bucket, _, prefix = uri.removeprefix("s3://").partition("/")
        for each in home.s3.list_objects_v2(Bucket=bucket, Prefix=f"{prefix}checkpoints/index/").get(
            "Contents", []
        ):
            with contextlib.suppress(home.s3.exceptions.NoSuchKey):
                index = json.loads(stored(home, f"s3://{bucket}/{each['Key']}"))
                seen.add(index["files"]["checkpoint.pt"]["sha256"])
        return ended

    eventually(look, "training to end", timeout=PATIENCE, interval=1)
    return seen


def test_a_borrowed_gpu_is_given_back_whatever_happens(ns, there, short, record_property):
    example = Example("elastic-compute")
    training = example.steps["train"]
    if short:
        training["parameters"] |= {"epochs": 6, "lr": 0.003}
    run = example.apply(ns)
    checkpoints = checkpoints_during(step(run, "train"))
    run.wait("Succeeded", timeout=PATIENCE)

    accuracy = metrics(step(run, "train"))["accuracy"]
    assert accuracy >= 0.95
    assert len(checkpoints) >= (1 if short else 3)
    assert [gpus(pod) for pod in ns.list("pods")] == [None] * 3
    assert [gpus(pod) for pod in there.list("pods", "trainingrun.dev/run")] == ["1"]
    expect_grants(there, 0, 1, 0)

    data = step(run, "data").status
    training["parameters"]["epochs"] = "many"
    run.patch(steps=example.spec["steps"])
    failed = run.wait("Failed", "StepFailed", timeout=PATIENCE)
    assert "train" in failed["message"]
    assert {each["name"]: each["phase"] for each in failed["steps"]}["tear-down"] == "Succeeded"
    assert "invalid int value: 'many'" in step(run, "train").status["failure"]["logTail"]
    assert step(run, "data").status["job"] == data["job"]
    expect_grants(there, 0, 1, 0, 1, 0)

    # Bring-up alone is what a pipeline leaves behind when it is deleted halfway.
    example.spec["steps"] = [example.steps["bring-up"] | {"parameters": {"minutes": 0.1}}]
    ns.apply(example.spec, "abandoned").wait("Succeeded")
    expect_grants(there, 0, 1, 0, 1, 0, 1, 0)
    notes = [each["metadata"].get("annotations", {}) for each in there.recorders["quota"].versions]
    end = datetime.fromisoformat(
        [each["example.com/expires"] for each in notes if "example.com/expires" in each][-1]
    )
    assert datetime.now(end.tzinfo) >= end
    record_property(example.name, f"accuracy {accuracy:.3f}, {len(checkpoints)} checkpoints seen in S3")


@pytest.mark.long
def test_the_python_form_borrows_the_gpu_too(ns, there, record_property):
    printed = python_form(ns, "elastic_compute")
    accuracy = metrics(step(ns.run("elastic-compute"), "train"))["accuracy"]
    assert accuracy >= 0.9
    assert printed.splitlines()[-1] == f"accuracy {accuracy:.3f} after 20 epochs"
    assert [gpus(pod) for pod in there.list("pods", "trainingrun.dev/run")] == ["1"]
    expect_grants(there, 0, 1, 0)
    record_property("elastic_compute.py", f"accuracy {accuracy:.3f}")


def gpus(pod):
    return pod["spec"]["containers"][0]["resources"].get("limits", {}).get("nvidia.com/gpu")
