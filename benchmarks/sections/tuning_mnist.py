"""A Bayesian sweep with early stopping against a Random one without, on MNIST, in a sandbox."""

import contextlib
import os
import statistics
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import Cluster, Namespace, eventually
from harness.cluster import start_sandbox, stop_sandbox

TRIALS, EPOCHS, PARALLELISM = 24, 27, 3
# A trial trains on while the operator stops it, so its epochs are made to last this long. One that is never
# stopped gives the same result at any pace.
EPOCH_SECONDS, POLL_INTERVAL = 4, "2s"
_SWEEPS_AT_ONCE = 6
_PATIENCE = 3600
_SCRIPT = Path(__file__).resolve().parents[1] / "rig" / "mnist_trial.py"
_SPACE = [
    {"name": "lr", "min": 0.0001, "max": 1, "scale": "Log"},
    {"name": "momentum", "min": 0, "max": 0.99},
    {"name": "batch_size", "min": 16, "max": 256, "type": "Integer", "scale": "Log"},
    {"name": "hidden", "min": 16, "max": 128, "type": "Integer", "step": 16},
]
_SEARCHES = {
    "random": {"strategy": "Random"},
    "bayesian": {"strategy": "Bayesian", "earlyStopping": {"rule": "Halving"}},
}


@contextlib.contextmanager
def _sandbox() -> Iterator[Cluster]:
    if given := os.environ.get("TRAININGRUN_TEST_CLUSTER"):
        yield Cluster(Path(given))
        return
    with tempfile.TemporaryDirectory(prefix="tuning-") as folder:
        cluster = start_sandbox(Path(folder, "sandbox"), POLL_INTERVAL=POLL_INTERVAL)
        try:
            yield cluster
        finally:
            stop_sandbox(cluster.directory)


def _one_sweep(ns: Namespace, search: str, seed: int) -> dict[str, object]:
    name = f"{search}-{seed}"
    sweep = {"parameters": _SPACE, "objective": {"metric": "accuracy"}, "seed": seed} | _SEARCHES[search]
    pace = EPOCH_SECONDS if "earlyStopping" in sweep else 0
    run = ns.python(
        _SCRIPT.read_text(),
        name,
        parameters={"epochs": EPOCHS, "epoch_seconds": pace, "seed": seed, "sweep": name},
        sweep=sweep | {"maxTrials": TRIALS, "parallelism": PARALLELISM, "maxFailedTrials": 0},
        env=[{"name": "OPENBLAS_NUM_THREADS", "value": "1"}],
    )
    eventually(lambda: "completionTime" in run.status, f"{name} to end", timeout=_PATIENCE, interval=5)
    status = run.wait("Succeeded")["sweep"]
    updates = [int(line) for line in (ns.signals / f"{name}.epochs").read_text().split()]
    result = {
        "accuracy": float(status["best"]["value"]),
        "epochs": len(updates),
        "updates": sum(updates),
        "trials": status["trials"],
        "parameters": status["best"]["parameters"],
    }
    print(name, result, file=sys.stderr)
    return result


def compare(seeds: range) -> tuple[bool, object]:
    with _sandbox() as cluster, contextlib.closing(Namespace(cluster, "tuning")) as ns:
        ns.recorders.pop("pods").stop()
        cases = [(search, seed) for seed in seeds for search in _SEARCHES]
        with ThreadPoolExecutor(_SWEEPS_AT_ONCE) as pool:
            results = dict(zip(cases, pool.map(lambda case: _one_sweep(ns, *case), cases), strict=True))
    random, bayesian = ([results[search, seed] for seed in seeds] for search in _SEARCHES)
    print("| Seed | Random: accuracy | epochs | updates | Bayesian: accuracy | epochs | updates | stopped |")
    print("|--:|--:|--:|--:|--:|--:|--:|--:|")
    for seed, *pair in zip(seeds, random, bayesian, strict=True):
        cells = [f"{each['accuracy']:.3f} | {each['epochs']} | {each['updates']:,}" for each in pair]
        print(f"| {seed} | {' | '.join(cells)} | {pair[1]['trials'].count('x')} |")
    theirs, ours = ([each["accuracy"] for each in side] for side in (random, bayesian))
    spread = statistics.stdev(theirs)
    shares = {
        unit: sum(each[unit] for each in bayesian) / sum(each[unit] for each in random)
        for unit in ("epochs", "updates")
    }
    met = statistics.mean(ours) >= statistics.mean(theirs) - spread and max(shares.values()) <= 0.5
    print(
        f"\nMean best accuracy {statistics.mean(ours):.4f}, against {statistics.mean(theirs):.4f} with a standard "
        f"deviation of {spread:.4f}, in {shares['epochs']:.0%} of the epochs and {shares['updates']:.0%} of the "
        f"updates. Met: {'yes' if met else 'NO'}"
    )
    return met, {"random": random, "bayesian": bayesian}
