"""How well sweeps search: on two test functions beside Optuna and random search, and on MNIST in a sandbox.

docs/reference/performance.md has the method. Exits with 1 if a target is missed.
"""

import argparse
import json
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))

from sections import tuning_functions, tuning_mnist

PARTS = {"functions": (tuning_functions.compare, 100), "mnist": (tuning_mnist.compare, 3)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=PARTS, default="functions", help="default %(default)s")
    parser.add_argument("--seeds", type=int, help="how many, from 0; default 100, or 3 for mnist")
    parser.add_argument("--json", type=Path, help="for every seed's figures; default build/tuning-PART.json")
    options = parser.parse_args()
    compare, seeds = PARTS[options.part]
    if options.seeds is not None and not 2 <= (seeds := options.seeds) <= 1000:
        parser.error("--seeds must be from 2 to 1000")
    met, figures = compare(range(seeds))
    path = options.json or Path(f"build/tuning-{options.part}.json")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(figures, indent=1) + "\n")
    print(f"\nEvery seed, as JSON: {path}")
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
