"""The soak's Bayesian sweeps, and whether each trial ran once with values of its own."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

from trainingrun.api import names
from trainingrun.sandbox.kube import Object

if TYPE_CHECKING:
    from soak.evidence import Evidence

KIND = "bayesian"
# The first ten are drawn at random, and the sampler chooses the others.
TRIALS = 14


def bayesian(chance: random.Random) -> Object:
    """With 18 points for 14 trials, a sweep that forgot one would very likely repeat it."""
    sweep = {
        "strategy": "Bayesian",
        "parameters": [{"name": "accuracy", "min": 0.905, "max": 0.99, "step": 0.005}],
        "objective": {"metric": "accuracy"},
        "maxTrials": TRIALS,
        "parallelism": 6,
        "seed": chance.randrange(1000),
    }
    return {"sweep": sweep, "nodes": 1}


def wrong_trials(evidence: "Evidence") -> Iterator[str]:
    ever = defaultdict(list)
    for run in evidence.seen.values():
        ever[run["metadata"].get("labels", {}).get(names.LABEL_PARENT)].append(run)
    for name in (each.name for each in evidence.submitted if each.kind == KIND):
        trials = ever[name]
        numbers = sorted(int(each["metadata"]["labels"][names.LABEL_TRIAL]) for each in trials)
        if numbers != list(range(TRIALS)):
            yield f"{name} has had the trials {numbers}"
        given = Counter(each["spec"]["parameters"]["accuracy"] for each in trials)
        yield from (f"{name} tried {value} {count} times" for value, count in given.items() if count > 1)
        for each in (trial["metadata"] for trial in trials):
            if each["generation"] != 1:
                yield f"the spec of {each['name']} was changed"
        best = evidence.runs.get(name, {}).get("status", {}).get("sweep", {}).get("best", {})
        if given and best.get("parameters") != {"accuracy": str(max(given))}:
            yield f"{name} tried {max(given)}, and its best is {best}"
