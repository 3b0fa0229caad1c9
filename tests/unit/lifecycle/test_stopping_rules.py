"""Which curves are given up."""

from math import nan

import pytest

from trainingrun.api.curves import Curve
from trainingrun.api.sweep import EarlyStopping, Objective
from trainingrun.lifecycle.composite.stopping_rules import why_stop

# At step n, the three have n, n + 1 and n + 2.
DONE = [list(range(start, start + 12)) for start in (1, 2, 3)]

CASES = {
    "below the median": ("Median", [1, 2], DONE, [], True),
    "on the median, though far below its final value": ("Median", [1, 3], DONE, [], False),
    "one bad evaluation": ("Median", [9, 0], DONE, [], False),
    "too few have succeeded": ("Median", [0, 0], DONE[:2], DONE, False),
    "before minSteps": ("Median", [0], DONE, [], False),
    "as far as any trial went": ("Median", [0] * 12, DONE, [], False),
    "the others ended sooner": ("Median", [0] * 5, [[9, 9], [9, 9], [9] * 9], [], False),
    "diverged": ("Median", [9, nan], [], [], True),
    "NaN before minSteps": ("Halving", [nan], [], [], False),
    "the first at a rung": ("Halving", [0, 0], [], [[9]], False),
    "second of two": ("Halving", [1, 1], [], [[0, 2]], True),
    "a tie": ("Halving", [1, 2], [], [[0, 2], [0, 2]], False),
    "second of six": ("Halving", [0, 3.5], DONE, [[0, 0], [0, 0]], False),
    "third of six": ("Halving", [0, 2.5], DONE, [[0, 0], [0, 0]], True),
    "between rungs": ("Halving", [0, 9, 0, 0, 0], DONE, [], False),
    "at the next rung": ("Halving", [0, 9, 0, 0, 0, 0], DONE, [], True),
    "behind at the rung, but now the best": ("Halving", [0, 0, 99], DONE, [], False),
    "the others diverged": ("Halving", [0, 0], [], [[9, nan], [9, nan]], False),
}


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("rule", "own", "succeeded", "others", "stopped"), CASES.values(), ids=CASES)
def test_a_trial_is_compared_with_the_others_at_the_same_step(rule, own, succeeded, others, stopped, sign):
    objective = Objective(metric="m", direction="Maximize" if sign > 0 else "Minimize")

    def curve(values):
        return Curve.of(enumerate((sign * value for value in values), 1), objective)

    peers = [list(map(curve, each)) for each in (succeeded, others)]
    assert bool(why_stop(EarlyStopping(rule=rule, min_steps=2), objective, curve(own), *peers)) == stopped


def test_a_rung_is_judged_at_the_first_step_that_is_logged_after_it():
    objective, rule = Objective(metric="m"), EarlyStopping(rule="Halving")
    own, other = (Curve.of([(500, value)], objective) for value in (1, 2))
    assert why_stop(rule, objective, own, [], [other]) == "it was 1 at step 500, behind 1 of 1 other trials"


def test_a_long_curve_is_thinned_without_losing_its_extreme():
    logged = ((step, 1.0 if step == 70_001 else 0.0) for step in range(100_000))
    curve = Curve.of(logged, Objective(metric="m", aggregate="Max"))
    assert len(curve.steps) < 500 and curve.end == 99_999
    assert (curve.value_at(69_000), curve.value_at(99_999), curve.value_at(100_000)) == (0, 1, None)
