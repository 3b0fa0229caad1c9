"""A trainer that is told to stop, and hangs because another pod's node is gone."""

import json
from dataclasses import replace

import pytest

from harness.origins import contents
from harness.proxy import Proxy
from harness.waiting import eventually
from trainingrun.agent.checkpoint import follower, leader

REPLICAS = ["master-0", "worker-0", "worker-1"]
HANGS = "trap '' TERM; {saves}; reach training; wait_for end"
SAVES = 'echo 1 >"$CKPT/m"'


@pytest.fixture
def gang(revision, monkeypatch):
    """Starts the pods, of which one reaches the store through a proxy."""
    for module in (follower, leader):
        monkeypatch.setattr(module, "LOST_SECONDS", 1.0)

    def start(saves, far):
        proxied = replace(revision.storage, endpoint=proxy.url)
        pods = [
            revision.pod(name, peers=REPLICAS[1:], storage=proxied if name == far else revision.storage)
            for name in REPLICAS
        ]
        for pod in pods:
            pod.start(HANGS.format(saves=saves), grace=8)
        for pod in pods:
            pod.reaches("training")
        eventually(lambda: len(notice(revision).get("orders", ())) == 2, "all pods to report", interval=0.05)
        return pods, proxy

    with Proxy(revision.s3.endpoint) as proxy:
        yield start


def notice(revision):
    return json.loads(revision.s3.get(f"{revision.prefix}checkpoints/live/leader") or "{}")


@pytest.mark.parametrize("lost", REPLICAS[:2])
def test_the_others_are_killed_and_the_checkpoint_stays(revision, gang, lost):
    pods, proxy = gang(SAVES, lost)
    eventually(lambda: notice(revision)["in_use"], "a checkpoint", interval=0.05)
    proxy.cut()
    others = [pod for pod in pods if pod.replica != lost]
    for pod in others:
        pod.trainer.terminate()
    assert [pod.trainer.wait(120) for pod in others] == [137, 137]
    assert contents(revision.restored()) == {"m": b"1\n"}


def test_a_script_that_saves_somewhere_of_its_own_keeps_its_time(revision, gang):
    (master, _, worker), proxy = gang("true", "worker-0")
    proxy.cut()
    for pod in (master, worker):
        pod.trainer.terminate()
    asked = eventually(lambda: (said := notice(revision))["pod_lost"] and said["question"], interval=0.05)
    eventually(lambda: notice(revision)["question"] > asked + 1, "two more questions", interval=0.05)
    for pod in (master, worker):
        pod.release("end")
    assert [pod.trainer.wait(120) for pod in (master, worker)] == [0, 0]
