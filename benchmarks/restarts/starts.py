"""How long a first start takes, and a start after each kind of fault."""

import os
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence

from harness import Cluster
from restarts.results import Results, Target
from restarts.splits import PARTS, split
from restarts.training import Training

ENGINES = ("TrainingOperator", "Job", "Trainer")
_BARE, _PLAIN, _STORED = "Bare Indexed Job", "First start, no storage", "First start, with storage"
_FAULTS = {"Eviction": Training.evict, "Crash": Training.crash, "Lost node": Training.lose_node}
_ENDLESS = {"steps": 3000, "step_seconds": 0.2, "save_every": 15}

Sample = tuple[str, str, dict[str, float]]


def measure(cluster: Cluster, results: Results, engines: Sequence[str], rounds: int) -> None:
    samples: dict[tuple[str, str], list[dict[str, float]]] = defaultdict(list)
    # Not counted: it pulls the images, and reads PyTorch from the disk.
    with Training(cluster, **_ENDLESS) as training:
        training.start(engines[0], storage=True)
        training.wait_for_a_step(1)
    for _ in range(rounds):
        for case, engine, parts in _round(cluster, engines):
            load = os.getloadavg()[0]
            samples[case, engine].append(parts | {"load": load})
            shown = ", ".join(f"{name} {seconds:.1f}" for name, seconds in parts.items())
            print(f"{case} {engine}: {shown}; load {load:.1f}", file=sys.stderr)

    def median(case: str, engine: str, part: str = "total") -> float:
        return statistics.median(each.get(part, 0) for each in samples[case, engine])

    columns = ("total", *PARTS, "load")
    order = [_BARE, _PLAIN, _STORED, *_FAULTS]
    rows = [
        [case, engine, *(f"{median(case, engine, each):.1f}" for each in columns)]
        for case, engine in sorted(samples, key=lambda key: order.index(key[0]))
    ]
    results.tables.append([["Seconds to the first step", "Engine", *columns], *rows])
    results.samples["starts"] = {" ".join(key).strip(): each for key, each in samples.items()}
    for engine in engines:
        added = median(_PLAIN, engine) - median(_BARE, "")
        ratio = median("Eviction", engine) / median(_STORED, engine)
        results.targets += [
            Target(f"{engine}: first start less a bare Job's, s", added, most=3),
            Target(f"{engine}: eviction over first start", ratio, most=1.5),
        ]


def _round(cluster: Cluster, engines: Sequence[str]) -> Iterator[Sample]:
    with Training(cluster, **_ENDLESS) as training:
        yield _BARE, "", _first_step(training, 1, training.start_bare_job())
    for engine in engines:
        with Training(cluster, **_ENDLESS) as training:
            yield _PLAIN, engine, _first_step(training, 1, training.start(engine, storage=False))
        with Training(cluster, **_ENDLESS) as training:
            yield _STORED, engine, _first_step(training, 1, training.start(engine, storage=True))
            for attempt, (case, fault) in enumerate(_FAULTS.items(), 1):
                training.wait_for_a_checkpoint(attempt)
                yield case, engine, _first_step(training, attempt + 1, fault(training, attempt))
                if not training.seen.stages_of(training.seen.pods_of(attempt + 1)[0], "step")[0].step:
                    raise AssertionError(f"{case} on {engine}: training began again from step 0.")


def _first_step(training: Training, attempt: int, began: float) -> dict[str, float]:
    training.wait_for_a_step(attempt)
    return split(training.seen, attempt, began)
