"""Sweeps that minimise Branin and Hartmann-6, through the operator's own decisions and sampler."""

import math
import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import optuna

from harness.sweep_world import SweepWorld
from trainingrun.api.sweep import Sweep
from trainingrun.expand.trials import foreseeable

TRIALS, RANDOM_TRIALS, MARGIN = 50, 150, 1.5

# Hartmann's function is four Gaussian wells: the depth of each, and its steepness and centre on each axis.
_WELLS = (
    (1.0, (10, 3, 17, 3.5, 1.7, 8), (0.1312, 0.1696, 0.5569, 0.0124, 0.8283, 0.5886)),
    (1.2, (0.05, 10, 17, 0.1, 8, 14), (0.2329, 0.4135, 0.8307, 0.3736, 0.1004, 0.9991)),
    (3.0, (3, 3.5, 1.7, 10, 17, 8), (0.2348, 0.1451, 0.3522, 0.2883, 0.3047, 0.6650)),
    (3.2, (17, 8, 0.05, 10, 0.1, 14), (0.4047, 0.8828, 0.8732, 0.5743, 0.1091, 0.0381)),
)


def _branin(point: Sequence[float]) -> float:
    x, y = point
    valley = y - 5.1 * x**2 / (4 * math.pi**2) + 5 * x / math.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * math.pi)) * math.cos(x) + 10


def _hartmann(point: Sequence[float]) -> float:
    return -sum(
        depth * math.exp(-sum(a * (x - p) ** 2 for a, x, p in zip(steep, point, centre, strict=True)))
        for depth, steep, centre in _WELLS
    )


@dataclass(frozen=True)
class Problem:
    function: Callable[[Sequence[float]], float]
    ranges: Sequence[tuple[float, float]]
    lowest_at: Sequence[float]

    def distance(self, values: dict[str, float]) -> float:
        """Of the function's value from its minimum."""
        return self.function([values[name] for name in sorted(values)]) - self.function(self.lowest_at)

    def sweep(self, strategy: str, trials: int, seed: int) -> dict[str, object]:
        return {
            "strategy": strategy,
            "parameters": [{"name": f"x{n}", "min": a, "max": b} for n, (a, b) in enumerate(self.ranges)],
            "objective": {"metric": "score", "direction": "Minimize"},
            "maxTrials": trials,
            "seed": seed,
        }


PROBLEMS = {
    "Branin": Problem(_branin, [(-5, 10), (0, 15)], (math.pi, 2.275)),
    "Hartmann-6": Problem(_hartmann, [(0, 1)] * 6, (0.20169, 0.150011, 0.476874, 0.275332, 0.311652, 0.6573)),
}


def _ours(problem: Problem, seed: int) -> float:
    status = SweepWorld(sweep=problem.sweep("Bayesian", TRIALS, seed)).run_out(problem.distance)["sweep"]
    if status["succeeded"] != TRIALS:
        raise RuntimeError(f"only {status['succeeded']} of {TRIALS} trials succeeded")
    return float(status["best"]["value"])


def _kept_study(problem: Problem, seed: int) -> float:
    def objective(trial: optuna.Trial) -> float:
        ranges = enumerate(problem.ranges)
        return problem.distance({f"x{n}": trial.suggest_float(f"x{n}", *ends) for n, ends in ranges})

    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    study.optimize(objective, TRIALS)
    return study.best_value


def _one_seed(problem: Problem, seed: int) -> dict[str, float]:
    drawn = foreseeable(Sweep.model_validate(problem.sweep("Random", RANDOM_TRIALS, seed)))
    distances = [problem.distance(values) for values in drawn]
    return {
        "ours": _ours(problem, seed),
        "kept": _kept_study(problem, seed),
        "random50": min(distances[:TRIALS]),
        "random150": min(distances),
    }


def compare(seeds: range) -> tuple[bool, object]:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    figures: dict[str, list[dict[str, float]]] = {name: [] for name in PROBLEMS}
    for seed in seeds:
        for name, problem in PROBLEMS.items():
            figures[name].append(_one_seed(problem, seed))
        print(f"seed {seed}", *(f"{name} {rows[-1]}" for name, rows in figures.items()), file=sys.stderr)
    print(f"Median distance from the minimum, over {len(seeds)} seeds\n")
    print("| Function | Bayesian, 50 | Kept study, 50 | Random, 50 | Random, 150 | Bayesian / kept | Met |")
    print("|---|--:|--:|--:|--:|--:|---|")
    verdicts = []
    for name, rows in figures.items():
        median = {who: statistics.median(row[who] for row in rows) for who in rows[0]}
        ratio = median["ours"] / median["kept"]
        verdicts.append(ratio <= MARGIN and median["ours"] < median["random150"])
        cells = [name, *(f"{each:.3f}" for each in median.values()), f"{ratio:.2f}"]
        print(f"| {' | '.join(cells)} | {'yes' if verdicts[-1] else 'NO'} |")
    return all(verdicts), figures
