"""Choosing a Bayesian sweep's next values. They are stored in the write that first names their trial."""

from collections.abc import Sequence

from trainingrun.api.results import ExternalError
from trainingrun.api.sweep import Sweep
from trainingrun.expand.search_space import SearchSpace
from trainingrun.expand.trials import STARTUP_TRIALS, random_point
from trainingrun.lifecycle.composite.trials import state, update
from trainingrun.lifecycle.context import ReconcileContext
from trainingrun.lifecycle.plan import SuggestPoints

# So that one sweep holds the sampler for a second or two at most.
_AT_ONCE = 8


def with_values(ctx: ReconcileContext, sweep: Sweep, due: Sequence[int]) -> tuple[list[int], str | None]:
    """Those of the trials that have values by now, and why the others cannot get any."""
    if sweep.strategy != "Bayesian" or not due:
        return list(due), None
    space, problem = SearchSpace(sweep.parameters), None
    for index in range(space.count(state(ctx).points), min(due[-1] + 1, STARTUP_TRIALS)):
        point = random_point(space, sweep.seed, index, space.unpack_all(state(ctx).points))
        update(ctx, points=state(ctx).points + space.pack(point))
    while (lacking := due[-1] + 1 - space.count(state(ctx).points)) > 0:
        answer = ctx.ask(SuggestPoints(sweep, state(ctx), min(lacking, _AT_ONCE)))
        if answer is None or isinstance(answer, ExternalError):
            problem = answer.message if answer else None
            break
        update(ctx, points=state(ctx).points + "".join(map(space.pack, answer[:lacking])))
    return [index for index in due if index < space.count(state(ctx).points)], problem
