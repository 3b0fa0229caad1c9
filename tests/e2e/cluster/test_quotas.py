"""Gangs under a plain ResourceQuota."""

import random
from collections import defaultdict

import pytest

from harness import eventually

ENGINES = ("TrainingOperator", "Job", "Trainer")


def set_quota(ns, hard, **spec):
    ns.create("resourcequotas", "team", spec={"hard": hard} | spec)
    eventually(lambda: ns.get("resourcequotas", "team")["status"].get("used"), "the quota to be counted")


def devices(ns, allowed):
    """A pod's resources for one device, under a quota of that many."""
    device = ns.advertise(100)
    set_quota(ns, {f"requests.{device}": str(allowed)})
    return {"limits": {device: 1}}


def whole(run):
    """For each attempt that had pods, how many."""
    uids = defaultdict(set)
    for pod in run.pod_versions():
        uids[pod["metadata"]["labels"]["trainingrun.dev/attempt"]].add(pod["metadata"]["uid"])
    return [len(each) for each in uids.values()]


@pytest.mark.case(11)
@pytest.mark.fault("G8")
def test_of_two_gangs_that_each_need_the_whole_quota_the_older_goes_first(ns, engine):
    size = {"nodes": 2, "resources": devices(ns, 2), "engine": engine}
    first, second = (ns.shell(f"wait_for {name}", name, **size) for name in ("first", "second"))
    first.wait("Running")
    message = second.wait("Pending", "QuotaExceeded")["message"]
    assert "quota team" in message and "2 of its 2" in message
    assert (second.jobs(), second.pod_versions()) == ([], [])

    ns.signal("first"), ns.signal("second")
    for run in (first, second):
        assert "quota" not in run.wait("Succeeded", attempt=1)


@pytest.mark.fault("G9")
def test_a_gang_that_can_never_fit_holds_nothing_blocks_nobody_and_starts_once_the_quota_is_raised(ns):
    resources = devices(ns, 3)
    gang = ns.shell("true", "gang", nodes=4, resources=resources)
    assert "can never fit" in gang.wait("Pending", "QuotaExceeded")["message"]
    ns.shell("true", "small", nodes=3, resources=resources).wait("Succeeded")
    assert (gang.status["phase"], gang.pod_versions()) == ("Pending", [])

    (name,) = ns.get("resourcequotas", "team")["spec"]["hard"]
    ns.patch("resourcequotas", "team", {"spec": {"hard": {name: "4"}}})
    gang.wait("Succeeded", attempt=1)


@pytest.mark.fault("G9")
def test_half_a_gang_gives_its_pods_back_and_waits_for_what_it_really_needs(ns, engine):
    """A LimitRange makes the pods larger than their spec says, so only the refusal shows that they do not fit."""
    limits = [{"type": "Container", "defaultRequest": {"cpu": "100m"}}]
    ns.create("limitranges", "defaults", spec={"limits": limits})
    set_quota(ns, {"requests.cpu": "250m"})
    holder = ns.shell("wait_for release", "holder", engine="Job")
    holder.wait("Running")
    run = ns.shell("wait_for done", nodes=2, engine=engine, retry={"maxDisruptions": 0})
    status = run.wait_until(
        lambda s: "200m of its 250m requests.cpu" in s["message"], "its turn to be awaited"
    )
    assert "only 1 of 2 pods" in status["history"][0]["message"]
    assert run.live_pods() == []

    ns.signal("release"), ns.signal("done")
    run.wait("Succeeded", attempt=2, failures=0, disruptions=0)
    assert whole(run) == [1, 2]


def test_twenty_gangs_all_succeed_whole_and_the_largest_in_its_turn(ns):
    resources, draw = devices(ns, 5), random.Random(15)
    sizes = [5 if n == 6 else draw.choice((1, 1, 2, 2, 3)) for n in range(20)]
    runs = [
        ns.shell(
            "sleep 1",
            f"gang-{n:02}",
            nodes=size,
            resources=resources,
            engine=ENGINES[n % 3],
            tracking={"runPolicy": "None"},
        )
        for n, size in enumerate(sizes)
    ]
    for run in runs:
        run.wait("Succeeded", failures=0, disruptions=0, timeout=400)
    assert [whole(run)[-1] for run in runs] == sizes
    # No pod was refused, so no part of a gang ever waited for the rest.
    assert [run.status["attempt"] for run in runs] == [1] * 20
    assert not [event for event in ns.list("events") if "exceeded quota" in event.get("message", "")]
    order = list(
        dict.fromkeys(p["metadata"]["labels"]["trainingrun.dev/run"] for p in ns.recorders["pods"].versions)
    )
    assert order.index("gang-06") == 6
