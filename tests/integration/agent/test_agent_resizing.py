"""Attempts with another number of pods than the one that stored the checkpoint, as with `minNodes`."""

from harness.origins import contents
from harness.waiting import eventually

REPLICAS = ["master-0", "worker-0", "worker-1", "worker-2"]
SCRIPT = """
    mkdir "$CKPT/step-{attempt}"; echo {attempt} >"$CKPT/step-{attempt}/rank{rank}.pt"
    echo {attempt} >"$OUT/rank{rank}"; reach saved; wait_for end
"""


def train(revision, attempt, size):
    """Returns the pods once their save is stored, and what each had been given."""
    pods = [revision.pod(replica, attempt, peers=REPLICAS[1:size]) for replica in REPLICAS[:size]]
    assert all(pod.fetch()["ok"] for pod in pods)
    given = [contents(pod.checkpoints) for pod in pods]
    for rank, pod in enumerate(pods):
        pod.start(SCRIPT.format(attempt=attempt, rank=rank))
    wanted = shards(attempt, size).keys()
    eventually(lambda: wanted <= revision.checkpoint().keys(), f"the save of {size} pods", interval=0.05)
    return pods, given


def shards(attempt, size):
    return {f"step-{attempt}/rank{rank}.pt": b"%d\n" % attempt for rank in range(size)}


def test_a_run_that_shrinks_and_grows_goes_on_storing_and_delivers_its_last_pods_output(revision):
    stored = {}
    for attempt, size in enumerate([4, 2, 4, 3], 1):
        pods, given = train(revision, attempt, size)
        assert given == [stored] * size
        stored |= shards(attempt, size)
        for pod in pods:
            # One that has finished leaves its part of the output behind, for an attempt that comes to nothing.
            pod.release("end") if attempt == 4 or pod is pods[-1] else pod.trainer.terminate()
        for pod in pods:
            pod.terminate_sidecar()
        reports = [pod.finish() for pod in pods]
    assert all(report["ok"] for report in reports)
    assert revision.output() == {f"rank{rank}": b"4\n" for rank in range(3)}
    assert revision.record()["replicas"] == dict.fromkeys(REPLICAS[:3], "Delivered")
