"""Whether a trial lags so far behind the others, at the same step, that it is not worth finishing."""

import math
import statistics
from collections.abc import Sequence

from trainingrun.api.curves import Curve, band
from trainingrun.api.sweep import EarlyStopping, Objective

# Median needs this many trials that succeeded.
MEDIAN_PEERS = 3
# Halving keeps one trial in this many, and its rungs lie this many times further out each.
REDUCTION = 3


def why_stop(
    rule: EarlyStopping, objective: Objective, own: Curve, succeeded: Sequence[Curve], others: Sequence[Curve]
) -> str | None:
    """`others` are the trials that run, failed or were stopped."""
    step, value = own.steps[-1], own.values[-1]
    # Stopping one that has trained for as long as any saves nothing, and loses its model.
    if step < rule.min_steps or (succeeded and band(own.end) >= band(max(each.end for each in succeeded))):
        return None
    if math.isnan(value):
        return f"it was NaN at step {step}"
    if rule.rule == "Median":
        return _below_the_median(objective.sign, own, succeeded)
    return _outside_the_best_third(objective.sign, rule.min_steps, own, [*succeeded, *others])


def _below_the_median(sign: int, own: Curve, succeeded: Sequence[Curve]) -> str | None:
    """By its best value so far, so that one bad evaluation does not end it."""
    step, best = own.steps[-1], own.bests[-1]
    peers = [value for value in _values_at(step, succeeded) if not math.isnan(value)]
    if len(peers) >= MEDIAN_PEERS and sign * best < sign * (median := statistics.median(peers)):
        return f"its best by step {step} was {best:.4g}, and the median of {len(peers)} trials {median:.4g}"
    return None


def _outside_the_best_third(sign: int, first_rung: int, own: Curve, peers: Sequence[Curve]) -> str | None:
    """At the highest rung that it has reached. Trials that get there later count too, as no trial waits."""
    rung = first_rung
    while rung * REDUCTION <= own.steps[-1]:
        rung *= REDUCTION
    step = own.first_from(rung)
    value, field = own.value_at(step), _values_at(step, peers)
    assert value is not None
    ahead = sum(sign * each > sign * value for each in field)
    if ahead < max(1, (len(field) + 1) // REDUCTION) or _leads(sign, own, peers):
        return None
    return f"it was {value:.4g} at step {step}, behind {ahead} of {len(field)} other trials"


def _leads(sign: int, own: Curve, peers: Sequence[Curve]) -> bool:
    """Whether it has since overtaken all of them, as far as each has come."""
    step = own.steps[-1]
    values = (each.value_at(min(step, each.end)) for each in peers)
    return not any(value is not None and sign * value > sign * own.values[-1] for value in values)


def _values_at(step: int, curves: Sequence[Curve]) -> list[float]:
    return [value for curve in curves if (value := curve.value_at(step)) is not None]
