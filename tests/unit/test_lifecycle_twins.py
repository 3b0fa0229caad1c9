"""The Job controller makes a pod twice, and then removes one of the two."""

import pytest

from harness.world import TRACKING, World
from trainingrun.lifecycle.plan import Collect


def doubled(nodes=1, started=True, index=0):
    world = World(engine="Job", nodes=nodes, **TRACKING).train()
    first = world.pod(f"-{index}")
    world.wait(3)
    twin = world.double(first)
    if started:
        world.start(twin)
    return world, first, twin


def stop(world, pod, code=143):
    world.delete(pod)
    world.wait(1)
    if pod["status"]["phase"] == "Running":
        world.exit(pod, code)
    world.remove(pod)


def tally(world):
    return tuple(world.status[field] for field in ("reason", "attempt", "failures", "disruptions"))


@pytest.mark.parametrize("nodes", [1, 2])
@pytest.mark.parametrize("watched", [True, False], ids=["step by step", "all at once"])
@pytest.mark.parametrize(
    ("removed", "started", "code"),
    [("twin", False, None), ("twin", True, 143), ("twin", True, 0), ("first", True, 143)],
)
def test_training_goes_on_in_the_pod_that_is_kept(nodes, watched, removed, started, code):
    world, first, twin = doubled(nodes, started)
    if watched:
        world.settle()
    gone, kept = (twin, first) if removed == "twin" else (first, twin)
    stop(world, gone, code)
    world.settle()
    world.restart()
    plan = world.settle()
    assert tally(world) == ("Training", 1, 0, 0)
    assert plan.follow.leader_pod == kept["metadata"]["name"]
    world.finish()
    assert tally(world) == ("Completed", 1, 0, 0)


def test_a_success_that_is_seen_together_with_the_removal_is_not_trained_again():
    world, first, twin = doubled()
    stop(world, twin)
    world.wait(5)
    world.exit(first, 0)
    world.deliver()
    (errand,) = world.turn().errands
    assert isinstance(errand, Collect)
    assert errand.of.leader_pod == first["metadata"]["name"]
    world.settle()
    assert tally(world) == ("Completed", 1, 0, 0)


def test_a_twin_that_outlives_the_success_is_stopped():
    world, first, twin = doubled()
    world.exit(first, 0)
    world.settle()
    assert tally(world) == ("Completed", 1, 0, 0)
    assert "deletionTimestamp" in twin["metadata"]


def test_losing_both_is_a_disruption_that_names_the_later_loss():
    world, first, twin = doubled()
    stop(world, twin)
    stop(world, first)
    world.settle()
    assert (world.status["disruptions"], world.status["failure"]["pod"]) == (1, first["metadata"]["name"])


def test_a_pod_that_was_made_after_the_first_had_gone_is_no_twin():
    world = World(engine="Job").train()
    first = world.pod("-0")
    world.delete(first)
    world.wait(2)
    second = world.double(first)
    del second["metadata"]["deletionTimestamp"]
    world.start(second)
    world.settle()
    assert world.status["disruptions"] == 1


@pytest.mark.parametrize(
    ("started", "log", "failures", "said"),
    [
        (True, "RuntimeError: Connection closed by peer", 0, "two pods for index 1"),
        (True, "AbortedError: /job:worker/task:1: Duplicate task registration", 0, "two pods for index 1"),
        (True, "KeyError: 'label'", 1, "KeyError"),
        (False, "RuntimeError: Connection closed by peer", 1, "closed by peer"),
    ],
)
def test_only_a_failure_that_the_twin_can_explain_is_a_disruption(started, log, failures, said):
    world, _, twin = doubled(2, started, index=1)
    stop(world, twin)
    for pod in list(world.pods.values()):
        world.exit(pod, 1, log=log)
    world.settle()
    assert (world.status["failures"], world.status["disruptions"]) == (failures, 1 - failures)
    assert said in world.status["message"]
