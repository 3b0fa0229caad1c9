"""The next points of a Bayesian sweep, from Optuna's TPE on a study that is rebuilt from the sweep's status."""

from collections.abc import Iterator
from itertools import islice

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.trial import FrozenTrial, TrialState

from trainingrun.api.hashes import digest
from trainingrun.api.sweep import Sweep
from trainingrun.api.sweep_status import FAILED, STOPPED, SUCCEEDED, SweepStatus
from trainingrun.expand.search_space import SearchSpace
from trainingrun.expand.trials import STARTUP_TRIALS, random_point

# TPE can propose a point that was tried. After this many in a row, one is drawn at random.
_PROPOSALS = 6

optuna.logging.set_verbosity(optuna.logging.WARNING)


def suggest(sweep: Sweep, status: SweepStatus, count: int) -> tuple[int, ...]:
    """Points that no trial has had. The same sweep and status give the same answer."""
    space = SearchSpace(sweep.parameters)
    tried = space.unpack_all(status.points)
    # One seed for the whole sweep would give every rebuilt study the same random numbers.
    seed = int(digest([sweep.seed, len(tried)], 8), 16)
    study = optuna.create_study(
        direction="maximize" if sweep.objective.sign > 0 else "minimize",
        sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=STARTUP_TRIALS),
    )
    distributions: dict[str, BaseDistribution] = {
        axis.name: CategoricalDistribution(range(axis.size)) if axis.choices else FloatDistribution(0, 1)
        for axis in space.axes
        if axis.size > 1
    }

    def add(point: int, letter: str, score: float | None) -> None:
        places = {
            axis.name: position if axis.choices else axis.fraction(position)
            for axis, position in zip(space.axes, space.positions(point), strict=True)
            if axis.size > 1
        }
        study.add_trial(_trial(places, distributions, letter, score))

    def proposals() -> Iterator[int]:
        while True:
            asked = study.ask(distributions)
            # Only the point that is taken counts as running, and it is added where it really lies.
            study.tell(asked, state=TrialState.FAIL)
            places = [(axis, asked.params.get(axis.name, 0)) for axis in space.axes]
            yield space.point(place if axis.choices else axis.position(place) for axis, place in places)

    for index, point in enumerate(tried):
        add(point, status.trials[index : index + 1], status.score(index))
    known, chosen = set(tried), []
    for index in range(len(tried), min(len(tried) + count, space.size)):
        new = next((each for each in islice(proposals(), _PROPOSALS) if each not in known), None)
        point = random_point(space, sweep.seed, index, known) if new is None else new
        add(point, "", None)
        known.add(point)
        chosen.append(point)
    return tuple(chosen)


def _trial(
    places: dict[str, float], distributions: dict[str, BaseDistribution], letter: str, score: float | None
) -> FrozenTrial:
    """A stopped trial counts with the value that it had reached, which may beat that of one which finished.

    One with no value is pruned, which TPE ranks last. It would ignore a failed one, and so keep proposing
    values that run out of memory or diverge.
    """
    if letter in (SUCCEEDED, STOPPED) and score is not None:
        return optuna.create_trial(params=places, distributions=distributions, value=score)
    state = TrialState.PRUNED if letter in (SUCCEEDED, FAILED, STOPPED) else TrialState.RUNNING
    return optuna.create_trial(params=places, distributions=distributions, state=state)
