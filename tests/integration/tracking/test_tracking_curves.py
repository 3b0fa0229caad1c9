"""The curves that early stopping compares, read from real histories."""

import pytest

from trainingrun.api import names
from trainingrun.api.sweep import Objective
from trainingrun.tracking.curves import SweepCurves

pytestmark = pytest.mark.xdist_group("tracking")


def logged(scene, target, trial, *points, replica="master-0", attempt=1):
    """Each point is a step and a value, in the order of time."""
    run_id = scene.start_run(target)
    tags = {
        names.TAG_RUN: trial,
        names.TAG_NAMESPACE: "ns",
        names.TAG_PARENT_UID: "sweep",
        names.TAG_REPLICA: replica,
        names.TAG_ATTEMPT: str(attempt),
    }
    scene.mlflow.post(
        "runs/log-batch",
        run_id=run_id,
        tags=[{"key": key, "value": value} for key, value in tags.items()],
        metrics=[{"key": "m", "timestamp": n, "step": s, "value": v} for n, (s, v) in enumerate(points, 1)],
    )
    return run_id


async def test_a_curve_is_the_leaders_over_all_attempts_and_is_read_again_only_when_it_grows(scene):
    target, sweep = scene.target(), SweepCurves("ns", "sweep", Objective(metric="m"))
    logged(scene, target, "ended", (1, 0.1), (2, 0.2), (0, 0.9))
    logged(scene, target, "ended", (1, 7), replica="worker-0")
    logged(scene, target, "stepless", (0, 0.3), (0, 0.4))
    logged(scene, target, "resumed", (1, 0.1), (2, 0.2), (3, 0.3))
    live = logged(scene, target, "resumed", (2, 0.25), attempt=2)

    async def read():
        scene.gateway.calls.clear()
        found = await scene.tracker.read_curves(
            target.server, sweep, ["stepless", "resumed", "new"], ["ended"]
        )
        return {name: dict(zip(curve.steps, curve.values, strict=True)) for name, curve in found.items()}

    expected = {"ended": {1: 0.1, 2: 0.2}, "stepless": {0: 0.3, 1: 0.4}, "resumed": {1: 0.1, 2: 0.25}}
    assert await read() == expected
    assert await read() == expected and scene.gateway.calls == ["experiments/search", "runs/search"]
    scene.log(live, step=3, m=0.5)
    assert (await read())["resumed"] == {1: 0.1, 2: 0.25, 3: 0.5}
