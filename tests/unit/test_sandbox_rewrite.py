"""What the sandbox's nodes change in a pod's text, and what they leave alone."""

from pathlib import Path

import pytest

from trainingrun.sandbox.node.rewrite import Network, Paths, expand


@pytest.mark.parametrize(
    ("text", "expanded"),
    [
        ("$(A)$(A)", "11"),
        ("$$(A)", "$(A)"),
        ("$$$(A)", "$1"),
        ("$(B) $A $( $", "$(B) $A $( $"),
        ("$(LOOP)", "$(A)"),
    ],
)
def test_references_expand_once_and_unknown_ones_stay(text: str, expanded: str) -> None:
    assert expand(text, {"A": "1", "LOOP": "$(A)"}) == expanded


PATHS = Paths(
    {"/data": Path("/tmp/s/d"), "/data/in": Path("/tmp/s/i"), "/tmp": Path("/tmp/s/t")}, Path("/tmp/s")
)


@pytest.mark.parametrize(
    ("text", "rewritten"),
    [
        ("--from=/data/in/x --to /data/index", "--from=/tmp/s/i/x --to /tmp/s/d/index"),
        ('{"a":"/data","b":["/tmp/x"]}', '{"a":"/tmp/s/d","b":["/tmp/s/t/x"]}'),
        ("/data:/tmp file:///data ${X:-/data}", "/tmp/s/d:/tmp/s/t file:///tmp/s/d ${X:-/tmp/s/d}"),
    ],
)
def test_mount_paths_are_rewritten_once(text: str, rewritten: str) -> None:
    assert PATHS(text) == PATHS(rewritten) == rewritten


@pytest.mark.parametrize(
    "text", ["/database", "s3://bucket/data", "s3://data/x", "./data", "${HOME}/data", "/data.csv"]
)
def test_text_that_only_resembles_a_mount_path_stays(text: str) -> None:
    assert PATHS(text) == text


def pod(uid: str, namespace: str = "ns") -> dict:
    metadata = {"uid": uid, "namespace": namespace, "labels": {"training.kubeflow.org/job-name": "j"}}
    return {"metadata": metadata, "spec": {}}


def test_a_jobs_pods_agree_on_a_port_that_no_other_job_has() -> None:
    network = Network()
    pods = [pod("master"), pod("worker"), pod("stranger", "other")]
    given = {"MASTER_ADDR": "j-master-0", "MASTER_PORT": "23456", "POD": "j-master-0", "DB": "db:23456"}
    master, worker, stranger = (network.join(each).environment(given) for each in pods)
    assert master == worker == given | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": master["MASTER_PORT"]}
    assert stranger["MASTER_PORT"] != master["MASTER_PORT"]
    assert (
        network.join(pods[0])("tcp://j-master-0.ns.svc:23456") == f"tcp://127.0.0.1:{master['MASTER_PORT']}"
    )
    for each in pods:
        network.leave(each)


def test_a_jobsets_pods_agree_on_each_others_addresses() -> None:
    network = Network()
    pods = [{"metadata": {"uid": uid, "namespace": "ns"}, "spec": {"subdomain": "j"}} for uid in "ab"]
    leader, worker = map(network.join, pods)
    master = leader.environment({"MASTER_ADDR": "j-leader-0-0.j", "MASTER_PORT": "29500"})
    assert master["MASTER_ADDR"] == "127.0.0.1"
    assert worker("j-leader-0-0.j.ns.svc:29500") == f"127.0.0.1:{master['MASTER_PORT']}"
    assert worker("j-worker-1-0.j:29500") == leader("j-worker-1-0.j.ns.svc:29500")
    assert worker("j-worker-1-0.j:29500") != worker("j-leader-0-0.j:29500")
    for each in pods:
        network.leave(each)
