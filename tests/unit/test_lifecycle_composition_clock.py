"""A parent's timeout must fire although its children say nothing more."""

from datetime import UTC, datetime, timedelta

import pytest

from trainingrun.lifecycle.decide import decide
from trainingrun.lifecycle.plan import ApplyChild
from trainingrun.lifecycle.run import Run
from trainingrun.lifecycle.seen import Seen, Settings

START = datetime(2030, 1, 1, tzinfo=UTC)
STEPS = {"steps": [{"name": "train"}]}
SWEEP = {"sweep": {"parameters": [{"name": "x", "values": [1]}], "objective": {"metric": "score"}}}


@pytest.mark.parametrize("shape", [STEPS, SWEEP], ids=["pipeline", "sweep"])
@pytest.mark.parametrize(("spent", "left"), [(0, 60), (45, 15), (60, 0.001)])
def test_the_turn_that_starts_the_clock_asks_for_one_at_the_timeout(shape, spent, left):
    metadata = {"namespace": "ns", "name": "run", "uid": "uid-1", "generation": 1, "resourceVersion": "1"}
    spec = {"image": "x", "timeout": "1m", "tracking": {"uri": "http://mlflow"}} | shape
    parent, children = {"metadata": metadata, "spec": spec}, {}

    def turn(now):
        seen = Seen(fresh=True, children=children, neighbour=children.get)
        plan = decide(Run.from_json(parent, ()), seen, Settings(), now)
        parent["status"] = plan.status.to_json()
        return plan

    turn(START)
    now = START + timedelta(seconds=10)
    [child] = [action.body for action in turn(now).actions if isinstance(action, ApplyChild)]
    child["metadata"] |= {"uid": "uid-2", "generation": 1, "resourceVersion": "2"}
    child["status"] = {"phase": "Running", "reason": "Training", "observedGeneration": 1}
    children[child["metadata"]["name"]] = Run.from_json(child, ())
    parent["status"]["runningSeconds"] = spent

    plan = turn(now)
    assert plan.status.composition.running_since == now
    assert plan.wake_after == timedelta(seconds=left)
    assert turn(now + plan.wake_after).status.composition.stopping == "TimedOut"
